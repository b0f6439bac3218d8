//! Finding a decoder's weights in either kind of file, and undoing how that kind stores them.

use super::LlamaConfig;
use super::config::{LONG_FACTORS, ROPE_FACTORS, SHORT_FACTORS};
use super::family::Family;
use super::part::Part::{self, *};
use crate::layers::Linear;
use crate::{Matrix, Result, RopeScaling, Weights};
use std::collections::BTreeSet;
use tensorport_runtime::{DType, DeviceClass, Tensor};

/// What the base model's names start with: alone, under a head, and in a multimodal checkpoint.
const ROOTS: [&str; 5] = [
    "model.",
    "transformer.",
    "",
    "language_model.model.",
    "model.language_model.",
];

/// The weights of one layer, or those outside the layers.
#[derive(Clone, Copy)]
pub(super) struct Store<'a> {
    pub config: &'a LlamaConfig,
    pub weights: &'a Weights<'a>,
    pub layer: Option<usize>,
    root: &'static str,
}

impl<'a> Store<'a> {
    /// The weights outside the layers.
    pub fn new(config: &'a LlamaConfig, weights: &'a Weights<'a>) -> Self {
        let norm = FinalNorm.transformers_name(config.family);
        let is_root = |root: &&str| weights.contains(&format!("{root}{norm}.weight"));
        let usual = ROOTS[usize::from(config.family == Family::Gpt2)];
        Self {
            config,
            weights,
            layer: None,
            root: ROOTS.into_iter().find(is_root).unwrap_or(usual),
        }
    }

    pub fn layer(self, layer: usize) -> Self {
        let layer = Some(layer);
        Self { layer, ..self }
    }

    pub fn layers(self) -> impl Iterator<Item = Self> {
        (0..self.config.sizes.layers).map(move |layer| self.layer(layer))
    }

    /// What the network has here.
    pub fn parts(self) -> Vec<Part> {
        let (config, family) = (self.config, self.config.family);
        let mut parts = Vec::new();
        let mut add =
            |is_wanted: bool, more: &[Part]| parts.extend(more.iter().filter(|_| is_wanted));
        let Some(layer) = self.layer else {
            add(true, &[Embeddings, FinalNorm]);
            add(config.rope.is_none(), &[Positions]);
            add(!config.tied_embeddings, &[Head]);
            return parts;
        };
        let is_fused = match config.is_gguf {
            true => self.is_stored(QueryKeyValue),
            false => matches!(family, Family::Phi3 | Family::Gpt2),
        };
        add(true, &[AttentionNorm]);
        add(
            true,
            if is_fused {
                &[QueryKeyValue]
            } else {
                &[Query, Key, Value]
            },
        );
        add(family.has_head_norms(), &[QueryNorm, KeyNorm]);
        add(true, &[AttentionOutput, FeedForwardNorm]);
        add(family.is_gemma(), &[PostAttentionNorm, PostFeedForwardNorm]);
        let feed_forward: &[Part] = match (config.experts_of(layer), family) {
            (Some(_), _) if self.is_stored(ExpertsGateUp) => &[Router, ExpertsGateUp, ExpertsDown],
            (Some(_), _) => &[Router, ExpertsGate, ExpertsUp, ExpertsDown],
            (None, Family::Gpt2) => &[Up, Down],
            (None, Family::Phi3) => &[GateUp, Down],
            (None, _) => &[Gate, Up, Down],
        };
        add(true, feed_forward);
        parts
    }

    /// Those of `parts` that the network has here.
    pub fn among(self, parts: &[Part]) -> impl Iterator<Item = Part> {
        self.parts().into_iter().filter(|it| parts.contains(it))
    }

    pub fn is_stored(self, part: Part) -> bool {
        self.weights.contains(&self.name(part, "weight"))
    }

    /// The name of a part's `weight` or `bias` in GGUF.
    pub fn gguf_name(self, part: Part, kind: &str) -> String {
        match self.layer {
            Some(layer) => format!("blk.{layer}.{}.{kind}", part.gguf_name()),
            None => format!("{}.{kind}", part.gguf_name()),
        }
    }

    pub fn name(self, part: Part, kind: &str) -> String {
        let (root, name) = (self.root, part.transformers_name(self.config.family));
        match (self.layer, part) {
            _ if self.config.is_gguf => self.gguf_name(part, kind),
            (None, Head) if root == ROOTS[3] => format!("language_model.{name}.{kind}"),
            (None, Head) => format!("{name}.{kind}"),
            (None, _) => format!("{root}{name}.{kind}"),
            (Some(_), Router) => format!("{}.{name}.{kind}", self.mixture()),
            // Stacks are bare parameters.
            (Some(_), ExpertsGateUp) => format!("{}.experts.gate_up_proj", self.mixture()),
            (Some(_), ExpertsDown) => format!("{}.experts.down_proj", self.mixture()),
            (Some(layer), _) if self.config.family == Family::Gpt2 => {
                format!("{root}h.{layer}.{name}.{kind}")
            }
            (Some(layer), _) => format!("{root}layers.{layer}.{name}.{kind}"),
        }
    }

    /// The name of this layer's mixture of experts in transformers.
    fn mixture(self) -> String {
        let layer = format!("{}layers.{}", self.root, self.layer.unwrap_or(0));
        match self
            .weights
            .contains(&format!("{layer}.block_sparse_moe.gate.weight"))
        {
            true => format!("{layer}.block_sparse_moe"),
            false => format!("{layer}.mlp"),
        }
    }

    fn is_stored_by_expert(self, part: Part) -> bool {
        part.is_experts() && !self.config.is_gguf && !self.is_stored(ExpertsGateUp)
    }

