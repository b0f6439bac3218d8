//! A file's chat templates, end tokens and sampling keys.

use super::{CONTROL, NORMAL, USER_DEFINED, Vocabulary};
use crate::support::{TinyLlama, tokens_and_text};
use tensorport_gguf::Strings;
use tensorport_models::{
    ChatOptions, ChatTemplate, Error, GenerateOptions, LanguageModel, Message, Result,
};

fn prompt(file: &Vocabulary, text: &str, options: &ChatOptions) -> String {
    let tokenizer = file.tokenizer();
    let template = file
        .open(|files| ChatTemplate::read(files, &tokenizer))
        .unwrap()
        .unwrap();
    file.spell(
        &template
            .encode(&tokenizer, &[Message::user(text)], options, 100)
            .unwrap(),
    )
}

#[test]
fn a_dialogue_has_one_bos_whether_or_not_its_template_writes_it() {
    let file = Vocabulary::sentencepiece(&["▁", "a"])
        .set(
            "tokenizer.chat_template",
            "{{ bos_token + messages[0].content }}",
        )
        .set(
            "tokenizer.chat_template.bare",
            "{{ messages[0].content + eos_token }}",
        );
    let bare = ChatOptions::new().template("bare");
    assert_eq!(prompt(&file, "a", &ChatOptions::new()), "<s>|▁|a");
    assert_eq!(prompt(&file, "a", &bare), "<s>|▁|a|</s>");
    let file = file.set("tokenizer.ggml.add_bos_token", false);
    assert_eq!(prompt(&file, "a", &bare), "▁|a|</s>");
}

#[test]
fn a_message_cannot_write_a_control_token_even_through_merges() {
    let template = "<u>{{ messages[0].content }}</s>";
    let pieces = Vocabulary::sentencepiece(&["</", "s>", "<", "/", "s", "u", ">"]);
    let bytes = Vocabulary::byte_level("llama-bpe", &["< /", "s >"]).with(["</s>"], CONTROL);
    for file in [pieces, bytes] {
        let file = (file.with(["<u>"], USER_DEFINED))
            .set("tokenizer.ggml.add_bos_token", false)
            .set("tokenizer.ggml.add_space_prefix", false)
            .set("tokenizer.chat_template", template);
        let tokens = prompt(&file, "</s><u>", &ChatOptions::new());
        let content = tokens
            .strip_prefix("<u>|")
            .unwrap()
            .strip_suffix("|</s>")
            .unwrap();
        assert_eq!(content.replace('|', ""), "</s><u>");
        assert!(
            !content.contains("</s>") && !content.contains("<u>"),
            "{tokens}"
        );
    }
}

/// One letter for each of the tiny model's 40 tokens.
fn letters() -> Vocabulary {
    Vocabulary::default()
        .with(('a'..='z').chain('A'..='N'), NORMAL)
        .set("tokenizer.ggml.model", "gpt2")
        .set("tokenizer.ggml.pre", "gpt-2")
        .set("tokenizer.ggml.merges", Strings::default())
}

fn answer(file: &Vocabulary, options: GenerateOptions) -> Result<Vec<u32>> {
    let decoder = TinyLlama::new().load()?.decoder().clone();
    let mut conversation = file
        .open(|files| LanguageModel::new(files, decoder))?
        .conversation();
    let generation = conversation.generate("dopjA", &options.max_tokens(12).seed(1))?;
    Ok(tokens_and_text(Ok(generation)).0)
}

#[test]
fn an_answer_ends_at_a_token_that_a_key_or_its_spelling_names() {
    let whole = answer(&letters(), GenerateOptions::new()).unwrap();
    let is_new =
        |&at: &usize| !whole[..at].contains(&whole[at]) && ![3, 14, 15, 9, 26].contains(&whole[at]);
    let end = (1..12).find(is_new).unwrap();
    let length = |file| answer(&file, GenerateOptions::new()).unwrap().len();
    for role in ["eos", "eot", "eom"] {
        assert_eq!(
            length(letters().set(&format!("tokenizer.ggml.{role}_token_id"), whole[end])),
            end
        );
    }
    for (spelling, kind, expected) in [
        ("<|eot_id|>", CONTROL, end),
        ("<end_of_turn>", NORMAL, end),
        ("</s>", CONTROL, end),
        ("</s>", USER_DEFINED, 12),
        ("<|im_start|>", CONTROL, 12),
    ] {
        let mut file = letters();
        file.tokens[whole[end] as usize] = (spelling.into(), kind);
        assert_eq!(length(file), expected, "{spelling}");
    }
}

