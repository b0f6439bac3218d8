//! The sizes of the tiles, and how they lie in shared memory.

use crate::composite::ptx::{self, Fragment, VEC_SIZE, WARP};
use cubecl::prelude::*;
use tensorport_core::DType;

pub(super) const WARPS: usize = 4;
pub(super) const THREADS: usize = WARPS * WARP;
pub(super) const TILE_KEYS: usize = 64;
/// The scores that a thread has for one m-tile.
pub(super) const SCORES: usize = TILE_KEYS / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Config {
    /// The head dimension in shared memory and in registers.
    pub padded_dim: usize,
    /// The tiles of 16 queries that a warp has.
    pub m_tiles: usize,
    pub dtype: DType,
    /// Whether a mask is added. Scores then stay natural logarithms, as it may be the lowest float.
    pub additive: bool,
}

impl Config {
    /// The bytes from row to row in shared memory, padded to spread a column over the banks.
    pub fn pitch(self) -> usize {
        2 * (self.padded_dim + VEC_SIZE)
    }

    pub fn queries(self) -> usize {
        16 * WARPS * self.m_tiles
    }

    /// The outputs that a thread has for one m-tile.
    pub fn outputs(self) -> usize {
        self.padded_dim / 2
    }
}

/// The 16 × 16 block in shared memory that is `down` and `across` such blocks from `origin`.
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
