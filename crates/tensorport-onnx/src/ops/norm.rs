//! Normalisation. Statistics are in f32 or wider, whatever `stash_type` says.

use super::common::{expect_dims, expect_rank, in_floats, product, same_dims, widened};
use super::reduce::mean;
use super::view::{resolve_axes, resolve_axis};
use crate::node::Node;
use crate::op::{Op, many, one};
use tensorport_runtime::{DType, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    many("BatchNormalization", batch_norm),
    one("GroupNormalization", group_norm),
    one("InstanceNormalization", instance_norm),
    many("LayerNormalization", layer_norm),
    one("LpNormalization", lp_normalization),
    one("LRN", local_response_norm),
    one("MeanVarianceNormalization", mean_variance_norm),
    one("RMSNormalization", rms_norm),
];

fn epsilon(node: &Node) -> Result<f64> {
    node.attribute_or("epsilon", 1e-5f32.into())
}

/// The mean and the biased variance over `axes`, which stay with size 1.
fn moments(x: &Tensor, axes: &[usize]) -> Result<(Tensor, Tensor)> {
    let center = mean(x, axes)?;
    let variance = mean(&x.sub(&center)?.square()?, axes)?;
    Ok((center, variance))
}

fn batch_norm(node: &Node) -> Result<Vec<Tensor>> {
    let (input, inputs) = (node.tensor(0)?, node.tensors()?);
    let is_mixed = inputs.iter().any(|it| it.dtype() != input.dtype());
    let dtype = if is_mixed {
        input.dtype().compute_dtype()
    } else {
        input.dtype()
    };
    let vector = |input: usize| node.tensor(input)?.to_dtype(dtype)?.flatten(0, -1);
    let (scale, bias, running) = (vector(1)?, vector(2)?, [vector(3)?, vector(4)?]);
    let x = match input.to_dtype(dtype)? {
        x if x.rank() == 1 => x.unsqueeze(1)?,
        x if !node.attribute_or("spatial", true)? => x.flatten(1, -1)?,
        x => x,
    };
    let normalize = |[mean, variance]: &[Tensor; 2]| {
        let y = x.batch_norm(mean, variance, Some(&scale), Some(&bias), epsilon(node)?)?;
        y.to_dtype(input.dtype())?.reshape_symbolic(&input.dims())
    };
    if !node.attribute_or("training_mode", false)? {
        return Ok(vec![normalize(&running)?]);
    }
    let (mean, variance) = moments(
        &widened(&x)?,
        &Vec::from_iter((0..x.rank()).filter(|&axis| axis != 1)),
    )?;
    let current = [
        mean.flatten(0, -1)?.to_dtype(dtype)?,
        variance.flatten(0, -1)?.to_dtype(dtype)?,
    ];
    let momentum = node.attribute_or("momentum", 0.9f64)?;
    let updated = |at: usize| {
        current[at]
            .lerp(&running[at], momentum)?
            .to_dtype(node.dtype(3 + at)?)
    };
    Ok(vec![normalize(&current)?, updated(0)?, updated(1)?])
}

fn group_norm(node: &Node) -> Result<Tensor> {
    let (x, groups) = (node.tensor(0)?, node.attribute::<usize>("num_groups")?);
    // Opset 18 has a scale and a bias for each group.
    let repeats = if node.opset() < 21 {
        x.size(1)? / groups.max(1)
    } else {
        1
    };
    let vector = |input| node.tensor(input)?.repeat_interleave(repeats, 0);
    x.group_norm(groups, Some(&vector(1)?), Some(&vector(2)?), epsilon(node)?)
}

fn instance_norm(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    x.group_norm(
        x.size(1)?,
        Some(&node.tensor(1)?),
        Some(&node.tensor(2)?),
        epsilon(node)?,
    )
}

