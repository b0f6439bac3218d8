//! One batched GEMM, as the host and as every kernel sees it.

use crate::composite::epilogue::{Epilogue, Terms};
use crate::operand::{Matrices, size_from_end};
use crate::plan::{Plan, Planned, View, arguments, decline};
use crate::shader::{Bits, Shape, Strides, joined};
use cubecl::prelude::*;
use std::ops::Range;
use tensorport_core::DType;

/// `activation(lhs · rhsᵀ + bias) + residual`, for `lhs [.., m, k]` and `rhs [.., n, k]`. The terms
/// have the output's shape.
#[derive(Clone)]
pub(super) struct Problem {
    pub lhs: View,
    pub rhs: View,
    pub terms: Terms,
    pub output: View,
}

impl Problem {
    /// The number of batches, m, n and k.
    pub fn sizes(&self) -> [usize; 4] {
        let [m, n] = [2, 1].map(|back| size_from_end(&self.output, back));
        [
            self.output.layout.numel() / (m * n),
            m,
            n,
            size_from_end(&self.lhs, 1),
        ]
    }

    /// Changes the output and the terms alike.
    pub fn map_results(&self, change: impl Fn(&View) -> Planned<View>) -> Planned<Self> {
        Ok(Self {
            terms: Terms {
                bias: self.terms.bias.as_ref().map(&change).transpose()?,
                residual: self.terms.residual.as_ref().map(&change).transpose()?,
                ..self.terms
            },
            output: change(&self.output)?,
            ..self.clone()
        })
    }

    /// If a view fits no binding, its longest axis among `[batch.., m, n, k]`.
    pub fn axis_to_cut(&self, plan: &Plan<'_>) -> Planned<Option<usize>> {
        let batch_rank = self.output.rank() - 2;
        let results = [&self.terms.bias, &self.terms.residual]
            .into_iter()
            .flatten()
            .chain([&self.output]);
        let mut views = [
            (&self.lhs, [batch_rank, batch_rank + 2]),
            (&self.rhs, [batch_rank + 1, batch_rank + 2]),
        ]
        .into_iter()
        .chain(results.map(|view| (view, [batch_rank, batch_rank + 1])));
        let Some((view, last)) = views.find(|(view, _)| !plan.fits(view)) else {
            return Ok(None);
        };
        let reach = |&axis: &usize| (view.reach(axis), view.shape()[axis]);
        match (0..view.rank())
            .filter(|&axis| view.shape()[axis] > 1)
            .max_by_key(reach)
        {
            Some(axis) => Ok(Some(if axis < batch_rank {
                axis
            } else {
                last[axis - batch_rank]
            })),
            None => decline("a binding cannot hold one element"),
        }
    }

    pub fn halves(&self, plan: &mut Plan<'_>, axis: usize) -> Planned<[Self; 2]> {
        let batch_rank = self.output.rank() - 2;
        let size = self
            .output
            .shape()
            .get(axis)
            .copied()
            .unwrap_or(self.sizes()[3]);
        let middle = if size > 256 {
            (size / 2).next_multiple_of(128)
        } else {
            size / 2
        };
        let part = |range: Range<usize>| -> Planned<Self> {
            let cut = |view: &View, own: usize| match axis {
                _ if axis < batch_rank => view.slice(axis, range.clone()),
                _ if axis == own => view.slice(batch_rank, range.clone()),
                _ if axis == batch_rank + 2 => view.slice(batch_rank + 1, range.clone()),
                _ => Ok(view.clone()),
            };
            let results = match axis < batch_rank + 2 {
                true => self.map_results(|view| view.slice(axis, range.clone()))?,
                false => self.clone(),
            };
            Ok(Self {
                lhs: cut(&self.lhs, batch_rank)?,
                rhs: cut(&self.rhs, batch_rank + 1)?,
                ..results
            })
        };
        let [first, second] = [part(0..middle)?, part(middle..size)?];
        if axis < batch_rank + 2 {
            return Ok([first, second]);
        }
        // The first half of k becomes the second's bias.
        let sums = plan.scratch(self.lhs.dtype.compute_dtype(), self.output.shape())?;
        Ok([
            Self {
                terms: Terms {
                    bias: first.terms.bias,
                    ..Terms::default()
                },
                output: sums.clone(),
                ..first
            },
            Self {
                terms: Terms {
                    bias: Some(sums),
                    ..second.terms
                },
                ..second
            },
        ])
    }

    /// The kernel's argument, with these vector sizes.
    pub fn gemm(&self, [lhs, rhs, output]: [usize; 3]) -> GemmArgs {
        let [_, m, n, k] = self.sizes();
        let strides = |term: &Option<View>| term.iter().flat_map(View::strides).copied().collect();
        GemmArgs {
            batches: self.output.shape()[..self.output.rank() - 2].into(),
            m,
            n,
            k,
            lhs: self.lhs.read(lhs).matrices(),
            rhs: self.rhs.read(rhs).matrices(),
            epilogue: self.terms.epilogue(1),
            bias_strides: strides(&self.terms.bias),
            residual_strides: strides(&self.terms.residual),
            output: self.output.write(output).matrices(),
        }
    }
}

arguments! {
    pub(super) struct Gemm from GemmArgs {
        pub batches: Shape,
        pub m: usize,
        pub n: usize,
        pub k: usize,
        pub lhs: Matrices,
        pub rhs: Matrices,
        epilogue: Epilogue,
        /// Empty if there is no such term.
        bias_strides: Strides,
        residual_strides: Strides,
        pub output: Matrices,
    }
}

#[cube]
impl Gemm {
    /// Where the bias and the residual of one result lie.
    fn term_positions(&self, batch: &Sequence<usize>, row: usize, column: usize) -> (usize, usize) {
        let at = joined(batch, seq![row, column]);
        (
            self.bias_strides.position(&at),
            self.residual_strides.position(&at),
        )
    }

    /// Applies the epilogue to a sum.
    pub fn finish(&self, batch: &Sequence<usize>, row: usize, column: usize, sum: f32) -> f32 {
        let at = self.term_positions(batch, row, column);
        self.epilogue.apply_one(sum, at.0, at.1)
    }

    /// [`finish`](Self::finish) in any dtype, for a problem with no activation.
    pub fn finish_bits(
        &self,
        batch: &Sequence<usize>,
        row: usize,
        column: usize,
        sum: Bits,
        #[comptime] dtype: DType,
    ) -> Bits {
        let at = self.term_positions(batch, row, column);
        self.epilogue.add_terms(sum, at.0, at.1, dtype)
    }
}
