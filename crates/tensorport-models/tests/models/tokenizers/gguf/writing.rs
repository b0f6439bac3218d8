//! What `quantize` makes of a folder's tokenizer, templates and settings.

use crate::support::{TinyLlama, cpu, expected};
use crate::tokenizers::{DATA, JSON, SETTINGS, file_bytes, files};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tensorport_gguf::{Gguf, Strings};
use tensorport_models::{ModelFiles, Quantization, Result, Tokenizer, quantize};

const VOCABULARY: usize = 352;

/// The tiny model with one of the base tokenizers, and the file that is made of it.
fn convert(base: &str, changes: &Value) -> Result<(TinyLlama, ModelFiles<'static>)> {
    let mut tiny = TinyLlama::new();
    let mut shapes: BTreeMap<String, Vec<usize>> = expected("tiny-llama", "/shapes");
    for name in ["model.embed_tokens.weight", "lm_head.weight"] {
        shapes.get_mut(name).unwrap()[0] = VOCABULARY;
    }
    tiny.weights = TinyLlama::patterned(shapes);
    tiny.save_weights();
    tiny.configure(json!({"vocab_size": VOCABULARY}));
    std::fs::remove_file(tiny.folder.path().join(JSON)).unwrap();
    for (name, file) in files(base, changes) {
        tiny.write(&name, file_bytes(&name, file));
    }
    let (folder, path) = (
        ModelFiles::folder(&tiny.folder),
        tiny.folder.path().join("tiny.gguf"),
    );
    quantize(&folder, Quantization::Q8_0, &path, &cpu(), |_, _| ())?;
    Ok((tiny, ModelFiles::gguf(path)))
}

fn keys<'a>(file: &'a ModelFiles<'static>) -> &'a Gguf<'static> {
    file.as_gguf().unwrap().unwrap()
}

#[test]
fn the_file_gives_the_folders_tokens() {
    let class =
        |name| json!({SETTINGS: {"tokenizer_class": name, "extra_special_tokens": ["<new>"]}});
    let pieces =
        json!({JSON: null, SETTINGS: {"tokenizer_class": "GemmaTokenizer", "add_bos_token": true}});
    let qwen2 = json!({JSON: null, SETTINGS: {"tokenizer_class": "Qwen2Tokenizer"}});
    for (base, changes, pre) in [
        ("bytes", class("PreTrainedTokenizerFast"), "smollm"),
        (
            "bytes",
            json!({JSON: null, SETTINGS: {"tokenizer_class": "GPT2Tokenizer"}}),
            "gpt-2",
        ),
        ("bytes", qwen2, "qwen2"),
        ("llama", class("PreTrainedTokenizerFast"), "default"),
        ("llama", pieces, "default"),
    ] {
        let (tiny, file) = convert(base, &changes).unwrap();
        assert_eq!(keys(&file).require("tokenizer.ggml.pre"), Ok(pre));
        let ours = Tokenizer::load(&file).unwrap();
        let theirs = Tokenizer::load(&ModelFiles::folder(&tiny.folder)).unwrap();
        assert_eq!(ours.vocabulary_size(), VOCABULARY);
        for text in DATA["texts"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_str)
        {
            let ids = theirs.encode(text, true).unwrap();
            assert_eq!(ours.encode(text, true).unwrap(), ids, "{changes}: {text}");
            assert_eq!(ours.decode(&ids), theirs.decode(&ids), "{changes}");
        }
    }
}

#[test]
fn scores_are_sentencepieces_own_or_else_follow_the_merges() {
    /// The fields of SentencePiece's model that hold the scores.
    #[derive(prost::Message)]
    struct Model {
        #[prost(message, repeated, tag = "1")]
        pieces: Vec<Piece>,
    }
    #[derive(prost::Message)]
    struct Piece {
        #[prost(string, tag = "1")]
        text: String,
        #[prost(float, tag = "2")]
        score: f32,
    }
    let piece = |text: &str, score| Piece {
        text: text.into(),
        score,
    };
    let pieces = vec![
        piece("a", 0.0),
        piece("b", 0.0),
        piece("ab", -9.0),
        piece("ba", -5.0),
    ];
    let proto = BASE64_STANDARD.encode(prost::Message::encode_to_vec(&Model { pieces }));
    let vocab = json!({"a": 0, "b": 1, "ab": 2, "ba": 3});
    let model =
        json!({"type": "BPE", "vocab": vocab, "merges": ["a b", "b a"], "byte_fallback": true});
    for (proto, expected) in [(json!(proto), [-9.0, -5.0]), (Value::Null, [0.0, -1.0])] {
        let changes =
            json!({JSON: {"model": model, "post_processor": null}, "tokenizer.model": proto});
        let (_tiny, file) = convert("llama", &changes).unwrap();
        let scores: Vec<f32> = keys(&file).require("tokenizer.ggml.scores").unwrap();
        assert_eq!(scores[2..4], expected);
    }
}

#[test]
fn templates_end_tokens_and_sampling_go_into_the_file() {
    let templates = json!([{"name": "default", "template": "a"}, {"name": "rag", "template": "b"}]);
    let generation = json!({"eos_token_id": [2, 300, 301], "do_sample": true, "top_k": 20});
    let settings = json!({"chat_template": templates, "eos_token": "</s>"});
    let changes = json!({SETTINGS: settings, "generation_config.json": generation});
    let (_tiny, file) = convert("llama", &changes).unwrap();
    let keys = keys(&file);
    assert_eq!(keys.require("tokenizer.chat_template"), Ok("a"));
    assert_eq!(keys.require("tokenizer.chat_template.rag"), Ok("b"));
    assert_eq!(
        keys.require("tokenizer.chat_templates"),
        Ok(&Strings::from_iter(["rag"]))
    );
    for (role, id) in [("eos", 2), ("eot", 300), ("eom", 301)] {
        assert_eq!(
            keys.require(&format!("tokenizer.ggml.{role}_token_id")),
            Ok(id)
        );
    }
    assert_eq!(keys.require("general.sampling.top_k"), Ok(20));
    assert_eq!(keys.require("general.sampling.temp"), Ok(1f32));
}

#[test]
fn what_gguf_cannot_say_is_refused() {
    let lowercase = json!({JSON: {"normalizer": {"type": "Lowercase"}}});
    for (base, changes, cause) in [
        ("wordpiece", json!({}), "not BPE"),
        ("bytes", lowercase.clone(), "Lowercase"),
        (
            "bytes",
            json!({JSON: {"pre_tokenizer": {"type": "Whitespace"}}}),
            "pre-tokenizer",
        ),
        ("llama", lowercase, "more of a text than its spaces"),
        (
            "llama",
            json!({"generation_config.json": {"eos_token_id": [3, 4, 5, 6]}}),
            "end tokens",
        ),
    ] {
        let error = convert(base, &changes).err().unwrap().to_string();
        assert!(
            error.contains("GGUF cannot hold") && error.contains(cause),
            "{error}"
        );
    }
}
