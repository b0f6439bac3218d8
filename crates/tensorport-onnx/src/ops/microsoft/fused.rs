//! Activations, and layers that end in one.

use crate::node::Node;
use crate::ops::{common::plus, conv, linalg};
use tensorport_runtime::{Result, Tensor};

/// The first input, plus the second if there is one.
pub(super) fn biased(node: &Node) -> Result<Tensor> {
    plus(node.tensor(0)?, node.optional_tensor(1)?)
}

pub(super) fn quick_gelu(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    match node.attribute_or("alpha", 1.702f64)? {
        1.0 => x.silu(),
        alpha => x.mul(x.mul(alpha)?.sigmoid()?),
    }
}

pub(super) fn fused_matmul(node: &Node) -> Result<Tensor> {
    let operand = |input: usize, name: &str| {
        let mut x = node.tensor(input)?;
        if node.attribute_or(&format!("transBatch{name}"), false)? {
            x = x.movedim(0, -2)?;
        }
        match node.attribute_or(&format!("trans{name}"), false)? && x.rank() > 1 {
            true => x.transpose(-2, -1),
            false => Ok(x),
        }
    };
    let y = operand(0, "A")?.matmul(&operand(1, "B")?)?;
    linalg::scaled(&y, node.attribute_or("alpha", 1.0)?)
}

pub(super) fn fused_conv(node: &Node) -> Result<Tensor> {
    let y = conv::conv(
        node,
        &node.tensor(0)?,
        &node.tensor(1)?,
        node.optional_tensor(2)?.as_ref(),
    )?;
    let y = plus(y, node.optional_tensor(3)?)?;
    activated(
        node,
        y,
        &node.attribute_or("activation_params", Vec::new())?,
    )
}

pub(super) fn fused_gemm(node: &Node) -> Result<Tensor> {
    let y = linalg::gemm(
        node,
        &node.tensor(0)?,
        &node.tensor(1)?,
        node.optional_tensor(2)?.as_ref(),
    )?;
    let mut parameters = Vec::new();
    for name in ["activation_alpha", "activation_beta", "activation_gamma"] {
        parameters.extend(node.optional_attribute::<f64>(name)?);
    }
    activated(node, y, &parameters)
}

fn activated(node: &Node, y: Tensor, parameters: &[f64]) -> Result<Tensor> {
    match (node.attribute_or("activation", "")?, parameters) {
        ("", []) => Ok(y),
        ("Relu", []) => y.relu(),
        ("Sigmoid", []) => y.sigmoid(),
        ("Softplus", []) => y.softplus(),
        ("Tanh", []) => y.tanh(),
        ("HardSwish", _) => y.hardswish(),
        ("Elu", &[alpha]) => y.elu(alpha),
        ("LeakyRelu", &[alpha]) => y.leaky_relu(alpha),
        ("Clip", &[least, most]) => y.clamp(least, most),
        ("HardSigmoid", &[alpha, beta]) => y.mul(alpha)?.add(beta)?.clamp(0, 1),
        (name, _) => Err(node.invalid(format!(
            "the activation `{name}` with {parameters:?} is not supported"
        ))),
    }
}
