//! Deformable convolution: im2col by linear sampling at displaced taps, and then a matmul.

use super::common::{expect_dims, in_floats, positions, widened, wrong_shape};
use super::conv::{kernel, per_channel};
use super::window::Windows;
use crate::node::Node;
use crate::op::{Op, one};
use tensorport_runtime::{DType, Dim, Result, Tensor};

pub(super) const OPS: &[Op] = &[one("DeformConv", |node| {
    in_floats(&node.tensor(0)?, |x| deform_conv(node, x))
})];

fn deform_conv(node: &Node, x: &Tensor) -> Result<Tensor> {
    let weight = widened(&node.tensor(1)?)?;
    let windows = Windows::new(node, x, kernel(node, &weight)?)?;
    let (groups, parts) = (
        node.attribute_or("group", 1usize)?,
        node.attribute_or("offset_group", 1usize)?,
    );
    let ([batch, channels], space) = ([x.size(0)?, x.size(1)?], &x.shape()[2..]);
    let ([filters, per_group], kernel) = ([weight.size(0)?, weight.size(1)?], &weight.shape()[2..]);
    let divides = |parts: usize, all: usize| parts > 0 && all.is_multiple_of(parts);
    if !divides(groups, filters)
        || !divides(parts, channels)
        || per_group.checked_mul(groups) != Some(channels)
        || space.len() > 3
    {
        return Err(wrong_shape(
            x,
            "its channels must match the weight's and divide into the groups, with up to 3 spatial axes",
        ));
    }
    let (axes, counts, taps) = (
        space.len(),
        windows.counts(x, false)?,
        kernel.iter().product::<usize>(),
    );
    // An input that has `depth` values for each tap, as `[batch × parts, taps.., depth, counts..]`.
    let per_tap = |input, depth: usize| {
        let (values, outer) = (
            node.tensor(input)?,
            [batch, parts.saturating_mul(taps * depth)],
        );
        expect_dims(
            &values,
            &Vec::from_iter(outer.iter().chain(&counts).map(|&it| Dim::from(it))),
        )?;
        widened(&values)?.reshape([&[batch * parts], kernel, &[depth], &counts].concat())
    };

    let (offsets, mut coordinates) = (per_tap(2, axes)?, Vec::new());
    for (axis, window) in windows.0.iter().enumerate() {
        let tap =
            positions(node, &kernel[axis].into(), 2 * axes - axis - 1)?.mul(window.dilation)?;
        let start = positions(node, &counts[axis].into(), axes - axis - 1)?.mul(window.stride)?;
        let regular = start.sub(window.pads[0])?.add(tap)?.to_dtype(x.dtype())?;
        coordinates.push(
            offsets
                .select(1 + axes, axis)?
                .add(regular)?
                .flatten(1, -1)?
                .unsqueeze(1)?,
        );
    }
    let mut columns = sample(
        &x.reshape([&[batch * parts, channels / parts], space].concat())?,
        &coordinates,
    )?;
    if node.has_input(4) {
        columns = columns.mul(per_tap(4, 1)?.flatten(1, -1)?.unsqueeze(1)?)?;
    }

    let columns = columns.reshape([batch, groups, per_group * taps, counts.iter().product()])?;
    let y = weight
        .reshape([groups, filters / groups, per_group * taps])?
        .matmul(&columns)?;
    let y = y.reshape([&[batch, filters], &counts[..]].concat())?;
    match node.optional_tensor(3)? {
        Some(bias) => y.add(per_channel(&widened(&bias)?, &y)?),
        None => Ok(y),
    }
}

/// Linear samples `[n, channels, points]` of images with zeros around them, at coordinates
/// `[n, 1, points]` for each axis. These are in pixels, which `grid_sample` would round.
fn sample(images: &Tensor, coordinates: &[Tensor]) -> Result<Tensor> {
    let pixels = images.flatten(2, -1)?;
    let shape = [pixels.size(0)?, pixels.size(1)?, coordinates[0].size(2)?];
    let zero = |dtype| Tensor::zeros([], dtype, images.device());
    (0..1 << coordinates.len()).try_fold(zero(images.dtype())?, |sum, corner: u32| {
        let (mut place, mut weight) = (zero(DType::I64)?, zero(images.dtype())?.add(1)?);
        for (axis, at) in coordinates.iter().enumerate() {
            let (pixel, size) = (
                at.floor()?.add(corner >> axis & 1)?,
                images.size(2 + axis)? as i64,
            );
            let share = pixel.sub(at)?.abs()?.rsub(1)?;
            weight = pixel
                .ge(0)?
                .logical_and(pixel.lt(size)?)?
                .where_cond(weight.mul(share)?, 0)?;
            place = place
                .mul(size)?
                .add(pixel.to_dtype(DType::I64)?.clamp(0, size - 1)?)?;
        }
        let values = pixels.gather(2, &place.broadcast_to(shape)?)?;
        sum.add(weight.eq(0)?.where_cond(0, values.mul(&weight)?)?)
    })
}
