//! Pooling regions of interest, which are boxes `(x1, y1, x2, y2)` in a batch of images.

use super::common::{
    choice, dims_of, expect_dims, filled, in_floats, positions, widened, wrong_shape,
};
use super::window::checked;
use crate::node::Node;
use crate::op::{Op, one};
use std::collections::BTreeMap;
use tensorport_runtime::{DType, Dim, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("MaxRoiPool", max_roi_pool),
    one("RoiAlign", |node| {
        in_floats(&node.tensor(0)?, |x| roi_align(node, x))
    }),
];

/// Where some regions' samples lie along one axis: `[regions, bins × samples]` of each.
struct Taps {
    /// The pixels before and after each sample.
    pixels: [Tensor; 2],
    weights: [Tensor; 2],
}

impl Taps {
    /// `count` samples, spread evenly over each of `extents` from its start, on an axis of `size`.
    fn new(
        node: &Node,
        starts: &Tensor,
        extents: &Tensor,
        count: usize,
        size: usize,
    ) -> Result<Self> {
        let steps = positions(node, &count.into(), 0)?
            .to_dtype(starts.dtype())?
            .add(0.5)?;
        let at = steps.mul(extents.div(count as f64)?)?.add(starts)?;
        let is_inside = at.ge(-1)?.logical_and(at.le(size as f64)?)?;
        let at = is_inside.where_cond(at.clamp(0, size as f64 - 1.0)?, 0)?;
        let (before, fraction) = (at.floor()?.to_dtype(DType::I64)?, at.frac()?);
        let after = before.add(1)?.clamp_max(size as i64 - 1)?;
        let weights = [is_inside.where_cond(fraction.rsub(1)?, 0)?, fraction];
        Ok(Self {
            pixels: [before, after],
            weights,
        })
    }
}

fn roi_align(node: &Node, x: &Tensor) -> Result<Tensor> {
    let (rois, images) = (
        widened(&node.tensor(1)?)?,
        node.tensor(2)?.to_dtype(DType::I64)?,
    );
    let ([_, channels, ..], [count]) = (dims_of::<4>(x)?, dims_of(&images)?);
    expect_dims(&rois, &[count, 4.into()])?;
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let is_centered = node.opset() >= 16 && choice(node, "coordinate_transformation_mode", &modes)?;
    let is_max = choice(node, "mode", &[("avg", false), ("max", true)])?;
    let bins = [
        node.attribute_or("output_height", 1usize)?,
        node.attribute_or("output_width", 1usize)?,
    ];
    if bins.contains(&0) {
        return Err(node.invalid("the output must have a height and a width"));
    }
    let corners = rois
        .mul(node.attribute_or("spatial_scale", 1f64)?)?
        .sub(if is_centered { 0.5 } else { 0.0 })?;
    let starts = corners.narrow(1, 0, 2)?.flip(1)?;
    let least = if is_centered { f64::NEG_INFINITY } else { 1.0 };
    let extents = corners
        .narrow(1, 2, 2)?
        .flip(1)?
        .sub(&starts)?
        .clamp_min(least)?;
    // With the channels last, a pixel is a row to gather.
    let (sizes, rows) = (
        [x.size(2)?, x.size(3)?],
        x.permute([0, 2, 3, 1])?.contiguous()?.flatten(0, 2)?,
    );

    // Pools regions that have these many `samples` in a bin, down and across.
    let pool = |[starts, extents, images]: [Tensor; 3], samples: [usize; 2]| {
        let outputs = [
            images.dim(0)?,
            channels.clone(),
            bins[0].into(),
            bins[1].into(),
        ];
        if samples.contains(&0) {
            return filled(x, &outputs, 0);
        }
        let taps = |axis: usize| {
            let count = bins[axis].saturating_mul(samples[axis]);
            Taps::new(
                node,
                &starts.narrow(1, axis, 1)?,
                &extents.narrow(1, axis, 1)?,
                count,
                sizes[axis],
            )
        };
        let (down, across, first_rows) = (
            taps(0)?,
            taps(1)?,
            images.unsqueeze(1)?.mul(sizes[0] as i64)?,
        );
        let corner = |y: usize, x: usize| {
            let lines = down.pixels[y]
                .add(&first_rows)?
                .mul(sizes[1] as i64)?
                .unsqueeze(2)?;
            let weights = down.weights[y]
                .unsqueeze(2)?
                .mul(across.weights[x].unsqueeze(1)?)?;
            rows.index_select(0, &lines.add(across.pixels[x].unsqueeze(1)?)?)?
                .mul(weights.unsqueeze(3)?)
        };
        let combine = |all: Tensor, (y, x)| {
            if is_max {
                all.maximum(corner(y, x)?)
            } else {
                all.add(corner(y, x)?)
            }
        };
        let values = [(0, 1), (1, 0), (1, 1)]
            .into_iter()
            .try_fold(corner(0, 0)?, combine)?;
        let grid = [bins[0], samples[0], bins[1], samples[1]].map(Dim::from);
        let values = values.reshape_symbolic(&[&outputs[..1], &grid, &outputs[1..2]].concat())?;
        let pooled = if is_max {
            values.max([2, 4])?
        } else {
            values.mean([2, 4])?
        };
        pooled.permute([0, 3, 1, 2])
    };
    let ratio = node.attribute_or("sampling_ratio", 0i64)?;
    if ratio > 0 || images.size(0)? == 0 {
        return pool([starts, extents, images], [ratio.max(1) as usize; 2]);
    }

    // A region's size decides its number of samples, so the host groups those that have the same.
    let mut groups = BTreeMap::<_, Vec<i64>>::new();
    for (roi, extent) in (0..).zip(extents.to_dtype(DType::F32)?.to_vec::<f32>()?.chunks(2)) {
        let samples = [0, 1].map(|axis| (extent[axis] / bins[axis] as f32).ceil() as usize);
        groups.entry(samples).or_default().push(roi);
    }
    let mut result = filled(
        x,
        &[
            images.dim(0)?,
            channels.clone(),
            bins[0].into(),
            bins[1].into(),
        ],
        0,
    )?;
    for (samples, members) in groups {
        let members = Tensor::from_slice(&members, [members.len()], node.device())?;
        let of = |all: &Tensor| all.index_select(0, &members);
        let pooled = pool([of(&starts)?, of(&extents)?, of(&images)?], samples)?;
        result = result.index_copy_unique(0, &members, &pooled)?;
    }
    Ok(result)
}

