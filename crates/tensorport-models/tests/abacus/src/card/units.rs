//! The arithmetic unit's five functions, over runs of cells.

use super::Cell;
use std::collections::HashMap;
use std::num::Wrapping;
use std::ops::{AddAssign, Mul};
use tensorport_core::op::{Program, ReduceOp, Step};
use tensorport_core::{DType, Operand, Scalar};

/// An input, whose elements are `cells` in row-major order.
pub(super) struct Run<'a> {
    pub(super) operand: &'a Operand,
    pub(super) cells: &'a [Cell],
}

impl Run<'_> {
    fn get(&self, at: usize) -> Scalar {
        Scalar::from_bits(self.operand.dtype, self.cells[at])
    }

    fn size_from_end(&self, axis: usize) -> usize {
        self.operand.layout.shape()[self.operand.layout.rank() - 1 - axis]
    }
}

pub(super) fn map(program: &Program, inputs: &[Run], scalars: &[Scalar], output: &mut [Cell]) {
    let steps = program.steps();
    for (at, cell) in output.iter_mut().enumerate() {
        let leaf = |value: usize| match steps[value] {
            (Step::Input(input), _) => inputs[input].get(at),
            (Step::Scalar(slot), _) => scalars[slot],
            (Step::Constant(constant), _) => constant,
            (_, dtype) => Scalar::from(at as u64).cast(dtype),
        };
        let result = match steps[steps.len() - 1] {
            (Step::Unary(op, a), _) => leaf(a).unary(op),
            (Step::Binary(op, a, b), _) => leaf(a).binary(op, leaf(b)),
            (Step::Compare(op, a, b), _) => leaf(a).compare(op, leaf(b)).into(),
            (Step::Select(condition, a, b), _) => leaf(if leaf(condition).get() { a } else { b }),
            (Step::Cast(a), dtype) => leaf(a).cast(dtype),
            (Step::Bitcast(a), dtype) => Scalar::from_bits(dtype, leaf(a).to_bits()),
            _ => leaf(steps.len() - 1),
        };
        *cell = result.to_bits();
    }
}

/// Floats add up in f64, which keeps long sums accurate.
fn accumulator(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

pub(super) fn reduce(op: ReduceOp, input: &Run, output: &mut [Cell]) {
    let (dtype, length) = (input.operand.dtype, input.cells.len() / output.len());
    for (row, cell) in output.iter_mut().enumerate() {
        let values = (row * length..).take(length).map(|at| input.get(at));
        let start = op.identity(accumulator(dtype));
        *cell = values
            .fold(start, |total, it| total.binary(op.binary(), it))
            .cast(dtype)
            .to_bits();
    }
}

pub(super) fn multiply(left: &Run, right: &Run, output: &mut [Cell]) {
    match left.operand.dtype.is_float() {
        true => multiply_as(left, right, output, Scalar::get::<f64>, Scalar::from),
        false => multiply_as(
            left,
            right,
            output,
            |it| Wrapping(it.get::<u64>()),
            |it| it.0.into(),
        ),
    }
}

fn multiply_as<T: Copy + Default + AddAssign + Mul<Output = T>>(
    left: &Run,
    right: &Run,
    output: &mut [Cell],
    widen: fn(Scalar) -> T,
    narrow: fn(T) -> Scalar,
) {
    let (m, k, n) = (
        left.size_from_end(1),
        left.size_from_end(0),
        right.size_from_end(0),
    );
    let factors: Vec<T> = (0..right.cells.len())
        .map(|at| widen(right.get(at)))
        .collect();
    for (row, cells) in output.chunks_mut(n).enumerate() {
        let mut totals = vec![T::default(); n];
        for (at, factors) in (row * k..).zip(factors[row / m * k * n..].chunks(n).take(k)) {
            let weight = widen(left.get(at));
            totals
                .iter_mut()
                .zip(factors)
                .for_each(|(total, &factor)| *total += weight * factor);
        }
        for (cell, total) in cells.iter_mut().zip(totals) {
            *cell = narrow(total).cast(left.operand.dtype).to_bits();
        }
    }
}

/// Calls `visit` with each index's own position and the one that it points at in `indexed`, and
/// gives whether any was out of range.
fn follow(
    indices: &Run,
    axis: usize,
    indexed: &Operand,
    mut visit: impl FnMut(usize, usize),
) -> bool {
    let (shape, size) = (indices.operand.layout.shape(), indexed.layout.shape()[axis]);
    let (inner, mut found_bad_index) = (shape[axis + 1..].iter().product::<usize>(), false);
    for at in 0..indices.cells.len() {
        match usize::try_from(indices.get(at).get::<i64>()) {
            Ok(index) if index < size => {
                visit(
                    at,
                    (at / inner / shape[axis] * size + index) * inner + at % inner,
                );
            }
            _ => found_bad_index = true,
        }
    }
    found_bad_index
}

pub(super) fn gather(axis: usize, source: &Run, indices: &Run, output: &mut [Cell]) -> bool {
    follow(indices, axis, source.operand, |at, position| {
        output[at] = source.cells[position]
    })
}

pub(super) fn scatter(
    axis: usize,
    combine: Option<ReduceOp>,
    source: &Run,
    indices: &Run,
    target: &Operand,
    output: &mut [Cell],
) -> bool {
    let Some(op) = combine else {
        return follow(indices, axis, target, |at, position| {
            output[position] = source.cells[at]
        });
    };
    let (dtype, mut totals) = (target.dtype, HashMap::new());
    let found_bad_index = follow(indices, axis, target, |at, position| {
        let start = || Scalar::from_bits(dtype, output[position]).cast(accumulator(dtype));
        let total = totals.entry(position).or_insert_with(start);
        *total = total.binary(op.binary(), source.get(at));
    });
    totals
        .into_iter()
        .for_each(|(position, total)| output[position] = total.cast(dtype).to_bits());
    found_bad_index
}
