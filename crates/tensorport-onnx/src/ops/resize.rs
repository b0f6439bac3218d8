//! Resizing images, and sampling them on grids.

use super::common::{choice, dims_of, expect_dims, filled, in_floats, positions, widened};
use super::view::resolve_axes;
use crate::node::Node;
use crate::op::{Op, one};
use tensorport_runtime::{
    Coordinates, DType, Dim, Filter, GridMode, GridPadding, ResizeOptions, Result, Rounding,
    Tensor, guard,
};

pub(super) const OPS: &[Op] = &[
    one("AffineGrid", affine_grid),
    one("GridSample", grid_sample).reads_sizes(),
    one("Resize", resize).reads_sizes(),
    one("Upsample", resize).reads_sizes(),
];

/// An axis that is resized.
struct Target {
    axis: usize,
    size: usize,
    scale: f64,
    /// The part that `tf_crop_and_resize` takes.
    region: [f64; 2],
}

/// The axes that change. The others' sizes are not read, and so may stay symbols.
fn targets(node: &Node, x: &Tensor, crops: bool) -> Result<Vec<Target>> {
    let axes = resolve_axes(
        &node.attribute_or("axes", Vec::from_iter(0..x.rank() as i64))?,
        x.rank(),
    )?;
    let floats = |input| {
        if node.has_input(input) {
            node.floats(input)
        } else {
            Ok(Vec::new())
        }
    };
    let scales = match node.opset() {
        ..9 => node.attribute("scales")?,
        9 | 10 => floats(1)?,
        _ => floats(2)?,
    };
    let sizes = if node.has_input(3) {
        node.dims(3)?
    } else {
        Default::default()
    };
    if ![[axes.len(), 0], [0, axes.len()]].contains(&[scales.len(), sizes.len()]) {
        return Err(node.invalid(format!(
            "it needs either a scale or a size for each of {} axes",
            axes.len()
        )));
    }
    let roi = if crops { floats(1)? } else { Vec::new() };
    if crops && roi.len() != 2 * axes.len() {
        return Err(node.invalid("`roi` needs a start and an end for each axis"));
    }
    let ratio =
        |at: usize| Ok(guard::number(&sizes[at])? as f64 / x.size(axes[at])? as f64) as Result<_>;
    let policies = [
        ("stretch", None),
        ("not_larger", Some(f64::min as fn(_, _) -> _)),
        ("not_smaller", Some(f64::max)),
    ];
    let common_scale = match choice(node, "keep_aspect_ratio_policy", &policies)? {
        Some(pick) => (0..sizes.len())
            .map(ratio)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .reduce(pick),
        None => None,
    };

    let mut targets = Vec::new();
    for (at, &axis) in axes.iter().enumerate() {
        let region = if crops {
            [roi[at], roi[axes.len() + at]]
        } else {
            [0.0, 1.0]
        };
        let is_whole = region == [0.0, 1.0];
        let (size, scale) = match (scales.get(at), common_scale) {
            (Some(1.0), _) if is_whole => continue,
            (Some(&scale), _) => ((x.size(axis)? as f32 * scale as f32) as usize, scale),
            (None, Some(scale)) => ((x.size(axis)? as f64 * scale).round() as usize, scale),
            (None, None) if is_whole && guard::eq(&sizes[at], &x.dim(axis)?)? => continue,
            (None, None) => (
                guard::number(&sizes[at])? as usize,
                ratio(at)?.max(f64::MIN_POSITIVE),
            ),
        };
        targets.push(Target {
            axis,
            size,
            scale,
            region,
        });
    }
    Ok(targets)
}

fn filter(node: &Node, target: &Target) -> Result<Filter> {
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let rounding = match node.opset() {
        ..11 if target.scale < 1.0 => Rounding::Ceil,
        ..11 => Rounding::Floor,
        _ => choice(node, "nearest_mode", &roundings)?,
    };
    let cubic = Filter::Cubic {
        a: node.attribute_or("cubic_coeff_a", -0.75)?,
    };
    let filters = [
        ("nearest", Filter::Nearest(rounding)),
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("cubic", cubic),
    ];
    choice(node, "mode", &filters)
}

