//! The families' logits, against transformers' and llama.cpp's.

use super::*;
use tensorport::{DeviceClass, DeviceOptions};
use tensorport_conformance::{Sample, open_or_skip};
use tensorport_models::{GenerateOptions, LanguageModel, Matrix, Quantization, quantize};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

/// llama.cpp looks GELU up in f16.
const GGUF_TOLERANCE: f32 = 3e-3;
/// Each library may round the activations that meet a quantised weight, in its own way.
const QUANTIZED_TOLERANCE: f32 = 0.1;

/// For a model with quantised weights. Rounding can decide a near tie between two experts, and that
/// token's logits are then far off, so of a mixture's lengths only half need agree.
#[track_caller]
fn assert_roughly(
    tolerance: f32,
    (name, case): (&str, &Case),
    found: &[Vec<f32>],
    expected: &[Vec<f32>],
) {
    let mut rows = Vec::from_iter(found.iter().cloned().zip(expected.iter().cloned()));
    if case.config.contains_key("num_experts_per_tok") {
        rows.sort_by(|a, b| largest_error(&a.0, &a.1).total_cmp(&largest_error(&b.0, &b.1)));
        rows.truncate(rows.len().div_ceil(2));
    }
    let (found, expected): (Logits, Logits) = rows.into_iter().unzip();
    assert_within(tolerance, &format!("{name} in Q8_0"), &found, &expected);
}

fn largest_error(found: &[f32], expected: &[f32]) -> f32 {
    let errors = found.iter().zip(expected).map(|(a, b)| (a - b).abs());
    errors.fold(0.0, f32::max)
}

fn assert_agree(name: &str) {
    let Some(device) = open_or_skip(name, &DeviceOptions::new()) else {
        return;
    };
    let sample = match device.info().class {
        DeviceClass::SoftwareGpu => Sample::from_env().unwrap(),
        _ => Sample::default(),
    };
    for (name, case) in sample.pick(Vec::from_iter(cases())) {
        let found = logits(&case.save().load(&device).unwrap());
        assert_within(1e-4, &name, &found, &case.logits);
        let Some(gguf) = &case.gguf else { continue };
        let first = lengths().partition_point(|&it| it <= case.beyond);
        let run = |format| logits(&gguf.save(format).load(&device).unwrap()).split_off(first);
        assert_within(
            GGUF_TOLERANCE,
            &format!("{name} in F32"),
            &run(None),
            &gguf.logits[first..],
        );
        let (found, expected) = (
            run(Some(BlockFormat::Q8_0)),
            &gguf.quantized_logits[first..],
        );
        assert_roughly(QUANTIZED_TOLERANCE, (&name, &case), &found, expected);
    }
}

#[test]
fn on_the_cpu() {
    assert_agree("cpu");
}

#[test]
fn on_cuda() {
    assert_agree("cuda");
}

#[test]
fn on_wgpu() {
    assert_agree("wgpu");
}

#[test]
fn a_quantised_files_16_bit_tables_stay_in_16_bits() {
    for name in ["gemma3", "llama"] {
        let gguf = case(name).gguf.unwrap();
        let run = |tables| {
            let saved = gguf.save_with_tables(Some(BlockFormat::Q8_0), tables);
            let weights = Weights::open(&saved.files(), DType::F32, &cpu()).unwrap();
            let table = "token_embd.weight";
            let matrix = weights.matrix(table, &weights.shape_of(table).unwrap());
            let Ok(Matrix::Dense(floats)) = matrix else {
                panic!("{matrix:?}");
            };
            assert_eq!(Some(floats.dtype()), tables.dtype());
            assert_eq!(
                weights.bytes_of(table),
                Some(floats.dtype().bytes_for(floats.numel()))
            );
            logits(&saved.load(&cpu()).unwrap())
        };
        assert_within(
            QUANTIZED_TOLERANCE,
            name,
            &run(TensorType::F16),
            &run(TensorType::F32),
        );
    }
}

