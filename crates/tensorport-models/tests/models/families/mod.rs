//! Each family of decoders, from a checkpoint and from GGUF.
//!
//! `xtask/peers/families.py` got the expected values from transformers and from llama.cpp, and the
//! GGUF files' metadata and tensor lists from llama.cpp's converter.

mod cache;
mod logits;
mod placement;
mod refusals;

use crate::support::{cpu, expected, sample_on};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use std::collections::BTreeMap;
use std::fs::{self, File};
use tempfile::TempDir;
use tensorport::{BlockFormat, DType, Device, Tensor, safetensors};
use tensorport_gguf::{TensorInfo, TensorType, Value, Writer, encode};
use tensorport_models::{Decoder, Llama, LlamaConfig, LoadOptions, ModelFiles, Result, Weights};

/// The first logits after each of the fixture's lengths.
type Logits = Vec<Vec<f32>>;

#[derive(Clone, Deserialize)]
struct Case {
    config: Map<String, Json>,
    shapes: BTreeMap<String, Vec<usize>>,
    logits: Logits,
    /// Whether GGUF can describe it.
    exports: bool,
    /// llama.cpp takes LongRoPE's long factors from the start, so it agrees only beyond this length.
    beyond: usize,
    gguf: Option<GgufCase>,
}

#[derive(Clone, Deserialize)]
struct GgufCase {
    metadata: Map<String, Json>,
    tensors: BTreeMap<String, Stored>,
    #[serde(rename = "F32")]
    logits: Logits,
    #[serde(rename = "Q8_0")]
    quantized_logits: Logits,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum Stored {
    Seeded(Vec<usize>),
    Given { values: Vec<f32> },
}

fn cases() -> BTreeMap<String, Case> {
    expected("families", "/cases")
}

fn case(name: &str) -> Case {
    expected("families", &format!("/cases/{name}"))
}

/// The same numbers as `seeded` in the script.
fn seeded(name: &str, shape: &[usize], gain: f32) -> Vec<f32> {
    let seed = (name.bytes()).fold(0u32, |seed, it| {
        seed.wrapping_mul(31).wrapping_add(it.into())
    });
    let (reach, centre) = match shape {
        [_, .., inputs] => ((1.7 / (*inputs as f64).sqrt()) as f32, 0.0),
        _ if name.ends_with("weight") => (0.3, gain),
        _ => (0.3, 0.0),
    };
    let value = |index: usize| {
        let bits = seed.wrapping_add(index as u32).wrapping_mul(2_654_435_761);
        let bits = (bits ^ bits >> 15).wrapping_mul(2_246_822_519);
        (((bits ^ bits >> 13) % 2001) as f32 / 1000.0 - 1.0) * reach + centre
    };
    (0..shape.iter().product()).map(value).collect()
}

/// Rules out a tie between experts, as `decide_routes` in the script does: the first elements of a
/// token's embedding are positive for two experts and negative for the others, no layer adds to those
/// elements, and the routers read nothing else. No rounding can change a sign.
fn decide_routes(name: &str, shape: &[usize], mut values: Vec<f32>, experts: usize) -> Vec<f32> {
    let &[.., rows, columns] = shape else {
        return values;
    };
    let is = |parts: &[&str]| experts > 0 && parts.iter().any(|it| name.contains(it));
    let is_table = is(&["embed_tokens", "token_embd"]);
    let is_router = is(&[".gate.", "gate_inp"]);
    let is_output = is(&["o_proj", "attn_output", "down", ".w2."]);
    for (at, value) in values.iter_mut().enumerate() {
        let (row, column) = (at / columns % rows, at % columns);
        if is_table && column < experts {
            let is_chosen = (row + column) % experts < 2;
            *value = (value.abs() + 0.05) * if is_chosen { 1.0 } else { -1.0 };
        } else if is_router && row == column {
            *value = 4.0 * *value + 2.0;
        } else if is_router || (is_output && row < experts) {
            *value = 0.0;
        }
    }
    values
}

/// A model in a temporary folder.
struct Saved(TempDir);

impl Case {
    fn save(&self) -> Saved {
        let is_gemma = self.config["model_type"]
            .as_str()
            .unwrap()
            .starts_with("gemma");
        let router = self.shapes.iter().find(|it| it.0.contains(".gate."));
        let experts = router.map_or(0, |(_, shape)| shape[0]);
        let tensors = self.shapes.iter().map(|(name, shape)| {
            let values = seeded(name, shape, if is_gemma { 0.0 } else { 1.0 });
            let values = decide_routes(name, shape, values, experts);
            (
                name,
                Tensor::from_slice(&values, &shape[..], &cpu()).unwrap(),
            )
        });
        let folder = TempDir::new().unwrap();
        safetensors::save(folder.path().join("model.safetensors"), tensors).unwrap();
        fs::write(
            folder.path().join("config.json"),
            json!(self.config).to_string(),
        )
        .unwrap();
        Saved(folder)
    }
}

impl GgufCase {
    /// With a format, the tensors that llama.cpp would quantise have it.
    fn save(&self, format: Option<BlockFormat>) -> Saved {
        self.save_as(|_| format.map_or(TensorType::F32, Into::into))
    }

