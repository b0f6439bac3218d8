//! Odd files give what clean ones give, and broken ones an error that names the file and the cause.

use crate::support::{TinyLlama, assert_close, cpu, expected};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tensorport::{DType, safetensors};
use tensorport_models::{BertConfig, Error, LanguageModel, ModelFiles, Precision, ResNetConfig};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";

#[track_caller]
fn assert_refused(tiny: &TinyLlama, file: &str, cause: &str) {
    let error = tiny.load().unwrap_err();
    assert!(
        matches!(&error, Error::File { path, .. } if path.ends_with(file)),
        "{error:?}"
    );
    assert!(error.to_string().contains(cause), "{error}");
}

/// The text as editors save it.
fn encodings(text: &str) -> Vec<Vec<u8>> {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.replace('\n', "\r").into(),
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ]
}

#[test]
fn a_model_loads_from_bytes() {
    let tiny = TinyLlama::new();
    let files =
        ["config.json", "tokenizer.json", "model.safetensors"].map(|it| (it, tiny.read(it)));
    let files = ModelFiles::bytes(files.iter().map(|(name, bytes)| (*name, &bytes[..])));
    TinyLlama::assert_is(LanguageModel::load(&files, DType::F32, &cpu()));
}

#[test]
fn a_model_loads_from_shards() {
    let (tiny, mut homes) = (TinyLlama::new(), BTreeMap::new());
    for (first, shard) in ["a.safetensors", "b.safetensors"].into_iter().enumerate() {
        let share = tiny.weights.iter().skip(first).step_by(2);
        homes.extend(share.clone().map(|(name, _)| (name, shard)));
        safetensors::save(tiny.folder.path().join(shard), share).unwrap();
    }
    std::fs::remove_file(tiny.folder.path().join("model.safetensors")).unwrap();
    assert_refused(&tiny, "model.safetensors", "no such file");
    tiny.write(
        "model.safetensors.index.json",
        json!({"weight_map": homes}).to_string(),
    );
    TinyLlama::assert_is(tiny.load());

    std::fs::remove_file(tiny.folder.path().join("b.safetensors")).unwrap();
    assert_refused(&tiny, "b.safetensors", "no such file");
    tiny.write(
        "model.safetensors.index.json",
        json!({"weight_map": {"x": "../a"}}).to_string(),
    );
    assert!(
        tiny.load()
            .unwrap_err()
            .to_string()
            .contains("`../a`, outside the model")
    );
}

#[cfg(unix)]
#[test]
fn a_broken_link_does_not_pass_for_an_absent_file() {
    let (tiny, name) = (TinyLlama::new(), "generation_config.json");
    std::os::unix::fs::symlink("../blobs/lost", tiny.folder.path().join(name)).unwrap();
    assert_refused(&tiny, name, "broken link");
}

#[test]
fn the_config_may_name_the_weights_file() {
    let tiny = TinyLlama::new();
    tiny.write("tuned.safetensors", tiny.read("model.safetensors"));
    tiny.write("model.safetensors", "stale");
    tiny.configure(json!({"transformers_weights": "tuned.safetensors"}));
    TinyLlama::assert_is(tiny.load());
}

#[test]
fn an_adapter_is_refused_rather_than_left_out() {
    let tiny = TinyLlama::new();
    tiny.write(
        "adapter_config.json",
        json!({"peft_type": "LORA"}).to_string(),
    );
    assert_refused(&tiny, "adapter_config.json", "merge");
}

fn last_logits(tiny: &TinyLlama) -> Vec<f32> {
    let (model, tokens): (_, Vec<u32>) = (tiny.load().unwrap(), expected("tiny-llama", "/tokens"));
    let mut cache = model.decoder().cache(64).unwrap();
    model
        .decoder()
        .forward(&mut cache, &tokens)
        .unwrap()
        .to_vec()
        .unwrap()
}

