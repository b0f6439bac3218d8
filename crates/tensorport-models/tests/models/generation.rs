//! Conversations: streaming, stopping, sampling, templates and the limit of the context.

use crate::support::{TinyLlama, assert_close, cpu, published, tokens_and_text};
use serde_json::json;
use tensorport::DType;
use tensorport_models::{
    ChatOptions, Conversation, Error, GenerateOptions, LanguageModel, Message,
};

const PROMPT: &str = "w3 w14 w15 w9 w26";

fn at_most(tokens: usize) -> GenerateOptions {
    GenerateOptions::new().max_tokens(tokens)
}

fn go_on(conversation: &mut Conversation, prompt: &str, tokens: usize) -> Vec<u32> {
    tokens_and_text(conversation.generate(prompt, &at_most(tokens))).0
}

#[test]
fn a_stopped_generation_goes_on_as_if_it_had_not_stopped() {
    let model = TinyLlama::new().load().unwrap();
    let whole = go_on(&mut model.conversation(), PROMPT, 300);
    assert_eq!(whole.len(), 300);

    let mut conversation = model.conversation();
    assert_eq!(
        conversation
            .generate(PROMPT, &at_most(20))
            .unwrap()
            .take(7)
            .count(),
        7
    );
    let mut fork = conversation.clone();
    go_on(&mut fork, "w1 w2", 10);
    // This needs a larger cache than the first call made.
    assert_eq!(go_on(&mut conversation, "", 293), whole[7..]);
    assert_eq!(conversation.tokens()[5..], whole);
}

