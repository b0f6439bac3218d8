//! Reductions, scans, softmax and top-k.

use super::common::{filled, in_floats, positions, product, widened, with_size};
use super::view::{resolve_axes, resolve_axis};
use crate::node::Node;
use crate::op::{Op, many, one};
use std::f64::consts::LN_2;
use tensorport_runtime::{Dim, ReduceOp, Result, Tensor, guard};

pub(super) const OPS: &[Op] = &[
    one("ArgMax", |node| arg_reduce(node, Tensor::argmax_keepdim)),
    one("ArgMin", |node| arg_reduce(node, Tensor::argmin_keepdim)),
    one("CumProd", |node| scan(node, Tensor::cumprod, 1)),
    one("CumSum", |node| scan(node, Tensor::cumsum, 0)),
    one("Hardmax", hardmax),
    one("LogCumSumExp", log_cum_sum_exp),
    one("LogSoftmax", |node| {
        over_rows(node, &node.tensor(0)?, &log_softmax)
    }),
    one("ReduceL1", |node| {
        reduce(node, |x, axes| x.abs()?.sum_keepdim(axes))
    }),
    one("ReduceL2", |node| {
        reduce(node, |x, axes| in_floats(x, |x| x.norm_keepdim(axes)))
    }),
    one("ReduceLogSum", |node| {
        reduce(node, |x, axes| in_floats(x, |x| x.sum_keepdim(axes)?.log()))
    }),
    one("ReduceLogSumExp", |node| {
        reduce(node, |x, axes| in_floats(x, |x| x.logsumexp_keepdim(axes)))
    }),
    one("ReduceMax", |node| {
        reduce(node, |x, axes| extreme(x, axes, ReduceOp::Max))
    }),
    one("ReduceMean", |node| reduce(node, mean)),
    one("ReduceMin", |node| {
        reduce(node, |x, axes| extreme(x, axes, ReduceOp::Min))
    }),
    one("ReduceProd", |node| {
        reduce(node, |x, axes| x.prod_keepdim(axes))
    }),
    one("ReduceSum", |node| {
        reduce(node, |x, axes| x.sum_keepdim(axes))
    }),
    one("ReduceSumSquare", |node| {
        reduce(node, |x, axes| widened(x)?.square()?.sum_keepdim(axes))
    }),
    one("Softmax", |node| softmax(node, &node.tensor(0)?)),
    many("TopK", top_k),
];

/// `reduction` keeps the axes, and may give a wider dtype.
fn reduce(node: &Node, reduction: fn(&Tensor, &[usize]) -> Result<Tensor>) -> Result<Tensor> {
    let x = node.tensor(0)?;
    let mut axes = resolve_axes(
        &node.ints_or_attribute(1, "axes")?.unwrap_or_default(),
        x.rank(),
    )?;
    if axes.is_empty() && !node.attribute_or("noop_with_empty_axes", false)? {
        axes.extend(0..x.rank());
    }
    keep_dims(node, reduction(&x, &axes)?.to_dtype(x.dtype())?, &axes)
}

fn keep_dims(node: &Node, reduced: Tensor, axes: &[usize]) -> Result<Tensor> {
    if node.attribute_or("keepdims", true)? {
        Ok(reduced)
    } else {
        reduced.squeeze(axes)
    }
}

fn count(x: &Tensor, axes: &[usize]) -> Dim {
    let dims = x.dims();
    axes.iter().map(|&axis| &dims[axis]).product()
}

/// The mean over axes that may have symbols, which stay with size 1.
pub(super) fn mean(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let count = count(x, axes);
    if x.dtype().is_float() && count.fixed().is_some() {
        return x.mean_keepdim(axes);
    }
    with_size!(widened(x)?.sum_keepdim(axes)?, div, count)?.to_dtype(x.dtype())
}

/// Over no elements, it is the dtype's other extreme.
fn extreme(x: &Tensor, axes: &[usize], op: ReduceOp) -> Result<Tensor> {
    if guard::eq(&count(x, axes), 0)? {
        let mut dims = x.dims();
        axes.iter().for_each(|&axis| dims[axis] = 1.into());
        return filled(x, &dims, op.identity(x.dtype()));
    }
    if op == ReduceOp::Max {
        x.max_keepdim(axes)
    } else {
        x.min_keepdim(axes)
    }
}

