//! The families' logits, against transformers' and llama.cpp's.

use super::*;
use tensorport::DeviceOptions;
use tensorport_conformance::open_or_skip;
use tensorport_models::layers::Linear;
use tensorport_models::{GenerateOptions, LanguageModel, Quantization, quantize};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

/// llama.cpp looks GELU up in f16.
const GGUF_TOLERANCE: f32 = 3e-3;
/// Each library may round the activations that meet a quantised weight, in its own way.
const QUANTIZED_TOLERANCE: f32 = 0.1;
/// bf16 rounds a logit of 4 by up to 0.016, and every weight and activation before it as much.
const BF16_TOLERANCE: f32 = 0.1;

fn assert_agree(name: &str) {
    let Some(device) = open_or_skip(name, &DeviceOptions::new()) else {
        return;
    };
    for (name, case) in sample_on(&device).pick(cases()) {
        let run = |saved: &Saved, dtype| {
            logits(&saved.load_as(dtype, &device, &LoadOptions::new()).unwrap())
        };
        let saved = case.save();
        for (dtype, tolerance) in [(DType::F32, 1e-4), (DType::BF16, BF16_TOLERANCE)] {
            let name = format!("{name} in {dtype}");
            assert_within(tolerance, &name, &run(&saved, dtype), &case.logits);
        }
        let Some(gguf) = &case.gguf else { continue };
        let first = lengths().partition_point(|&it| it <= case.beyond);
        let q8_0 = Some(BlockFormat::Q8_0);
        for (format, dtype, tolerance, expected) in [
            (None, DType::F32, GGUF_TOLERANCE, &gguf.logits),
            (
                q8_0,
                DType::F32,
                QUANTIZED_TOLERANCE,
                &gguf.quantized_logits,
            ),
            (
                q8_0,
                DType::BF16,
                QUANTIZED_TOLERANCE,
                &gguf.quantized_logits,
            ),
        ] {
            let name = format!("{name}'s file of {format:?} in {dtype}");
            let found = run(&gguf.save(format), dtype);
            assert_within(tolerance, &name, &found[first..], &expected[first..]);
        }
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
fn a_quantised_files_16_bit_matrices_stay_in_16_bits() {
    for name in ["gemma3", "llama", "qwen3-moe"] {
        let gguf = case(name).gguf.unwrap();
        let run = |floats: TensorType| {
            let saved = gguf.save_as(|name| match name.contains("attn_k") {
                true => BlockFormat::Q8_0.into(),
                false => floats,
            });
            let device = Device::open_with("cpu", &DeviceOptions::new()).unwrap();
            let llama = saved.load(&device).unwrap();
            (logits(&llama), device.memory().live)
        };
        let (expected, in_f32) = run(TensorType::F32);
        for half in [TensorType::F16, TensorType::BF16] {
            let (found, bytes) = run(half);
            assert_within(QUANTIZED_TOLERANCE, name, &found, &expected);
            assert!(bytes < in_f32 * 6 / 10, "{name}: {bytes} of {in_f32} bytes");
        }
    }
}

#[test]
fn an_f16_weight_takes_f32_values_beyond_its_range() {
    let weight = Tensor::full([1, 64], 0.5, DType::F16, &cpu()).unwrap();
    let rows = Tensor::from_slice(&[1e6f32, 1e-9, 0.0], [3, 1], &cpu()).unwrap();
    let found = Linear::new(weight, None).forward(&rows.broadcast_to([3, 64]).unwrap());
    assert_eq!(found.unwrap().to_vec::<f32>().unwrap(), [32e6, 32e-9, 0.0]);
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
        assert_within(1.5 * QUANTIZED_TOLERANCE, &name, &found, &case.logits);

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
