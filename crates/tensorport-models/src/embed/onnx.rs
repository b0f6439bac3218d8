//! A text encoder that was exported to ONNX, whatever its architecture.

use crate::files::{Config, File};
use crate::{Error, Precision, Result};
use tensorport_onnx::{Model, Port};
use tensorport_runtime::{DType, Device, Tensor};

const IDS: &str = "input_ids";
const MASK: &str = "attention_mask";
const TOKEN_TYPES: &str = "token_type_ids";
const POSITIONS: &str = "position_ids";

pub(super) struct OnnxEncoder {
    model: Model,
    inputs: Vec<(String, DType)>,
    first_position: usize,
    output: String,
    /// Whether the output is a vector for each text, and not for each token.
    pub(super) is_pooled: bool,
    pub(super) width: usize,
}

impl OnnxEncoder {
    /// If no modules follow it, the file's own pooling is used where it has any.
    pub(super) fn load(
        file: &File<'_>,
        is_alone: bool,
        first_position: usize,
        precision: Precision,
        device: &Device,
    ) -> Result<Self> {
        let refuse = |reason: String| Error::file(&file.path, reason);
        let model = file.onnx_model(device)?;
        let input = |port: &Port| match (port.name(), port.fact()) {
            (name @ (IDS | MASK | TOKEN_TYPES | POSITIONS), Some(fact)) => {
                Ok((name.to_string(), fact.dtype()))
            }
            _ => Err(refuse(format!(
                "an embedder cannot give the input `{port}`"
            ))),
        };
        let inputs: Vec<_> = model.inputs().iter().map(input).collect::<Result<_>>()?;
        if let Some(name) = [IDS, MASK]
            .iter()
            .find(|name| inputs.iter().all(|it| it.0 != **name))
        {
            return Err(refuse(format!(
                "it has no input `{name}`, which an embedder needs"
            )));
        }

        let names = Vec::from_iter(model.outputs().iter().map(Port::name));
        let preferred = [
            "sentence_embedding",
            "token_embeddings",
            "last_hidden_state",
        ];
        let output = (preferred[usize::from(!is_alone)..].iter())
            .find(|name| names.contains(name))
            .or(names.first().filter(|name| !name.ends_with("logits")))
            .ok_or_else(|| refuse(format!("its outputs {names:?} are no embeddings")))?;
        let mut encoder = Self {
            output: output.to_string(),
            model,
            inputs,
            first_position,
            is_pooled: false,
            width: 0,
        };

        // Files often declare the width as a symbol, so one run finds it.
        let states = encoder.run(&[&[0, 0]], 2)?;
        (encoder.is_pooled, encoder.width) = match *states.shape() {
            [1, 2, width @ (1..)] => (false, width),
            [1, width @ (1..)] if is_alone => (true, width),
            _ => {
                let output = &encoder.output;
                return Err(refuse(format!(
                    "its output `{output}` is not a vector for each token"
                )));
            }
        };
        match (precision, states.dtype()) {
            (Precision::Exactly(wanted), own) if wanted != own => Err(refuse(format!(
                "an ONNX model runs in its own float, which is {own} and not {wanted}"
            ))),
            _ => Ok(encoder),
        }
    }

    /// The output for rows of ids, which are padded to `length`.
    pub(super) fn run(&self, rows: &[&[u32]], length: usize) -> Result<Tensor> {
        let mut inputs = Vec::new();
        for (name, dtype) in &self.inputs {
            let value = |row: &[u32], at: usize| match name.as_str() {
                IDS => row.get(at).map_or(0, |&id| id.into()),
                MASK => i64::from(at < row.len()),
                POSITIONS => (self.first_position + at) as i64,
                _ => 0,
            };
            let values = (rows.iter()).flat_map(|row| (0..length).map(move |at| value(row, at)));
            let (shape, device) = ([rows.len(), length], self.model.device());
            let tensor = Tensor::from_slice(&Vec::from_iter(values), shape, device)?;
            inputs.push((name, tensor.to_dtype(*dtype)?));
        }
        Ok(self.model.run(inputs)?.get(self.output.as_str())?.clone())
    }
}

/// The position of the first token. Some families count from just after the padding token's id.
pub(super) fn first_position(json: &Config) -> Result<usize> {
    Ok(match json.get::<String>("model_type")?.as_deref() {
        Some("roberta" | "xlm-roberta" | "camembert" | "mpnet") => 2,
        _ => 0,
    })
}

/// How many tokens the network has positions for, if its config says.
pub(super) fn positions(json: &Config) -> Result<Option<usize>> {
    let (rows, unused) = (
        json.get::<usize>("max_position_embeddings")?,
        first_position(json)?,
    );
    Ok(rows.map(|rows| rows.saturating_sub(unused)))
}
