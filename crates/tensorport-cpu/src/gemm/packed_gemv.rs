//! GEMV on weights that were packed for a larger m: [`gemv`](super::gemv) over panels.
//!
//! There, a vector's lanes hold one column's partial sums. Here they hold neighbouring columns, and
//! each partial sum has a vector of its own, in L1. Every sum adds the same terms in the same
//! order, so a result does not depend on whether the weights happen to be packed.

use super::gemv::{GROUP, PREFETCH_DISTANCE};
use super::panels::Tiling;
use crate::matrix::{Matrix, Size};
use crate::memory::{Ptr, Scratch};
use crate::simd::{Float, Isa, prefetch_bytes, with_level};
use bytemuck::Zeroable;
use tensorport_core::{DType, Result};

/// `out = lhs × rhs`, where `out` has `size`.
///
/// # Safety
/// All hold f32, and `lhs` and `out` have dense rows. `rhs` starts the panels of `tiling` for a
/// matrix of `k` rows, which are written to their full width.
pub unsafe fn multiply(
    tiling: Tiling,
    lhs: Matrix,
    rhs: Ptr,
    out: Matrix,
    size: Size,
    k: usize,
) -> Result<()> {
    let len = GROUP * size.0 * tiling.lanes * tiling.width;
    let scratch = Scratch::new(DType::F32, len)?;
    let gemv = PackedGemv {
        lhs,
        rhs: rhs.cast(),
        out,
        size,
        k,
        partials: scratch.ptr.cast(),
    };
    // Memory serves several streams much faster than one, so a group's panels lie far apart.
    let gap = size.1.div_ceil(tiling.width).div_ceil(GROUP) * tiling.width;
    for first in (0..gap).step_by(tiling.width) {
        let starts = std::array::from_fn(|index| first + index * gap);
        // SAFETY: `scratch` holds a group's partial sums, and its first panel is within the matrix.
        unsafe {
            gemv.partials.write_bytes(0, len);
            with_level!(tiling.level, simd => gemv.run(simd, starts));
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct PackedGemv {
    lhs: Matrix,
    rhs: *const f32,
    out: Matrix,
    size: Size,
    k: usize,
    /// `[panel of the group, row, lane, column]`.
    partials: *mut f32,
}

impl PackedGemv {
    /// Computes the panels that start at these columns.
    ///
    /// # Safety
    /// As for [`multiply`]. The partial sums are zero, and the first panel exists.
    #[inline(always)]
    unsafe fn run<I: Isa>(self, simd: I, starts: [usize; GROUP]) {
        let (rows, cols) = self.size;
        // A short group computes its first panel again, and drops the extra results.
        let panels = starts.map(|start| {
            self.rhs
                .wrapping_add(if start < cols { start } else { starts[0] } * self.k)
        });
        // SAFETY: every panel exists, and has partial sums of its own.
        unsafe {
            match rows {
                // Decoding keeps up with memory only if the loop over rows is compiled away.
                1 => Self {
                    size: (1, cols),
                    ..self
                }
                .accumulate(simd, panels),
                _ => self.accumulate(simd, panels),
            }
            for index in (0..GROUP).filter(|&index| starts[index] < cols) {
                self.reduce(simd, index, panels[index], starts[index]);
            }
        }
    }

    #[inline(always)]
    fn partials<I: Isa>(self, index: usize, row: usize, lane: usize) -> *mut f32 {
        let at = (index * self.size.0 + row) * I::F32_LANES + lane;
        self.partials
            .wrapping_add(at * I::F32_LANES * I::TILE_VECTORS)
    }

    /// Adds up the part of k that fills whole vectors.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and every panel exists.
    #[inline(always)]
    unsafe fn accumulate<I: Isa>(self, simd: I, panels: [*const f32; GROUP]) {
        let (lanes, width) = (I::F32_LANES, I::F32_LANES * I::TILE_VECTORS);
        for at in 0..self.k / lanes * lanes {
            for row in 0..self.size.0 {
                // SAFETY: `at` is below k.
                let value = simd.splat_f32s(unsafe { *self.lhs.typed_row::<f32>(row).add(at) });
                for (index, panel) in panels.iter().enumerate() {
                    let weights = panel.wrapping_add(at * width);
                    let sums = self.partials::<I>(index, row, at % lanes);
                    prefetch_bytes(
                        weights.wrapping_byte_add(PREFETCH_DISTANCE),
                        width * size_of::<f32>(),
                    );
                    for col in (0..I::TILE_VECTORS).map(|vector| vector * lanes) {
                        // SAFETY: a row of a panel and of its partial sums both hold `width`.
                        unsafe {
                            let weight = f32::load(simd, weights.add(col));
                            let sum = simd.fma_f32s(value, weight, f32::load(simd, sums.add(col)));
                            sums.add(col).cast::<I::f32s>().write_unaligned(sum);
                        }
                    }
                }
            }
        }
    }

    /// Writes the results of one panel, which starts at column `first`.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and the panel's partial sums are complete.
    #[inline(always)]
    unsafe fn reduce<I: Isa>(self, simd: I, index: usize, panel: *const f32, first: usize) {
        let (lanes, width) = (I::F32_LANES, I::F32_LANES * I::TILE_VECTORS);
        for row in 0..self.size.0 {
            for col in 0..width.min(self.size.1 - first) {
                let mut sums = [I::f32s::zeroed()];
                // SAFETY: the column is within the panel and `out`, and `at` below k.
                unsafe {
                    for (lane, sum) in bytemuck::cast_slice_mut(&mut sums).iter_mut().enumerate() {
                        *sum = *self.partials::<I>(index, row, lane).add(col);
                    }
                    let mut total = simd.reduce_sum_f32s(sums[0]);
                    for at in self.k / lanes * lanes..self.k {
                        let value = *self.lhs.typed_row::<f32>(row).add(at);
                        total += value * *panel.add(at * width + col);
                    }
                    self.out.typed_row::<f32>(row).add(first + col).write(total);
                }
            }
        }
    }
}
