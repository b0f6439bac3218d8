//! A linear layer but for its weights, as quantised layers and those of experts see it.

use super::epilogue::{Epilogue, Terms};
use crate::operand::broadcast;
use crate::plan::{Plan, Planned, View, arguments};
use crate::shader::Memory;
use cubecl::prelude::*;
use std::ops::Range;
use tensorport_core::Layout;

/// Each of its views starts with the axes `[tokens, slots]`, which together number its rows. Only
/// experts have more than one slot.
#[derive(Clone)]
pub(super) struct Layer {
    pub x: View,
    /// The weight of an RMS norm that `x` goes through.
    pub norm: Option<View>,
    /// Which matrix of a stack each row meets.
    pub experts: Option<View>,
    pub terms: Terms,
    pub output: View,
}

impl Layer {
    /// From `x [m, k]` to `[m, n]`, with terms that broadcast to that.
    pub fn linear(plan: &Plan<'_>, norm: Option<View>, terms: Terms) -> Planned<Self> {
        let (x, output) = (plan.input(0), plan.output(0));
        let one_slot = |view: &View, like: &View| -> Planned<View> {
            let layout = broadcast(view, like.shape())?.layout;
            let (shape, strides) = (layout.shape(), layout.strides());
            let (shape, strides) = ([shape[0], 1, shape[1]], [strides[0], 0, strides[1]]);
            Ok(view.with_layout(Layout::new(&shape, &strides, layout.offset())?))
        };
        let term = |term: Option<View>| term.map(|it| one_slot(&it, &output)).transpose();
        Ok(Self {
            x: one_slot(&x, &x)?,
            norm: norm.map(|it| one_slot(&it, &x)).transpose()?,
            experts: None,
            terms: Terms {
                bias: term(terms.bias)?,
                residual: term(terms.residual)?,
                ..terms
            },
            output: one_slot(&output, &output)?,
        })
    }

    pub fn of_experts(plan: &Plan<'_>) -> Self {
        Self {
            x: plan.input(0),
            norm: None,
            experts: Some(plan.input(1)),
            terms: Terms::default(),
            output: plan.output(0),
        }
    }

    pub fn rows(&self) -> usize {
        self.x.shape()[0] * self.x.shape()[1]
    }

    pub fn n(&self) -> usize {
        self.output.shape()[2]
    }

    pub fn k(&self) -> usize {
        self.x.shape()[2]
    }

    /// Cuts it between tokens, into parts that have `most` rows or fewer and fit their bindings.
    pub fn parts(&self, plan: &Plan<'_>, most: usize) -> Planned<Vec<Self>> {
        let tokens = self.x.shape()[0];
        let optional = [&self.experts, &self.terms.residual].into_iter().flatten();
        let mut views = optional.chain([&self.x, &self.output]);
        if tokens == 1 || self.rows() <= most && views.all(|view| plan.fits(view)) {
            return Ok(vec![self.clone()]);
        }
        let mut parts = self.tokens(0..tokens / 2)?.parts(plan, most)?;
        parts.extend(self.tokens(tokens / 2..tokens)?.parts(plan, most)?);
        Ok(parts)
    }

    fn tokens(&self, range: Range<usize>) -> Planned<Self> {
        let cut = |view: &View| view.slice(0, range.clone());
        let cut_any = |view: &Option<View>| view.as_ref().map(cut).transpose();
        Ok(Self {
            x: cut(&self.x)?,
            norm: cut_any(&self.norm)?,
            experts: cut_any(&self.experts)?,
            terms: Terms {
                bias: cut_any(&self.terms.bias)?,
                residual: cut_any(&self.terms.residual)?,
                ..self.terms
            },
            output: cut(&self.output)?,
        })
    }

    pub fn results(&self) -> ResultsArgs {
        let stride = |term: &Option<View>, axis| term.as_ref().map_or(0, |it| it.stride(axis));
        ResultsArgs {
            output: self.output.write(1),
            rows: self.rows(),
            n: self.n(),
            epilogue: self.terms.epilogue(1),
            bias_stride: stride(&self.terms.bias, 2),
            residual_row_stride: stride(&self.terms.residual, 0),
            residual_stride: stride(&self.terms.residual, 2),
        }
    }
}

arguments! {
    /// A layer's dense output, and the epilogue before it.
    pub(super) struct Results from ResultsArgs {
        output: Memory,
        pub rows: usize,
        pub n: usize,
        epilogue: Epilogue,
        bias_stride: usize,
        residual_row_stride: usize,
        residual_stride: usize,
    }
}

#[cube]
impl Results {
    /// Stores a sum after the epilogue.
    pub fn finish_one(&self, row: usize, column: usize, sum: f32) {
        let mut sums = Array::<f32>::new(1usize);
        sums[0usize] = sum;
        self.finish(row, column, &sums);
    }

    /// Stores the first sum after the epilogue, times a second if that one was a gate.
    pub fn finish(&self, row: usize, column: usize, sums: &Array<f32>) {
        let residual = row * self.residual_row_stride + column * self.residual_stride;
        let bias = column * self.bias_stride;
        let mut value = self.epilogue.apply_one(sums[0usize], bias, residual);
        if sums.len().comptime() > 1usize {
            value *= sums[1usize];
        }
        self.output.store::<f32>(row * self.n + column, value);
    }
}
