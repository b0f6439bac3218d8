//! The sizes of the tiles, and how they lie in shared memory.

use crate::composite::ptx::{self, Fragment, WARP};
use cubecl::prelude::*;
use tensorport_core::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Config {
    /// The head dimension in shared memory and in registers.
    pub padded_dim: usize,
    pub warps: usize,
    pub tile_keys: usize,
    /// The tiles of 16 queries that a warp has.
    pub m_tiles: usize,
    pub dtype: DType,
    /// Whether a mask is added. Scores then stay natural logarithms, as it may be the lowest float.
    pub additive: bool,
}

impl Config {
    /// The bytes from row to row in shared memory, padded to spread a column over the banks.
    pub fn pitch(self) -> usize {
        16 * (self.vectors() + 1)
    }

    /// The elements in a vector of 16 bytes.
    pub fn vec_size(self) -> usize {
        16 / self.dtype.bytes_for(1)
    }

    /// The vectors in a row.
    pub fn vectors(self) -> usize {
        self.padded_dim / self.vec_size()
    }

    /// The blocks across a row.
    pub fn blocks(self) -> usize {
        self.vectors() / 2
    }

    pub fn queries(self) -> usize {
        16 * self.warps * self.m_tiles
    }

    pub fn threads(self) -> usize {
        self.warps * WARP
    }

    /// A tile of keys, and one of values, through which the queries pass first.
    pub fn shared_bytes(self) -> usize {
        (self.tile_keys + self.tile_keys.max(self.queries())) * self.pitch()
    }

    /// The scores that a thread has for one m-tile.
    pub fn scores(self) -> usize {
        self.tile_keys / 2
    }

    /// The outputs that a thread has for one m-tile.
    pub fn outputs(self) -> usize {
        self.padded_dim / 2
    }
}

/// The block of 16 rows of 32 bytes that is `down` and `across` such blocks from `origin`.
#[cube]
pub(super) fn load_block(
    origin: u32,
    #[comptime] down: usize,
    #[comptime] across: usize,
    #[comptime] transposed: bool,
    #[comptime] config: Config,
) -> Fragment {
    ptx::load_fragment(
        origin + (16 * down * config.pitch() + 32 * across) as u32,
        transposed,
    )
}
