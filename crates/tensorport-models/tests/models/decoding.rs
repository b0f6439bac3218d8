//! How tokens are chosen and when an answer ends: a model's settings, and a caller's options.
//!
//! `../data/decoding.py` got the expected values from transformers.

use crate::support::{TinyLlama, assert_close, expected, tokens_and_text};
use serde::Deserialize;
use serde_json::{Value, json};
use tensorport_models::{Error, FinishReason, GenerateOptions, LanguageModel};

const PROMPT: &str = "w3 w14 w15 w9 w26";

fn with_settings(generation_config: &Value) -> LanguageModel {
    let tiny = TinyLlama::new();
    tiny.write("generation_config.json", generation_config.to_string());
    tiny.load().unwrap()
}

/// The answer's tokens and text, and why it ended.
fn answer(model: &LanguageModel, options: &GenerateOptions) -> (Vec<u32>, String, FinishReason) {
    let mut conversation = model.conversation();
    let mut generation = conversation.generate(PROMPT, options).unwrap();
    assert_eq!(generation.finish_reason(), None);
    let pieces = generation.by_ref().map(Result::unwrap);
    let (tokens, text) = pieces.map(|piece| (piece.token, piece.text)).unzip();
    (tokens, text, generation.finish_reason().unwrap().clone())
}

#[test]
fn greedy_answers_follow_the_models_files_as_in_transformers() {
    #[derive(Debug, Deserialize)]
    struct Case {
        generation_config: Option<Value>,
        config: Value,
        prompt: Vec<u32>,
        tokens: Vec<u32>,
    }
    for case in expected::<Vec<Case>>("decoding", "/greedy") {
        let tiny = TinyLlama::new();
        tiny.configure(case.config.clone());
        if let Some(settings) = &case.generation_config {
            tiny.write("generation_config.json", settings.to_string());
        }
        let prompt: String = case.prompt.iter().map(|id| format!("w{id} ")).collect();
        let mut conversation = tiny.load().unwrap().conversation();
        tokens_and_text(conversation.generate(&prompt, &GenerateOptions::new()));
        assert_eq!(conversation.tokens(), case.tokens, "{case:?}");
    }
}

#[test]
fn draws_follow_the_probabilities_that_transformers_gives() {
    const DRAWS: u64 = 2000;
    for case in expected::<Vec<Value>>("decoding", "/sampled") {
        let model = with_settings(&case["generation_config"]);
        let mut primed = model.conversation();
        let mut generation = primed.generate(PROMPT, &GenerateOptions::new()).unwrap();
        generation
            .prefill()
            .for_each(|progress| assert!(progress.is_ok()));
        let mut shares = [0.0; 40];
        for seed in 0..DRAWS {
            let options = GenerateOptions::new().seed(seed);
            let (tokens, _) = tokens_and_text(primed.clone().generate("", &options));
            shares[tokens[0] as usize] += 1.0 / DRAWS as f32;
        }
        let probabilities = Vec::<f32>::deserialize(&case["probabilities"]).unwrap();
        // Three and a half standard deviations.
        assert_close(&shares, &probabilities, 0.04);
        let is_allowed = |(&share, &probability): (&f32, &f32)| share == 0.0 || probability > 0.0;
        assert!(shares.iter().zip(&probabilities).all(is_allowed), "{case}");
    }
}

