//! A tiny embedder, whose vector changes if any of its optional files goes missing.

use crate::support::{json_of, tensorport};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use tensorport::{DType, Device, Generator, safetensors};

/// The only shard, whose name needs escaping in a URL.
pub const WEIGHTS: &str = "part #1%é.safetensors";
pub const POOLING: &str = "1_Pooling/config.json";
pub const TEXT: &str = "a b a";

pub type Files = BTreeMap<&'static str, Vec<u8>>;

pub fn seeded(seed: u64) -> Files {
    let config = json!({
        "model_type": "bert", "architectures": ["BertModel"], "vocab_size": 7, "hidden_size": 8,
        "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1,
        "max_position_embeddings": 8,
    });
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "[MASK]": 4, "a": 5, "b": 6},
        },
    });
    let module = |index: usize, path: &str, kind: &str| {
        let kind = format!("sentence_transformers.models.{kind}");
        json!({"idx": index, "name": index.to_string(), "path": path, "type": kind})
    };
    let modules = json!([
        module(0, "", "Transformer"),
        module(1, "1_Pooling", "Pooling")
    ]);
    let pooling = json!({
        "word_embedding_dimension": 8, "pooling_mode_cls_token": true,
        "pooling_mode_mean_tokens": false,
    });
    let homes: BTreeMap<_, _> = shapes()
        .into_iter()
        .map(|(name, _)| (name, WEIGHTS))
        .collect();
    let bytes = |json: Value| json.to_string().into_bytes();
    Files::from([
        ("config.json", bytes(config)),
        ("tokenizer.json", bytes(tokenizer)),
        ("modules.json", bytes(modules)),
        (POOLING, bytes(pooling)),
        (
            "model.safetensors.index.json",
            bytes(json!({"metadata": {}, "weight_map": homes})),
        ),
        (WEIGHTS, weights(seed)),
    ])
}

fn shapes() -> Vec<(String, Vec<usize>)> {
    let mut shapes = Vec::new();
    for (table, rows) in [("word", 7), ("position", 8), ("token_type", 2)] {
        shapes.push((
            format!("embeddings.{table}_embeddings.weight"),
            vec![rows, 8],
        ));
    }
    let mut layer = |name: String, shape: &[usize]| {
        shapes.push((format!("{name}.weight"), shape.to_vec()));
        shapes.push((format!("{name}.bias"), vec![8]));
    };
    layer("embeddings.LayerNorm".into(), &[8]);
    for part in ["query", "key", "value"] {
        layer(format!("encoder.layer.0.attention.self.{part}"), &[8, 8]);
    }
    layer("encoder.layer.0.intermediate.dense".into(), &[8, 8]);
    for part in ["attention.output", "output"] {
        layer(format!("encoder.layer.0.{part}.dense"), &[8, 8]);
        layer(format!("encoder.layer.0.{part}.LayerNorm"), &[8]);
    }
    shapes
}

fn weights(seed: u64) -> Vec<u8> {
    let (generator, cpu) = (Generator::new(seed), Device::open("cpu").unwrap());
    let random = |shape: &[usize]| generator.rand(shape, DType::F32, &cpu).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(WEIGHTS);
    safetensors::save(
        &path,
        shapes().iter().map(|(name, shape)| (name, random(shape))),
    )
    .unwrap();
    fs::read(path).unwrap()
}

/// What `embed` gives with these files in a folder.
pub fn answer(files: &Files) -> Value {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        write(&folder.path().join(name), bytes);
    }
    json_of(
        tensorport("embed")
            .arg(TEXT)
            .arg("--model")
            .arg(folder.path()),
    )
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}
