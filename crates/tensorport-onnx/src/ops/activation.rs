//! Activation functions.

use super::common::{choice, expect_dims, in_floats, widened};
use crate::node::Node;
use crate::op::{Op, one};
use tensorport_runtime::{Activation, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("Celu", celu),
    one("Elu", |node| node.tensor(0)?.elu(alpha(node, 1.0)?)),
    one("GeGLU", |node| gated(node, gelu)),
    one("Gelu", |node| gelu(node, &node.tensor(0)?)),
    one("HardSigmoid", |node| {
        hard_sigmoid(
            &node.tensor(0)?,
            alpha(node, 0.2)?,
            node.attribute_or("beta", 0.5)?,
        )
    }),
    one("HardSwish", |node| node.tensor(0)?.hardswish()),
    one("LeakyRelu", |node| {
        node.tensor(0)?.leaky_relu(alpha(node, 0.01)?)
    }),
    one("Mish", |node| node.tensor(0)?.mish()),
    one("PRelu", prelu),
    one("Relu", |node| node.tensor(0)?.relu()),
    one("Selu", selu),
    one("Shrink", shrink),
    one("Sigmoid", |node| node.tensor(0)?.sigmoid()),
    one("Softplus", |node| node.tensor(0)?.softplus()),
    one("Softsign", |node| softsign(&node.tensor(0)?)),
    one("SwiGLU", |node| gated(node, swish)),
    one("Swish", |node| swish(node, &node.tensor(0)?)),
    one("ThresholdedRelu", |node| {
        thresholded_relu(&node.tensor(0)?, alpha(node, 1.0)?)
    }),
];

fn alpha(node: &Node, default: f32) -> Result<f64> {
    node.attribute_or("alpha", default.into())
}

fn celu(node: &Node) -> Result<Tensor> {
    let alpha = alpha(node, 1.0)?;
    in_floats(&node.tensor(0)?, |x| {
        x.gt(0)?.where_cond(x, x.div(alpha)?.expm1()?.mul(alpha)?)
    })
}

fn gelu(node: &Node, x: &Tensor) -> Result<Tensor> {
    let forms = [("none", Activation::Gelu), ("tanh", Activation::GeluTanh)];
    x.activate(choice(node, "approximate", &forms)?)
}

fn swish(node: &Node, x: &Tensor) -> Result<Tensor> {
    match alpha(node, 1.0)? {
        1.0 => x.silu(),
        alpha => in_floats(x, |x| x.mul(x.mul(alpha)?.sigmoid()?)),
    }
}

fn gated(node: &Node, activation: fn(&Node, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let (gate, value) = (node.tensor(0)?, node.tensor(1)?);
    expect_dims(&value, &gate.dims())?;
    in_floats(&gate, |gate| activation(node, gate)?.mul(widened(&value)?))
}

fn hard_sigmoid(x: &Tensor, alpha: f64, beta: f64) -> Result<Tensor> {
    in_floats(x, |x| x.mul(alpha)?.add(beta)?.clamp(0, 1))
}

fn prelu(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    x.lt(0)?.where_cond(x.mul(node.tensor(1)?)?, &x)
}

fn selu(node: &Node) -> Result<Tensor> {
    let (alpha, gamma) = (
        alpha(node, 1.673_263_2)?,
        node.attribute_or("gamma", 1.050_701f32)?,
    );
    in_floats(&node.tensor(0)?, |x| x.elu(alpha)?.mul(gamma))
}

fn shrink(node: &Node) -> Result<Tensor> {
    let (bias, lambda) = (
        node.attribute_or("bias", 0f64)?,
        node.attribute_or("lambd", 0.5f64)?,
    );
    in_floats(&node.tensor(0)?, |x| {
        let above = x.gt(lambda)?.where_cond(x.sub(bias)?, 0)?;
        x.lt(-lambda)?.where_cond(x.add(bias)?, above)
    })
}

fn softsign(x: &Tensor) -> Result<Tensor> {
    in_floats(x, |x| x.div(x.abs()?.add(1)?))
}

fn thresholded_relu(x: &Tensor, alpha: f64) -> Result<Tensor> {
    in_floats(x, |x| x.gt(alpha)?.where_cond(x, 0))
}

pub(super) type Function = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

/// A recurrent layer's activations, for each direction in turn. Each takes the next `alpha` and `beta` that it needs.
pub(super) fn of_recurrent(node: &Node, defaults: &[&str]) -> Result<Vec<Function>> {
    let names = node.attribute_or("activations", defaults.to_vec())?;
    if names.len() < defaults.len() {
        return Err(node.invalid(format!(
            "it needs {} activations, not {}",
            defaults.len(),
            names.len()
        )));
    }
    let mut alphas = node
        .attribute_or("activation_alpha", Vec::<f64>::new())?
        .into_iter();
    let mut betas = node
        .attribute_or("activation_beta", Vec::<f64>::new())?
        .into_iter();
    let function = |name: &str| -> Result<Function> {
        let mut alpha = |default| alphas.next().unwrap_or(default);
        let mut beta = |default| betas.next().unwrap_or(default);
        let with = |alpha, beta, apply: fn(&Tensor, f64, f64) -> Result<Tensor>| {
            Box::new(move |x: &Tensor| apply(x, alpha, beta))
        };
        Ok(match &*name.to_lowercase() {
            "relu" => Box::new(Tensor::relu),
            "sigmoid" => Box::new(Tensor::sigmoid),
            "softplus" => Box::new(Tensor::softplus),
            "softsign" => Box::new(softsign),
            "tanh" => Box::new(Tensor::tanh),
            "affine" => with(alpha(1.0), beta(0.0), |x, alpha, beta| {
                x.mul(alpha)?.add(beta)
            }),
            "elu" => with(alpha(1.0), 0.0, |x, alpha, _| x.elu(alpha)),
            "hardsigmoid" => with(alpha(0.2), beta(0.5), hard_sigmoid),
            "leakyrelu" => with(alpha(0.01), 0.0, |x, alpha, _| x.leaky_relu(alpha)),
            "scaledtanh" => with(alpha(1.0), beta(1.0), |x, alpha, beta| {
                x.mul(beta)?.tanh()?.mul(alpha)
            }),
            "thresholdedrelu" => with(alpha(1.0), 0.0, |x, alpha, _| thresholded_relu(x, alpha)),
            _ => {
                return Err(node.invalid(format!("{name:?} is no activation of a recurrent layer")));
            }
        })
    };
    names.into_iter().map(function).collect()
}
