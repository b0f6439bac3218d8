//! The modules that follow a model's first. They compute in f32.

use super::batch::Batch;
use super::input::{Encoder, Input};
use super::modules::{Class, Module};
use super::pooling::Pooling;
use super::token_layers::{self, TokenLayer};
use crate::files::Config;
use crate::layers::{Activation, Linear};
use crate::{Error, ModelFiles, Result, Weights};
use tensorport_runtime::{self as runtime, DType, Device, Tensor};

/// A function of each vector along the last axis, be it a token's or a text's.
type Layer = Box<dyn Fn(&Tensor) -> runtime::Result<Tensor> + Send + Sync>;

pub(super) struct Head {
    token_layers: Vec<TokenLayer>,
    pooling: Pooling,
    text_layers: Vec<Layer>,
    pub(super) width: usize,
}

impl Head {
    /// Mean pooling, and nothing else.
    pub(super) fn plain(input: &Input) -> Self {
        let (token_layers, text_layers) = (Vec::new(), Vec::new());
        Self {
            token_layers,
            pooling: Pooling::mean(),
            text_layers,
            width: input.width,
        }
    }

    pub(super) fn load(
        modules: &[&Module],
        input: &Input,
        files: &ModelFiles<'_>,
        device: &Device,
    ) -> Result<Self> {
        let mut head = Self::plain(input);
        let mut is_pooled = matches!(input.encoder, Encoder::Static(_));
        for module in modules {
            let (files, width) = (files.within(&module.folder)?, &mut head.width);
            match (module.class, is_pooled) {
                (Class::WeightedLayerPooling, false) => {
                    let layer = token_layers::weighted_layers(&files, input, width, device)?;
                    head.token_layers.extend(layer);
                }
                (Class::WordWeights, false) => {
                    head.token_layers
                        .push(token_layers::word_weights(&files, input, device)?);
                }
                (Class::Cnn, false) => {
                    head.token_layers
                        .push(token_layers::cnn(&files, width, device)?);
                }
                (Class::Pooling, false) => {
                    head.pooling = Pooling::read(&files.require("config.json")?.config()?)?;
                    *width *= head.pooling.mode_count();
                    is_pooled = true;
                }
                (Class::Dense, _) => {
                    let layer = dense(&files, width, is_pooled, device)?;
                    head.push(layer, is_pooled);
                }
                (Class::Normalize, _) => {
                    match files.config("config.json")? {
                        Some(json) => expect_in_place(&json, is_pooled)?,
                        None if is_pooled => {}
                        None => return Err(module.error("comes before any Pooling")),
                    }
                    head.push(Box::new(normalize), is_pooled);
                }
                (Class::LayerNorm, true) => {
                    head.text_layers.push(layer_norm(&files, *width, device)?);
                }
                (Class::Dropout, true) => {}
                (Class::LayerNorm | Class::Dropout, false) => {
                    return Err(module.error("comes before any Pooling"));
                }
                _ => return Err(module.error("is not supported at this place in a model")),
            }
        }
        match is_pooled {
            true => Ok(head),
            false => {
                let reason = "it has no Pooling, so the model gives no dense vector for a text";
                Err(Error::file(files.require("modules.json")?.path, reason))
            }
        }
    }

    fn push(&mut self, layer: Layer, is_pooled: bool) {
        match is_pooled {
            true => self.text_layers.push(layer),
            false => self
                .token_layers
                .push(Box::new(move |states, _| layer(states))),
        }
    }

    /// From the tokens' states to a vector for each text.
    pub(super) fn pool(&self, states: Tensor, mut batch: Batch) -> runtime::Result<Tensor> {
        let states = self
            .token_layers
            .iter()
            .try_fold(states, |x, layer| layer(&x, &mut batch))?;
        self.pooling.forward(&states, &batch)
    }

    /// The modules after pooling.
    pub(super) fn finish(&self, vectors: Tensor) -> runtime::Result<Tensor> {
        self.text_layers
            .iter()
            .try_fold(vectors, |x, layer| layer(&x))
    }
}

/// Refuses a module that does not replace the embeddings that come to it.
fn expect_in_place(json: &Config, is_pooled: bool) -> Result<()> {
    let name = if is_pooled {
        "sentence_embedding"
    } else {
        "token_embeddings"
    };
    if !is_pooled && json.value("module_input_name").is_none() {
        return Err(json.unsupported("module_input_name", "\"token_embeddings\" before Pooling"));
    }
    json.expect("module_input_name", name)?;
    json.expect("module_output_name", name)
}

fn normalize(x: &Tensor) -> runtime::Result<Tensor> {
    x.div(x.square()?.sum_keepdim(-1)?.sqrt()?.clamp_min(1e-12)?)
}

fn layer_norm(files: &ModelFiles<'_>, width: usize, device: &Device) -> Result<Layer> {
    files
        .require("config.json")?
        .config()?
        .expect("dimension", width)?;
    let weights = Weights::open(files, DType::F32, device)?;
    let (weight, bias) = (
        weights.get("norm.weight", &[width])?,
        weights.get("norm.bias", &[width])?,
    );
    Ok(Box::new(move |x| {
        x.layer_norm(Some(&weight), Some(&bias), 1e-5)
    }))
}

fn dense(
    files: &ModelFiles<'_>,
    width: &mut usize,
    is_pooled: bool,
    device: &Device,
) -> Result<Layer> {
    let json = files.require("config.json")?.config()?;
    expect_in_place(&json, is_pooled)?;
    json.expect("in_features", *width)?;
    let shape @ [inputs, outputs] = [*width, json.size("out_features")?];
    let activation = torch_activation(&json)?;
    let has_bias = json.get("bias")?.unwrap_or(true);
    let has_residual = json.get("use_residual")?.unwrap_or(false);

    let weights = Weights::open(files, DType::F32, device)?;
    for (key, is_on, name) in [
        ("bias", has_bias, "linear.bias"),
        ("use_residual", has_residual, "residual.weight"),
    ] {
        if !is_on && weights.contains(name) {
            return Err(json.error(key, format!("is off, but the weights have `{name}`")));
        }
    }
    let linear = Linear::load(&weights, "linear", shape, has_bias)?;
    let projection = (has_residual && inputs != outputs)
        .then(|| Linear::load(&weights, "residual", shape, false))
        .transpose()?;
    *width = outputs;
    Ok(Box::new(move |x| {
        let y = linear.activated(x, activation)?;
        match &projection {
            Some(projection) => y.add(projection.forward(x)?),
            None if has_residual => y.add(x),
            None => Ok(y),
        }
    }))
}

/// A class of `torch.nn`, which sentence-transformers builds with its default arguments.
fn torch_activation(json: &Config) -> Result<Activation> {
    let key = "activation_function";
    let Some(path) = json.get::<String>(key)? else {
        return Ok(Activation::Tanh);
    };
    Ok(
        match path
            .strip_prefix("torch.nn.")
            .and_then(|it| it.rsplit('.').next())
        {
            Some("GELU") => Activation::Gelu,
            Some("Hardswish") => Activation::Hardswish,
            Some("Identity") => Activation::Identity,
            Some("LeakyReLU") => Activation::LeakyRelu,
            Some("Mish") => Activation::Mish,
            Some("ReLU") => Activation::Relu,
            Some("ReLU6") => Activation::Relu6,
            Some("SiLU") => Activation::Silu,
            Some("Sigmoid") => Activation::Sigmoid,
            Some("Tanh") => Activation::Tanh,
            _ => return Err(json.unsupported(key, "a usual class of torch.nn, such as Tanh")),
        },
    )
}
