//! The modules that work on a text's token states, before Pooling.

use super::batch::Batch;
use super::input::{Encoder, Input, expect_rows};
use crate::{ModelFiles, Result, Weights};
use std::collections::HashMap;
use tensorport_runtime::{self as runtime, ConvOptions, DType, Device, Tensor};

/// From and to `[batch, tokens, width]`.
pub(super) type TokenLayer =
    Box<dyn Fn(&Tensor, &mut Batch) -> runtime::Result<Tensor> + Send + Sync>;

/// WeightedLayerPooling, a weighted mean of the hidden states. As in sentence-transformers, it does
/// nothing unless the Transformer's config has `output_hidden_states`.
pub(super) fn weighted_layers(
    files: &ModelFiles<'_>,
    input: &Input,
    width: &mut usize,
    device: &Device,
) -> Result<Option<TokenLayer>> {
    let json = files.require("config.json")?.config()?;
    let Encoder::Transformer {
        shown_layers: Some(layers),
        ..
    } = input.encoder
    else {
        return Ok(None);
    };
    let start = json.get("layer_start")?.unwrap_or(4);
    if start >= layers {
        return Err(json.error(
            "layer_start",
            format!("is {start}, past the model's last layer"),
        ));
    }
    let weights =
        Weights::open(files, DType::F32, device)?.get("layer_weights", &[layers - start])?;
    let shares = weights.div(weights.sum(0)?)?;
    *width = input.width;
    Ok(Some(Box::new(move |_, batch| {
        let states = Tensor::stack(&batch.hidden_states[start..], -1)?;
        states.to_dtype(DType::F32)?.mul(&shares)?.sum(-1)
    })))
}

/// WordWeights, which scales each token's state by a weight such as its word's IDF.
pub(super) fn word_weights(
    files: &ModelFiles<'_>,
    input: &Input,
    device: &Device,
) -> Result<TokenLayer> {
    let json = files.require("config.json")?.config()?;
    let vocabulary: Vec<String> = json.require("vocab")?;
    expect_rows(vocabulary.len(), &input.tokenizer, files, "config.json")?;
    let known: HashMap<String, f32> = json.require("word_weights")?;
    let unknown = json.get("unknown_word_weight")?.unwrap_or(1.0);
    let weight = |word: &String| {
        *known
            .get(word)
            .or(known.get(&word.to_lowercase()))
            .unwrap_or(&unknown)
    };
    let table = Vec::from_iter(vocabulary.iter().map(weight));
    let table = Tensor::from_slice(&table, [table.len(), 1], device)?;
    Ok(Box::new(move |states, batch| {
        let weights = table
            .index_select(0, &batch.ids)?
            .masked_fill(&batch.is_padding()?, 0.0)?;
        batch.word_weight_sums = Some(weights.sum(1)?);
        states.mul(weights)
    }))
}

/// CNN: convolutions along the text, whose channels are joined.
pub(super) fn cnn(
    files: &ModelFiles<'_>,
    width: &mut usize,
    device: &Device,
) -> Result<TokenLayer> {
    let json = files.require("cnn_config.json")?.config()?;
    let channels = json.size_or("out_channels", 256)?;
    let sizes: Vec<usize> = json.get("kernel_sizes")?.unwrap_or(vec![1, 3, 5]);
    // Otherwise the text's length changes, and sentence-transformers pools its padding too.
    if sizes.is_empty() || sizes.iter().any(|size| size.is_multiple_of(2)) {
        return Err(json.unsupported("kernel_sizes", "odd numbers"));
    }
    if json
        .one_or_many::<usize>("stride_sizes")?
        .iter()
        .any(|&stride| stride != 1)
    {
        return Err(json.unsupported("stride_sizes", "all 1"));
    }
    let weights = Weights::open(files, DType::F32, device)?;
    let mut convolutions = Vec::new();
    for (index, &size) in sizes.iter().enumerate() {
        convolutions.push((
            weights.get(&format!("convs.{index}.weight"), &[channels, *width, size])?,
            weights.get(&format!("convs.{index}.bias"), &[channels])?,
            ConvOptions::new().padding(size / 2),
        ));
    }
    *width = channels * sizes.len();
    Ok(Box::new(move |states, batch| {
        let x = states
            .masked_fill(&batch.is_padding()?, 0.0)?
            .transpose(1, 2)?;
        let parts = convolutions
            .iter()
            .map(|(weight, bias, options)| x.conv1d(weight, Some(bias), options));
        Tensor::cat(&parts.collect::<runtime::Result<Vec<_>>>()?, 1)?.transpose(1, 2)
    }))
}
