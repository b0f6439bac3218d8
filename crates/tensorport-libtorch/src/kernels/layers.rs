//! Linear layers, norms and attention.

use super::array::Array;
use crate::TchResult;
use tch::{Kind, Tensor};
use tensorport_core::op::Activation;

pub(super) fn linear(
    inputs: &[Array<'_>],
    has_bias: bool,
    activation: Option<Activation>,
    has_residual: bool,
) -> TchResult {
    let bias = has_bias.then(|| inputs[2].wide()).transpose()?;
    let sum = inputs[0].wide()?.f_linear(&inputs[1].wide()?, bias)?;
    let activated = match activation {
        None => sum,
        Some(Activation::Relu) => sum.f_relu()?,
        Some(Activation::Gelu) => sum.f_gelu("none")?,
        Some(Activation::GeluTanh) => sum.f_gelu("tanh")?,
        Some(Activation::Silu) => sum.f_silu()?,
    };
    match inputs.last().filter(|_| has_residual) {
        Some(residual) => activated.f_add(&residual.wide()?),
        None => Ok(activated),
    }
}

pub(super) fn norm(
    inputs: &[Array<'_>],
    centered: bool,
    has_weight: bool,
    epsilon: f64,
) -> TchResult {
    let (x, shape) = (inputs[0].wide()?, inputs[0].shape());
    let row = &shape[shape.len() - 1..];
    let weight = has_weight.then(|| inputs[1].wide()).transpose()?;
    let bias = inputs
        .get(1 + usize::from(has_weight))
        .map(Array::wide)
        .transpose()?;
    match bias {
        _ if centered => x.f_layer_norm(row, weight, bias, epsilon, true),
        Some(bias) => x.f_rms_norm(row, weight, epsilon)?.f_add(&bias),
        None => x.f_rms_norm(row, weight, epsilon),
    }
}

/// Attention with no mask but that of any lengths, which are a fourth input.
pub(super) fn attention(inputs: &[Array<'_>], scale: f64) -> TchResult {
    let (query, key, value) = (&inputs[0], &inputs[1], &inputs[2]);
    let (keys, options) = (key.shape()[2], (Kind::Int, query.view.device()));
    let lengths = match inputs.get(3) {
        Some(lengths) => lengths.whole()?.f_reshape([-1, 1, 1, 1])?,
        None => Tensor::f_full([1, 1, 1, 1], keys, options)?,
    };
    // There is always a mask. With none, LibTorch's CPU kernel can turn a NaN into zeros.
    let seen = Tensor::f_arange(keys, options)?.f_lt_tensor(&lengths)?;
    let (mut wide_key, mut wide_value) = (key.wide()?, value.wide()?);
    if inputs.len() > 3 {
        // LibTorch's mask does not hide a NaN.
        let padding = seen.f_logical_not()?.f_transpose(2, 3)?;
        wide_key = wide_key.f_masked_fill(&padding, 0)?;
        wide_value = wide_value.f_masked_fill(&padding, 0)?;
    }
    let (dropout, is_causal) = (0.0, false);
    let is_grouped = query.shape()[1] != key.shape()[1];
    let mixed = Tensor::f_scaled_dot_product_attention(
        &query.wide()?,
        &wide_key,
        &wide_value,
        Some(seen),
        dropout,
        is_causal,
        scale,
        is_grouped,
    );
    mixed?.f_transpose(1, 2)
}
