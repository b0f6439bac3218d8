//! Ops that take parts of a tensor, on the host or on the device.

use super::view::{resolve_axes, resolve_axis};
use crate::node::Node;
use crate::op::{Op, operands};
use crate::value::sizes::{add, clamp, dim, div, mul, sub};
use crate::value::{Operand, invalid};
use tensorport_runtime::graph::{Slice, View};
use tensorport_runtime::{Device, Dim, Result, SymInt, guard};

pub(super) const OPS: &[Op] = &[
    operands("Slice", slice_by_attributes),
    operands("Slice", slice).since(10),
    operands("Split", split),
];

fn slice_by_attributes(node: &mut Node) -> Result<Vec<Operand>> {
    let bounds = |name| -> Result<Vec<_>> {
        let bounds: Vec<i64> = node.attribute(name)?;
        Ok(bounds.into_iter().map(SymInt::from).collect())
    };
    let axes = node.optional_attribute("axes")?;
    slice_axes(node, &bounds("starts")?, &bounds("ends")?, axes, None)
}

fn slice(node: &mut Node) -> Result<Vec<Operand>> {
    let (starts, ends) = (node.symbolic_ints(1)?, node.symbolic_ints(2)?);
    slice_axes(
        node,
        &starts,
        &ends,
        node.optional_ints(3)?,
        node.optional_ints(4)?,
    )
}

fn slice_axes(
    node: &Node,
    starts: &[SymInt],
    ends: &[SymInt],
    axes: Option<Vec<i64>>,
    steps: Option<Vec<i64>>,
) -> Result<Vec<Operand>> {
    let (dims, count, device) = (node.dims_of(0)?, starts.len(), node.device());
    let axes = resolve_axes(
        &axes.unwrap_or_else(|| (0..count as i64).collect()),
        dims.len(),
    )?;
    let steps = steps.unwrap_or_else(|| vec![1; count]);
    if [ends.len(), axes.len(), steps.len()] != [count; 3] || steps.contains(&0) {
        return Err(invalid(
            "each axis needs a start, an end, and a step that is not 0",
        ));
    }
    let mut result = node.operand(0)?.clone();
    for (at, (&axis, &step)) in axes.iter().zip(&steps).enumerate() {
        let size = SymInt::from(&dims[axis]);
        let (mut start, mut end) = (
            bound(&starts[at], &size, step)?,
            bound(&ends[at], &size, step)?,
        );
        if step < 0 {
            // ONNX Runtime takes the largest number for an open end in either direction.
            if ends[at]
                .fixed()
                .is_some_and(|it| it == i64::MAX || it == i64::from(i32::MAX))
            {
                end = 0.into();
            }
            // The same elements, counted from the other end. The first is always in the tensor.
            result = result.view(View::Flip(axis), device)?;
            start = clamp(&start, &1.into(), &size)?;
            (start, end) = (sub(&size, &start)?, sub(&size, &end)?);
        }
        let length = if guard::le(&end, &start)? {
            0.into()
        } else {
            sub(&end, &start)?
        };
        let step = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
        if length != size || step != 1 {
            result = part(&result, axis, [&start, &length], step, device)?;
        }
    }
    Ok(vec![result])
}

/// Where a slice starts or ends, as a number of elements before that place. Going backwards, the
/// place is after the element at `index`.
fn bound(index: &SymInt, size: &SymInt, step: i64) -> Result<SymInt> {
    // Exporters write an open end as the largest or the smallest number.
    const FAR: i64 = 1 << 62;
    let index = match index.fixed() {
        Some(FAR..) => return Ok(size.clone()),
        Some(index) if index <= -FAR => return Ok(0.into()),
        _ if guard::le(0, index)? => index.clone(),
        _ => add(index, size)?,
    };
    clamp(&add(&index, &i64::from(step < 0).into())?, &0.into(), size)
}

fn part(
    operand: &Operand,
    axis: usize,
    [start, length]: [&SymInt; 2],
    step: usize,
    device: &Device,
) -> Result<Operand> {
    let length = dim(length)?;
    let start = start
        .to_dim()
        .filter(|_| length.fixed() != Some(0))
        .unwrap_or(0.into());
    // A step past the end takes one element, however long it is.
    let step = length
        .fixed()
        .map_or(step, |length| step.min(length.max(1)));
    let end = &start + &length;
    operand.view(
        View::Slice(Slice {
            axis,
            start,
            end,
            step,
        }),
        device,
    )
}

fn split(node: &mut Node) -> Result<Vec<Operand>> {
    let dims = node.dims_of(0)?;
    let axis = resolve_axis(node.attribute_or("axis", 0)?, dims.len())?;
    let count = node.output_count();
    let mut lengths = match node.has_input(1) {
        true => node.symbolic_ints(1)?,
        false => (node.attribute_or("split", Vec::<i64>::new())?.into_iter())
            .map(SymInt::from)
            .collect(),
    };
    if lengths.is_empty() {
        lengths = even_lengths(&dims[axis], count)?;
    }
    if lengths.len() != count || node.attribute_or("num_outputs", count)? != count {
        return Err(invalid(format!(
            "it must make a piece for each of its {count} outputs"
        )));
    }
    pieces(node.operand(0)?, axis, &lengths, node.device())
}

/// `count` equal lengths that add up to `size`, but that the last ones may be shorter.
fn even_lengths(size: &Dim, count: usize) -> Result<Vec<SymInt>> {
    let (size, pieces) = (SymInt::from(size), SymInt::from(count as i64));
    let length = match size.exact_div(&pieces) {
        Some(length) => length,
        None => div(&add(&size, &(count as i64 - 1).into())?, &pieces)?,
    };
    let piece = |at| {
        clamp(
            &sub(&size, &mul(&length, &SymInt::from(at))?)?,
            &0.into(),
            &length,
        )
    };
    (0..count as i64).map(piece).collect()
}

/// Consecutive parts of `axis`, whose lengths must add up to its size.
pub(super) fn pieces(
    operand: &Operand,
    axis: usize,
    lengths: &[SymInt],
    device: &Device,
) -> Result<Vec<Operand>> {
    let size = &operand.dims()?[axis];
    let total = lengths
        .iter()
        .try_fold(0.into(), |total, it| add(&total, it))?;
    if !guard::eq(&total, size)? {
        return Err(invalid(format!(
            "the pieces add up to {total}, but axis {axis} has size {size}"
        )));
    }
    let mut end = SymInt::from(0);
    let piece = |length| {
        let start = std::mem::replace(&mut end, 0.into());
        end = add(&start, length)?;
        part(operand, axis, [&start, length], 1, device)
    };
    lengths.iter().map(piece).collect()
}
