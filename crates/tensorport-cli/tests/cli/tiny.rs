//! A tiny Llama checkpoint in a temporary folder.

use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use tempfile::TempDir;
use tensorport::{Device, Tensor, safetensors};

/// The id of `<s>`, which begins every text. Every other token is a byte, or `ab`.
pub const BEGINNING: u32 = 257;
const VOCABULARY: usize = 259;

/// The folder holds the checkpoint in `model`.
pub struct Tiny(pub TempDir);

impl Tiny {
    pub fn new() -> Self {
        Self::with(256, 256, |_| ())
    }

    /// Two layers of these sizes, whose weights `edit` may change.
    pub fn with(width: usize, hidden: usize, edit: impl Fn(&mut BTreeMap<String, Tensor>)) -> Self {
        let tiny = Self(TempDir::new().unwrap());
        fs::create_dir(tiny.0.path().join("model")).unwrap();
        let config = json!({
            "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": width,
            "intermediate_size": hidden, "num_attention_heads": 2, "num_hidden_layers": 2,
            "max_position_embeddings": 1024, "eos_token_id": BEGINNING + 1,
        });
        let settings = json!({
            "tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>",
            "chat_template": "{{ bos_token }}{% for it in messages %}[{{ it.content }}]{% endfor %}",
        });
        tiny.write("model/config.json", config.to_string());
        tiny.write("model/tokenizer_config.json", settings.to_string());
        tiny.write("model/tokenizer.json", tokenizer().to_string());
        let mut weights = weights(width, hidden);
        edit(&mut weights);
        safetensors::save(tiny.0.path().join("model/model.safetensors"), weights).unwrap();
        tiny
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    /// The binary, run in the folder.
    pub fn run(&self, words: &str) -> Command {
        let mut command = crate::support::tensorport(words);
        command.current_dir(&self.0);
        command
    }
}

fn tokenizer() -> Value {
    let bytes = (33..127).chain(161..173).chain(174..324);
    let tokens = bytes.filter_map(char::from_u32).map(String::from);
    let ids = tokens.chain(["ab".into()]).zip((0..).map(Value::from));
    let special = |id: u32, content: &str| {
        json!({"id": id, "content": content, "special": true, "single_word": false,
               "lstrip": false, "rstrip": false, "normalized": false})
    };
    let level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let frame = json!([{"SpecialToken": {"id": "<s>", "type_id": 0}},
                       {"Sequence": {"id": "A", "type_id": 0}}]);
    json!({
        "added_tokens": [special(BEGINNING, "<s>"), special(BEGINNING + 1, "</s>")],
        "pre_tokenizer": level, "decoder": level,
        "post_processor": {
            "type": "TemplateProcessing", "single": frame, "pair": frame,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BEGINNING], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": Map::from_iter(ids), "merges": ["a b"]},
    })
}

fn weights(width: usize, hidden: usize) -> BTreeMap<String, Tensor> {
    let mut shapes = vec![
        ("model.embed_tokens".to_owned(), vec![VOCABULARY, width]),
        ("model.norm".into(), vec![width]),
        ("lm_head".into(), vec![VOCABULARY, width]),
    ];
    for layer in 0..2 {
        let attention = ["q", "k", "v", "o"].map(|it| format!("self_attn.{it}_proj"));
        let others = [
            ("input_layernorm", vec![width]),
            ("post_attention_layernorm", vec![width]),
            ("mlp.gate_proj", vec![hidden, width]),
            ("mlp.up_proj", vec![hidden, width]),
            ("mlp.down_proj", vec![width, hidden]),
        ];
        let attention = attention.iter().map(|name| (&**name, vec![width, width]));
        let named = |(name, shape)| (format!("model.layers.{layer}.{name}"), shape);
        shapes.extend(attention.chain(others).map(named));
    }
    let (cpu, mut state) = (Device::open("cpu").unwrap(), 1u32);
    let tensor = |(name, shape): (String, Vec<usize>)| {
        let mean = if shape.len() == 1 { 1.0 } else { 0.0 };
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| {
            state = state.wrapping_mul(1664525).wrapping_add(1013904223);
            mean + 0.25 * (state as f32 / u32::MAX as f32 - 0.5)
        }));
        let tensor = Tensor::from_slice(&values, shape, &cpu).unwrap();
        (format!("{name}.weight"), tensor)
    };
    shapes.into_iter().map(tensor).collect()
}