#[test]
fn settings_of_the_network_give_what_they_give_in_transformers() {
    let tiny = TinyLlama::new();
    for case in expected::<Vec<Value>>("decoding", "/networks") {
        tiny.configure(case["config"].clone());
        let logits = Vec::<f32>::deserialize(&case["logits"]).unwrap();
        assert_close(&last_logits(&tiny)[..logits.len()], &logits, 1e-4);
    }
}

#[test]
fn a_tied_table_may_be_stored_under_either_name_or_both_or_with_no_prefix() {
    let (mut tiny, names) = (
        TinyLlama::new(),
        ["model.embed_tokens.weight", "lm_head.weight"],
    );
    let table = tiny.weights[names[0]].clone();
    tiny.weights.insert(names[1].into(), table);
    tiny.save_weights();
    let (both, untied) = (tiny.weights.clone(), last_logits(&tiny));

    tiny.configure(json!({"tie_word_embeddings": true}));
    for (left_out, prefix) in [
        ("", "model."),
        (names[0], "model."),
        (names[1], "model."),
        (names[1], ""),
    ] {
        let kept = both.iter().filter(|(name, _)| *name != left_out);
        tiny.weights = kept
            .map(|(name, it)| (name.replace("model.", prefix), it.clone()))
            .collect();
        tiny.save_weights();
        assert_close(&last_logits(&tiny), &untied, 1e-5);
    }
}

#[test]
fn the_automatic_precision_is_the_checkpoints_own() {
    let mut tiny = TinyLlama::new();
    let auto = |tiny: &TinyLlama| {
        let model = LanguageModel::load(&ModelFiles::folder(&tiny.folder), Precision::Auto, &cpu());
        model.map(|model| model.dtype())
    };
    assert_eq!(auto(&tiny), Ok(DType::F32));
    tiny.weights
        .values_mut()
        .for_each(|it| *it = it.to_dtype(DType::BF16).unwrap());
    tiny.save_weights();
    assert_eq!(auto(&tiny), Ok(DType::BF16));
    tiny.configure(json!({"torch_dtype": "float16"}));
    assert_eq!(auto(&tiny), Ok(DType::F16));
    tiny.configure(json!({"torch_dtype": "float16", "dtype": "float32"}));
    assert_eq!(auto(&tiny), Ok(DType::F32));
    tiny.configure(json!({"dtype": "float8_e4m3fn"}));
    assert!(matches!(auto(&tiny), Err(Error::Config { key, .. }) if key == "dtype"));
}

#[test]
fn only_a_file_of_the_model_on_disk_has_a_path() {
    let tiny = TinyLlama::new();
    let files = ModelFiles::folder(&tiny.folder);
    assert_eq!(
        files.path("config.json"),
        Ok(Some(tiny.folder.path().join("config.json")))
    );
    assert_eq!(files.path("README.md"), Ok(None));
    assert!(matches!(
        files.path("../config.json"),
        Err(Error::Input { .. })
    ));
    assert_eq!(
        ModelFiles::bytes([("config.json", &b"{}"[..])]).path("config.json"),
        Ok(None)
    );
}

#[test]
fn a_config_that_counts_too_few_layers_is_refused() {
    let tiny = TinyLlama::new();
    tiny.configure(json!({"num_hidden_layers": 1}));
    assert_refused(
        &tiny,
        "model.safetensors",
        "more layers than its config says",
    );
}

#[test]
fn configs_may_have_extra_keys_newer_names_and_any_encoding() {
    let tiny = TinyLlama::new();
    tiny.configure(json!({
        "unheard_of": [1, {"é": null}], "partial_rotary_factor": 1, "rope_scaling": null, "rope_theta": null,
        "rope_parameters": {
            "rope_type": "llama3", "rope_theta": 500, "factor": 8, "low_freq_factor": 1,
            "high_freq_factor": 4, "original_max_position_embeddings": 64,
        },
    }));
    let from_python = r#"{"range": [-Infinity, NaN], "quote": "\"NaN\\","#;
    let config = String::from_utf8(tiny.read("config.json"))
        .unwrap()
        .replacen('{', from_python, 1);
    for bytes in encodings(&config) {
        tiny.write("config.json", bytes);
        TinyLlama::assert_is(tiny.load());
    }
}

