//! A checkpoint's decoder in the form that GGUF gives it.

mod metadata;

use super::LlamaConfig;
use super::config::{LONG_FACTORS, ROPE_FACTORS, SHORT_FACTORS, gguf_query_scalar};
use super::part::Part::{self, *};
use super::store::Store;
use crate::{Error, Matrix, Result, RopeScaling, Weights};
use tensorport_runtime::{DType, Tensor};

/// A tensor of a GGUF file, whose values are read only when they are asked for.
pub(crate) struct GgufTensor<'a> {
    pub name: String,
    /// In row-major order.
    pub shape: Vec<usize>,
    load: Box<dyn Fn() -> Result<Tensor> + 'a>,
}

impl<'a> GgufTensor<'a> {
    fn new(name: String, shape: Vec<usize>, load: impl Fn() -> Result<Tensor> + 'a) -> Self {
        let load = Box::new(load);
        Self { name, shape, load }
    }

    /// Its values, in any float and with any strides.
    pub fn load(&self) -> Result<Tensor> {
        (self.load)()
    }
}

impl LlamaConfig {
    /// The tensors of this checkpoint's GGUF file.
    pub(crate) fn gguf_tensors<'a>(
        &'a self,
        weights: &'a Weights<'a>,
    ) -> Result<Vec<GgufTensor<'a>>> {
        if self.is_gguf {
            return Err(Error::input("the model is a GGUF file already"));
        }
        let outer = Store::new(self, weights);
        outer.check()?;
        let mut parts = outer.parts();
        if self.tied_embeddings && outer.is_stored(Head) {
            let [embeddings, head] = outer.tables()?;
            if floats(embeddings)?.ne(floats(head)?)?.any(..)?.item()? {
                parts.push(Head);
            }
        }
        self.expect_gguf_parts(parts.contains(&Head))?;

        let mut tensors = self.rope_factors(weights);
        for part in parts {
            export(outer, part, &mut tensors);
        }
        for layer in outer.layers() {
            for part in layer.parts() {
                export(layer, part, &mut tensors);
            }
        }
        Ok(tensors)
    }

    fn rope_factors<'a>(&self, weights: &'a Weights<'a>) -> Vec<GgufTensor<'a>> {
        let Some(rope) = &self.rope else {
            return Vec::new();
        };
        let tensor = |name: &str, length| {
            let factors = (0..rope.size / 2).map(|pair| rope.factor(pair, length) as f32);
            let (factors, shape) = (Vec::from_iter(factors), [rope.size / 2]);
            let load = move || Ok(Tensor::from_slice(&factors, shape, weights.device())?);
            GgufTensor::new(name.into(), shape.into(), load)
        };
        match rope.scaling {
            RopeScaling::Llama3 { .. } | RopeScaling::PerPair { .. } => {
                vec![tensor(ROPE_FACTORS, 0)]
            }
            RopeScaling::LongRope { .. } => {
                vec![tensor(LONG_FACTORS, usize::MAX), tensor(SHORT_FACTORS, 0)]
            }
            _ => Vec::new(),
        }
    }
}

fn export<'a>(store: Store<'a>, part: Part, tensors: &mut Vec<GgufTensor<'a>>) {
    if part == ExpertsGateUp {
        for (half, part) in [ExpertsGate, ExpertsUp].into_iter().enumerate() {
            let load = move || {
                Ok(floats(store.matrix(ExpertsGateUp)?)?
                    .chunk(2, 1)?
                    .remove(half))
            };
            tensors.push(GgufTensor::new(
                store.gguf_name(part, "weight"),
                part.shape(store.config),
                load,
            ));
        }
        return;
    }
    let shape = part.shape(store.config);
    let (outputs, is_norm) = (shape[0], shape.len() == 1);
    let weight = move || match is_norm {
        true => store.gain(part, DType::F32),
        false => floats(store.matrix(part)?),
    };
    let load = move || rearranged(store.config, part, weight()?);
    tensors.push(GgufTensor::new(
        store.gguf_name(part, "weight"),
        shape,
        load,
    ));
    if store.has_bias(part) {
        let bias = move || {
            store
                .weights
                .get_as(&store.name(part, "bias"), &[outputs], DType::F32)
        };
        let load = move || rearranged(store.config, part, bias()?);
        tensors.push(GgufTensor::new(
            store.gguf_name(part, "bias"),
            vec![outputs],
            load,
        ));
    }
}

/// A weight or a bias, as a reader of GGUF needs it for the same results.
fn rearranged(config: &LlamaConfig, part: Part, tensor: Tensor) -> Result<Tensor> {
    let (family, sizes) = (config.family, config.sizes);
    if family.is_interleaved_in_gguf() && matches!(part, Query | Key) {
        let shape = tensor.shape();
        let halves = [
            shape[0] / sizes.head_size,
            2,
            sizes.head_size / 2,
            tensor.numel() / shape[0],
        ];
        return Ok(tensor.reshape(halves)?.transpose(1, 2)?.reshape(shape)?);
    }
    // GGUF has no key for the scale of attention, so an unusual one goes into the queries.
    let scale = (gguf_query_scalar(family, sizes) / config.query_scalar).sqrt();
    let scaled = if family.has_head_norms() {
        QueryNorm
    } else {
        Query
    };
    match part == scaled && scale != 1.0 {
        true => Ok(tensor.to_dtype(DType::F32)?.mul(scale)?),
        false => Ok(tensor),
    }
}

fn floats(matrix: Matrix) -> Result<Tensor> {
    match matrix {
        Matrix::Dense(tensor) => Ok(tensor),
        Matrix::Quantized(blocks) => Ok(blocks.dequantize(DType::F32)?),
    }
}