/// A region is `(image, x1, y1, x2, y2)`. The host reads them, since they decide each bin's size.
fn max_roi_pool(node: &Node) -> Result<Tensor> {
    let (x, rois) = (node.tensor(0)?, node.tensor(1)?);
    let [_, channels, ..] = dims_of::<4>(&x)?;
    if rois.rank() != 2 || rois.size(1)? != 5 {
        return Err(wrong_shape(&rois, "it must be [regions, 5]"));
    }
    let bins = checked(node, "pooled_shape", node.attribute("pooled_shape")?, 2, 1)?;
    let scale = node.attribute_or("spatial_scale", 1f32)?;
    let outputs = [
        rois.dim(0)?,
        channels,
        (bins[0] as usize).into(),
        (bins[1] as usize).into(),
    ];
    let mut result = filled(&x, &outputs, 0)?.contiguous()?;
    for (at, roi) in rois
        .to_dtype(DType::F32)?
        .to_vec::<f32>()?
        .chunks(5)
        .enumerate()
    {
        let mut pooled = x.narrow(0, roi[0] as usize, 1)?;
        for (axis, ends) in [(2, [roi[2], roi[4]]), (3, [roi[1], roi[3]])] {
            let [first, last] = ends.map(|it| (it * scale).round());
            let (count, size) = (bins[axis - 2], x.size(axis)? as f32);
            let step = (last - first + 1.0).max(1.0) / count as f32;
            let bin = |bin: i64| {
                let edges = [
                    (bin as f32 * step).floor(),
                    ((bin + 1) as f32 * step).ceil(),
                ];
                let [start, end] = edges.map(|it| (it + first).clamp(0.0, size) as usize);
                let part = pooled.narrow(axis, start, end.saturating_sub(start))?;
                // The sum of an empty bin is the 0 that it gives.
                if start < end {
                    part.max_keepdim(axis)
                } else {
                    part.sum_keepdim(axis)
                }
            };
            pooled = Tensor::cat(&(0..count).map(bin).collect::<Result<Vec<_>>>()?, axis)?;
        }
        result = result.slice_scatter(&pooled, 0, at..=at, 1)?;
    }
    Ok(result)
}
