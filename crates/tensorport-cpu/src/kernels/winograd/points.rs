//! The matrices of a tile's points, and the transforms between them.

use crate::matrix::Matrix;
use crate::memory::{CACHE_LINE, Scratch};
use crate::simd::{Float, Isa};
use tensorport_core::{DType, Result};

pub const POINTS: usize = 16;

/// Scratch memory for a matrix of f32 for each point.
pub struct Points {
    pub scratch: Scratch,
    row_len: usize,
    /// From one matrix to the next.
    pub stride: usize,
}

impl Points {
    pub fn new(rows: usize, row_len: usize) -> Result<Self> {
        // An odd number of cache lines spreads the points over the cache's sets.
        let line = CACHE_LINE / size_of::<f32>();
        let stride = ((rows * row_len).div_ceil(line) | 1) * line;
        Ok(Self {
            scratch: Scratch::new(DType::F32, POINTS * stride)?,
            row_len,
            stride,
        })
    }

    pub fn matrix(&self, point: usize) -> Matrix {
        self.scratch
            .ptr
            .skip(point * self.stride)
            .pitched(self.row_len)
    }

    /// Where one row of the matrices starts, for each point of a square of this `side`.
    #[inline(always)]
    pub fn square(
        &self,
        row: usize,
        side: usize,
    ) -> impl Fn(usize, usize) -> *mut f32 + Copy + use<> {
        let (first, stride) = (self.matrix(0).typed_row::<f32>(row), self.stride);
        #[inline(always)]
        move |y, x| first.wrapping_add((y * side + x) * stride)
    }
}

/// Applies `line` to the columns and then to the rows of `len` squares that lie side by side.
///
/// # Safety
/// At each of its points, `from` gives `len` written values and `to` room for them, both up to a
/// whole vector.
#[inline(always)]
#[allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep the vectors in registers"
)]
pub unsafe fn transform<I: Isa, const FROM: usize, const TO: usize>(
    simd: I,
    len: usize,
    from: impl Fn(usize, usize) -> *mut f32,
    to: impl Fn(usize, usize) -> *mut f32,
    line: impl Fn([I::f32s; FROM]) -> [I::f32s; TO],
) {
    for at in (0..len).step_by(I::F32_LANES) {
        let mut rows = [[simd.splat_f32s(0.0); FROM]; TO];
        for x in 0..FROM {
            let mut column = rows[0];
            for y in 0..FROM {
                // SAFETY: the vector starts below `len`.
                column[y] = unsafe { f32::load(simd, from(y, x).add(at)) };
            }
            let column = line(column);
            for y in 0..TO {
                rows[y][x] = column[y];
            }
        }
        for y in 0..TO {
            let row = line(rows[y]);
            for x in 0..TO {
                // SAFETY: the vector starts below `len`.
                unsafe { to(y, x).add(at).cast::<I::f32s>().write_unaligned(row[x]) };
            }
        }
    }
}
