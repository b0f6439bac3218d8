//! `inspect`, and the forms that `--model` takes.

use crate::support::{assert_fails, json_of, succeeds, tensorport};
use serde_json::json;
use std::fs;
use std::path::Path;
use std::process::Command;
use tensorport::{BlockFormat, DType, Device, Tensor, safetensors};
use tensorport_gguf::{Strings, TensorInfo, TensorType, Value, Writer};

const Q8_0: TensorType = TensorType::Quantized(BlockFormat::Q8_0);

/// A Llama of one layer, with weights of zero, and bytes for tokens.
fn write_llama(path: &Path, architecture: &str, matrices: TensorType) {
    let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
    let tokens: Strings = ["<unk>", "<s>", "</s>"]
        .map(String::from)
        .into_iter()
        .chain(bytes)
        .collect();
    let kinds = [vec![2i32, 3, 3], vec![6; 256]].concat();
    let metadata: [(_, Value); _] = [
        ("general.architecture", architecture.into()),
        ("general.name", "\x1b[2J\u{9b}\u{202e}".into()),
        ("\x1b[31m", true.into()),
        ("llama.block_count", 1u32.into()),
        ("llama.context_length", 64u32.into()),
        ("llama.embedding_length", 256u32.into()),
        ("llama.feed_forward_length", 256u32.into()),
        ("llama.attention.head_count", 4u32.into()),
        ("llama.attention.layer_norm_rms_epsilon", 1e-5f32.into()),
        ("tokenizer.ggml.model", "llama".into()),
        ("tokenizer.ggml.tokens", tokens.into()),
        ("tokenizer.ggml.scores", vec![0f32; 259].into()),
        ("tokenizer.ggml.token_type", kinds.into()),
    ];
    let info = |name: &str, shape: &[usize], tensor_type| {
        TensorInfo::new(format!("{name}.weight"), shape, tensor_type).unwrap()
    };
    let mut tensors = vec![info("token_embd", &[259, 256], matrices)];
    for norm in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"] {
        tensors.push(info(norm, &[256], TensorType::F32));
    }
    for part in [
        "attn_q",
        "attn_k",
        "attn_v",
        "attn_output",
        "ffn_gate",
        "ffn_up",
        "ffn_down",
    ] {
        tensors.push(info(&format!("blk.0.{part}"), &[256, 256], matrices));
    }
    let metadata = metadata.map(|(key, value)| (key.into(), value));
    let mut writer = Writer::new(fs::File::create(path).unwrap(), &metadata, &tensors).unwrap();
    for tensor in &tensors {
        writer.write(&vec![0; tensor.bytes()]).unwrap();
    }
    writer.finish().unwrap();
}

fn on(words: &str, path: &Path) -> Command {
    let mut command = tensorport(words);
    command.arg(path);
    command
}

#[test]
fn a_gguf_file_gives_its_contents_and_its_needs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    write_llama(&path, "llama", Q8_0);
    let report = json_of(&mut on("inspect", &path));
    let embeddings = json!({"name": "token_embd.weight", "type": "Q8_0", "shape": [259, 256], "bytes": 259 * 272});
    assert_eq!(report["tensors"][0], embeddings);
    assert_eq!(
        report["metadata"]["llama.attention.layer_norm_rms_epsilon"],
        1e-5
    );
    let memory = json!({
        "dtype": "f32", "weights": (259 + 7 * 256) * 272 + 3 * 1024,
        "context": 64, "cache_per_token": 2048, "full_cache": 64 * 2048,
    });
    assert_eq!(report["memory"], memory);
    let verdict = ["runs", "commands", "device", "reason"].map(|key| &report[key]);
    assert_eq!(json!(verdict), json!([true, ["generate"], "cpu", null]));

    let (text, _) = succeeds(&mut on("inspect", &path));
    assert!(
        text.contains("array of strings with 259 elements"),
        "{text}"
    );
    assert!(
        text.ends_with("It can run here, with generate: cpu\n"),
        "{text}"
    );
    assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text:?}");
}

#[test]
fn a_file_that_cannot_run_is_listed_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    let ternary = TensorType::from_id(34).unwrap();
    for (architecture, matrices, cause) in [("mamba", Q8_0, "mamba"), ("llama", ternary, "TQ1_0")] {
        write_llama(&path, architecture, matrices);
        let report = json_of(&mut on("inspect", &path));
        assert_eq!(report["tensors"].as_array().unwrap().len(), 11);
        assert_eq!(report["runs"], false);
        assert!(
            report["reason"].as_str().unwrap().contains(cause),
            "{report}"
        );
        assert_fails(&mut on("generate a --model", &path), cause);
    }
    let file = fs::OpenOptions::new().write(true).open(&path).unwrap();
    file.set_len(20_000).unwrap();
    assert_fails(&mut on("inspect", &path), "truncated");
}

#[test]
fn a_gguf_model_is_a_file_of_any_name_or_a_folder_with_one() {
    let folder = tempfile::tempdir().unwrap();
    let [named, hashed] = ["M.GGUF", "sha256-1f"].map(|name| folder.path().join(name));
    write_llama(&named, "llama", Q8_0);
    write_llama(&hashed, "llama", Q8_0);
    let image = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checks.png");
    for model in [&named, &hashed, folder.path()] {
        let answer = json_of(&mut on(
            "generate a --max-tokens 1 --temperature 0 --model",
            model,
        ));
        assert_eq!(answer["tokens"], json!([0]));
        assert_fails(&mut on("embed a --model", model), "it is a GGUF model");
        assert_fails(
            on("classify --model", model).arg(image),
            "it is a GGUF model",
        );
    }
    fs::rename(hashed, folder.path().join("n.gguf")).unwrap();
    assert_fails(&mut on("inspect", folder.path()), "M.GGUF, n.gguf");
    assert_fails(
        &mut tensorport("inspect models/absent.gguf"),
        "error: models/absent.gguf: ",
    );
}

#[test]
fn safetensors_are_listed_from_a_file_or_a_model() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.safetensors");
    let tensor = Tensor::ones([2, 3], DType::BF16, &Device::open("cpu").unwrap()).unwrap();
    safetensors::save(&path, [("w", tensor)]).unwrap();
    let report = json_of(&mut on("inspect", &path));
    let tensors = json!([{"name": "w", "type": "BF16", "shape": [2, 3], "bytes": 12}]);
    assert_eq!(
        (&report["tensors"], &report["runs"]),
        (&tensors, &json!(false))
    );

    succeeds(&mut crate::support::embed("text"));
    let report = json_of(&mut tensorport(
        "inspect sentence-transformers/all-MiniLM-L6-v2",
    ));
    assert_eq!(report["metadata"]["hidden_size"], 384);
    assert_eq!(report["commands"], json!(["embed"]));
}