#[test]
fn a_config_that_cannot_be_honoured_is_refused_by_name() {
    let tiny = TinyLlama::new();
    let cases = [
        ("model_type", json!("gemma")),
        ("model_type", json!(null)),
        ("hidden_act", json!("prelu")),
        ("is_causal", json!(false)),
        (
            "layer_types",
            json!(["full_attention", "sliding_attention"]),
        ),
        ("attention_chunk_size", json!(8)),
        ("per_layer_config", json!({"1": {"rms_norm_eps": 1}})),
        ("configuration_files", json!(["config.4.0.0.json"])),
        ("transformers_weights", json!("../model.safetensors")),
        ("sliding_window", json!(4096)),
        ("quantization_config", json!({"bits": 4})),
        ("rope_interleaved", json!(true)),
        ("partial_rotary_factor", json!(0.5)),
        (
            "rope_scaling",
            json!({"rope_type": "longrope", "factor": 4}),
        ),
        ("rope_scaling", json!({"type": "dynamic", "factor": 4})),
        ("rope_scaling", json!({"rope_type": "llama3"})),
        ("rope_scaling", json!({"factor": 4})),
        ("num_key_value_heads", json!(3)),
        ("num_attention_heads", json!(0)),
        ("head_dim", json!(15)),
        ("hidden_size", json!("24")),
        ("hidden_size", json!(null)),
        ("vocab_size", json!(u64::MAX)),
        ("rms_norm_eps", json!(-1)),
    ];
    for (name, value) in cases {
        tiny.configure(json!({name: value}));
        let error = tiny.load().unwrap_err();
        assert!(
            matches!(&error, Error::Config { key, .. } if key.starts_with(name)),
            "{error}"
        );
    }

    let files = ModelFiles::folder(&tiny.folder);
    let refusal = BertConfig::read(&files).unwrap_err().to_string();
    assert!(
        refusal.ends_with(r#"`model_type` is "llama", which is not supported; it must be "bert""#)
    );
    assert!(
        ResNetConfig::read(&files)
            .unwrap_err()
            .to_string()
            .contains("`architecture`")
    );
}

#[test]
fn broken_files_are_named_with_the_cause() {
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        let tiny = TinyLlama::new();
        let whole = tiny.read(file);
        tiny.write(file, &whole[..whole.len() / 2]);
        assert_refused(
            &tiny,
            file,
            if file.ends_with("json") {
                "EOF"
            } else {
                "truncated"
            },
        );
        tiny.write(file, LFS_POINTER);
        assert_refused(&tiny, file, "Git LFS pointer");
        std::fs::remove_file(tiny.folder.path().join(file)).unwrap();
        assert_refused(&tiny, file, "no such file");
    }
}

#[test]
fn a_missing_misshapen_or_quantised_weight_is_named() {
    let (mut tiny, name) = (TinyLlama::new(), "model.layers.1.mlp.up_proj.weight");
    let weight = tiny.weights[name].clone();
    let cases = [
        (None, "is missing"),
        (
            weight.t().ok(),
            "has shape [24, 36], but the config needs [36, 24]",
        ),
        (weight.to_dtype(DType::I8).ok(), "is i8"),
    ];
    for (replacement, cause) in cases {
        tiny.weights.remove(name);
        tiny.weights
            .extend(replacement.map(|tensor| (name.into(), tensor)));
        tiny.save_weights();
        assert_refused(&tiny, "model.safetensors", &format!("`{name}` {cause}"));
    }
}

#[test]
fn a_file_that_is_not_text_is_refused() {
    let tiny = TinyLlama::new();
    for bytes in [&b"{\"caf\xe9\": 1}"[..], b"{\0}\0"] {
        tiny.write("config.json", bytes);
        assert_refused(&tiny, "config.json", "not UTF-8 text");
    }
}
