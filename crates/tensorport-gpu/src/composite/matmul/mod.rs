//! Matrix products: which shader suits one, and what they all take.

mod epilogue;
mod plain;
mod square;
mod tensor_cores;
mod thin;

use super::activation::Extras;
use super::operand::{Matrices, MatricesExpand, broadcast, round_rank, size_from_end, transposed};
use super::tile::Side;
use crate::compile::Arguments;
use crate::plan::{Pass, Plan, Planned, View, decline};
use crate::shader::Shape;
use cubecl::prelude::*;
use std::ops::Range;
use tensorport_core::{DType, op::Activation};

/// With this many rows or fewer, reading the other operand is all the work.
const THIN: usize = 8;
/// A product with this many multiplications or fewer would leave a team idle.
const TINY: usize = 1024;
/// From this depth on, a few squares are better shared out in depth.
const DEEP: usize = 1 << 14;

pub(super) fn matmul(plan: &mut Plan<'_>) -> Planned {
    let mut views = [plan.input(0), transposed(&plan.input(1))?, plan.output(0)];
    round_rank(&mut views, 2)?;
    let [left, right, output] = views;
    Product { left, right, output, bias: None, activation: None, residual: None }.run(plan)
}

pub(super) fn linear(
    plan: &mut Plan<'_>,
    bias: bool,
    activation: Option<Activation>,
    residual: bool,
) -> Planned {
    let stacked = |view: View| broadcast(&view, &[&[1], view.shape()].concat());
    let output = stacked(plan.output(0))?;
    let term = |at| broadcast(&plan.input(at), output.shape());
    let product = Product {
        left: stacked(plan.input(0))?,
        right: stacked(plan.input(1))?,
        bias: bias.then(|| term(2)).transpose()?,
        activation,
        residual: residual.then(|| term(2 + usize::from(bias))).transpose()?,
        output,
    };
    product.run(plan)
}

/// `activation(left · rightᵀ + bias) + residual`. The terms have the output's shape.
#[derive(Clone)]
struct Product {
    left: View,
    right: View,
    bias: Option<View>,
    activation: Option<Activation>,
    residual: Option<View>,
    output: View,
}

impl Product {
    /// The number of batches, rows and columns, and the depth.
    fn sizes(&self) -> [usize; 4] {
        let [rows, columns] = [2, 1].map(|back| size_from_end(&self.output, back));
        let batches = self.output.layout.numel() / (rows * columns);
        [batches, rows, columns, size_from_end(&self.left, 1)]
    }

    fn extras(&self) -> Extras {
        let (bias, residual) = (self.bias.is_some(), self.residual.is_some());
        Extras { bias, activation: self.activation, residual }
    }

    fn run(self, plan: &mut Plan<'_>) -> Planned {
        if let Some(axis) = self.axis_to_cut(plan)? {
            return self.halves(plan, axis)?.into_iter().try_for_each(|half| half.run(plan));
        }
        let [batches, rows, columns, depth] = self.sizes();
        let few_squares =
            Side::SMALL.squares(batches, rows, columns) < plan.target.compute_units as usize;
        let is_deep = few_squares && depth >= DEEP;
        let tiny = (rows * columns).saturating_mul(depth) <= TINY && self.activation.is_none();
        if tiny || self.left.dtype.compute_dtype() != DType::F32 {
            plain::run(plan, &self)
        } else if rows.min(columns) > 1 && !is_deep && tensor_cores::suits(plan.target, &self) {
            tensor_cores::run(plan, &self)
        } else if rows.min(columns) > THIN && !is_deep {
            square::run(plan, &self)
        } else if rows <= columns {
            thin::run(plan, &self)
        } else {
            let swapped = self.map_results(transposed)?;
            thin::run(plan, &Self { left: self.right, right: self.left, ..swapped })
        }
    }

