//! Loading the StaticEmbedding module: its tokenizer, and the table of its [`EmbeddingBag`].

use super::embedding_bag::EmbeddingBag;
use super::input::{Encoder, Input, Limits, expect_rows};
use crate::{Error, ModelFiles, Result, Tokenizer};
use serde_json::Value;
use tensorport_runtime::safetensors::Reader;
use tensorport_runtime::{self as runtime, DType, Device, Tensor};

const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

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
