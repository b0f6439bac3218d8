//! Gathers and scatters. A negative index counts from the end, and one out of range is an error.

use super::common::{
    choice, expect_dims, expect_rank, filled, positions, product, widened, with_size, wrong_shape,
};
use super::view::resolve_axis;
use crate::node::Node;
use crate::op::{Op, one};
use tensorport_runtime::{DType, Dim, ReduceOp, Result, Tensor, guard};

pub(super) const OPS: &[Op] = &[
    one("Gather", gather),
    one("GatherElements", gather_elements),
    one("GatherND", gather_nd),
    one("OneHot", one_hot),
    one("ReverseSequence", reverse_sequence),
    one("Scatter", scatter_elements),
    one("ScatterElements", scatter_elements),
    one("ScatterND", scatter_nd),
    one("TensorScatter", tensor_scatter),
];

/// Indices into an axis of `size`, counted from its start. Those out of range stay as they are, so
/// that the error names them.
pub(super) fn from_start(indices: &Tensor, size: &Dim) -> Result<Tensor> {
    let wrapped = with_size!(indices, add, size)?;
    // With no other reader of the sum, a graph compiler that lacks i64 can see that it is an index.
    let reaches = match size.fixed().filter(|_| indices.dtype() == DType::I64) {
        Some(size) => indices.ge(-(size as i64))?,
        None => wrapped.ge(0)?,
    };
    (indices.lt(0)?.logical_and(reaches)?).where_cond(wrapped, indices)
}

/// The first input, and the axis of it that the node indexes.
fn data_and_axis(node: &Node, default: i64) -> Result<(Tensor, usize)> {
    let data = node.tensor(0)?;
    let axis = resolve_axis(node.attribute_or("axis", default)?, data.rank())?;
    Ok((data, axis))
}

pub(super) fn gather(node: &Node) -> Result<Tensor> {
    let (data, axis) = data_and_axis(node, 0)?;
    let Some(index) = node.scalar(1) else {
        return data.index_select(axis, &from_start(&node.tensor(1)?, &data.dim(axis)?)?);
    };
    let dims = data.dims();
    let dims = [&dims[..axis], &node.dims_of(1)?, &dims[axis + 1..]].concat();
    data.select(axis, index.get::<i64>())?
        .reshape_symbolic(&dims)
}

fn gather_elements(node: &Node) -> Result<Tensor> {
    let (data, axis) = data_and_axis(node, 0)?;
    data.gather(axis, &from_start(&node.tensor(1)?, &data.dim(axis)?)?)
}

/// Turns each tuple on the last axis of `indices` into a row-major position in the first of `dims`.
/// It also gives how many of those a tuple indexes.
fn flat_indices(indices: &Tensor, dims: &[Dim]) -> Result<(Tensor, usize)> {
    let (indices, depth) = (indices.to_dtype(DType::I64)?, indices.size(-1)?);
    if depth > dims.len() {
        return Err(wrong_shape(
            &indices,
            format!("its tuples index only {} axes", dims.len()),
        ));
    } else if depth == 1 {
        return Ok((from_start(&indices.select(-1, 0)?, &dims[0])?, depth));
    }
    let mut flat = filled(&indices, &indices.dims()[..indices.rank() - 1], 0)?;
    for (axis, size) in dims[..depth].iter().enumerate() {
        let index = from_start(&indices.select(-1, axis)?, size)?;
        // Too large an index must not pass for one in the next row.
        let is_valid = with_size!(index, lt, size)?.logical_and(index.minimum(&flat)?.ge(0)?)?;
        flat = is_valid.where_cond(with_size!(flat, mul, size)?.add(&index)?, -1)?;
    }
    Ok((flat, depth))
}

fn gather_nd(node: &Node) -> Result<Tensor> {
    let (data, indices, batch) = (
        node.tensor(0)?,
        node.tensor(1)?,
        node.attribute_or("batch_dims", 0usize)?,
    );
    expect_rank(&data, batch.saturating_add(1))?;
    expect_rank(&indices, batch + 1)?;
    let dims = data.dims();
    let (flat, depth) = flat_indices(&indices, &dims[batch..])?;
    let (tuples, (indexed, slice)) = (flat.dims(), dims[batch..].split_at(depth));
    expect_dims(&data, &[&tuples[..batch], &dims[batch..]].concat())?;
    let [batches, count, width] = [&dims[..batch], &tuples[batch..], slice].map(product);
    let spread = flat.reshape_symbolic(&[batches.clone(), count.clone(), 1.into()])?;
    let spread = spread.broadcast_symbolic(&[batches.clone(), count, width.clone()])?;
    let rows = data.reshape_symbolic(&[batches, product(indexed), width])?;
    rows.gather(1, &spread)?
        .reshape_symbolic(&[&tuples, slice].concat())
}

#[derive(Clone, Copy)]
enum Reduction {
    None,
    Combine(ReduceOp),
    /// Of the old value and its updates.
    Mean,
}

