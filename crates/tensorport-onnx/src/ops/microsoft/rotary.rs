//! Rotary embeddings from tables of cosines and sines.

use crate::node::Node;
use crate::ops::attention::{merge_heads, split_heads};
use tensorport_runtime::{DType, Dim, Result, Tensor};

/// The positions of so many tokens from each of `starts`, as i64 `[starts, tokens]`.
pub(super) fn positions_from(starts: &Tensor, tokens: &Dim) -> Result<Tensor> {
    let offsets = Tensor::arange_symbolic(tokens, DType::I64, starts.device())?;
    starts.to_dtype(DType::I64)?.reshape([-1, 1])?.add(offsets)
}

/// The angles of some tokens.
pub(super) struct Rotation {
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
}

impl Rotation {
    /// From the tables at this input and the next, at `positions [batch or 1, tokens]`.
    pub fn new(node: &Node, tables: usize, positions: &Tensor, interleaved: bool) -> Result<Self> {
        let rows = |table: usize| node.tensor(table)?.index_select(0, positions)?.unsqueeze(1);
        let (cos, sin) = (rows(tables)?, rows(tables + 1)?);
        Ok(Self {
            cos,
            sin,
            interleaved,
        })
    }

    /// Turns as much of each head of `[batch, heads, tokens, size]` as the tables cover.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let (size, turned) = (x.size(3)?, 2 * self.cos.size(-1)?);
        let rope = if self.interleaved {
            Tensor::rope_interleaved
        } else {
            Tensor::rope
        };
        let front = rope(&x.narrow(3, 0, turned)?, &self.cos, &self.sin)?;
        match size - turned {
            0 => Ok(front),
            rest => Tensor::cat(&[front, x.narrow(3, turned, rest)?], 3),
        }
    }
}

pub(super) fn rotary_embedding(node: &Node) -> Result<Tensor> {
    node.expect_attributes(
        "interleaved num_heads rotary_embedding_dim is_packed_batching=0 scale=1",
    )?;
    let (x, positions) = (node.tensor(0)?, node.tensor(1)?);
    let turned = 2 * node.tensor(2)?.size(1)?;
    let (named, heads) = (
        node.attribute_or("rotary_embedding_dim", 0)?,
        node.attribute_or("num_heads", 0)?,
    );
    if named != 0 && named != turned {
        return Err(node.invalid(format!(
            "the tables turn {turned} values of a head, not {named}"
        )));
    }
    let split = match (x.rank(), heads) {
        (4, _) => x.clone(),
        (_, 0) => split_heads(&x, x.size(-1)? / turned.max(1))?,
        _ => split_heads(&x, heads)?,
    };
    let positions = match positions.rank() {
        2 => positions,
        _ => positions_from(&positions.reshape([1])?, &split.dim(2)?)?,
    };
    let y = Rotation::new(
        node,
        2,
        &positions,
        node.attribute_or("interleaved", false)?,
    )?
    .apply(&split)?;
    if x.rank() == 4 {
        Ok(y)
    } else {
        merge_heads(&y)
    }
}
