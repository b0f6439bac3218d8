//! A model that is too large for its device.

use super::*;
use std::collections::BTreeSet;
use tensorport::DeviceOptions;
use tensorport_conformance::open_or_skip;
use tensorport_models::Error;

fn own_cpu() -> Device {
    Device::open_with("cpu", &DeviceOptions::new()).unwrap()
}

/// Raises a device's cap until the model fits. At each new split, it must run within the cap.
fn assert_every_split_agrees(name: &str, saved: &Saved, options: LoadOptions, tolerance: f32) {
    let Some(device) = open_or_skip(name, &DeviceOptions::new()) else {
        return;
    };
    let whole = logits(&saved.load_with(&device, &options).unwrap());
    let (options, mut counts) = (
        options.context(64).overflow_to([own_cpu()]),
        BTreeSet::new(),
    );
    for cap in (0..200).map(|step| step << 14) {
        device.set_memory_limit(Some(cap));
        let llama = saved.load_with(&device, &options).unwrap();
        let placement = llama.placement();
        let count = placement
            .layers
            .iter()
            .take_while(|it| **it == device)
            .count();
        if counts.insert(count + usize::from(placement.embeddings == device)) {
            assert_within(tolerance, &placement.to_string(), &logits(&llama), &whole);
        }
        if placement.embeddings == device {
            break;
        }
    }
    assert_eq!(
        counts,
        BTreeSet::from_iter(0..=7),
        "six layers, and the embeddings"
    );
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
