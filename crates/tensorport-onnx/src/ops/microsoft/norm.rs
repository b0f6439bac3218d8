//! Layer and RMS norms, with the sums before them.

use crate::node::Node;
use crate::ops::{common::plus, norm, quantized::centred};
use tensorport_runtime::{DType, Result, Tensor};

/// The outputs that only training reads.
const STATISTICS: &[(usize, &str)] = &[(1, "mean"), (2, "inv_std_var")];

fn epsilon(node: &Node) -> Result<f64> {
    node.attribute_or("epsilon", 1e-12)
}

pub(super) fn rms_norm(node: &Node) -> Result<Tensor> {
    node.refuse_outputs(&[(1, "inv_std_var")])?;
    norm::rms_norm(node)
}

/// The outputs of a skip norm. The bias comes first, so that the layer before can take both terms.
fn after_sum(
    node: &Node,
    bias: usize,
    norm: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    node.refuse_outputs(STATISTICS)?;
    let sum = plus(node.tensor(0)?, node.optional_tensor(bias)?)?.add(node.tensor(1)?)?;
    Ok(vec![norm(&sum)?, sum.clone(), sum.clone(), sum])
}

pub(super) fn skip_layer_norm(node: &Node) -> Result<Vec<Tensor>> {
    let (gamma, beta) = (node.tensor(2)?, node.optional_tensor(3)?);
    after_sum(node, 4, |sum| {
        sum.layer_norm(Some(&gamma), beta.as_ref(), epsilon(node)?)
    })
}

pub(super) fn skip_rms_norm(node: &Node) -> Result<Vec<Tensor>> {
    after_sum(node, 3, |sum| {
        sum.rms_norm(Some(&node.tensor(2)?), epsilon(node)?)
    })
}

pub(super) fn embed_layer_norm(node: &Node) -> Result<Vec<Tensor>> {
    embeddings(node, node.optional_tensor(8)?, |_, floats| Ok(floats))
}

/// Inputs 2 to 6 are codes, whose scales start at input 8 and whose zero points at 13.
pub(super) fn quantized_embed_layer_norm(node: &Node) -> Result<Vec<Tensor>> {
    embeddings(node, None, |input, codes| {
        centred(&codes, &node.tensor(input + 11)?)?.mul(node.tensor(input + 6)?)
    })
}

/// BERT's embeddings, each sequence's length (0 with no mask), and the sum before the norm.
/// `floats` expands what was read from an input.
fn embeddings(
    node: &Node,
    positions: Option<Tensor>,
    floats: impl Fn(usize, Tensor) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let (ids, device) = (node.tensor(0)?, node.device());
    let positions = match positions {
        Some(positions) => positions,
        None => Tensor::arange_symbolic(&ids.dim(1)?, DType::I32, device)?,
    };
    let rows =
        |table, indices: &Tensor| floats(table, node.tensor(table)?.index_select(0, indices)?);
    let mut sum = rows(2, &ids)?.add(rows(3, &positions)?)?;
    if node.has_input(1) || node.has_input(4) {
        sum = sum.add(rows(4, &node.tensor(1)?)?)?;
    }
    let (gamma, beta) = (floats(5, node.tensor(5)?)?, floats(6, node.tensor(6)?)?);
    let y = sum.layer_norm(Some(&gamma), Some(&beta), epsilon(node)?)?;
    let lengths = match node.optional_tensor(7)? {
        Some(mask) => mask.eq(1)?.sum(1)?.to_dtype(DType::I32)?,
        None => Tensor::zeros([], DType::I32, device)?.broadcast_symbolic(&[ids.dim(0)?])?,
    };
    Ok(vec![y, lengths, sum])
}