#[test]
fn a_plugin_with_only_the_primitives_runs_quantised_experts() {
    let gguf = case("qwen3-moe").gguf.unwrap();
    let llama = gguf
        .save(Some(BlockFormat::Q8_0))
        .load(&Device::open("ndarray").unwrap())
        .unwrap();
    let found = llama
        .forward(&mut llama.cache(20).unwrap(), &tokens()[..20])
        .unwrap();
    let expected = &gguf.quantized_logits[..1];
    assert_within(
        QUANTIZED_TOLERANCE,
        "ndarray",
        &[first_logits(&found)],
        expected,
    );
}

#[test]
fn eager_steps_and_all_logits_at_once_give_the_same() {
    for (name, case) in cases() {
        let (llama, tokens) = (case.save().load(&cpu()).unwrap(), tokens());
        let mut cache = llama.cache(64).unwrap();
        let eager = llama.forward_eager(&mut cache, &tokens[..20]).unwrap();
        assert_within(1e-4, &name, &[first_logits(&eager)], &case.logits[..1]);
        let all = llama.forward_all(&mut cache, &tokens[20..]).unwrap();
        assert_eq!(all.shape(), [24, llama.spec().vocabulary]);
        let found = [33, 44].map(|length| first_logits(&all.select(0, length - 21).unwrap()));
        assert_within(1e-4, &name, &found, &case.logits[2..]);
    }
}

#[test]
fn longrope_follows_the_texts_length_both_ways() {
    let (case, tokens) = (case("phi3"), tokens());
    let llama = case.save().load(&cpu()).unwrap();
    let mut cache = llama.cache(256).unwrap();
    cache.expect(44);
    llama.forward(&mut cache, &tokens[..20]).unwrap();
    let long = llama.forward(&mut cache, &tokens[20..]).unwrap();
    cache.truncate(31);
    let short = llama.forward(&mut cache, &tokens[31..32]).unwrap();
    let expected = [case.logits[3].clone(), case.logits[1].clone()];
    assert_within(1e-4, "phi3", &[&long, &short].map(first_logits), &expected);
}

/// Adds a byte-level tokenizer with as many tokens as the models have.
fn add_tokenizer(saved: &Saved) {
    let mut tokens = Vec::from_iter(ByteLevel::alphabet().into_iter().map(String::from));
    tokens.sort();
    tokens.extend(["ab".into(), "abc".into()]);
    let bytes = ByteLevel::default().add_prefix_space(false);
    let tokenizer = json!({
        "model": {
            "type": "BPE", "merges": [["a", "b"], ["ab", "c"]],
            "vocab": BTreeMap::from_iter(tokens.into_iter().zip(0..)),
        },
        "pre_tokenizer": bytes, "decoder": bytes,
    });
    let write = |name, json: Json| fs::write(saved.0.path().join(name), json.to_string()).unwrap();
    write("tokenizer.json", tokenizer);
    write(
        "tokenizer_config.json",
        json!({"tokenizer_class": "TokenizersBackend"}),
    );
}

#[test]
fn a_quantised_checkpoint_keeps_its_answers_and_has_the_converters_tensors() {
    for (name, case) in cases() {
        let (saved, output) = (case.save(), Saved(TempDir::new().unwrap()));
        add_tokenizer(&saved);
        let path = output.0.path().join("model.gguf");
        let written = quantize(&saved.files(), Quantization::Q8_0, path, &cpu(), |_, _| ());
        if !case.exports {
            let error = written.unwrap_err().to_string();
            assert!(error.starts_with("GGUF cannot describe"), "{error}");
            continue;
        }
        let written = written.unwrap();
        if let Some(gguf) = &case.gguf {
            let mut names = Vec::from_iter(written.iter().map(TensorInfo::name));
            names.sort_unstable();
            assert_eq!(names, Vec::from_iter(gguf.tensors.keys()));
        }
        // The weights are rounded too.
        let found = logits(&output.load(&cpu()).unwrap());
        assert_roughly(
            1.5 * QUANTIZED_TOLERANCE,
            (&name, &case),
            &found,
            &case.logits,
        );

        let model = LanguageModel::load(&output.files(), DType::F32, &cpu()).unwrap();
        let (mut conversation, options) =
            (model.conversation(), GenerateOptions::new().max_tokens(1));
        assert_eq!(
            conversation
                .generate("xabc", &options)
                .unwrap()
                .prompt_tokens(),
            2
        );
    }
}
