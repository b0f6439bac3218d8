//! Each model gives PyTorch's results on every device here, with no trip to the host.

use crate::embedding::tiny::TinyEmbedder;
use crate::images::patterned;
use crate::support::{
    TinyLlama, assert_close, cpu, expected, published, sample_on, tokens_and_text,
};
use serde_json::json;
use std::any::Any;
use tensorport::{DType, Device, DeviceOptions, Tensor, compile};
use tensorport_gpu::GpuBackend;
use tensorport_models::{
    Bert, BertConfig, Classifier, Embedder, GenerateOptions, LanguageModel, ModelFiles, Weights,
};

macro_rules! on_devices {
    ($($check:ident: $($device:ident),+;)*) => {$(
        mod $check {$(
            #[test]
            fn $device() {
                super::strictly(stringify!($device), super::$check);
            }
        )+}
    )*};
}

on_devices! {
    no_length_compiles_a_kernel: cuda, wgpu;
    minilm_f32: cpu, ndarray, cuda, wgpu;
    minilm_halves: cpu, ndarray, cuda, wgpu;
    smollm2: cpu, cuda, wgpu;
    llama3: cpu, ndarray, cuda, wgpu;
    resnet18: cpu, cuda, wgpu;
    padded_steps: cuda, wgpu;
    many_lengths: cpu, cuda, wgpu;
}

fn strictly(name: &str, check: fn(&Device)) {
    if let Some(device) = tensorport_conformance::open_or_skip(name, &DeviceOptions::new()) {
        device.set_strict(true);
        check(&device);
    }
}

/// Each of our embeddings beside PyTorch's.
fn embeddings(device: &Device, dtype: DType) -> Vec<(Vec<f32>, Vec<f32>)> {
    let embedder = published("minilm", |files| Embedder::load(files, dtype, device));
    let found = embedder
        .embed(&expected::<Vec<String>>("minilm", "/texts"))
        .unwrap();
    assert_eq!(found.len(), 4);
    found
        .into_iter()
        .zip(expected::<Vec<_>>("minilm", "/embeddings"))
        .collect()
}

fn minilm_f32(device: &Device) {
    for (found, expected) in embeddings(device, DType::F32) {
        assert_close(&found, &expected, 1e-4);
    }
}

fn minilm_halves(device: &Device) {
    for dtype in sample_on(device).pick([DType::F16, DType::BF16]) {
        for (found, expected) in embeddings(device, dtype) {
            let cosine: f32 = found.iter().zip(&expected).map(|(a, b)| a * b).sum();
            assert!(
                (0.999..1.0001).contains(&cosine),
                "the cosine is {cosine} in {dtype}"
            );
        }
    }
}

fn smollm2(device: &Device) {
    let model = published("smollm2", |files| {
        LanguageModel::load(files, DType::F32, device)
    });
    let cases: Vec<serde_json::Value> = expected("smollm2", "/cases");
    // A sample has some of the prompts, and the start of each answer.
    let sample = sample_on(device);
    let count = sample.pick(0..32).count();
    for case in sample.pick(cases) {
        let (prompt, options) = (
            case["prompt"].as_str().unwrap(),
            GenerateOptions::new().max_tokens(count),
        );
        let (tokens, text) = tokens_and_text(model.conversation().generate(prompt, &options));
        assert_eq!(case["tokens"].as_array().unwrap()[..count], tokens);
        let whole = case["text"].as_str().unwrap();
        assert!(whole.starts_with(&text) && (count < 32 || text == whole));
    }
    assert_eq!(model.decoder().traces(), 1);
}

fn llama3(device: &Device) {
    TinyLlama::assert_is(TinyLlama::new().load_on(device));
}

/// A GPU pads a step to a bucket, as far as the cache has room, and the CPU does not.
fn padded_steps(device: &Device) {
    let tiny = TinyLlama::new();
    tiny.configure(json!({"max_position_embeddings": 256}));
    let logits = |device: &Device| {
        let model = tiny.load_on(device).unwrap();
        let mut cache = model.decoder().cache(101).unwrap();
        [17, 1, 40, 23, 19].map(|count| {
            let tokens = Vec::from_iter((0..count).map(|at| (at * 7 + count) % 31));
            let logits = model.decoder().forward(&mut cache, &tokens).unwrap();
            logits.to_vec::<f32>().unwrap()
        })
    };
    assert_close(&logits(device).concat(), &logits(&cpu()).concat(), 1e-4);
}

