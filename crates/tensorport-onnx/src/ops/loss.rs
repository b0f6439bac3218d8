//! Losses over scores `[batch, classes, ..]` and labels `[batch, ..]`.

use super::common::{choice, expect_dims, expect_rank, in_floats, widened};
use super::reduce::log_softmax;
use crate::node::Node;
use crate::op::{Op, many, one};
use tensorport_runtime::{Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("NegativeLogLikelihoodLoss", |node| {
        in_floats(&node.tensor(0)?, |x| negative_log_likelihood(node, x))
    }),
    many("SoftmaxCrossEntropyLoss", cross_entropy),
];

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn negative_log_likelihood(node: &Node, log_probabilities: &Tensor) -> Result<Tensor> {
    let (labels, mut dims) = (node.tensor(1)?, log_probabilities.dims());
    expect_rank(log_probabilities, 2)?;
    let classes = dims.remove(1);
    expect_dims(&labels, &dims)?;
    let counts = match node.optional_attribute::<i64>("ignore_index")? {
        Some(ignored) => labels.ne(ignored)?,
        None => labels.eq(&labels)?,
    };
    let labels = counts.where_cond(&labels, 0)?;
    let picked = log_probabilities
        .gather(1, &labels.unsqueeze(1)?)?
        .squeeze(1)?;
    let weights = match node.optional_tensor(2)? {
        Some(weights) => {
            expect_dims(&weights, &[classes])?;
            counts.where_cond(widened(&weights)?.index_select(0, &labels)?, 0)?
        }
        None => counts.to_dtype(picked.dtype())?,
    };
    let losses = counts.where_cond(picked.neg()?.mul(&weights)?, 0)?;
    let reductions = [
        ("mean", Reduction::Mean),
        ("sum", Reduction::Sum),
        ("none", Reduction::None),
    ];
    match choice(node, "reduction", &reductions)? {
        Reduction::Mean => losses.sum(..)?.div(weights.sum(..)?),
        Reduction::Sum => losses.sum(..),
        Reduction::None => Ok(losses),
    }
}

fn cross_entropy(node: &Node) -> Result<Vec<Tensor>> {
    let scores = node.tensor(0)?;
    expect_rank(&scores, 2)?;
    let log_probabilities = log_softmax(&widened(&scores)?, 1)?;
    let loss = negative_log_likelihood(node, &log_probabilities)?;
    [loss, log_probabilities]
        .iter()
        .map(|it| it.to_dtype(scores.dtype()))
        .collect()
}
