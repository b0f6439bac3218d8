//! A model written outside the crate has the powers of ours, and no length traces one again.

#[allow(dead_code, reason = "the example's `main` downloads the real model")]
#[path = "../../examples/gpt2.rs"]
mod gpt2;

use crate::support::{TinyLlama, assert_close, cpu, expected, published};
use serde_json::Value;
use tensorport::DType;
use tensorport_models::{Embedder, GenerateOptions, ModelFiles, Sampler};

#[test]
fn gpt2_on_the_public_api_gives_what_transformers_gives() {
    let mut tiny = TinyLlama::new();
    tiny.weights = TinyLlama::patterned(expected("gpt2", "/shapes"));
    tiny.save_weights();
    tiny.write(
        "config.json",
        expected::<Value>("gpt2", "/config").to_string(),
    );
    tiny.write(
        "tokenizer_config.json",
        r#"{"tokenizer_class": "TokenizersBackend"}"#,
    );
    let model = gpt2::load(&ModelFiles::folder(&tiny.folder), &cpu()).unwrap();

    let (mut conversation, options) = (model.conversation(), GenerateOptions::new().max_tokens(6));
    let last = conversation
        .generate("w3 w14 w15 w9 w26", &options)
        .unwrap()
        .last()
        .unwrap();
    let logits: Vec<f32> = expected("gpt2", "/logits");
    assert_close(&last.unwrap().logits.to_vec().unwrap(), &logits, 1e-4);
    assert_eq!(
        conversation.tokens(),
        expected::<Vec<u32>>("gpt2", "/tokens")
    );
    assert_eq!(model.decoder().traces(), 1);
}

#[test]
fn a_loop_of_ones_own_draws_what_a_conversation_draws() {
    let model = TinyLlama::new().load().unwrap();
    let options = GenerateOptions::new()
        .max_tokens(9)
        .temperature(2.0)
        .presence_penalty(1.0)
        .seed(3);
    let mut conversation = model.conversation();
    assert_eq!(
        conversation.generate("w3 w14", &options).unwrap().count(),
        9
    );

    let (decoder, sampler) = (model.decoder(), Sampler::new(&options).unwrap());
    let (mut cache, mut tokens) = (decoder.cache(256).unwrap(), vec![3, 14]);
    while tokens.len() < 11 {
        let unseen = tokens[cache.len()..].to_vec();
        let logits = decoder.forward(&mut cache, &unseen).unwrap();
        tokens.push(sampler.sample(&logits, &tokens, 2).unwrap());
    }
    assert_eq!(tokens, conversation.tokens());
}

#[test]
fn a_cache_that_a_profile_emptied_can_be_resized_and_used() {
    let model = TinyLlama::new().load().unwrap();
    let decoder = model.decoder();
    let [mut fresh, mut emptied] = [8, 4].map(|capacity| decoder.cache(capacity).unwrap());
    decoder.forward(&mut emptied, &[9]).unwrap();
    decoder.profile(&mut emptied, &[3]).unwrap();
    decoder.resize(&mut emptied, 8).unwrap();
    let logits = |cache| decoder.forward(cache, &[3, 14]).unwrap().to_vec::<f32>();
    assert_eq!(logits(&mut emptied), logits(&mut fresh));
}

#[test]
fn new_lengths_and_capacities_trace_nothing() {
    let model = TinyLlama::new().load().unwrap();
    for length in 1..80 {
        let mut cache = model.decoder().cache(length + length % 3).unwrap();
        model
            .decoder()
            .forward(&mut cache, &vec![7; length])
            .unwrap();
    }
    assert_eq!(model.decoder().traces(), 1);

    let embedder = published("minilm", |files| Embedder::load(files, DType::F32, &cpu()));
    for (texts, words) in [(1, 1), (3, 9), (2, 30)] {
        embedder.embed(&vec!["cat ".repeat(words); texts]).unwrap();
    }
    assert_eq!(embedder.traces(), 1);
}

#[test]
fn activations_have_the_names_that_transformers_gives_them() {
    use tensorport_models::layers::Activation::{self, *};
    let names = [
        (Gelu, "gelu gelu_python"),
        (GeluTanh, "gelu_new gelu_fast gelu_accurate"),
        (GeluTanh, "gelu_pytorch_tanh gelu_python_tanh"),
        (QuickGelu, "quick_gelu"),
        (Relu, "relu"),
        (ReluSquared, "relu2"),
        (Relu6, "relu6"),
        (LeakyRelu, "leaky_relu"),
        (Silu, "silu swish"),
        (Mish, "mish"),
        (Hardswish, "hardswish"),
        (Sigmoid, "sigmoid"),
        (Tanh, "tanh"),
        (Identity, "linear"),
    ];
    for (activation, names) in names {
        for name in names.split(' ') {
            assert_eq!(name.parse(), Ok(activation), "{name}");
        }
    }
    assert!("identity".parse::<Activation>().is_err());
}