    /// GPT-2's checkpoints have `[inputs, outputs]`.
    fn is_transposed(self, part: Part) -> bool {
        part.is_projection() && !self.config.is_gguf && self.config.family == Family::Gpt2
    }

    pub fn has_bias(self, part: Part) -> bool {
        let may_have_one = self.config.is_gguf && (part.is_projection() || part == Head);
        part.has_bias(self.config)
            || (may_have_one && self.weights.contains(&self.name(part, "bias")))
    }

    /// The name and the shape of a part's stored weight, or of each expert's.
    fn stored_weights(self, part: Part) -> impl Iterator<Item = (String, Vec<usize>)> {
        let mut shape = part.shape(self.config);
        if self.is_transposed(part) {
            shape.reverse();
        }
        let experts = self.is_stored_by_expert(part).then(|| shape.remove(0));
        // A tied table may be stored as the head.
        let is_head = part == Embeddings
            && self.config.tied_embeddings
            && !self.is_stored(Embeddings)
            && self.is_stored(Head);
        let name = move |expert| match experts {
            Some(_) => {
                let name = part.transformers_name(self.config.family);
                format!("{}.experts.{expert}.{name}.weight", self.mixture())
            }
            None => self.name(if is_head { Head } else { part }, "weight"),
        };
        (0..experts.unwrap_or(1)).map(move |expert| (name(expert), shape.clone()))
    }

    /// The name and the shape of each stored tensor here.
    fn tensors(self) -> impl Iterator<Item = (String, Vec<usize>)> {
        self.parts().into_iter().flat_map(move |part| {
            let bias = || (self.name(part, "bias"), vec![part.shape(self.config)[0]]);
            self.stored_weights(part)
                .chain(self.has_bias(part).then(bias))
        })
    }

    /// Checks every weight's shape before any is read, which proves the config's sizes. A GGUF file
    /// may hold nothing else, but a checkpoint may: buffers, other heads, or a vision model.
    pub fn check(self) -> Result<()> {
        let mut known = BTreeSet::new();
        for (name, shape) in self.tensors().chain(self.layers().flat_map(Self::tensors)) {
            self.weights.expect(&name, &shape)?;
            known.insert(name);
        }
        let next = self.layer(self.config.sizes.layers);
        self.weights
            .expect_no(&next.name(AttentionNorm, "weight"))?;
        if !self.config.is_gguf {
            return Ok(());
        }
        match self.config.rope.as_ref().map(|it| &it.scaling) {
            Some(RopeScaling::PerPair { .. }) => known.extend([ROPE_FACTORS.into()]),
            Some(RopeScaling::LongRope { .. }) => {
                known.extend([SHORT_FACTORS, LONG_FACTORS].map(String::from))
            }
            _ => {}
        }
        self.weights.expect_only(&known)
    }

    /// The bytes that the weights here take on a device.
    pub fn bytes(self) -> usize {
        let bytes = |(name, shape): (String, Vec<usize>)| {
            let floats = || {
                shape
                    .into_iter()
                    .fold(self.weights.dtype().bytes_for(1), usize::saturating_mul)
            };
            self.weights.bytes_of(&name).unwrap_or_else(floats)
        };
        self.tensors().map(bytes).fold(0, usize::saturating_add)
    }

    /// Whether fewer kernels are worth a copy of their weights. A CPU reads them where they are mapped.
    pub fn prefers_joined(self) -> bool {
        self.weights.device().info().class != DeviceClass::Cpu
    }

    /// A part's weight, in the shape that [`Part::shape`] gives.
    pub fn matrix(self, part: Part) -> Result<Matrix> {
        let stored = self.stored_weights(part);
        if self.is_stored_by_expert(part) {
            let experts = stored.map(|(name, shape)| self.weights.get(&name, &shape));
            return Ok(Tensor::stack(&experts.collect::<Result<Vec<_>>>()?, 0)?.into());
        }
        let (name, shape) = stored.last().unwrap_or_default();
        match self.is_transposed(part) {
            true => Ok(self.weights.get(&name, &shape)?.t()?.into()),
            false => self.weights.matrix(&name, &shape),
        }
    }

    /// The embeddings, and the head's weight, which may be the same tensor.
    pub fn tables(self) -> Result<[Matrix; 2]> {
        if !self.config.tied_embeddings {
            return Ok([self.matrix(Embeddings)?, self.matrix(Head)?]);
        }
        if self.is_stored(Head) {
            let [embeddings, head] = [Embeddings, Head].map(|part| self.name(part, "weight"));
            let tables = self
                .weights
                .tied([&embeddings, &head], &Head.shape(self.config))?;
            return Ok(tables.map(Matrix::Dense));
        }
        let table = self.matrix(Embeddings)?;
        Ok([table.clone(), table])
    }

    pub fn bias(self, part: Part, dtype: DType) -> Result<Option<Tensor>> {
        let (name, shape) = (self.name(part, "bias"), part.shape(self.config));
        let bias = || self.weights.get_as(&name, &shape[..1], dtype);
        self.has_bias(part).then(bias).transpose()
    }

    pub fn linear(self, part: Part) -> Result<Linear> {
        Ok(Linear::new(
            self.matrix(part)?,
            self.bias(part, self.weights.dtype())?,
        ))
    }

    /// What a norm multiplies by. Gemma's checkpoints store one less.
    pub fn gain(self, part: Part, dtype: DType) -> Result<Tensor> {
        let (name, shape) = (self.name(part, "weight"), part.shape(self.config));
        if self.config.is_gguf || !self.config.family.is_gemma() {
            return self.weights.get_as(&name, &shape, dtype);
        }
        let stored = self.weights.get_as(&name, &shape, dtype.compute_dtype())?;
        Ok(stored.add(1.0)?.to_dtype(dtype)?)
    }
}