fn coordinates(node: &Node, size: usize, [start, end]: [f64; 2]) -> Result<Coordinates> {
    use Coordinates::*;
    let modes = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        (
            "pytorch_half_pixel",
            if size == 1 { Asymmetric } else { HalfPixel },
        ),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", HalfPixelUnshifted),
        (
            "tf_crop_and_resize",
            Crop {
                start,
                end,
                fill: node.attribute_or("extrapolation_value", 0.0)?,
            },
        ),
    ];
    if node.opset() < 11 {
        Ok(Asymmetric)
    } else {
        choice(node, "coordinate_transformation_mode", &modes)
    }
}

fn resize(node: &Node) -> Result<Tensor> {
    let mut x = node.tensor(0)?;
    let (dtype, blends) = (
        x.dtype(),
        node.attribute_or("mode", "nearest")? != "nearest",
    );
    let crops = matches!(coordinates(node, 0, [0.0; 2])?, Coordinates::Crop { .. });
    let mut targets = targets(node, &x, crops)?;
    // The last axis is gathered element by element, so that happens while the rest is smallest.
    targets.sort_by_key(|it| {
        (
            it.scale > 1.0,
            if it.scale > 1.0 {
                x.rank() - it.axis
            } else {
                it.axis
            },
        )
    });
    if blends {
        x = if dtype.is_float() {
            widened(&x)?
        } else {
            x.to_dtype(DType::F32)?
        };
    }
    for target in &targets {
        let options = ResizeOptions::new(
            filter(node, target)?,
            coordinates(node, target.size, target.region)?,
        )
        .scale(target.scale)
        .antialias(node.attribute_or("antialias", false)?)
        .exclude_outside(node.attribute_or("exclude_outside", false)?);
        x = x.resize(target.axis, target.size, &options)?;
    }
    if blends && !dtype.is_float() {
        x = x.round()?;
    }
    x.to_dtype(dtype)
}

fn grid_sample(node: &Node) -> Result<Tensor> {
    use GridMode::*;
    let modes = [
        ("linear", Linear),
        ("bilinear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bicubic", Cubic),
    ];
    let paddings = [
        ("zeros", GridPadding::Zeros),
        ("border", GridPadding::Border),
        ("reflection", GridPadding::Reflection),
    ];
    let (mode, padding) = (
        choice(node, "mode", &modes)?,
        choice(node, "padding_mode", &paddings)?,
    );
    let sample = |x: &Tensor| {
        x.grid_sample(
            &node.tensor(1)?,
            mode,
            padding,
            node.attribute_or("align_corners", false)?,
        )
    };
    let x = node.tensor(0)?;
    if x.dtype().is_float() {
        sample(&x)
    } else {
        in_floats(&x, sample)
    }
}

fn affine_grid(node: &Node) -> Result<Tensor> {
    let (theta, sizes) = (node.tensor(0)?, node.dims(1)?);
    let (space, [batch, ..]) = (sizes.get(2..).unwrap_or_default(), dims_of::<3>(&theta)?);
    expect_dims(
        &theta,
        &[batch.clone(), space.len().into(), (space.len() + 1).into()],
    )?;
    let aligns = node.attribute_or("align_corners", false)?;
    in_floats(&theta, |theta| {
        // Each point of the regular grid as `(x, y, .., 1)`.
        let mut point = Vec::new();
        for (later, size) in space.iter().rev().enumerate() {
            let last = guard::number(size)? - 1;
            let span = if aligns { last.max(1) } else { last + 1 };
            let start = if aligns { span } else { last };
            let steps = positions(node, size, later)?
                .mul(2)?
                .sub(start)?
                .to_dtype(theta.dtype())?;
            point.push(steps.div(span)?.broadcast_symbolic(space)?);
        }
        point.push(filled(theta, space, 1)?);
        let grid = Tensor::stack(&point, -1)?
            .flatten(0, -2)?
            .matmul(&theta.t()?)?;
        grid.reshape_symbolic(&[&[batch], space, &[Dim::from(space.len())]].concat())
    })
}
