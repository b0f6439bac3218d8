//! Padding and cropping, and moving blocks between space and channels.

use super::common::{choice, dims_of, filled, positions, with_size};
use super::view::resolve_axes;
use crate::node::Node;
use crate::op::{Op, one};
use crate::value::sizes;
use tensorport_runtime::{Dim, PadMode, Result, SymInt, Tensor, guard};

pub(super) const OPS: &[Op] = &[
    one("CenterCropPad", center_crop_pad),
    one("DepthToSpace", depth_to_space),
    one("Pad", pad),
    one("SpaceToDepth", space_to_depth),
];

/// What lies before and after an axis. A negative width crops.
pub(super) type Margins = [SymInt; 2];

/// The parts of `margins` that add, and those that crop.
fn added_and_cropped(margins: &Margins) -> Result<[[Dim; 2]; 2]> {
    let positive = |width: &SymInt| {
        if guard::le(width, 0)? {
            Ok(0.into())
        } else {
            sizes::dim(width)
        }
    };
    let negative = |width: &SymInt| positive(&sizes::sub(&0.into(), width)?);
    let [before, after] = margins;
    Ok([
        [positive(before)?, positive(after)?],
        [negative(before)?, negative(after)?],
    ])
}

fn cropped(x: &Tensor, axis: usize, [before, after]: &[Dim; 2]) -> Result<Tensor> {
    let cut = before + after;
    if cut == 0.into() {
        return Ok(x.clone());
    }
    let left = sizes::sub(&(&x.dim(axis)?).into(), &(&cut).into())?;
    x.narrow_symbolic(axis, before, &sizes::dim(&left)?)
}

/// `x` with `margins` of `filler`, a tensor of no axes, along `axis`.
pub(super) fn padded(
    x: &Tensor,
    axis: usize,
    margins: &Margins,
    filler: &Tensor,
) -> Result<Tensor> {
    let [[before, after], cuts] = added_and_cropped(margins)?;
    if &before + &after == 0.into() {
        return cropped(x, axis, &cuts);
    }
    let margin = |width: Dim| {
        let mut dims = x.dims();
        dims[axis] = width;
        filler.broadcast_symbolic(&dims)
    };
    cropped(
        &Tensor::cat(&[&margin(before)?, x, &margin(after)?], axis)?,
        axis,
        &cuts,
    )
}

/// `x` with `margins` that are taken from what their crops leave of it.
fn extended(
    node: &Node,
    x: &Tensor,
    axis: usize,
    margins: &Margins,
    mode: PadMode,
) -> Result<Tensor> {
    let [[before, after], cuts] = added_and_cropped(margins)?;
    let x = cropped(x, axis, &cuts)?;
    let added = &before + &after;
    if mode == PadMode::Circular && added != 0.into() {
        // It may wrap around more than once.
        let places = with_size!(positions(node, &(&x.dim(axis)? + &added), 0)?, sub, before)?;
        return x.index_select(axis, &with_size!(places, remainder, x.dim(axis)?)?);
    }
    let mut padding = vec![(0, 0); x.rank() - axis];
    padding[0] = (
        guard::number(&before)? as usize,
        guard::number(&after)? as usize,
    );
    x.pad_with(&padding, mode)
}

fn axes_or_all(axes: Option<Vec<i64>>, rank: usize) -> Result<Vec<usize>> {
    axes.map_or(Ok((0..rank).collect()), |axes| resolve_axes(&axes, rank))
}

fn pad(node: &Node) -> Result<Tensor> {
    let mut x = node.tensor(0)?;
    let widths = match node.opset() {
        ..11 => node
            .attribute::<Vec<i64>>("pads")?
            .into_iter()
            .map(SymInt::from)
            .collect(),
        _ => node.symbolic_ints(1)?,
    };
    let axes = axes_or_all(node.optional_ints(3)?, x.rank())?;
    if widths.len() != 2 * axes.len() {
        return Err(node.invalid(format!(
            "{} pads are not two for each of {} axes",
            widths.len(),
            axes.len()
        )));
    }
    let modes = [
        ("constant", None),
        ("reflect", Some(PadMode::Reflect)),
        ("edge", Some(PadMode::Replicate)),
        ("wrap", Some(PadMode::Circular)),
    ];
    let mode = choice(node, "mode", &modes)?;
    let filler = match node.optional_tensor(2)? {
        Some(value) if value.numel() > 0 => value.reshape_symbolic(&[])?,
        _ => filled(&x, &[], node.attribute_or("value", 0f32)?)?,
    };
    for (at, &axis) in axes.iter().enumerate() {
        let margins = [widths[at].clone(), widths[axes.len() + at].clone()];
        x = match mode {
            Some(mode) => extended(node, &x, axis, &margins, mode)?,
            None => padded(&x, axis, &margins, &filler)?,
        };
    }
    Ok(x)
}

fn center_crop_pad(node: &Node) -> Result<Tensor> {
    let (mut x, sizes) = (node.tensor(0)?, node.ints(1)?);
    let axes = axes_or_all(node.optional_attribute("axes")?, x.rank())?;
    if sizes.len() != axes.len() || sizes.iter().any(|&size| size < 0) {
        return Err(node.invalid(format!(
            "{sizes:?} is not a size for each of {} axes",
            axes.len()
        )));
    }
    let zero = filled(&x, &[], 0)?;
    for (axis, size) in axes.into_iter().zip(sizes) {
        let added = size - x.size(axis)? as i64;
        x = padded(
            &x,
            axis,
            &[added / 2, added - added / 2].map(SymInt::from),
            &zero,
        )?;
    }
    Ok(x)
}

/// The side of a block, and whether a block's elements lie side by side in the channels.
fn blocks(node: &Node) -> Result<(Dim, bool)> {
    let side = node.attribute::<usize>("blocksize")?;
    Ok((
        side.into(),
        choice(node, "mode", &[("DCR", false), ("CRD", true)])?,
    ))
}

/// The reshape that follows finds any remainder.
fn quotient(size: &Dim, divisor: &Dim) -> Result<Dim> {
    sizes::dim(&sizes::div(&size.into(), &divisor.into())?)
}

fn depth_to_space(node: &Node) -> Result<Tensor> {
    let (x, (side, is_crd)) = (node.tensor(0)?, blocks(node)?);
    let [n, c, h, w] = dims_of(&x)?;
    let c = quotient(&c, &(&side * &side))?;
    let (split, order) = match is_crd {
        true => ([&n, &c, &side, &side, &h, &w], [0, 1, 4, 2, 5, 3]),
        false => ([&n, &side, &side, &c, &h, &w], [0, 3, 4, 1, 5, 2]),
    };
    let blocks = x.reshape_symbolic(&split.map(Dim::clone))?.permute(order)?;
    blocks.reshape_symbolic(&[n, c, &h * &side, &w * &side])
}

fn space_to_depth(node: &Node) -> Result<Tensor> {
    let (x, (side, is_crd)) = (node.tensor(0)?, blocks(node)?);
    let [n, c, h, w] = dims_of(&x)?;
    let (h, w) = (quotient(&h, &side)?, quotient(&w, &side)?);
    let order = if is_crd {
        [0, 1, 3, 5, 2, 4]
    } else {
        [0, 3, 5, 1, 2, 4]
    };
    let blocks = x
        .reshape_symbolic(&[&n, &c, &h, &side, &w, &side].map(Dim::clone))?
        .permute(order)?;
    blocks.reshape_symbolic(&[n, &c * &(&side * &side), h, w])
}