#[test]
fn options_override_the_models_settings() {
    let usual = || GenerateOptions::new().max_tokens(12).seed(1);
    let plain = with_settings(&json!({}));
    let tuned = with_settings(&json!({
        "do_sample": true, "temperature": 3, "top_k": 9, "top_p": 0.8, "min_p": 0.1,
        "repetition_penalty": 1.5, "max_new_tokens": 2, "stop_strings": "nowhere",
    }));
    let spelled_out = usual().temperature(3.0).top_k(9).top_p(0.8).min_p(0.1);
    assert_eq!(
        answer(&tuned, &usual()),
        answer(&plain, &spelled_out.repetition_penalty(1.5))
    );

    let greedy = answer(&plain, &usual());
    assert_ne!(answer(&tuned, &usual()), greedy);
    assert_eq!(
        answer(&tuned, &usual().temperature(0.0).repetition_penalty(1.0)),
        greedy
    );
    assert_eq!(
        answer(&tuned, &usual().min_p(1.0).repetition_penalty(1.0)),
        greedy
    );
    assert_eq!(
        answer(&tuned, &usual().ignore_generation_config(true)),
        greedy
    );
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    for (name, value) in [
        ("num_beams", json!(4)),
        ("penalty_alpha", json!(0.6)),
        ("guidance_scale", json!(1.5)),
        ("watermarking_config", json!({"bias": 2})),
        ("cache_implementation", json!("quantized")),
        ("top_p", json!(1.5)),
        ("repetition_penalty", json!(0)),
        ("temperature", json!("warm")),
        ("bad_words_ids", json!([[40]])),
        ("stop_strings", json!([""])),
    ] {
        let mut conversation = with_settings(&json!({name: value})).conversation();
        let error = conversation
            .generate(PROMPT, &GenerateOptions::new())
            .unwrap_err();
        assert!(
            matches!(&error, Error::Config { key, .. } if key == name),
            "{error}"
        );
        let without = GenerateOptions::new().ignore_generation_config(true);
        assert!(conversation.generate(PROMPT, &without).is_ok());
    }
}

#[test]
fn presence_and_frequency_penalties_count_the_answer_alone() {
    let model = with_settings(&json!({}));
    for (presence, frequency) in [(1.5, 0.0), (0.0, 0.4), (-0.5, 0.7)] {
        let options = GenerateOptions::new().max_tokens(40);
        let options = options
            .presence_penalty(presence)
            .frequency_penalty(frequency);
        let (mut conversation, mut counts) = (model.conversation(), [0.0f32; 40]);
        for piece in conversation
            .generate(PROMPT, &options)
            .unwrap()
            .map(Result::unwrap)
        {
            let logits: Vec<f32> = piece.logits.to_vec().unwrap();
            let score =
                |id: usize| logits[id] - presence * counts[id].min(1.0) - frequency * counts[id];
            let best = (0..40).max_by(|&a, &b| score(a).total_cmp(&score(b)));
            assert_eq!(Some(piece.token as usize), best);
            counts[piece.token as usize] += 1.0;
        }
    }
}

#[test]
fn an_answer_ends_just_before_its_first_stop_string() {
    let (model, usual) = (with_settings(&json!({})), || {
        GenerateOptions::new().max_tokens(12)
    });
    let (_, whole, reason) = answer(&model, &usual());
    assert_eq!(reason, FinishReason::MaxTokens);
    // Every stretch of the text, within one token or across several.
    for (start, length) in (0..20).flat_map(|start| [1, 3, 7].map(|length| (start, length))) {
        let stop = &whole[start..start + length];
        let (_, text, reason) = answer(&model, &usual().stop(["absent", stop]));
        assert_eq!(text, whole[..whole.find(stop).unwrap()], "{stop:?}");
        assert_eq!(reason, FinishReason::StopString(stop.into()));
    }
    let from_file = with_settings(&json!({"stop_strings": [&whole[4..9]]}));
    assert_eq!(
        answer(&from_file, &usual()),
        answer(&model, &usual().stop([&whole[4..9]]))
    );
}

#[test]
fn text_that_only_began_like_a_stop_string_is_not_lost() {
    let (model, usual) = (with_settings(&json!({})), || {
        GenerateOptions::new().max_tokens(12)
    });
    let (tokens, whole, _) = answer(&model, &usual());
    let almost = usual().stop([format!("{whole}!")]);
    assert_eq!(answer(&model, &almost), answer(&model, &usual()));

    let end = tokens.iter().find(|&&token| token != tokens[0]).unwrap();
    let ending = with_settings(&json!({"eos_token_id": end}));
    let (tokens, text, reason) = answer(&ending, &almost);
    assert_eq!(
        (reason, text.split_whitespace().count()),
        (FinishReason::EndToken, tokens.len())
    );

    let mut cramped = model.conversation().with_context_limit(8);
    let mut generation = cramped.generate(PROMPT, &almost).unwrap();
    let text: String = generation
        .by_ref()
        .flatten()
        .map(|piece| piece.text)
        .collect();
    assert_eq!(text, answer(&model, &usual().max_tokens(3)).1);
    assert_eq!(generation.finish_reason(), Some(&FinishReason::ContextFull));
}