    /// `type_of` gives each of those its type.
    fn save_as(&self, type_of: impl Fn(&str) -> TensorType) -> Saved {
        let experts = match self.tensors.get("blk.0.ffn_gate_inp.weight") {
            Some(Stored::Seeded(shape)) => shape[0],
            _ => 0,
        };
        let tensor = |(name, stored): (&String, &Stored)| {
            let (shape, values) = match stored {
                Stored::Seeded(shape) => (shape.clone(), seeded(name, shape, 1.0)),
                Stored::Given { values } => (vec![values.len()], values.clone()),
            };
            let stays = shape.len() == 1 || name.contains("gate_inp") || name.contains("position");
            let kind = if stays {
                TensorType::F32
            } else {
                type_of(name)
            };
            let values = decide_routes(name, &shape, values, experts);
            (
                TensorInfo::new(name, shape, kind).unwrap(),
                encode(&values, kind).unwrap(),
            )
        };
        let (infos, data): (Vec<_>, Vec<_>) = self.tensors.iter().map(tensor).unzip();
        let metadata = self
            .metadata
            .iter()
            .map(|(key, value)| (key.clone(), gguf_value(value)));
        let folder = TempDir::new().unwrap();
        let file = File::create(folder.path().join("model.gguf")).unwrap();
        let mut writer = Writer::new(file, &Vec::from_iter(metadata), &infos).unwrap();
        data.iter().for_each(|bytes| writer.write(bytes).unwrap());
        writer.finish().unwrap();
        Saved(folder)
    }
}

fn gguf_value(json: &Json) -> Value {
    match json {
        Json::Bool(flag) => (*flag).into(),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) if items[0].is_number() => Vec::<i32>::deserialize(json).unwrap().into(),
        Json::Array(_) => Vec::<bool>::deserialize(json).unwrap().into(),
        _ => match json.as_u64() {
            Some(count) => u32::try_from(count).unwrap().into(),
            None => (json.as_f64().unwrap() as f32).into(),
        },
    }
}

impl Saved {
    fn files(&self) -> ModelFiles<'static> {
        ModelFiles::folder(&self.0)
    }

    fn load(&self, device: &Device) -> Result<Llama> {
        self.load_with(device, &LoadOptions::new())
    }

    fn load_with(&self, device: &Device, options: &LoadOptions) -> Result<Llama> {
        self.load_as(DType::F32, device, options)
    }

    fn load_as(&self, dtype: DType, device: &Device, options: &LoadOptions) -> Result<Llama> {
        let config = LlamaConfig::read(&self.files())?;
        let weights = Weights::open(&self.files(), dtype, device)?;
        Llama::with_options(&config, &weights, options)
    }
}

fn tokens() -> Vec<u32> {
    expected("families", "/tokens")
}

fn lengths() -> Vec<usize> {
    expected("families", "/lengths")
}

fn first_logits(logits: &Tensor) -> Vec<f32> {
    logits.narrow(0, 0, 12).unwrap().to_vec().unwrap()
}

/// After a prompt and then single steps, in a cache that grows between them.
fn logits(decoder: &Decoder) -> Logits {
    let (tokens, lengths) = (tokens(), lengths());
    let (prompt, rest) = tokens.split_at(lengths[0]);
    let (mut cache, mut kept) = (decoder.cache(32).unwrap(), Vec::new());
    for step in [prompt].into_iter().chain(rest.chunks(1)) {
        if cache.len() == cache.capacity() {
            decoder.resize(&mut cache, 64).unwrap();
        }
        let logits = decoder.forward(&mut cache, step).unwrap();
        if lengths.contains(&cache.len()) {
            kept.push(first_logits(&logits));
        }
    }
    assert_eq!(decoder.traces(), 1);
    kept
}

#[track_caller]
fn assert_within(tolerance: f32, name: &str, found: &[Vec<f32>], expected: &[Vec<f32>]) {
    let (found, expected) = (found.concat(), expected.concat());
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance;
    assert!(
        found.len() == expected.len() && found.iter().zip(&expected).all(is_close),
        "{name} gives {found:?}, not {expected:?}"
    );
}
