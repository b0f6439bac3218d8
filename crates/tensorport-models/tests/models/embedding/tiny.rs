//! The models of `embedders.json`, in memory.

use crate::support::{cpu, expected, pattern};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use tensorport::{DType, Device, Tensor, safetensors};
use tensorport_models::{Embedder, ModelFiles, Result};

/// Each file's JSON. That of a file of weights gives their shapes.
pub struct TinyEmbedder(pub BTreeMap<String, Value>);

impl TinyEmbedder {
    pub fn new(name: &str) -> Self {
        static CONTENTS: LazyLock<Vec<Value>> =
            LazyLock::new(|| expected("embedders", "/contents"));
        let files: BTreeMap<String, usize> =
            expected("embedders", &format!("/models/{name}/files"));
        Self(
            files
                .into_iter()
                .map(|(file, index)| (file, CONTENTS[index].clone()))
                .collect(),
        )
    }

    /// Sets keys of a file. A key that starts with a slash is a JSON pointer.
    pub fn edit(&mut self, file: &str, changes: Value) {
        let json = self.0.entry(file.into()).or_default();
        for (key, value) in changes.as_object().unwrap().clone() {
            match json.pointer_mut(&key) {
                Some(place) => *place = value,
                None => json[key] = value,
            }
        }
    }

    pub fn load(&self) -> Result<Embedder> {
        self.load_on(&cpu())
    }

    pub fn load_on(&self, device: &Device) -> Result<Embedder> {
        let files = Vec::from_iter(self.0.iter().map(|(name, json)| (name, bytes(name, json))));
        let files = ModelFiles::bytes(files.iter().map(|(name, bytes)| (&name[..], &bytes[..])));
        Embedder::load(&files, DType::F32, device)
    }
}

fn bytes(file: &str, json: &Value) -> Vec<u8> {
    if !file.ends_with(".safetensors") {
        return json.to_string().into();
    }
    let shapes: BTreeMap<String, Vec<usize>> = serde_json::from_value(json.clone()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights");
    safetensors::save(
        &path,
        shapes
            .iter()
            .map(|(name, shape)| (name, weight(file, name, shape))),
    )
    .unwrap();
    std::fs::read(path).unwrap()
}

/// The same numbers as `weight` in `make_embedders.py`.
fn weight(file: &str, name: &str, shape: &[usize]) -> Tensor {
    let seed = file.bytes().chain(name.bytes()).map(u64::from).sum();
    let numbers = pattern(shape.iter().product(), seed, 1009);
    if name == "mapping" {
        let rows = Vec::from_iter(numbers.map(|it| it as i64 % 5));
        return Tensor::from_slice(&rows, shape, &cpu()).unwrap();
    }
    let is_scale = ["norm.weight", "weights"]
        .iter()
        .any(|it| name.to_lowercase().ends_with(it));
    let values = Vec::from_iter(numbers.map(|it| it as f32 / 1009.0 - 0.5 + f32::from(is_scale)));
    Tensor::from_slice(&values, shape, &cpu()).unwrap()
}
