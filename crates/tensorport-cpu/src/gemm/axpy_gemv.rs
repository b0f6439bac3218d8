//! GEMV in axpy form, for m ≤ 4 and an rhs that is contiguous along n, such as `[in, out]` weights.
//!
//! It is bound by memory, so the rhs is read once and in its own dtype, packed or where it lies. A
//! thread takes a range of columns, and a lane has one column. Each k block is summed in registers
//! and then added to the output, so packing changes the order of the reads but not of any sum.

use super::gemv::{GROUP, PREFETCH_DISTANCE};
use super::panels::{Panels, Tiling};
use crate::axes::chunks;
use crate::matrix::{Matrix, Size};
use crate::simd::{Float, Isa, prefetch_bytes, with_level};
use bytemuck::Zeroable;
use half::{bf16, f16};
use std::ops::Range;
use tensorport_core::DType;

/// `out += lhs × rhs`.
#[derive(Clone, Copy)]
pub struct AxpyGemv {
    pub lhs: Matrix,
    /// They need no padding.
    pub rhs: Panels,
    pub out: Matrix,
    /// The size of `out`.
    pub size: Size,
    pub k: usize,
    pub k_block: usize,
}

impl AxpyGemv {
    /// # Safety
    /// The matrices hold their sizes, written and with dense rows. The rhs is f32 or a half, in
    /// panels of `tiling`, and the others are f32.
    pub unsafe fn run(self, tiling: Tiling) {
        // SAFETY: each arm reads the rhs as the type of its dtype, in panels of this level's width.
        unsafe {
            match self.rhs.first.dtype() {
                DType::F16 => with_level!(tiling.level, simd => self.run_as::<_, f16>(simd)),
                DType::BF16 => with_level!(tiling.level, simd => self.run_as::<_, bf16>(simd)),
                _ => with_level!(tiling.level, simd => self.run_as::<_, f32>(simd)),
            }
        }
    }

    #[inline(always)]
    unsafe fn run_as<I: Isa, T: Float>(self, simd: I) {
        let ((m, n), lanes) = (self.size, I::F32_LANES);
        let group = GROUP * I::TILE_VECTORS * lanes;
        // Memory is read in order: down a group of packed panels, or else along whole rows.
        let is_packed = self.rhs.stride > I::TILE_VECTORS * lanes;
        for cols in chunks(n, if is_packed { group } else { n }) {
            for k_block in chunks(self.k, self.k_block) {
                let [groups, vectors] = [group, lanes].map(|unit| cols.end - cols.len() % unit);
                // SAFETY: the three ranges of columns make up `cols`, which is within the matrices.
                unsafe {
                    for col in (cols.start..groups).step_by(group) {
                        for row in 0..m {
                            self.tile::<I, T, GROUP>(simd, I::TILE_VECTORS, (row, col), &k_block);
                        }
                    }
                    for row in 0..m {
                        for col in (groups..vectors).step_by(lanes) {
                            self.tile::<I, T, 1>(simd, 1, (row, col), &k_block);
                        }
                        for col in vectors..cols.end {
                            self.element::<I, T>(simd, (row, col), &k_block);
                        }
                    }
                }
            }
        }
    }

    /// The first element of a column of the rhs.
    #[inline(always)]
    fn column<I: Isa, T>(self, col: usize) -> *const T {
        let width = I::TILE_VECTORS * I::F32_LANES;
        self.rhs
            .first
            .start
            .cast::<T>()
            .wrapping_add(col / width * self.rhs.stride + col % width)
    }

    /// Adds a k block to one row of the output, for the first `vectors` of each of `PANELS`.
    #[inline(always)]
    #[allow(
        clippy::needless_range_loop,
        reason = "constant ranges keep the sums in registers"
    )]
    unsafe fn tile<I: Isa, T: Float, const PANELS: usize>(
        self,
        simd: I,
        vectors: usize,
        (row, col): (usize, usize),
        k_block: &Range<usize>,
    ) {
        let (lanes, first) = (I::F32_LANES, self.column::<I, T>(col));
        let mut sums = [[I::f32s::zeroed(); 4]; PANELS];
        // SAFETY: `at` is below k, and all these vectors are whole and within the n columns.
        unsafe {
            for at in k_block.clone() {
                let x = simd.splat_f32s(*self.lhs.typed_row::<f32>(row).add(at));
                let weights = first.offset(at as isize * self.rhs.first.row_stride);
                for panel in 0..PANELS {
                    let weights = weights.add(panel * self.rhs.stride);
                    let ahead = weights.wrapping_byte_add(2 * PREFETCH_DISTANCE);
                    prefetch_bytes(ahead, vectors * lanes * size_of::<T>());
                    for vector in 0..vectors {
                        let weight = T::load(simd, weights.add(vector * lanes));
                        sums[panel][vector] = simd.fma_f32s(x, weight, sums[panel][vector]);
                    }
                }
            }
            for panel in 0..PANELS {
                for vector in 0..vectors {
                    let out = self
                        .out
                        .typed_row::<f32>(row)
                        .add(col + (panel * vectors + vector) * lanes);
                    let total = simd.add_f32s(sums[panel][vector], f32::load(simd, out));
                    out.cast::<I::f32s>().write_unaligned(total);
                }
            }
        }
    }

    /// Adds a k block to one element of the output.
    #[inline(always)]
    unsafe fn element<I: Isa, T: Float>(
        self,
        simd: I,
        (row, col): (usize, usize),
        k_block: &Range<usize>,
    ) {
        let (column, mut sum) = (self.column::<I, T>(col), 0.0);
        // SAFETY: `at` is below k, and the element is within the output.
        unsafe {
            for at in k_block.clone() {
                let weight = *column.offset(at as isize * self.rhs.first.row_stride);
                sum = simd.fma(*self.lhs.typed_row::<f32>(row).add(at), weight.widen(), sum);
            }
            *self.out.typed_row::<f32>(row).add(col) += sum;
        }
    }
}