#[test]
fn conversations_on_many_threads_keep_their_own_caches() {
    let model = TinyLlama::new().load().unwrap();
    let answer = |index: usize| go_on(&mut model.conversation(), &format!("w{index} {PROMPT}"), 30);
    let together: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8)
            .map(|index| scope.spawn(move || answer(index)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!(together, (0..8).map(answer).collect::<Vec<_>>());
    assert!(together.iter().any(|tokens| *tokens != together[0]));
}

#[test]
fn a_prompt_of_several_steps_gives_what_its_parts_give() {
    let tiny = TinyLlama::new();
    tiny.configure(json!({"max_position_embeddings": 4096}));
    let (model, tokens) = (
        tiny.load().unwrap(),
        Vec::from_iter((0..2100).map(|it| it * it % 37)),
    );
    let (llama, mut cache) = (model.decoder(), model.decoder().cache(2100).unwrap());
    let at_once = llama.forward(&mut cache, &tokens).unwrap();
    cache.truncate(0);
    llama.forward_eager(&mut cache, &tokens[..700]).unwrap();
    let in_parts = llama.forward_eager(&mut cache, &tokens[700..]).unwrap();
    assert_close(
        &at_once.to_vec().unwrap(),
        &in_parts.to_vec().unwrap(),
        1e-4,
    );
}

#[test]
fn decoding_does_not_copy_the_cache() {
    let device = tensorport::Device::open_with("cpu", &Default::default()).unwrap();
    let model = TinyLlama::new().load_on(&device).unwrap();
    let before = device.memory().live;
    let mut cache = model.decoder().cache(600).unwrap();
    let size = device.memory().live - before;
    for token in 0..5 {
        model.decoder().forward(&mut cache, &[token]).unwrap();
    }
    assert!(
        device.memory().peak - before < size * 3 / 2,
        "{:?} for {size}",
        device.memory()
    );
}

#[test]
fn a_full_context_is_a_typed_error() {
    let mut conversation = TinyLlama::new()
        .load()
        .unwrap()
        .conversation()
        .with_context_limit(8);
    let error = conversation
        .generate(&"w1 ".repeat(9), &at_most(1))
        .unwrap_err();
    assert!(
        matches!(
            error,
            Error::ContextFull {
                needed: 9,
                limit: 8,
                ..
            }
        ),
        "{error}"
    );

    let pieces: Vec<_> = conversation
        .generate(PROMPT, &at_most(usize::MAX))
        .unwrap()
        .collect();
    let errors: Vec<_> = pieces.into_iter().map(Result::err).collect();
    assert_eq!(errors, [None, None, None, Some(error)]);
}

#[test]
fn a_seed_fixes_the_draws() {
    let model = TinyLlama::new().load().unwrap();
    let draw = |options: GenerateOptions| {
        tokens_and_text(
            model
                .conversation()
                .generate(PROMPT, &options.max_tokens(40)),
        )
        .0
    };
    let warm = || GenerateOptions::new().temperature(2.0);
    assert_eq!(draw(warm().seed(1)), draw(warm().seed(1)));
    assert_ne!(draw(warm().seed(1)), draw(warm().seed(2)));
    assert_eq!(draw(warm().top_k(1)), draw(GenerateOptions::new()));
}

#[test]
fn bad_prompts_and_options_are_errors() {
    let model = TinyLlama::new().load().unwrap();
    let error = |prompt, options| {
        model
            .conversation()
            .generate(prompt, &options)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(error("", at_most(1)), "the prompt is empty");
    assert!(error(PROMPT, at_most(1).temperature(f32::NAN)).contains("temperature"));
    assert!(error(PROMPT, at_most(1).top_p(0.0)).contains("top-p"));
    assert!(error(PROMPT, at_most(1).min_p(2.0)).contains("min-p"));
    assert!(error(PROMPT, at_most(1).repetition_penalty(0.0)).contains("repetition"));
    assert!(error(PROMPT, at_most(1).stop([""])).contains("stop string"));
    let stray = model
        .decoder()
        .forward(&mut model.decoder().cache(4).unwrap(), &[40])
        .unwrap_err();
    assert_eq!(
        stray.to_string(),
        "token 40 is outside the vocabulary of 40"
    );
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    let mut tiny = TinyLlama::new();
    let norm = tiny.weights.get_mut("model.norm.weight").unwrap();
    *norm = norm.mul(f32::NAN).unwrap();
    tiny.save_weights();
    for options in [at_most(1), at_most(1).temperature(1.0)] {
        let mut conversation = tiny.load().unwrap().conversation();
        let first = conversation
            .generate(PROMPT, &options)
            .unwrap()
            .next()
            .unwrap();
        assert!(matches!(first, Err(Error::NotFinite { .. })), "{first:?}");
    }
}

#[test]
fn a_long_prompt_can_be_watched_cancelled_and_taken_up_again() {
    let (model, prompt) = (
        TinyLlama::new().load().unwrap(),
        "w1 w2 w3 w4 w5 ".repeat(110),
    );
    let mut conversation = model.conversation();
    let mut generation = conversation.generate(&prompt, &at_most(5)).unwrap();
    let progress = generation.prefill().next().unwrap().unwrap();
    assert_eq!((progress.done, progress.total), (256, 550));
    drop(generation);

    let mut generation = conversation.generate("", &at_most(5)).unwrap();
    let done: Vec<_> = generation
        .prefill()
        .map(|progress| progress.unwrap().done)
        .collect();
    assert_eq!(done, [512, 550]);
    assert_eq!(
        tokens_and_text(Ok(generation)).0,
        go_on(&mut model.conversation(), &prompt, 5)
    );
}

#[test]
fn the_cache_grows_with_the_answer_and_not_with_its_limit() {
    let tiny = TinyLlama::new();
    tiny.configure(json!({"max_position_embeddings": 1 << 24}));
    let device = tensorport::Device::open_with("cpu", &Default::default()).unwrap();
    let model = tiny.load_on(&device).unwrap();
    let mut conversation = model.conversation();
    let last = conversation
        .generate(PROMPT, &at_most(usize::MAX))
        .unwrap()
        .nth(1400)
        .unwrap();
    assert!(device.memory().peak < 4 << 20, "{:?}", device.memory());

    let (llama, tokens) = (
        model.decoder(),
        conversation.tokens().split_last().unwrap().1,
    );
    let at_once = llama
        .forward(&mut llama.cache(tokens.len()).unwrap(), tokens)
        .unwrap();
    assert_close(
        &last.unwrap().logits.to_vec().unwrap(),
        &at_once.to_vec().unwrap(),
        1e-4,
    );
}

#[test]
fn a_huge_prompt_is_refused_and_leaves_the_conversation_as_it_was() {
    let mut conversation = TinyLlama::new().load().unwrap().conversation();
    go_on(&mut conversation, PROMPT, 3);
    let before = conversation.tokens().to_vec();
    let error = conversation
        .generate(&"w1 ".repeat(17 << 20), &at_most(1))
        .unwrap_err();
    // Tokenizing it all would have counted millions.
    assert!(
        matches!(
            error,
            Error::ContextFull {
                needed: 601..100_000,
                ..
            }
        ),
        "{error}"
    );
    assert_eq!(conversation.tokens(), before);
}

#[test]
fn a_repeated_dialogue_gets_the_same_answer_in_bf16() {
    let model = published("smollm2", |files| {
        LanguageModel::load(files, DType::BF16, &cpu())
    });
    let (mut conversation, question) = (model.conversation(), [Message::user("Name a bird.")]);
    let mut logits = |options: GenerateOptions| -> Vec<Vec<f32>> {
        let pieces = conversation
            .chat(&question, &options.temperature(1.0))
            .unwrap();
        pieces
            .take(6)
            .map(|piece| piece.unwrap().logits.to_vec().unwrap())
            .collect()
    };
    let first = logits(at_most(6).seed(1));
    assert!(first != logits(at_most(900).seed(2)));
    assert!(first == logits(at_most(6).seed(1)));
}

#[test]
fn smollm2_answers_and_streams_whole_characters() {
    let model = published("smollm2", |files| {
        LanguageModel::load(files, DType::BF16, &cpu())
    });
    let mut conversation = model.conversation();
    let question = [Message::user("What is the capital of France?")];
    let (tokens, answer) = tokens_and_text(conversation.chat(&question, &at_most(100)));
    assert!(
        answer.starts_with("The capital of France is Paris") && tokens.len() < 100,
        "{answer}"
    );
    assert_eq!(conversation.tokens().last(), Some(&2));
    let prompt_tokens = conversation.tokens().len() - tokens.len() - 1;
    assert_eq!(
        model.count_tokens(&question, &ChatOptions::new()),
        Ok(prompt_tokens)
    );

    // Each crab takes several tokens, and the last is cut short at one length or another.
    for count in [7, 8] {
        let (tokens, text) = tokens_and_text(
            model
                .conversation()
                .generate(&"🦀".repeat(12), &at_most(count)),
        );
        assert!(
            !text.is_empty() && text.chars().count() < tokens.len(),
            "{text:?}"
        );
        assert!(
            text.trim_end_matches('\u{fffd}')
                .chars()
                .all(|it| it == '🦀'),
            "{text:?}"
        );
        assert_eq!(text, model.tokenizer().decode(&tokens));
    }
}
