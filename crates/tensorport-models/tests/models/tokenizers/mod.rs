//! Tokenizers, as transformers loads them. `../../data/make_tokenizers.py` wrote the cases.

mod faults;
mod gguf;
mod loading;
mod long;
mod prompts;
mod streaming;

use crate::support::expected;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use std::sync::LazyLock;
use tensorport_models::{ModelFiles, Result, Tokenizer};

const JSON: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";

static DATA: LazyLock<Value> = LazyLock::new(|| expected("tokenizers", ""));

/// A base's files with `changes`, where null removes a file and an object adds to it.
fn files(base: &str, changes: &Value) -> Map<String, Value> {
    let mut files = DATA["bases"][base].as_object().unwrap().clone();
    for (name, change) in changes.as_object().unwrap() {
        match (files.get_mut(name), change) {
            (Some(Value::Object(file)), Value::Object(keys)) => file.extend(keys.clone()),
            _ => _ = files.insert(name.clone(), change.clone()),
        }
    }
    files.retain(|_, file| !file.is_null());
    files
}

fn file_bytes(name: &str, file: Value) -> Vec<u8> {
    match file {
        Value::String(text) if name.ends_with(".model") => BASE64_STANDARD.decode(text).unwrap(),
        Value::String(text) => text.into(),
        json => json.to_string().into(),
    }
}

fn load(base: &str, changes: &Value) -> Result<Tokenizer> {
    let files: Vec<_> = files(base, changes)
        .into_iter()
        .map(|(name, file)| (file_bytes(&name, file), name))
        .collect();
    Tokenizer::load(&ModelFiles::bytes(
        files.iter().map(|(bytes, name)| (&**name, &**bytes)),
    ))
}

/// A base as the class `name` loads it.
fn load_as(base: &str, name: &str) -> Tokenizer {
    load(base, &json!({SETTINGS: {"tokenizer_class": name}})).unwrap()
}

fn cases() -> impl Iterator<Item = (&'static Value, Tokenizer)> {
    let load = |case: &Value| load(case["base"].as_str().unwrap(), &case["files"]).unwrap();
    DATA["cases"]
        .as_array()
        .unwrap()
        .iter()
        .map(move |case| (case, load(case)))
}

/// A seeded linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}
