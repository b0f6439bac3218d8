//! What a model's files hold, whether or not it can run.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tensorport::safetensors::Reader;
use tensorport_gguf::Gguf;
use tensorport_models::ModelFiles;

/// Room for a value for each layer, but not for a vocabulary.
const LONGEST_ARRAY: usize = 256;

#[derive(Serialize)]
pub struct Contents {
    pub format: &'static str,
    pub version: Option<u32>,
    pub files: Vec<String>,
    pub metadata: Map<String, Value>,
    pub tensors: Vec<Entry>,
    #[serde(flatten)]
    pub onnx: Option<Interface>,
}

#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub shape: Vec<usize>,
    pub bytes: usize,
}

/// What an ONNX model takes, gives and uses.
#[derive(Serialize)]
pub struct Interface {
    pub opsets: BTreeMap<String, i64>,
    pub inputs: Vec<Fact>,
    pub outputs: Vec<Fact>,
    pub ops: Vec<Op>,
}

#[derive(Serialize)]
pub struct Fact {
    pub name: String,
    /// The whole type, as in `i64[batch, 128]`.
    #[serde(rename = "type")]
    pub type_name: String,
    pub dtype: Option<String>,
    /// Numbers, names, and null for a size with neither.
    pub shape: Option<Vec<Value>>,
}

#[derive(Serialize)]
pub struct Op {
    pub domain: String,
    pub name: String,
    pub version: i64,
    /// How many nodes use it, in subgraphs and inlined functions too.
    pub count: usize,
    pub supported: bool,
}

impl Contents {
    pub fn of(files: &ModelFiles<'_>) -> Result<Self> {
        if let Some(gguf) = files.as_gguf()? {
            return Ok(Self::of_gguf(gguf));
        }
        let mut contents = Self::of_safetensors(&files.weight_paths()?)?;
        let config = files.config("config.json")?;
        let settings = config.and_then(|it| it.root().as_object().cloned());
        contents.metadata.extend(settings.unwrap_or_default());
        Ok(contents)
    }

    fn of_gguf(gguf: &Gguf<'_>) -> Self {
        let metadata = gguf.metadata().iter();
        let metadata = metadata.map(|(key, value)| (key.clone(), value.to_json(LONGEST_ARRAY)));
        let tensors = gguf.tensors().iter().map(|info| Entry {
            name: info.name().into(),
            type_name: info.tensor_type().to_string(),
            shape: info.shape().into(),
            bytes: info.bytes(),
        });
        Self {
            format: "gguf",
            version: Some(gguf.version()),
            files: gguf.paths().map(display).collect(),
            metadata: metadata.collect(),
            tensors: tensors.collect(),
            onnx: None,
        }
    }

    pub fn of_safetensors(paths: &[PathBuf]) -> Result<Self> {
        let (mut metadata, mut tensors) = (Map::new(), Vec::new());
        for path in paths {
            let reader = Reader::open(path)?;
            metadata.extend(
                reader
                    .metadata()
                    .into_iter()
                    .map(|(key, text)| (key, text.into())),
            );
            tensors.extend(reader.entries().into_iter().map(|it| Entry {
                name: it.name,
                type_name: it.dtype,
                shape: it.shape,
                bytes: it.bytes,
            }));
        }
        Ok(Self {
            format: "safetensors",
            version: None,
            files: paths.iter().map(|path| display(path)).collect(),
            metadata,
            tensors,
            onnx: None,
        })
    }
}

fn display(path: &Path) -> String {
    path.display().to_string()
}
