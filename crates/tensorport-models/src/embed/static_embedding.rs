//! The StaticEmbedding module: the mean of a table's rows, one for each token.

use super::input::{Encoder, Input, Limits, expect_rows};
use crate::{Error, ModelFiles, Result, Tokenizer};
use serde_json::Value;
use tensorport_runtime::safetensors::Reader;
use tensorport_runtime::{self as runtime, DType, Device, Tensor};

const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
/// How many of the table's rows are gathered at a time, since a text may have any length.
const CHUNK: usize = 4096;

/// A table of `[vocabulary, width]`, in the dtype that it was saved in.
#[derive(Clone)]
pub(super) struct EmbeddingBag(Tensor);

pub(super) fn load(files: &ModelFiles<'_>, device: &Device) -> Result<Input> {
    let (tokenizer, limit) = read_tokenizer(files)?;
    let file = files.require(WEIGHTS)?;
    let table = read_table(&Reader::from_bytes(&file.path, &file.bytes()?)?, device)?;
    let &[rows, width @ (1..)] = table.shape() else {
        let reason = format!(
            "its table has shape {:?}, and must be a matrix",
            table.shape()
        );
        return Err(Error::file(file.path, reason));
    };
    expect_rows(rows, &tokenizer, files, WEIGHTS)?;
    let limits = Limits {
        text: limit,
        ..Limits::default()
    };
    Ok(Input {
        tokenizer,
        limits,
        encoder: Encoder::Static(EmbeddingBag(table)),
        width,
    })
}

/// `tokenizer.json` with its own limit, no special tokens, and none of transformers' other files.
fn read_tokenizer(files: &ModelFiles<'_>) -> Result<(Tokenizer, Option<usize>)> {
    let json = files.require(TOKENIZER)?.config()?;
    let limit = json
        .value("truncation")
        .map(|_| json.size("truncation.max_length"))
        .transpose()?;
    let mut parts = json.root().as_object().cloned().unwrap_or_default();
    parts.retain(|key, _| key != "post_processor" && key != "padding");
    let bare = Value::from(parts).to_string();
    Ok((
        Tokenizer::load(&ModelFiles::bytes([(TOKENIZER, bare.as_bytes())]))?,
        limit,
    ))
}

fn read_table(reader: &Reader<'_>, device: &Device) -> runtime::Result<Tensor> {
    let load = |name| reader.load(name, device);
    if !reader.contains("embeddings") || reader.contains("embedding.weight") {
        return load("embedding.weight");
    }
    // Model2Vec's form, in which tokens may share a row and weigh it differently.
    let mut table = load("embeddings")?;
    if reader.contains("mapping") {
        table = table.index_select(0, &load("mapping")?.to_dtype(DType::I32)?)?;
    }
    if reader.contains("weights") {
        table = table
            .to_dtype(DType::F32)?
            .mul(load("weights")?.to_dtype(DType::F32)?.unsqueeze(1)?)?;
    }
    Ok(table)
}

impl EmbeddingBag {
    /// Each text's mean, `[texts, width]`. It is zero for a text with no tokens.
    pub(super) fn means(&self, rows: &[&[u32]]) -> runtime::Result<Tensor> {
        let (table, device) = (&self.0, self.0.device());
        let indices = |values: Vec<i32>| Tensor::from_slice(&values, [values.len()], device);
        let mut tokens = (0..)
            .zip(rows)
            .flat_map(|(text, ids)| ids.iter().map(move |&id| (text, id as i32)))
            .peekable();
        let mut sums = Tensor::zeros([rows.len(), table.size(1)?], DType::F32, device)?;
        while tokens.peek().is_some() {
            let (texts, ids) = tokens.by_ref().take(CHUNK).unzip();
            let gathered = table
                .index_select(0, &indices(ids)?)?
                .to_dtype(DType::F32)?;
            sums = sums.index_add(0, &indices(texts)?, &gathered)?;
        }
        let counts = Vec::from_iter(rows.iter().map(|ids| ids.len().max(1) as f32));
        sums.div(Tensor::from_slice(&counts, [rows.len(), 1], device)?)
    }
}