    /// Changes the output and the terms alike.
    fn map_results(&self, change: impl Fn(&View) -> Planned<View>) -> Planned<Self> {
        Ok(Self {
            bias: self.bias.as_ref().map(&change).transpose()?,
            residual: self.residual.as_ref().map(&change).transpose()?,
            output: change(&self.output)?,
            ..self.clone()
        })
    }

    /// If a view fits no binding, its longest axis among `[batch.., rows, columns, depth]`.
    fn axis_to_cut(&self, plan: &Plan<'_>) -> Planned<Option<usize>> {
        let rows = self.output.rank() - 2;
        let results = [&self.bias, &self.residual].into_iter().flatten().chain([&self.output]);
        let mut views = [(&self.left, [rows, rows + 2]), (&self.right, [rows + 1, rows + 2])]
            .into_iter()
            .chain(results.map(|view| (view, [rows, rows + 1])));
        let Some((view, last)) = views.find(|(view, _)| !plan.fits(view)) else { return Ok(None) };
        let reach = |&axis: &usize| {
            let size = view.shape()[axis];
            ((size - 1) * view.strides()[axis].unsigned_abs(), size)
        };
        match (0..view.rank()).filter(|&axis| view.shape()[axis] > 1).max_by_key(reach) {
            Some(axis) => Ok(Some(if axis < rows { axis } else { last[axis - rows] })),
            None => decline("a binding cannot hold one element"),
        }
    }

    fn halves(&self, plan: &mut Plan<'_>, axis: usize) -> Planned<[Self; 2]> {
        let rows = self.output.rank() - 2;
        let size = self.output.shape().get(axis).copied().unwrap_or(self.sizes()[3]);
        let middle = if size > 256 { (size / 2).next_multiple_of(128) } else { size / 2 };
        let part = |range: Range<usize>| -> Planned<Self> {
            let cut = |view: &View, own: usize| match axis {
                _ if axis < rows => view.slice(axis, range.clone()),
                _ if axis == own => view.slice(rows, range.clone()),
                _ if axis == rows + 2 => view.slice(rows + 1, range.clone()),
                _ => Ok(view.clone()),
            };
            let results = match axis < rows + 2 {
                true => self.map_results(|view| view.slice(axis, range.clone()))?,
                false => self.clone(),
            };
            Ok(Self { left: cut(&self.left, rows)?, right: cut(&self.right, rows + 1)?, ..results })
        };
        let [first, second] = [part(0..middle)?, part(middle..size)?];
        if axis < rows + 2 {
            return Ok([first, second]);
        }
        // The first half of the depth becomes the second's bias.
        let sums = plan.scratch(self.left.dtype.compute_dtype(), self.output.shape())?;
        Ok([
            Self { activation: None, residual: None, output: sums.clone(), ..first },
            Self { bias: Some(sums), ..second },
        ])
    }

    /// Gives what [`FactorsExpand::take`] and then [`epilogue::EpilogueExpand::take`] take.
    fn bind(&self, pass: &mut Pass, [left, right, output]: [usize; 3]) {
        let [_, rows, columns, depth] = self.sizes();
        pass.shape(&self.output.shape()[..self.output.rank() - 2]);
        pass.size(rows).size(columns).size(depth).multiply_adds(self.sizes());
        pass.read_matrices(&self.left, left).read_matrices(&self.right, right);
        for term in [&self.bias, &self.residual].into_iter().flatten() {
            pass.read_matrices(term, 1);
        }
        pass.write_matrices(&self.output, output);
    }
}

/// The two operands, each as lines by depth.
#[derive(CubeType)]
struct Factors {
    batches: Shape,
    rows: usize,
    columns: usize,
    depth: usize,
    left: Matrices,
    right: Matrices,
}

impl FactorsExpand {
    fn take(arguments: &mut Arguments<'_>) -> Self {
        Self {
            batches: arguments.shape(),
            rows: arguments.size(),
            columns: arguments.size(),
            depth: arguments.size(),
            left: MatricesExpand::take(arguments),
            right: MatricesExpand::take(arguments),
        }
    }
}
