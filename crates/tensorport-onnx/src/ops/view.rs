//! Ops that rearrange a tensor's elements, on the host or on the device.

use crate::node::Node;
use crate::op::{Op, one, operands};
use crate::value::{Operand, invalid, sizes};
use tensorport_runtime::graph::View;
use tensorport_runtime::{Dim, Dims, Error, Result, SymInt, Tensor, guard};

pub(super) const OPS: &[Op] = &[
    one("Concat", |node| {
        Tensor::cat(&node.tensors()?, node.attribute_or("axis", 1i64)?)
    }),
    operands("Expand", expand),
    operands("Flatten", flatten),
    operands("Identity", |node| Ok(vec![node.take(0)?])),
    operands("Reshape", reshape),
    operands("Squeeze", squeeze),
    operands("Tile", tile),
    operands("Transpose", transpose),
    operands("Unsqueeze", unsqueeze),
];

/// The position of `axis` among `rank`. A negative one counts from the end.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let position = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
    let op = "onnx";
    (position.ok().filter(|&it| it < rank)).ok_or(Error::AxisOutOfRange { op, axis, rank })
}

/// The positions of `axes`, of which none may come twice.
pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let (mut positions, mut is_named) = (Vec::new(), vec![false; rank]);
    for &axis in axes {
        let position = resolve_axis(axis, rank)?;
        if std::mem::replace(&mut is_named[position], true) {
            return Err(invalid(format!("axis {position} is named twice")));
        }
        positions.push(position);
    }
    Ok(positions)
}

fn viewed(node: &Node, view: View) -> Result<Vec<Operand>> {
    Ok(vec![node.operand(0)?.view(view, node.device())?])
}

fn reshape(node: &mut Node) -> Result<Vec<Operand>> {
    let (old, wanted) = (node.dims_of(0)?, node.symbolic_ints(1)?);
    let copies_zeros = !node.attribute_or("allowzero", false)?;
    let (mut dims, mut inferred) = (Dims::new(), None);
    for (axis, size) in wanted.iter().enumerate() {
        dims.push(
            if guard::eq(size, -1)? && inferred.replace(axis).is_none() {
                1.into()
            } else if copies_zeros && guard::eq(size, 0)? {
                let lacking = || invalid(format!("there is no axis {axis} to copy from {old:?}"));
                old.get(axis).ok_or_else(lacking)?.clone()
            } else {
                sizes::dim(size)?
            },
        );
    }
    if let Some(axis) = inferred {
        dims[axis] = left_over(&old, &dims)?;
    }
    viewed(node, View::Reshape(dims))
}

/// The size by which `others` fall short of the elements of `old`.
fn left_over(old: &[Dim], others: &[Dim]) -> Result<Dim> {
    let count = |dims: &[Dim]| SymInt::from(&dims.iter().product::<Dim>());
    if !guard::eq(count(others), 0)? {
        return sizes::dim(&sizes::div(&count(old), &count(others))?);
    }
    // Any size would do. As in ONNX Runtime, the empty axes cancel out.
    let filled = |dims: &[Dim]| {
        let at_least_one = |dim| sizes::sorted(&SymInt::from(dim), &1.into()).map(|it| it.1);
        (dims.iter()).try_fold(1.into(), |all, dim| sizes::mul(&all, &at_least_one(dim)?))
    };
    sizes::dim(&sizes::div(&filled(old)?, &filled(others)?)?)
}

fn flatten(node: &mut Node) -> Result<Vec<Operand>> {
    let dims = node.dims_of(0)?;
    let (outer, inner) = match node.attribute_or("axis", 1)? {
        axis if axis == dims.len() as i64 => (&dims[..], &[][..]),
        axis => dims.split_at(resolve_axis(axis, dims.len())?),
    };
    let dims = [outer, inner].map(|dims| dims.iter().product());
    viewed(node, View::Reshape(dims.into_iter().collect()))
}

fn squeeze(node: &mut Node) -> Result<Vec<Operand>> {
    let (old, mut dims) = (node.dims_of(0)?, Dims::new());
    let axes = node.ints_or_attribute(1, "axes")?.unwrap_or_default();
    let axes = axes.iter().map(|&axis| resolve_axis(axis, old.len()));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    for (axis, dim) in old.iter().enumerate() {
        let is_named = axes.contains(&axis);
        if !((is_named || axes.is_empty()) && guard::eq(dim, 1)?) {
            if is_named {
                return Err(invalid(format!(
                    "axis {axis} of {old:?} does not have size 1"
                )));
            }
            dims.push(dim.clone());
        }
    }
    viewed(node, View::Reshape(dims))
}

fn unsqueeze(node: &mut Node) -> Result<Vec<Operand>> {
    let mut dims = node.dims_of(0)?;
    let axes = node.ints_or_attribute(1, "axes")?;
    let axes = axes.ok_or_else(|| invalid("it names no axes"))?;
    let mut axes = resolve_axes(&axes, dims.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter()
        .for_each(|axis| dims.insert(axis, 1.into()));
    viewed(node, View::Reshape(dims))
}

fn transpose(node: &mut Node) -> Result<Vec<Operand>> {
    let rank = node.dims_of(0)?.len();
    let order = match node.optional_attribute::<Vec<i64>>("perm")? {
        Some(order) => resolve_axes(&order, rank)?,
        None => (0..rank).rev().collect(),
    };
    viewed(node, View::Permute(order))
}

/// Broadcasts both ways: a size of 1 in the shape leaves that axis as it is.
fn expand(node: &mut Node) -> Result<Vec<Operand>> {
    let (own, mut dims) = (node.dims_of(0)?, node.dims(1)?);
    let lacking = own.len().saturating_sub(dims.len());
    dims.insert_many(0, own[..lacking].iter().cloned());
    for (dim, own) in dims.iter_mut().rev().zip(own.iter().rev()) {
        // Where the wanted size is taken, a size at which that is wrong fails to broadcast.
        if dim.fixed() == Some(1) {
            *dim = own.clone();
        } else if own.fixed() != Some(1) && dim != own {
            let wanted = guard::hint(&*dim)?;
            if (wanted == guard::hint(own)? && guard::eq(&*dim, own)?)
                || (wanted == 1 && guard::eq(&*dim, 1)?)
            {
                *dim = own.clone();
            }
        }
    }
    viewed(node, View::Broadcast(dims))
}

fn tile(node: &mut Node) -> Result<Vec<Operand>> {
    let (old, counts) = (node.dims_of(0)?, node.dims(1)?);
    if counts.len() != old.len() {
        return Err(invalid(format!(
            "{counts:?} has no count for each axis of {old:?}"
        )));
    }
    // Each repeated axis gets another before it, along which it is broadcast.
    let (mut once, mut repeated) = (Dims::new(), Dims::new());
    for (dim, count) in old.iter().zip(&counts) {
        if count.fixed() != Some(1) {
            once.push(1.into());
            repeated.push(count.clone());
        }
        once.push(dim.clone());
        repeated.push(dim.clone());
    }
    let dims = old
        .iter()
        .zip(&counts)
        .map(|(dim, count)| dim * count)
        .collect();
    let views = [
        View::Reshape(once),
        View::Broadcast(repeated),
        View::Reshape(dims),
    ];
    let view = |operand: Operand, view| operand.view(view, node.device());
    Ok(vec![
        views.into_iter().try_fold(node.operand(0)?.clone(), view)?,
    ])
}