fn arg_reduce(node: &Node, find: fn(&Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
    let x = node.tensor(0)?;
    let axis = resolve_axis(node.attribute_or("axis", 0)?, x.rank())?;
    let found = match node.attribute_or("select_last_index", false)? {
        true => with_size!(find(&x.flip(axis)?, axis)?.add(1)?, rsub, x.dim(axis)?)?,
        false => find(&x, axis)?,
    };
    keep_dims(node, found, &[axis])
}

fn scan(
    node: &Node,
    inclusive: fn(&Tensor, i64) -> Result<Tensor>,
    identity: u8,
) -> Result<Tensor> {
    let (mut x, axis) = (node.tensor(0)?, node.int(1)?);
    let reversed = Vec::from_iter(node.attribute_or("reverse", false)?.then_some(axis));
    x = x.flip(&reversed)?;
    if node.attribute_or("exclusive", false)? {
        x = delayed(&x.movedim(axis, -1)?, 1, identity.into())?.movedim(-1, axis)?;
    }
    inclusive(&x, axis)?.to_dtype(x.dtype())?.flip(&reversed)
}

/// The last axis, moved `steps` toward its end, behind `filler`.
fn delayed(x: &Tensor, steps: usize, filler: f64) -> Result<Tensor> {
    x.pad(&[(steps, 0)], filler)?
        .narrow_symbolic(-1, &0.into(), &x.dim(-1)?)
}

/// Hillis and Steele's scan. A running sum of exponentials would lose the early terms beside a large late one.
fn log_cum_sum_exp(node: &Node) -> Result<Tensor> {
    let axis = node.attribute_or("axis", 0i64)?;
    in_floats(&node.tensor(0)?, |x| {
        let (mut sums, mut steps) = (x.movedim(axis, -1)?, 1);
        while steps < x.size(axis)? {
            let earlier = delayed(&sums, steps, f64::NEG_INFINITY)?;
            let excess = sums.sub(&earlier)?.abs()?.neg()?.exp()?.log1p()?;
            // Two infinities have no difference.
            sums = sums
                .maximum(&earlier)?
                .add(sums.eq(&earlier)?.where_cond(LN_2, excess)?)?;
            steps *= 2;
        }
        sums.movedim(-1, axis)
    })
}

/// Applies `function` along the node's axis, which before opset 13 takes in all the later ones.
fn over_rows(
    node: &Node,
    x: &Tensor,
    function: &dyn Fn(&Tensor, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let is_old = node.opset() < 13;
    let axis = resolve_axis(
        node.attribute_or("axis", if is_old { 1 } else { -1 })?,
        x.rank(),
    )?;
    if !is_old || axis + 1 == x.rank() {
        return function(x, axis);
    }
    let dims = x.dims();
    let rows = x.reshape_symbolic(&[product(&dims[..axis]), product(&dims[axis..])])?;
    function(&rows, 1)?.reshape_symbolic(&dims)
}

pub(super) fn softmax(node: &Node, x: &Tensor) -> Result<Tensor> {
    over_rows(node, x, &Tensor::softmax)
}

/// The logarithm is of 1 plus the other terms, so a near-certain class keeps its tiny distance from 0,
/// which ONNX asks for and the fused kernel rounds away.
pub(super) fn log_softmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    in_floats(x, |x| {
        let shifted = x.sub(extreme(x, &[axis], ReduceOp::Max)?)?;
        let ties = shifted.eq(0)?.to_dtype(x.dtype())?.sum_keepdim(axis)?;
        let rest = shifted
            .eq(0)?
            .where_cond(0, shifted.exp()?)?
            .sum_keepdim(axis)?;
        shifted.sub(ties.sub(1)?.add(rest)?.log1p()?)
    })
}

fn hardmax(node: &Node) -> Result<Tensor> {
    over_rows(node, &node.tensor(0)?, &|x, axis| {
        if guard::eq(&x.dim(axis)?, 0)? {
            return Ok(x.clone());
        }
        let places = positions(node, &x.dim(axis)?, x.rank() - axis - 1)?;
        x.argmax_keepdim(axis)?.eq(places)?.to_dtype(x.dtype())
    })
}

/// The values come sorted, which also serves `sorted = 0`.
fn top_k(node: &Node) -> Result<Vec<Tensor>> {
    let k = if node.opset() < 10 {
        node.attribute("k")?
    } else {
        node.int(1)?
    };
    let k = usize::try_from(k).map_err(|_| node.invalid(format!("k is {k}")))?;
    let (axis, largest) = (
        node.attribute_or("axis", -1i64)?,
        node.attribute_or("largest", true)?,
    );
    let (values, positions) = node.tensor(0)?.topk(k, axis, largest)?;
    Ok(vec![values, positions])
}
