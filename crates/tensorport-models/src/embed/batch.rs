//! What modules know of a batch, besides the embeddings that pass from one to the next.

use tensorport_runtime::{self as runtime, DType, Tensor};

pub(super) struct Batch {
    /// `[batch, tokens]`, padded on the right.
    pub(super) ids: Tensor,
    /// `[batch]`: how many real tokens each text has.
    pub(super) lengths: Tensor,
    /// `[1]`: how many of them are the prompt's.
    pub(super) prompt_length: Tensor,
    pub(super) hidden_states: Vec<Tensor>,
    /// `[batch, 1]`: what a mean divides by, once WordWeights has scaled the tokens.
    pub(super) word_weight_sums: Option<Tensor>,
}

/// These broadcast against token states, `[batch, tokens, width]`.
impl Batch {
    pub(super) fn positions(&self) -> runtime::Result<Tensor> {
        Tensor::arange_symbolic(&self.ids.dim(1)?, DType::I32, self.ids.device())?.unsqueeze(1)
    }

    pub(super) fn ends(&self) -> runtime::Result<Tensor> {
        self.lengths.unsqueeze(1)?.unsqueeze(2)
    }

    pub(super) fn is_padding(&self) -> runtime::Result<Tensor> {
        self.positions()?.ge(self.ends()?)
    }
}