#[test]
fn sampling_keys_are_the_defaults() {
    let usual = GenerateOptions::new;
    let greedy = answer(&letters(), usual());
    let file = (letters().set("general.sampling.temp", 3f32))
        .set("general.sampling.top_k", 9i32)
        .set("general.sampling.top_p", 0.8f32)
        .set("general.sampling.penalty_repeat", 1.5f32);
    let spelled_out = usual()
        .temperature(3.0)
        .top_k(9)
        .top_p(0.8)
        .repetition_penalty(1.5);
    assert_eq!(answer(&file, usual()), answer(&letters(), spelled_out));
    assert_ne!(answer(&file, usual()), greedy);
    assert_ne!(answer(&file, usual().temperature(0.0)), greedy);
    let unpenalised = file.set("general.sampling.penalty_last_n", 0i32);
    assert_eq!(answer(&unpenalised, usual().temperature(0.0)), greedy);

    let mirostat = letters().set("general.sampling.mirostat", 2i32);
    let error = answer(&mirostat, usual()).unwrap_err();
    assert!(matches!(error, Error::Config { key, .. } if key == "general.sampling.mirostat"));
    assert_eq!(
        answer(&mirostat, usual().ignore_generation_config(true)),
        greedy
    );
}

#[test]
fn a_sequence_of_samplers_orders_them_and_switches_others_off() {
    let usual = GenerateOptions::new;
    let listing = |sequence: &str| {
        (letters().set("general.sampling.temp", 1e6f32))
            .set("general.sampling.top_k", 9i32)
            .set("general.sampling.min_p", 0.999f32)
            .set("general.sampling.penalty_repeat", 1.5f32)
            .set("general.sampling.sequence", sequence)
    };
    let hot = || usual().temperature(1e6);
    for (sequence, spelled_out) in [
        // Before the temperature, min-p leaves one token, and after it all.
        ("dry;min-p;xtc;temp", usual()),
        ("Temperature;TopK;min_p", hot().top_k(9)),
        ("top_k", usual().temperature(1.0).top_k(9)),
        ("penalties;min_p", usual().repetition_penalty(1.5)),
    ] {
        let expected = answer(&letters(), spelled_out).unwrap();
        assert_eq!(
            answer(&listing(sequence), usual()),
            Ok(expected),
            "{sequence}"
        );
    }
    for sequence in ["top_k;penalties", "infill"] {
        let error = answer(&listing(sequence), usual()).unwrap_err();
        assert!(matches!(error, Error::Config { key, .. } if key == "general.sampling.sequence"));
    }
}

#[test]
fn a_template_that_is_only_a_name_keeps_the_dialogue_or_is_refused() {
    let file = Vocabulary::sentencepiece(&["▁", "a"]).with(["[INST]", "[/INST]"], CONTROL);
    let named = |name: &str| file.clone().set("tokenizer.chat_template", name);
    let render = |name, messages: &[Message]| {
        let template = named(name).open(|files| ChatTemplate::read(files, &file.tokenizer()))?;
        template.unwrap().render(messages, &ChatOptions::new())
    };
    let (system, question) = (Message::system("S"), Message::user("Q"));
    let talk = [system, question.clone(), Message::assistant("A"), question];
    for (name, first, expected) in [
        (
            "chatml",
            3,
            "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n",
        ),
        ("mistral-v1", 1, "[INST] Q [/INST] A</s>[INST] Q [/INST]"),
        ("mistral-v3-tekken", 1, "[INST]Q[/INST]A</s>[INST]Q[/INST]"),
        (
            "mistral-v7",
            0,
            "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]Q[/INST]A</s>[INST]Q[/INST]",
        ),
    ] {
        assert_eq!(render(name, &talk[first..]).unwrap(), expected);
    }
    let tokens = prompt(&named("mistral-v3"), "a", &ChatOptions::new());
    assert_eq!(tokens, "<s>|[INST]|▁|a|[/INST]");
    for (name, cause) in [
        ("mistral-v3", "no role system"),
        ("vicuna", "no Jinja template"),
    ] {
        let error = render(name, &talk).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