/// A norm over the node's axis and all after it. `kernel` takes rows, and a scale and a bias as long.
fn over_last_axes(
    node: &Node,
    x: &Tensor,
    kernel: impl Fn(&Tensor, Option<&Tensor>, Option<&Tensor>) -> Result<Tensor>,
) -> Result<Tensor> {
    let (axis, dims) = (
        resolve_axis(node.attribute_or("axis", -1)?, x.rank())?,
        x.dims(),
    );
    let rows =
        |x: &Tensor| x.reshape_symbolic(&[&dims[..axis], &[product(&dims[axis..])]].concat());
    let (scale, bias) = (node.tensor(1)?, node.optional_tensor(2)?);
    let fits = |it: &Tensor| {
        Ok(it.dtype() == x.dtype() && same_dims(&it.dims(), &dims[axis..])?) as Result<_>
    };
    if fits(&scale)? && bias.as_ref().map_or(Ok(true), fits)? {
        let bias = bias.map(|it| it.flatten(0, -1)).transpose()?;
        return kernel(&rows(x)?, Some(&scale.flatten(0, -1)?), bias.as_ref())?
            .reshape_symbolic(&dims);
    }
    let normal = kernel(&rows(&widened(x)?)?, None, None)?.reshape_symbolic(&dims)?;
    let mut y = normal.mul(scale.to_dtype(normal.dtype())?)?;
    if let Some(bias) = bias {
        y = y.add(bias.to_dtype(normal.dtype())?)?;
    }
    expect_dims(&y, &dims)?;
    y.to_dtype(scale.dtype())
}

fn layer_norm(node: &Node) -> Result<Vec<Tensor>> {
    let (x, epsilon) = (node.tensor(0)?, epsilon(node)?);
    let y = over_last_axes(node, &x, |rows, scale, bias| {
        rows.layer_norm(scale, bias, epsilon)
    })?;
    if !node.wants(1) && !node.wants(2) {
        return Ok(vec![y]);
    }
    let axis = resolve_axis(node.attribute_or("axis", -1)?, x.rank())?;
    let (mean, variance) = moments(&widened(&x)?, &Vec::from_iter(axis..x.rank()))?;
    let stash = node.attribute_or("stash_type", DType::F32)?;
    Ok(vec![
        y,
        mean.to_dtype(stash)?,
        variance.add(epsilon)?.rsqrt()?.to_dtype(stash)?,
    ])
}

pub(super) fn rms_norm(node: &Node) -> Result<Tensor> {
    over_last_axes(node, &node.tensor(0)?, |rows, scale, _| {
        rows.rms_norm(scale, epsilon(node)?)
    })
}

fn lp_normalization(node: &Node) -> Result<Tensor> {
    let axis = node.attribute_or("axis", -1i64)?;
    in_floats(&node.tensor(0)?, |x| {
        let length = match node.attribute_or("p", 2i64)? {
            1 => x.abs()?.sum_keepdim(axis)?,
            2 => x.norm_keepdim(axis)?,
            p => return Err(node.invalid(format!("attribute `p` is {p}, and not 1 or 2"))),
        };
        length.eq(0)?.where_cond(0, x.div(&length)?)
    })
}

fn local_response_norm(node: &Node) -> Result<Tensor> {
    let (x, size) = (node.tensor(0)?, node.attribute::<usize>("size")?);
    expect_rank(&x, 2)?;
    if size == 0 {
        return Err(node.invalid("attribute `size` must be above 0"));
    }
    let (alpha, beta) = (
        node.attribute_or("alpha", 1e-4f64)?,
        node.attribute_or("beta", 0.75f64)?,
    );
    in_floats(&x, |x| {
        // A window need not reach further than across all channels.
        let [before, after] = [(size - 1) / 2, size / 2].map(|it| it.min(x.size(1).unwrap_or(0)));
        let mut padding = vec![(0, 0); x.rank() - 1];
        padding[0] = (before, after);
        let sums = x
            .square()?
            .pad(&padding, 0)?
            .unfold(1, before + 1 + after, 1)?
            .sum(-1)?;
        x.mul(
            sums.mul(alpha / size as f64)?
                .add(node.attribute_or("bias", 1f64)?)?
                .pow(-beta)?,
        )
    })
}

fn mean_variance_norm(node: &Node) -> Result<Tensor> {
    in_floats(&node.tensor(0)?, |x| {
        let mut axes = resolve_axes(&node.attribute_or("axes", vec![0, 2, 3])?, x.rank())?;
        if axes.is_empty() {
            axes.extend(0..x.rank());
        }
        let (mean, variance) = moments(x, &axes)?;
        x.sub(mean)?.div(
            variance
                .sqrt()?
                .add(node.attribute_or("epsilon", 1e-9f64)?)?,
        )
    })
}
