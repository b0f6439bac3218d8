//! The commonest steps, which are so quick that one more pass over their block would count.

use super::{map, with_constant};
use crate::matrix::{Matrix, Size};
use crate::memory::Ptr;
use crate::simd::{Level, with_level};
use tensorport_core::{DType, op::BinaryOp};

/// An instruction on f32.
#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

impl Arithmetic {
    pub fn of(op: BinaryOp, dtype: DType) -> Option<Self> {
        match (op, dtype) {
            (BinaryOp::Add, DType::F32) => Some(Self::Add),
            (BinaryOp::Sub, DType::F32) => Some(Self::Sub),
            (BinaryOp::Mul, DType::F32) => Some(Self::Mul),
            (BinaryOp::Div, DType::F32) => Some(Self::Div),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn apply(self, left: f32, right: f32) -> f32 {
        match self {
            Self::Add => left + right,
            Self::Sub => left - right,
            Self::Mul => left * right,
            Self::Div => left / right,
        }
    }

    /// Applies it to each row of `left` and the first element of that row of `right`.
    ///
    /// # Safety
    /// All hold `size` f32s, `out` and `left` densely. The operands are written and apart from
    /// `out`.
    pub unsafe fn by_rows(
        self,
        level: Level,
        out: Ptr,
        left: Ptr,
        right: Matrix,
        (rows, cols): Size,
    ) {
        let (out, left) = (out.cast::<f32>(), left.cast::<f32>());
        // SAFETY: `out` and `left` are dense, so each row is `cols` f32s from `row × cols` on, and
        // `right` has an f32 at the start of each row.
        unsafe {
            with_level!(level, _simd => with_constant!(self, Arithmetic::{Add, Sub, Mul, Div}, OP => {
                for row in 0..rows {
                    let value = *right.typed_row::<f32>(row);
                    map(out.add(row * cols), left.add(row * cols), cols, |x| OP.apply(x, value));
                }
            }));
        }
    }
}
