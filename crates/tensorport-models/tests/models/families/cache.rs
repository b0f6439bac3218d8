//! The key-value cache, in floats and in 8 bits.

use super::*;
use tensorport::DeviceOptions;
use tensorport_conformance::open_or_skip;
use tensorport_models::Error;

fn assert_8_bits_serve(name: &str) {
    let Some(device) = open_or_skip(name, &DeviceOptions::new()) else {
        return;
    };
    // Heads of 16 and of 32, a window with a soft cap, and a cache that is run again.
    for name in ["llama", "gemma2", "phi3"] {
        let (case, options) = (case(name), LoadOptions::new().quantized_cache(true));
        let found = logits(&case.save().load_with(&device, &options).unwrap());
        assert_within(0.05, name, &found, &case.logits);
    }
}

#[test]
fn an_8_bit_cache_keeps_the_answers_on_the_cpu() {
    assert_8_bits_serve("cpu");
}

#[test]
fn an_8_bit_cache_keeps_the_answers_on_cuda() {
    assert_8_bits_serve("cuda");
}

#[test]
fn an_8_bit_cache_keeps_the_answers_on_wgpu() {
    assert_8_bits_serve("wgpu");
}

#[test]
fn a_cache_takes_the_bytes_that_the_config_says() {
    let saved = case("qwen3").save();
    let config = LlamaConfig::read(&saved.files()).unwrap();
    for (stored, per_head) in [(DType::F32, 2 * 32 * 4), (DType::I8, 2 * (32 + 4))] {
        let device = Device::open_with("cpu", &DeviceOptions::new()).unwrap();
        let options = LoadOptions::new().quantized_cache(stored == DType::I8);
        let llama = saved.load_with(&device, &options).unwrap();
        let (weights, rotations) = (device.memory().live, 256 * 32 * 4);
        let _cache = llama.cache(256).unwrap();
        assert_eq!(config.cache_bytes(256, stored), 2 * 2 * 256 * per_head);
        assert_eq!(
            device.memory().live - weights - rotations,
            config.cache_bytes(256, stored)
        );
    }
}

#[test]
fn a_cache_keeps_its_tokens_when_it_cannot_be_resized() {
    let (case, tokens) = (case("llama"), tokens());
    let llama = case.save().load(&cpu()).unwrap();
    let mut cache = llama.cache(20).unwrap();
    llama.forward(&mut cache, &tokens[..19]).unwrap();
    for capacity in [18, 257] {
        let refusal = llama.resize(&mut cache, capacity);
        assert!(matches!(refusal, Err(Error::ContextFull { .. })));
    }
    let found = first_logits(&llama.forward(&mut cache, &tokens[19..20]).unwrap());
    assert_within(1e-4, "llama", &[found], &case.logits[..1]);
}
