//! The online softmax of one row, and the soft cap and the mask that come before it.

use crate::block::floats::{largest, sum};
use crate::matrix::Matrix;
use crate::simd::{Isa, Level, math::exp_normal, math::tanh, with_level};
use crate::transfer::Staged;
use tensorport_core::{DType, Result};

/// The score of a key that the row does not see.
pub const HIDDEN: f32 = f32::NEG_INFINITY;

pub fn soft_cap(level: Level, scores: &mut [f32], cap: f32) {
    let inverse = cap.recip();
    with_level!(level, simd => for score in scores {
        *score = cap * tanh(simd, *score * inverse);
    });
}

/// Applies a boolean or an additive mask. A hidden score is replaced, because it may be NaN.
///
/// # Safety
/// The first row of `mask` has a written element for each score.
pub unsafe fn apply_mask(level: Level, mask: Matrix, scores: &mut [f32]) -> Result<()> {
    let len = scores.len();
    // SAFETY: the row has `len` elements, which `staged` holds densely, as `bool` or f32, until
    // this block ends.
    unsafe {
        let staged = Staged::load(level, mask, mask.dtype().compute_dtype(), (1, len))?;
        let row = staged.matrix.start;
        with_level!(level, _simd => if row.dtype == DType::Bool {
            for (score, &seen) in scores.iter_mut().zip(row.slice::<bool>(len)) {
                *score = if seen { *score } else { HIDDEN };
            }
        } else {
            for (score, &bias) in scores.iter_mut().zip(row.slice::<f32>(len)) {
                *score = if bias == HIDDEN { HIDDEN } else { *score + bias };
            }
        });
    }
    Ok(())
}

/// The largest score so far, and the sum of the weights `exp(score - max)`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OnlineSoftmax {
    max: f32,
    sum: f32,
}

impl OnlineSoftmax {
    pub const EMPTY: Self = Self {
        max: HIDDEN,
        sum: 0.0,
    };

    /// Turns a tile's `scores` into weights, and rescales the row's `output` to the new maximum.
    #[inline(always)]
    pub fn update(&mut self, simd: impl Isa, scores: &mut [f32], output: &mut [f32]) {
        let max = largest(simd, scores).max(self.max);
        let shift = if max == HIDDEN { 0.0 } else { max };
        for score in scores.iter_mut() {
            *score = exp_normal(simd, *score - shift);
        }
        if self.sum != 0.0 && max != self.max {
            let rescale = exp_normal(simd, self.max - shift);
            self.sum *= rescale;
            scale(output, rescale);
        }
        *self = Self {
            max,
            sum: self.sum + sum(simd, scores) as f32,
        };
    }

    /// Divides `output` by the sum of the weights. A row that saw no key gives zeros.
    #[inline(always)]
    pub fn normalize(self, output: &mut [f32]) {
        if self.sum == 0.0 {
            output.fill(0.0)
        } else {
            scale(output, self.sum.recip())
        }
    }
}

#[inline(always)]
pub fn scale(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}