fn scatter(
    node: &Node,
    data: Tensor,
    axis: usize,
    indices: &Tensor,
    updates: &Tensor,
) -> Result<Tensor> {
    let reductions = [
        ("none", Reduction::None),
        ("add", Reduction::Combine(ReduceOp::Sum)),
        ("mul", Reduction::Combine(ReduceOp::Product)),
        ("max", Reduction::Combine(ReduceOp::Max)),
        ("min", Reduction::Combine(ReduceOp::Min)),
        ("mean", Reduction::Mean),
    ];
    match choice(node, "reduction", &reductions)? {
        Reduction::None => data.scatter(axis, indices, updates),
        Reduction::Combine(op) => data.scatter_reduce(axis, indices, updates, op),
        Reduction::Mean => {
            let dtype = data.dtype();
            let wide = |x: &Tensor| {
                if dtype.is_float() {
                    widened(x)
                } else {
                    x.to_dtype(DType::I64)
                }
            };
            let (data, updates) = (wide(&data)?, wide(updates)?);
            let counts = data
                .ones_like()?
                .scatter_add(axis, indices, &updates.ones_like()?)?;
            let sums = data.scatter_add(axis, indices, &updates)?;
            let means = if dtype.is_float() {
                sums.div(counts)
            } else {
                sums.floor_divide(counts)
            };
            means?.to_dtype(dtype)
        }
    }
}

fn scatter_elements(node: &Node) -> Result<Tensor> {
    let ((data, axis), updates) = (data_and_axis(node, 0)?, node.tensor(2)?);
    let indices = from_start(&node.tensor(1)?, &data.dim(axis)?)?;
    expect_dims(&updates, &indices.dims())?;
    scatter(node, data, axis, &indices, &updates)
}

fn scatter_nd(node: &Node) -> Result<Tensor> {
    let (data, updates) = (node.tensor(0)?, node.tensor(2)?);
    let dims = data.dims();
    let (flat, depth) = flat_indices(&node.tensor(1)?, &dims)?;
    let (indexed, slice) = dims.split_at(depth);
    expect_dims(&updates, &[&flat.dims(), slice].concat())?;
    let matrix = [product(&flat.dims()), product(slice)];
    let spread = flat
        .reshape_symbolic(&[matrix[0].clone(), 1.into()])?
        .broadcast_symbolic(&matrix)?;
    let rows = data.reshape_symbolic(&[product(indexed), product(slice)])?;
    scatter(node, rows, 0, &spread, &updates.reshape_symbolic(&matrix)?)?.reshape_symbolic(&dims)
}

/// A vector with an element for each of `axis`, shaped to broadcast along that axis of `x`.
fn along(vector: &Tensor, x: &Tensor, axis: usize) -> Result<Tensor> {
    expect_dims(vector, &[x.dim(axis)?])?;
    (axis + 1..x.rank()).try_fold(vector.to_dtype(DType::I64)?, |it, _| it.unsqueeze(-1))
}

fn tensor_scatter(node: &Node) -> Result<Tensor> {
    let ((cache, axis), update) = (data_and_axis(node, -2)?, node.tensor(1)?);
    let (mut dims, count) = (cache.dims(), update.dim(axis)?);
    let slots = std::mem::replace(&mut dims[axis], count.clone());
    expect_dims(&update, &dims)?;
    if axis == 0 || !guard::le(&count, &slots)? {
        return Err(node.invalid("the axis must not be the batch's, and the update must fit in it"));
    }
    let mut places = positions(node, &count, cache.rank() - axis - 1)?;
    if let Some(starts) = node.optional_tensor(2)? {
        places = places.add(along(&starts, &cache, 0)?)?;
    }
    if choice(node, "mode", &[("linear", false), ("circular", true)])? {
        places = with_size!(places, remainder, slots)?;
    }
    cache.scatter(axis, &places.broadcast_symbolic(&dims)?, &update)
}

fn reverse_sequence(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    let axes = (
        node.attribute_or("time_axis", 0usize)?,
        node.attribute_or("batch_axis", 1usize)?,
    );
    let ((time @ 0, batch @ 1) | (time @ 1, batch @ 0)) = axes else {
        return Err(node.invalid("one of `time_axis` and `batch_axis` must be 0, and the other 1"));
    };
    expect_rank(&x, 2)?;
    let steps = positions(node, &x.dim(time)?, x.rank() - time - 1)?;
    let lengths = along(&node.tensor(1)?, &x, batch)?;
    let sources = steps
        .lt(&lengths)?
        .where_cond(lengths.sub(&steps)?.sub(1)?, &steps)?;
    x.gather(time, &sources.broadcast_symbolic(&x.dims())?)
}

/// An index that is out of range turns nothing on.
fn one_hot(node: &Node) -> Result<Tensor> {
    let (indices, values) = (
        node.tensor(0)?.to_dtype(DType::I64)?,
        node.tensor(2)?.reshape([2])?,
    );
    let axis = resolve_axis(node.attribute_or("axis", -1)?, indices.rank() + 1)?;
    let depths = node.dims(1)?;
    let [depth] = &depths[..] else {
        return Err(node.invalid("the depth must be one number"));
    };
    let classes = positions(node, depth, indices.rank() - axis)?;
    let is_on = from_start(&indices, depth)?.unsqueeze(axis)?.eq(classes)?;
    is_on.where_cond(values.select(0, 1)?, values.select(0, 0)?)
}
