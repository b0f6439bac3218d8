//! GEMV in dot form, for m ≤ 4 and an rhs that is contiguous along k, such as `[out, in]` weights.
//!
//! It is bound by memory, so the rhs is read once, where it lies and in its own dtype. A thread
//! takes a range of columns, and computes four dot products at a time. The lanes of a vector split
//! k, and are reduced at the end.

use crate::matrix::{Matrix, Size};
use crate::simd::{Float, Isa, Level, for_level, prefetch};
use bytemuck::Zeroable;
use half::{bf16, f16};
use tensorport_core::DType;

/// The largest m that a GEMV takes.
pub const MAX_M: usize = 4;
/// How many columns, or panels, are read side by side.
pub const GROUP: usize = 4;
/// How many bytes ahead of its use a column is prefetched.
pub const PREFETCH_DISTANCE: usize = 256;

/// Whether this is the fastest kernel for these sizes, and an rhs with this stride along k.
pub fn suits(m: usize, k: usize, dtype: DType, k_stride: isize) -> bool {
    m <= MAX_M && k >= 16 && k_stride == 1 && dtype.compute_dtype() == DType::F32
}

/// `out = lhs × rhs`, where `out` has `size`.
///
/// # Safety
/// The matrices hold those sizes. `lhs` and `out` are f32 with dense rows, and `rhs` [`suits`].
pub unsafe fn multiply(level: Level, lhs: Matrix, rhs: Matrix, out: Matrix, size: Size, k: usize) {
    let gemv = Gemv {
        lhs,
        rhs,
        out,
        size,
        k,
    };
    // SAFETY: each arm reads the rhs as the type of its dtype, and `suits` allows only these three.
    unsafe {
        for_level!(level, simd => match rhs.dtype() {
            DType::F16 => gemv.run::<_, f16>(simd),
            DType::BF16 => gemv.run::<_, bf16>(simd),
            _ => gemv.run::<_, f32>(simd),
        });
    }
}

#[derive(Clone, Copy)]
struct Gemv {
    lhs: Matrix,
    rhs: Matrix,
    out: Matrix,
    size: Size,
    k: usize,
}

impl Gemv {
    unsafe fn run<I: Isa, T: Float>(self, simd: I) {
        let (rows, cols) = self.size;
        // Each of a group's columns comes from its own part of the matrix, which is read in order.
        let gap = cols.div_ceil(GROUP);
        simd.enter(
            #[inline(always)]
            move || {
                for col in 0..gap {
                    // SAFETY: the rows and the first column are within the caller's matrices.
                    unsafe {
                        for pair in 0..rows / 2 {
                            self.group::<I, T, 2>(simd, 2 * pair, col, gap);
                        }
                        if rows % 2 == 1 {
                            self.group::<I, T, 1>(simd, rows - 1, col, gap);
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    #[allow(
        clippy::needless_range_loop,
        reason = "constant ranges keep the sums in registers"
    )]
    unsafe fn group<I: Isa, T: Float, const ROWS: usize>(
        self,
        simd: I,
        row: usize,
        col: usize,
        gap: usize,
    ) {
        let Self {
            lhs,
            rhs,
            out,
            size: (_, cols),
            k,
        } = self;
        // A short group computes the last column again, and drops the extra results.
        let columns: [*const T; GROUP] = std::array::from_fn(|index| {
            let col = (col + index * gap).min(cols - 1) as isize;
            rhs.start
                .cast::<T>()
                .wrapping_offset(col * rhs.col_stride)
                .cast_const()
        });
        let row_of = |matrix: Matrix, index: usize| {
            matrix
                .start
                .cast::<f32>()
                .wrapping_offset((row + index) as isize * matrix.row_stride)
        };
        let mut sums = [[I::f32s::zeroed(); GROUP]; ROWS];
        let vectors = k / I::F32_LANES;
        // SAFETY: every read is before `k`, and every write before `cols`.
        unsafe {
            macro_rules! step {
                ($vector:expr) => {
                    let at = $vector * I::F32_LANES;
                    for col in 0..GROUP {
                        let weights = T::load(simd, columns[col].add(at));
                        for row in 0..ROWS {
                            let value = f32::load(simd, row_of(lhs, row).add(at));
                            sums[row][col] = simd.fma_f32s(value, weights, sums[row][col]);
                        }
                    }
                };
            }
            let per_line = (crate::memory::CACHE_LINE / size_of::<T>() / I::F32_LANES).max(1);
            for line in 0..vectors / per_line {
                for column in columns {
                    prefetch::<false>(
                        column
                            .add(line * per_line * I::F32_LANES)
                            .wrapping_byte_add(PREFETCH_DISTANCE),
                    );
                }
                for vector in 0..per_line {
                    step!(line * per_line + vector);
                }
            }
            for vector in vectors - vectors % per_line..vectors {
                step!(vector);
            }
            for row in 0..ROWS {
                let mut totals = [0.0; GROUP];
                for index in 0..GROUP {
                    totals[index] = simd.reduce_sum_f32s(sums[row][index]);
                }
                for index in (0..GROUP).filter(|index| col + index * gap < cols) {
                    for at in vectors * I::F32_LANES..k {
                        totals[index] +=
                            *row_of(lhs, row).add(at) * (*columns[index].add(at)).widen();
                    }
                    row_of(out, row).add(col + index * gap).write(totals[index]);
                }
            }
        }
    }
}
