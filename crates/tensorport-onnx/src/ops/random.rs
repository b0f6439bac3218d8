//! Random tensors. They are drawn anew at each run, and are not the numbers of any other runtime.

use super::common::{dims_of, filled, widened};
use crate::node::Node;
use crate::op::{Op, many, one};
use tensorport_runtime::{DType, Dim, Dims, Generator, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("Bernoulli", bernoulli).never_folded(),
    many("Dropout", dropout).never_folded(),
    one("Multinomial", multinomial).never_folded(),
    one("RandomNormal", normal).never_folded(),
    one("RandomNormalLike", normal).never_folded(),
    one("RandomUniform", uniform).never_folded(),
    one("RandomUniformLike", uniform).never_folded(),
];

/// A node with a seed has a generator of its own, for as long as the model lives.
fn generator(node: &Node) -> Result<Generator> {
    match node.optional_attribute::<f64>("seed")? {
        Some(seed) => node.prepared(&[], || Ok(Generator::new(seed.to_bits()))),
        None => Ok(node.device().generator().clone()),
    }
}

/// The result's dims and dtype, which are the input's unless attributes say otherwise.
fn dims_and_dtype(node: &Node) -> Result<(Dims, DType)> {
    let (dims, dtype) = match node.optional_tensor(0)? {
        Some(like) => (like.dims(), like.dtype()),
        None => {
            let shape: Vec<usize> = node.attribute("shape")?;
            (shape.into_iter().map(Dim::from).collect(), DType::F32)
        }
    };
    Ok((dims, node.attribute_or("dtype", dtype)?))
}

fn normal(node: &Node) -> Result<Tensor> {
    let (dims, dtype) = dims_and_dtype(node)?;
    let noise = generator(node)?.randn_symbolic(&dims, dtype, node.device())?;
    noise
        .mul(node.attribute_or("scale", 1f64)?)?
        .add(node.attribute_or("mean", 0f64)?)
}

fn uniform(node: &Node) -> Result<Tensor> {
    let (dims, dtype) = dims_and_dtype(node)?;
    let (low, high) = (
        node.attribute_or("low", 0f64)?,
        node.attribute_or("high", 1f64)?,
    );
    generator(node)?
        .rand_symbolic(&dims, dtype, node.device())?
        .mul(high - low)?
        .add(low)
}

/// Uniform f32s below 1.
fn fractions(node: &Node, dims: &[Dim]) -> Result<Tensor> {
    generator(node)?.rand_symbolic(dims, DType::F32, node.device())
}

fn bernoulli(node: &Node) -> Result<Tensor> {
    let (dims, dtype) = dims_and_dtype(node)?;
    fractions(node, &dims)?
        .lt(node.tensor(0)?.to_dtype(DType::F32)?)?
        .to_dtype(dtype)
}

/// A draw's class is the number of cumulative probabilities that a uniform number reaches.
fn multinomial(node: &Node) -> Result<Tensor> {
    let logits = node.tensor(0)?.to_dtype(DType::F32)?;
    dims_of::<2>(&logits)?;
    let cumulative = logits.softmax(1)?.cumsum(1)?.unsqueeze(1)?;
    let draws = fractions(
        node,
        &[
            logits.dim(0)?,
            node.attribute_or("sample_size", 1usize)?.into(),
            1.into(),
        ],
    )?;
    let classes = cumulative
        .le(draws.mul(cumulative.max_keepdim(2)?)?)?
        .sum(2)?;
    classes.to_dtype(node.attribute_or("dtype", DType::I32)?)
}

fn dropout(node: &Node) -> Result<Vec<Tensor>> {
    let x = node.tensor(0)?;
    if !node.has_input(2) || node.int(2)? == 0 {
        let dtype = if node.opset() < 10 {
            x.dtype()
        } else {
            DType::Bool
        };
        let mask = filled(&x, &[], 1)?
            .to_dtype(dtype)?
            .broadcast_symbolic(&x.dims())?;
        return Ok(vec![x, mask]);
    }
    let ratio = if node.has_input(1) {
        node.float(1)?
    } else {
        0.5
    };
    if !(0.0..1.0).contains(&ratio) {
        return Err(node.invalid(format!("the ratio is {ratio}, and not from 0 up to 1")));
    }
    let mask = fractions(node, &x.dims())?.ge(ratio)?;
    Ok(vec![
        mask.where_cond(widened(&x)?.div(1.0 - ratio)?, 0)?
            .to_dtype(x.dtype())?,
        mask,
    ])
}
