//! A cache-blocked transpose for `Map`: a large tile of each transposed input goes through a buffer
//! in L2, so that all memory is visited in long runs.

use crate::axes::PerOperand;
use crate::block;
use crate::interpreter::Tile;
use crate::matrix::{Matrix, Size};
use crate::memory::{CACHE_LINE, Ptr, Scratch};
use crate::simd::{Level, prefetch_bytes};
use smallvec::SmallVec;
use tensorport_core::{DType, Result};

/// A tile, which fits L2.
pub const SIZE: Size = (256, 256);
/// Rows that are a power of two apart would crowd into a few of the cache's sets.
const PITCH: usize = SIZE.1 + CACHE_LINE / 4;

/// Prefetches a row that comes soon after the first. The processor does not guess such short runs.
#[inline]
pub fn prefetch_below(rows: Matrix, cols: usize) {
    if rows.col_stride == 1 {
        prefetch_bytes(rows.row(2).cast::<u8>(), rows.dtype().bytes_for(cols));
    }
}

/// Whether an input with these strides is dense along a tile's columns rather than its rows.
fn is_transposed(row_stride: isize, col_stride: isize) -> bool {
    row_stride.unsigned_abs() == 1 && col_stride.unsigned_abs() > 1
}

/// One thread's scratch for one tile of each transposed input.
pub struct TransposeBuffer {
    _scratch: Scratch,
    /// As in a [`Tile`], with the transposed inputs in the scratch.
    inputs: SmallVec<[Ptr; 4]>,
    row_strides: PerOperand,
    col_strides: PerOperand,
    is_staged: SmallVec<[bool; 8]>,
}

impl TransposeBuffer {
    pub fn new(inputs: &[Ptr], row_strides: &[isize], col_strides: &[isize]) -> Result<Self> {
        let strides = row_strides.iter().zip(col_strides).skip(1);
        let is_staged = SmallVec::from_iter(strides.map(|(&row, &col)| is_transposed(row, col)));
        let staged = || (0..inputs.len()).filter(|&input| is_staged[input]);
        let bytes = |input: usize| inputs[input].dtype.bytes_for(SIZE.0 * PITCH);
        let scratch = Scratch::new(DType::U8, staged().map(bytes).sum())?;

        let (mut places, mut free) = (SmallVec::from_slice(inputs), scratch.ptr);
        let [mut row_strides, mut col_strides] = [row_strides, col_strides].map(PerOperand::from);
        for input in staged() {
            places[input] = free.typed(inputs[input].dtype);
            (row_strides[input + 1], col_strides[input + 1]) = (PITCH as isize, 1);
            free = free.skip(bytes(input));
        }
        Ok(Self {
            _scratch: scratch,
            inputs: places,
            row_strides,
            col_strides,
            is_staged,
        })
    }

    /// Gives `each` the rows of `tile`, as tiles of their own.
    ///
    /// # Safety
    /// The tile lies within the inputs that this was made for, and is at most [`SIZE`].
    pub unsafe fn rows(&self, level: Level, tile: &Tile<'_>, mut each: impl FnMut(&Tile<'_>)) {
        let Self {
            inputs,
            row_strides,
            col_strides,
            is_staged,
            ..
        } = self;
        let mut positions = PerOperand::from(tile.positions);
        for input in (0..inputs.len()).filter(|&input| is_staged[input]) {
            // SAFETY: the tile lies within the input, whose part of the scratch memory holds
            // `SIZE`.
            unsafe {
                block::copy(
                    level,
                    inputs[input].pitched(PITCH),
                    tile.input(input),
                    tile.size,
                )
            };
            positions[input + 1] = 0;
        }
        for _ in 0..tile.size.0 {
            let size = (1, tile.size.1);
            let row = Tile {
                size,
                inputs,
                positions: &positions,
                row_strides,
                col_strides,
            };
            let others = (0..inputs.len()).filter(|&input| !is_staged[input]);
            others.for_each(|input| prefetch_below(row.input(input), size.1));
            each(&row);
            positions
                .iter_mut()
                .zip(row_strides)
                .for_each(|(position, stride)| *position += stride);
        }
    }
}