fn resnet18(device: &Device) {
    let classifier = published("resnet18", |files| {
        Classifier::load(files, DType::F32, device)
    });
    let mut predictions = classifier.classify(&patterned(400, 300)).unwrap();
    assert!(predictions.is_sorted_by(|a, b| a.probability >= b.probability));
    assert_close(
        &[predictions.iter().map(|it| it.probability).sum()],
        &[1.0],
        1e-4,
    );

    predictions.sort_by_key(|it| it.index);
    let logits: Vec<f32> = predictions.iter().map(|it| it.logit).collect();
    assert_close(&logits, &expected::<Vec<f32>>("resnet18", "/logits"), 1e-3);
    assert_eq!(predictions[281].label, "tabby, tabby cat");
}

fn no_length_compiles_a_kernel(device: &Device) {
    let gpu = (&**device.backend() as &dyn Any)
        .downcast_ref::<GpuBackend>()
        .unwrap();
    let model = TinyLlama::new().load_on(device).unwrap();
    let embedder = TinyEmbedder::new("mean").load_on(device).unwrap();
    let options = GenerateOptions::new().max_tokens(1);
    let run = |length: usize| {
        let text = "w1 ".repeat(length);
        assert_eq!(
            tokens_and_text(model.conversation().generate(&text, &options))
                .0
                .len(),
            1
        );
        assert_eq!(embedder.embed(&[text]).unwrap()[0].len(), embedder.width());
        gpu.compiled_kernels()
    };
    // The first calls also clear a cache, choose a token and copy to a recording.
    let [_, first] = [20, 20].map(run);
    for length in [1, 2, 3, 7, 9, 17, 40, 65, 130, 200, 300, 590] {
        assert_eq!(run(length), first, "{length} tokens");
    }
}

fn many_lengths(device: &Device) {
    // Where MiniLM itself would take minutes, one narrow layer with its head size has its kernels.
    let narrow = json!({
        "vocab_size": 1000, "hidden_size": 64, "intermediate_size": 256,
        "num_attention_heads": 2, "num_hidden_layers": 1,
    });
    let config = match device.info().class.is_real_gpu() {
        true => BertConfig::MINILM_L6,
        false => {
            let text = narrow.to_string();
            BertConfig::read(&ModelFiles::bytes([("config.json", text.as_bytes())])).unwrap()
        }
    };
    let bert = Bert::new(&config, &Weights::random(0, DType::F32, device).unwrap()).unwrap();
    let network = compile(move |inputs| Ok(vec![bert.forward(&inputs[0], Some(&inputs[1]))?]));
    let gpu = (&**device.backend() as &dyn Any).downcast_ref::<GpuBackend>();

    // Every length from 1 to 200, short and long in turn.
    let mut lengths = (1..=200).map(|index: usize| index * 77 % 200 + 1);
    let mut run = |count| {
        for length in lengths.by_ref().take(count) {
            let tokens = Tensor::randint(0, 1000, [1, length], DType::I32, device).unwrap();
            let valid = Tensor::from_slice(&[length as i32], [1], device).unwrap();
            let states = network.call([tokens, valid]).unwrap()[0]
                .to_vec::<f32>()
                .unwrap();
            assert_eq!(states.len(), length * config.width());
            assert!(states.iter().all(|value| value.is_finite()));
        }
        let memory = device.memory();
        (
            gpu.map_or(0, GpuBackend::compiled_kernels),
            memory.live + memory.cached,
        )
    };
    let ((early_kernels, _), (_, half_way), (kernels, memory)) = (run(10), run(90), run(100));
    assert!(
        kernels - early_kernels <= 5,
        "{early_kernels} kernels became {kernels}"
    );
    assert!(
        memory <= half_way + half_way / 4,
        "{half_way} bytes became {memory}"
    );
}
