//! The six primitives. [`Layout::positions`] walks any view in row-major order, so none of them
//! needs to know about offsets, broadcasting or transposes.

use crate::memory::{self, ReadGuard, WriteGuard};
use ndarray::{Array2, ArrayView2, LinalgScalar};
use std::num::Wrapping;
use tensorport_core::op::{Program, ReduceOp, Step};
use tensorport_core::{DType, Error, Launch, Layout, Result, Scalar};

fn input<'a>(launch: &Launch<'a>, index: usize) -> Result<(ReadGuard<'a>, &'a Layout)> {
    Ok((
        memory::read(launch.inputs()[index])?,
        &launch.request().inputs[index].layout,
    ))
}

fn output<'a>(launch: &Launch<'a>) -> Result<(WriteGuard<'a>, &'a Layout)> {
    Ok((
        memory::write(launch.outputs()[0])?,
        &launch.request().outputs[0].layout,
    ))
}

/// An input's elements in row-major order.
fn elements<'a>(
    launch: &Launch<'a>,
    index: usize,
) -> Result<impl Iterator<Item = Scalar> + use<'a>> {
    let (source, layout) = input(launch, index)?;
    Ok(layout.positions().map(move |position| source.get(position)))
}

pub(crate) fn map(launch: &Launch<'_>, program: &Program) -> Result<()> {
    let (mut target, layout) = output(launch)?;
    let inputs = (0..launch.inputs().len()).map(|index| elements(launch, index));
    let mut inputs: Vec<_> = inputs.collect::<Result<_>>()?;
    let (mut current, mut values) = (Vec::new(), Vec::<Scalar>::new());
    for index in 0..layout.numel() {
        current.clear();
        current.extend(inputs.iter_mut().filter_map(Iterator::next));
        values.clear();
        for &(step, dtype) in program.steps() {
            values.push(match step {
                Step::Input(input) => current[input],
                Step::Scalar(slot) => launch.scalars()[slot],
                Step::Constant(value) => value,
                Step::Index => Scalar::from(index as u64).cast(dtype),
                Step::Unary(op, a) => values[a].unary(op),
                Step::Binary(op, a, b) => values[a].binary(op, values[b]),
                Step::Compare(op, a, b) => values[a].compare(op, values[b]).into(),
                Step::Select(condition, a, b) => {
                    values[if values[condition].get() { a } else { b }]
                }
                Step::Cast(a) => values[a].cast(dtype),
                Step::Bitcast(a) => Scalar::from_bits(dtype, values[a].to_bits()),
            });
        }
        target.set(index, values[values.len() - 1]);
    }
    Ok(())
}

pub(crate) fn copy(launch: &Launch<'_>) -> Result<()> {
    let (mut target, layout) = output(launch)?;
    layout
        .positions()
        .zip(elements(launch, 0)?)
        .for_each(|(position, value)| target.set(position, value));
    Ok(())
}

pub(crate) fn reduce(launch: &Launch<'_>, op: ReduceOp) -> Result<()> {
    let (mut target, layout) = output(launch)?;
    let operand = &launch.request().inputs[0];
    // f64 keeps a long sum accurate.
    let start = op.identity(if operand.dtype.is_float() {
        DType::F64
    } else {
        operand.dtype
    });
    let (mut values, length) = (
        elements(launch, 0)?,
        operand.layout.numel() / layout.numel(),
    );
    for row in 0..layout.numel() {
        let row_values = values.by_ref().take(length);
        target.set(
            row,
            row_values.fold(start, |total, value| total.binary(op.binary(), value)),
        );
    }
    Ok(())
}

pub(crate) fn matmul(launch: &Launch<'_>) -> Result<()> {
    match launch.outputs()[0].dtype().is_float() {
        true => multiply(launch, Scalar::get::<f64>, Scalar::from),
        // Every integer type wraps as the low bits of a u64 do.
        false => multiply(
            launch,
            |value| Wrapping(value.get::<u64>()),
            |total| total.0.into(),
        ),
    }
}

fn multiply<T: LinalgScalar>(
    launch: &Launch<'_>,
    widen: fn(Scalar) -> T,
    narrow: fn(T) -> Scalar,
) -> Result<()> {
    let (mut target, layout) = output(launch)?;
    let last = layout.rank() - 1;
    let (m, k, n) = (
        layout.shape()[last - 1],
        launch.request().inputs[0].layout.shape()[last],
        layout.shape()[last],
    );
    let (mut left, mut right) = (
        elements(launch, 0)?.map(widen),
        elements(launch, 1)?.map(widen),
    );
    for start in (0..layout.numel()).step_by(m * n) {
        let (a, b): (Vec<T>, Vec<T>) = (
            left.by_ref().take(m * k).collect(),
            right.by_ref().take(k * n).collect(),
        );
        let product: Array2<T> = matrix(&a, m, k)?.dot(&matrix(&b, k, n)?);
        (start..)
            .zip(&product)
            .for_each(|(position, &total)| target.set(position, narrow(total)));
    }
    Ok(())
}

fn matrix<T>(values: &[T], rows: usize, columns: usize) -> Result<ArrayView2<'_, T>> {
    ArrayView2::from_shape((rows, columns), values)
        .map_err(|error| Error::backend("ndarray", error))
}

/// For each of the launch's indices, the position in `indexed` that it points at.
fn pointed_at<'a>(
    launch: &Launch<'a>,
    indexed: &Layout,
    axis: usize,
    op: &'static str,
) -> Result<Vec<usize>> {
    let (size, stride) = (indexed.shape()[axis], indexed.strides()[axis]);
    // The indices' shape over the indexed tensor's strides, standing still on the indexed axis.
    let mut strides = indexed.strides().to_vec();
    strides[axis] = 0;
    let starts = Layout::new(
        launch.request().inputs[1].layout.shape(),
        &strides,
        indexed.offset(),
    )?;
    let position = |(start, index): (usize, Scalar)| match index.get::<i64>() {
        index if (0..size as i64).contains(&index) => {
            Ok(start.wrapping_add_signed(index as isize * stride))
        }
        index => Err(Error::index_out_of_range(op, index, size)),
    };
    starts
        .positions()
        .zip(elements(launch, 1)?)
        .map(position)
        .collect()
}

pub(crate) fn gather(launch: &Launch<'_>, axis: usize) -> Result<()> {
    let ((source, layout), (mut target, _)) = (input(launch, 0)?, output(launch)?);
    for (index, position) in pointed_at(launch, layout, axis, "gather")?
        .into_iter()
        .enumerate()
    {
        target.set(index, source.get(position));
    }
    Ok(())
}

pub(crate) fn scatter(launch: &Launch<'_>, axis: usize, combine: Option<ReduceOp>) -> Result<()> {
    let (mut target, layout) = output(launch)?;
    let updates = pointed_at(launch, layout, axis, "scatter")?
        .into_iter()
        .zip(elements(launch, 0)?);
    let Some(op) = combine else {
        updates.for_each(|(position, value)| target.set(position, value));
        return Ok(());
    };
    // Totals are kept apart, so that halves accumulate in f32.
    let (mut totals, wide) = (
        std::collections::HashMap::new(),
        launch.outputs()[0].dtype().compute_dtype(),
    );
    for (position, value) in updates {
        let total = totals
            .entry(position)
            .or_insert_with(|| target.get(position).cast(wide));
        *total = total.binary(op.binary(), value);
    }
    totals
        .into_iter()
        .for_each(|(position, total)| target.set(position, total));
    Ok(())
}
