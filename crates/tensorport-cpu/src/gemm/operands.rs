//! The operands of one GEMM, and its epilogue: a bias, an activation and a residual.

use super::macrokernel::TileEpilogue;
use super::panels::{Panels, Tiling};
use crate::block::{activate, reduce_columns};
use crate::matrix::{Matrix, Size};
use crate::{memory::Ptr, transfer::Staged};
use std::ops::Range;
use tensorport_core::Result;
use tensorport_core::op::{Activation, ReduceOp};

/// The rhs of an implicit GEMM, whose blocks are computed as they are packed.
pub trait ImplicitRhs: Sync {
    /// Writes these rows and columns as panels.
    ///
    /// # Safety
    /// `source` is what the matrix is made from. `scratch` holds the panels, and a vector more a
    /// row.
    unsafe fn pack(
        &self,
        tiling: Tiling,
        source: Ptr,
        rows: Range<usize>,
        cols: Range<usize>,
        scratch: Ptr,
    ) -> Panels;
}

#[derive(Clone, Copy)]
pub enum Rhs<'a> {
    Strided(Matrix),
    /// The whole matrix, in its own dtype, as [`Tiling::pack`] left it.
    Packed(Ptr),
    Implicit(&'a dyn ImplicitRhs, Ptr),
}

/// `out = activation(lhs × rhs + bias + shortcut) + residual`.
pub struct Operands<'a> {
    pub lhs: Matrix,
    pub rhs: Rhs<'a>,
    pub out: Matrix,
    pub bias: Option<Matrix>,
    pub shortcut: Option<Matrix>,
    /// Only for a GEMM that is computed in f32.
    pub activation: Option<Activation>,
    pub residual: Option<Matrix>,
}

impl<'a> Operands<'a> {
    pub fn new(lhs: Matrix, rhs: Rhs<'a>, out: Matrix) -> Self {
        Self {
            lhs,
            rhs,
            out,
            bias: None,
            shortcut: None,
            activation: None,
            residual: None,
        }
    }

    /// All that follows the bias, from this `row` on, if the microkernel can apply it.
    pub(super) fn tile_epilogue(&self, tiling: Tiling, row: usize) -> Option<TileEpilogue> {
        let (terms, rectifies) = match (self.shortcut, self.activation, self.residual) {
            (terms, None, None) | (None, None, terms) => (terms, false),
            (terms, Some(Activation::Relu), None) => (terms, true),
            _ => return None,
        };
        let is_ready = terms.is_none_or(|it| it.dtype() == tiling.dtype && it.col_stride == 1);
        is_ready.then(|| TileEpilogue {
            shortcut: terms.map(|it| it.at(row, 0)),
            rectifies,
        })
    }

    /// Applies all that follows the bias to some rows of `sums`.
    ///
    /// # Safety
    /// These rows and columns lie within the terms, and within `sums`, where they are written,
    /// dense and in the tiling's dtype.
    pub(super) unsafe fn epilogue(
        &self,
        tiling: Tiling,
        sums: Matrix,
        rows: Range<usize>,
        cols: usize,
    ) -> Result<()> {
        // SAFETY: each row is `cols` written sums, which are f32 if there is an activation.
        unsafe {
            let add_rows = |terms: Option<Matrix>| {
                let terms = terms.map(|terms| terms.at(rows.start, 0));
                add(tiling, sums.at(rows.start, 0), terms, (rows.len(), cols))
            };
            add_rows(self.shortcut)?;
            if let Some(activation) = self.activation {
                rows.clone()
                    .for_each(|row| activate(tiling.level, activation, sums.row(row), cols));
            }
            add_rows(self.residual)
        }
    }
}

/// `sums += terms`.
///
/// # Safety
/// Both hold `size`, written, and `sums` has dense rows in the tiling's dtype.
pub unsafe fn add(tiling: Tiling, sums: Matrix, terms: Option<Matrix>, size: Size) -> Result<()> {
    let (Tiling { level, dtype, .. }, Some(terms)) = (tiling, terms) else {
        return Ok(());
    };
    // SAFETY: once staged, `terms` has dense rows of the dtype and the length of those of `sums`.
    unsafe {
        let terms = Staged::load(level, terms, dtype, size)?;
        for row in 0..size.0 {
            let terms = terms.matrix.at(row, 0);
            reduce_columns(level, ReduceOp::Sum, sums.row(row), terms, (1, size.1));
        }
    }
    Ok(())
}
