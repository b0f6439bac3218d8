//! A model that is too large for its device.

use super::*;
use tensorport::DeviceOptions;
use tensorport_conformance::open_or_skip;
use tensorport_models::Error;

fn own_cpu() -> Device {
    Device::open_with("cpu", &DeviceOptions::new()).unwrap()
}

/// Gives `device` the least cap with which it takes so many `parts`: layers, then the embeddings.
fn cap_for(parts: usize, device: &Device, saved: &Saved, options: &LoadOptions) {
    let config = LlamaConfig::read(&saved.files()).unwrap();
    let weights = Weights::open(&saved.files(), DType::F32, device).unwrap();
    let parts_within = |cap| {
        device.set_memory_limit(Some(cap));
        let (_, placement) = Llama::plan(&config, &weights, options).unwrap();
        let all = placement.layers.iter().chain([&placement.embeddings]);
        all.filter(|&it| it == device).count()
    };
    let caps = Vec::from_iter((0..1 << 14).map(|step| step << 10));
    let least = caps[caps.partition_point(|&cap| parts_within(cap) < parts)];
    assert_eq!(parts_within(least), parts);
}

/// At each split of six layers and the embeddings, the model must run within the least cap.
fn assert_every_split_agrees(name: &str, saved: &Saved, options: LoadOptions, tolerance: f32) {
    let Some(device) = open_or_skip(name, &DeviceOptions::new()) else {
        return;
    };
    let whole = logits(&saved.load_with(&device, &options).unwrap());
    let options = options.context(64).overflow_to([own_cpu()]);
    for parts in sample_on(&device).pick(0..=7) {
        cap_for(parts, &device, saved, &options);
        let llama = saved.load_with(&device, &options).unwrap();
        let placement = llama.placement().to_string();
        assert_within(tolerance, &placement, &logits(&llama), &whole);
    }
}

fn assert_splits(name: &str) {
    let case = case("gemma3");
    assert_every_split_agrees(name, &case.save(), LoadOptions::new(), 1e-4);
    // Devices round the activations of quantised layers differently.
    let (quantized, options) = (
        case.gguf.unwrap().save(Some(BlockFormat::Q8_0)),
        LoadOptions::new(),
    );
    assert_every_split_agrees(name, &quantized, options.quantized_cache(true), 0.1);
}

#[test]
fn between_two_cpus() {
    assert_splits("cpu");
}

#[test]
fn between_cuda_and_the_cpu() {
    assert_splits("cuda");
}

#[test]
fn between_wgpu_and_the_cpu() {
    assert_splits("wgpu");
}

/// Its decompositions take several times the memory of its layers' weights.
#[test]
fn a_device_with_only_the_primitives_runs_within_the_least_cap_for_each_split() {
    let device = Device::open_with("ndarray", &DeviceOptions::new()).unwrap();
    for (name, context) in [("llama", 20), ("qwen3-moe", 20), ("gemma2", 256)] {
        let saved = case(name).gguf.unwrap().save(Some(BlockFormat::Q8_0));
        let options = LoadOptions::new().context(context).overflow_to([own_cpu()]);
        // Two layers, and the embeddings.
        for parts in 1..=3 {
            cap_for(parts, &device, &saved, &options);
            let llama = saved.load_with(&device, &options).unwrap();
            let mut cache = llama.cache(context).unwrap();
            for length in [context - 2, 1, 1] {
                let step = llama.forward(&mut cache, &vec![5; length]);
                assert!(step.is_ok(), "{name} with {parts} parts: {step:?}");
            }
        }
    }
}

#[test]
fn devices_fill_in_turn_and_each_holds_its_layers_cache() {
    let (case, devices) = (case("gemma3"), [own_cpu(), own_cpu(), own_cpu()]);
    for device in &devices[..2] {
        device.set_memory_limit(Some(1_100_000));
    }
    let options = LoadOptions::new()
        .context(64)
        .overflow_to(devices[1..].to_vec());
    let llama = case.save().load_with(&devices[0], &options).unwrap();
    assert_eq!(
        llama.placement().to_string(),
        "layers 0-1 on cpu, layers 2-3 on cpu, layers 4-5 on cpu, and the embeddings on cpu"
    );
    let before = devices[1].memory().live;
    let cache = llama.cache(64).unwrap();
    assert_eq!(devices[1].memory().live - before, 2 * 2 * 64 * 64 * 4);
    drop(cache);
    assert_within(1e-4, "three devices", &logits(&llama), &case.logits);
}

#[test]
fn a_gpu_overflows_to_the_cpu_unless_it_is_told_not_to() {
    let Some(gpu) = open_or_skip("wgpu", &DeviceOptions::new()) else {
        return;
    };
    let saved = case("llama").save();
    gpu.set_memory_limit(Some(100_000));
    for (is_strict, options) in [
        (true, LoadOptions::new()),
        (false, LoadOptions::new().overflow_to([])),
    ] {
        gpu.set_strict(is_strict);
        let error = saved.load_with(&gpu, &options).unwrap_err();
        assert!(matches!(
            error,
            Error::Runtime(tensorport::Error::OutOfMemory { .. })
        ));
    }
    assert_eq!(saved.load(&gpu).unwrap().placement().embeddings, cpu());
}
