//! Embedders, as sentence-transformers runs them. `make_embedders.py` wrote the expected values.

mod refusals;
pub mod tiny;

use crate::support::{assert_close, cpu, expected, published};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use tensorport::{DType, Device, DeviceOptions};
use tensorport_conformance::open_or_skip;
use tensorport_models::{Embedder, Error};
use tiny::TinyEmbedder;

/// Checks a model with no prompt named, and with each of its prompts.
fn check(name: &str, device: &Device) {
    let texts: Vec<String> = expected("embedders", "/texts");
    let vectors: BTreeMap<String, Option<Vec<Vec<f32>>>> =
        expected("embedders", &format!("/models/{name}/vectors"));
    let plain = TinyEmbedder::new(name).load_on(device).unwrap();
    for prompt in [""].into_iter().chain(plain.prompt_names()) {
        println!("{name}, with the prompt `{prompt}`");
        let embedder = if prompt.is_empty() {
            Ok(plain.clone())
        } else {
            plain.with_prompt(prompt)
        };
        let found = embedder.and_then(|it| it.embed(&texts));
        // Only the prompts that change the vectors are listed.
        match vectors.get(prompt).unwrap_or(&vectors[""]) {
            Some(right) => {
                assert_eq!(plain.width(), right[0].len());
                assert_close(&found.unwrap().concat(), &right.concat(), 5e-5);
            }
            None => assert!(found.unwrap_err().to_string().contains("route")),
        }
    }
    let first = vectors.values().flatten().next().unwrap();
    if vectors[""].is_some() {
        let right = expected("embedders", &format!("/models/{name}/similarity"));
        assert_close(
            &[plain.similarity(&first[0], &first[1]).unwrap()],
            &[right],
            2e-5,
        );
    }
}

#[test]
fn every_module_and_setting_gives_sentence_transformers_vectors() {
    for name in expected::<Map<String, Value>>("embedders", "/models").keys() {
        check(name, &cpu());
    }
}

fn check_modules_strictly(device: &str) {
    let Some(device) = open_or_skip(device, &DeviceOptions::new()) else {
        return;
    };
    device.set_strict(true);
    for name in [
        "include_prompt",
        "word weights",
        "weighted layers",
        "cnn",
        "model2vec",
    ] {
        check(name, &device);
    }
}

#[test]
fn modules_run_on_cuda() {
    check_modules_strictly("cuda");
}

#[test]
fn modules_run_on_wgpu() {
    check_modules_strictly("wgpu");
}

#[test]
fn tokens_and_cut_texts_are_counted() {
    let embedder = TinyEmbedder::new("prompts").load().unwrap();
    assert_eq!(
        (embedder.prompt(), embedder.max_tokens()),
        ("the passage: ", Some(14))
    );
    // The prompt has three tokens, and the tokenizer adds two.
    let texts = [0, 9, 10, 5000].map(|words| "cat ".repeat(words));
    assert_eq!(
        texts
            .each_ref()
            .map(|it| embedder.count_tokens(it).unwrap()),
        [5, 14, 15, 5005]
    );
    let embeddings = embedder.embed_with_counts(&texts).unwrap();
    assert_eq!((embeddings.tokens, embeddings.truncated), (5 + 3 * 14, 2));

    let limited = TinyEmbedder::new("task lengths").load().unwrap();
    let limits = ["query", "document"].map(|it| limited.with_prompt(it).unwrap().max_tokens());
    assert_eq!(limits, [Some(4), Some(17)]);
    assert_eq!(
        TinyEmbedder::new("static").load().unwrap().max_tokens(),
        None
    );
}

#[test]
fn only_a_start_that_fills_the_limit_settles_a_vector() {
    let ignores_rest = |name, words| {
        TinyEmbedder::new(name)
            .load()
            .unwrap()
            .ignores_text_after(&"cat ".repeat(words))
            .unwrap()
    };
    assert!(ignores_rest("mean", 13) && !ignores_rest("mean", 11));
    assert!(!ignores_rest("truncation_side", 99) && !ignores_rest("static", 99));
}

#[test]
fn an_unknown_prompt_is_an_error_that_lists_the_known_ones() {
    let embedder = TinyEmbedder::new("prompts").load().unwrap();
    let error = embedder.with_prompt("querry").unwrap_err().to_string();
    assert_eq!(
        error,
        "the model has no prompt `querry`; it has document, passage, query"
    );
    assert!(matches!(
        embedder.similarity(&[1.0], &[1.0, 2.0]),
        Err(Error::Input { .. })
    ));
}

#[test]
fn a_text_with_no_tokens_gives_zeros_in_every_mode() {
    let mut tiny = TinyEmbedder::new("every mode");
    tiny.edit(
        "tokenizer_config.json",
        json!({"tokenizer_class": "PreTrainedTokenizerFast"}),
    );
    tiny.edit("tokenizer.json", json!({"post_processor": null}));
    let embedder = tiny.load().unwrap();
    for texts in [&[""][..], &["", "the cat"]] {
        assert_eq!(embedder.embed(texts).unwrap()[0], [0.0; 48]);
    }
}

#[test]
fn a_static_model_reads_all_of_a_long_text() {
    let embedder = TinyEmbedder::new("model2vec").load().unwrap();
    let long = "cat ".repeat(3000) + &"dog ".repeat(3000);
    let vectors = embedder.embed(&[&long, "cat dog"]).unwrap();
    assert_close(&vectors[0], &vectors[1], 1e-4);
}

#[test]
fn any_number_of_texts_keep_their_order() {
    let embedder = TinyEmbedder::new("mean").load().unwrap();
    let texts = Vec::from_iter((0..1100).map(|index| "cat ".repeat(index * 7 % 11)));
    let alone = Vec::from_iter(
        texts[..11]
            .iter()
            .map(|it| embedder.embed(&[it]).unwrap().concat()),
    );
    let together = embedder.embed(&texts).unwrap();
    assert_close(&together.concat(), &alone.concat().repeat(100), 1e-5);
    assert_eq!(embedder.embed(&texts[..0]), Ok(Vec::new()));
}

#[test]
fn minilm_cuts_texts_at_256_tokens() {
    let embedder = published("minilm", |files| Embedder::load(files, DType::F32, &cpu()));
    // Two of the 256 are the tokenizer's own.
    let ending = |words: usize, rest: &str| "cat ".repeat(words) + rest;
    let long = [
        ending(254, ""),
        ending(254, &"dog ".repeat(900)),
        ending(253, "dog"),
    ];
    let vectors = embedder.embed(&long).unwrap();
    assert_close(&vectors[1], &vectors[0], 1e-6);
    assert!(
        vectors[2]
            .iter()
            .zip(&vectors[0])
            .any(|(a, b)| (a - b).abs() > 1e-3)
    );
}
