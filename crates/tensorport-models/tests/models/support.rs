//! Fixtures, and a tiny language model that tests can save in any form.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Mutex;
use tempfile::TempDir;
use tensorport::{DType, Device, DeviceClass, Tensor, safetensors};
use tensorport_conformance::Sample;
use tensorport_models::{Generation, LanguageModel, ModelFiles, Result};

pub fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

/// The part of a slow sweep that `device` runs: all of it, unless it is a software GPU.
pub fn sample_on(device: &Device) -> Sample {
    match device.info().class {
        DeviceClass::SoftwareGpu => Sample::from_env().unwrap(),
        _ => Sample::default(),
    }
}

/// The value at `pointer` in one of the files of expected results.
pub fn expected<T: DeserializeOwned>(file: &str, pointer: &str) -> T {
    let path = format!("tests/data/{file}.json");
    let json: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    T::deserialize(json.pointer(pointer).unwrap()).unwrap()
}

/// Loads the published model that a file of expected results is for.
pub fn published<T>(file: &str, load: impl FnOnce(&ModelFiles<'_>) -> Result<T>) -> T {
    // One at a time, so that no two tests download one file.
    static LOADING: Mutex<()> = Mutex::new(());
    let _turn = LOADING.lock();
    load(&ModelFiles::hub(&expected::<String>(file, "/model")).unwrap()).unwrap()
}

/// The same numbers as `pattern` in `make.py`.
pub fn pattern(count: usize, seed: u64, modulus: u64) -> impl Iterator<Item = u64> {
    (0..count as u64).map(move |index| (index * index * 31 + index * 17 + seed * 101) % modulus)
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance,
            "[{index}] is {found}, not {expected}"
        );
    }
}

pub fn tokens_and_text(generation: Result<Generation<'_>>) -> (Vec<u32>, String) {
    generation
        .unwrap()
        .map(Result::unwrap)
        .map(|piece| (piece.token, piece.text))
        .unzip()
}

/// A folder with the model of `tiny-llama.json`, whose tokens are the words `w0` to `w39`.
pub struct TinyLlama {
    pub folder: TempDir,
    pub weights: BTreeMap<String, Tensor>,
}

impl TinyLlama {
    pub fn new() -> Self {
        let weights = Self::patterned(expected("tiny-llama", "/shapes"));
        let model = Self {
            folder: TempDir::new().unwrap(),
            weights,
        };
        model.save_weights();
        model.configure(json!({}));
        let words: BTreeMap<_, _> = (0..40).map(|id| (format!("w{id}"), id)).collect();
        let tokenizer = json!({
            "model": {"type": "WordLevel", "vocab": words, "unk_token": "w0"},
            "pre_tokenizer": {"type": "WhitespaceSplit"},
        });
        model.write("tokenizer.json", tokenizer.to_string());
        model
    }

    /// The same weights as the Python scripts make.
    pub fn patterned(shapes: BTreeMap<String, Vec<usize>>) -> BTreeMap<String, Tensor> {
        let weight = |(name, shape): (String, Vec<usize>)| {
            let centre = if name.contains("norm") { 1.0 } else { 0.0 };
            let numbers = pattern(
                shape.iter().product(),
                name.bytes().map(u64::from).sum(),
                1009,
            );
            let values: Vec<f32> = numbers
                .map(|it| it as f32 / 1009.0 - 0.5 + centre)
                .collect();
            (name, Tensor::from_slice(&values, shape, &cpu()).unwrap())
        };
        shapes.into_iter().map(weight).collect()
    }

    /// Writes the usual config, with `changes`.
    pub fn configure(&self, changes: Value) {
        let mut config: serde_json::Map<_, _> = expected("tiny-llama", "/config");
        config.extend(changes.as_object().unwrap().clone());
        self.write(
            "config.json",
            serde_json::to_string_pretty(&config).unwrap(),
        );
    }

    pub fn save_weights(&self) {
        safetensors::save(self.folder.path().join("model.safetensors"), &self.weights).unwrap();
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(name)).unwrap()
    }

    pub fn load(&self) -> Result<LanguageModel> {
        self.load_on(&cpu())
    }

    pub fn load_on(&self, device: &Device) -> Result<LanguageModel> {
        LanguageModel::load(&ModelFiles::folder(&self.folder), DType::F32, device)
    }

    /// Checks the model's logits against transformers', after a prompt and then single steps.
    #[track_caller]
    pub fn assert_is(model: Result<LanguageModel>) {
        let (model, tokens): (_, Vec<u32>) = (model.unwrap(), expected("tiny-llama", "/tokens"));
        let (llama, (prompt, steps)) = (model.decoder(), tokens.split_at(45));
        let mut cache = llama.cache(64).unwrap();
        let parts = [prompt].into_iter().chain(steps.chunks(1));
        let logits: Vec<_> = parts
            .map(|part| llama.forward(&mut cache, part).unwrap())
            .collect();
        let last = logits.last().unwrap().to_vec().unwrap();
        assert_close(&last, &expected::<Vec<f32>>("tiny-llama", "/logits"), 1e-4);
    }
}
