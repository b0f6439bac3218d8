//! What is refused by name, and files on which the tokenizers crate would panic.

use super::*;
use tensorport_models::Error;

#[track_caller]
fn assert_refused(base: &str, changes: Value, file: &str, cause: &str) {
    let error = load(base, &changes)
        .and_then(|it| it.encode("a crab é", true))
        .unwrap_err();
    assert!(
        matches!(error, Error::File { .. } | Error::Config { .. }),
        "{error:?}"
    );
    let message = error.to_string();
    assert!(
        message.starts_with(file) && message.contains(cause),
        "{message}"
    );
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (key, value) in [
        ("tokenizer_class", json!("BertJapaneseTokenizer")),
        (
            "auto_map",
            json!({"AutoTokenizer": ["tokenization.Mine", null]}),
        ),
        ("init_inputs", json!([1])),
        ("truncation_side", json!("middle")),
        ("do_lower_case", json!("yes")),
        ("cls_token", json!(null)),
        ("unk_token", json!(7)),
        ("added_tokens_decoder", json!({"x": {}})),
    ] {
        let changes = json!({"config.json": {"model_type": "bert"}, SETTINGS: {key: value}});
        assert_refused("wordpiece", changes, SETTINGS, key);
    }
    assert_refused(
        "wordpiece",
        json!({SETTINGS: []}),
        SETTINGS,
        "not a JSON object",
    );
    let of_type = |name| json!({"config.json": {"model_type": name}});
    assert_refused(
        "wordpiece",
        of_type("deberta-v2"),
        "config.json",
        "deberta-v2",
    );
    assert_refused("unigram", of_type("bert"), JSON, "not for WordPiece");
    assert_refused("wordpiece", json!({JSON: null}), JSON, "no such file");
    assert_refused(
        "bytes",
        json!({JSON: null, "tekken.json": {}}),
        "tekken.json",
        "not supported",
    );
    let tiktoken =
        json!({JSON: null, "tokenizer.model": BASE64_STANDARD.encode("IQ== 0\nIg== 1\n")});
    assert_refused("bytes", tiktoken, "tokenizer.model", "tiktoken");
    let gpt2 =
        |merges| json!({JSON: null, "config.json": {"model_type": "gpt2"}, "merges.txt": merges});
    assert_refused("bytes", gpt2(json!(null)), "merges.txt", "no such file");
    assert_refused("bytes", gpt2(json!("o k\nabc")), "merges.txt", "line 2");

    let infilling = load_as("llama", "CodeLlamaTokenizer").encode("a<FILL_ME>b", true);
    assert!(infilling.unwrap_err().to_string().contains("fill_token"));
}

#[test]
fn malformed_parts_are_errors_that_name_the_file() {
    let (text, pair) = (
        json!({"Sequence": {"id": "A", "type_id": 0}}),
        json!({"Sequence": {"id": "B", "type_id": 0}}),
    );
    let token = json!({"SpecialToken": {"id": "<s>", "type_id": 0}});
    let template = |single| json!({"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": {}});
    let charsmap = |bytes: &[u8]| json!({"type": "Precompiled", "precompiled_charsmap": BASE64_STANDARD.encode(bytes)});
    let bpe = |merge: [&str; 2], prefix| {
        let vocab = json!({"a": 0, "bb": 1, "é": 2});
        json!({"type": "BPE", "vocab": vocab, "merges": [merge], "continuing_subword_prefix": prefix})
    };
    let insertion = json!({"type": "Replace", "pattern": {"Regex": "^"}, "content": "xx"});
    let strip = json!({"type": "Strip", "content": " ", "start": 0, "stop": 2});
    for (part, value, cause) in [
        (
            "post_processor",
            template(json!([token, text])),
            "special_tokens",
        ),
        ("post_processor", template(json!([pair])), "single"),
        (
            "post_processor",
            json!({"processors": vec![template(json!([text])); 2]}),
            "several",
        ),
        (
            "normalizer",
            json!({"type": "Precompiled", "precompiled_charsmap": null}),
            "charsmap",
        ),
        (
            "normalizer",
            json!({"normalizers": [charsmap(&[])]}),
            "charsmap",
        ),
        ("normalizer", charsmap(&[0; 4]), "charsmap"),
        ("normalizer", charsmap(&[255; 8]), "charsmap"),
        (
            "normalizer",
            charsmap(&[&[0, 4, 0, 0], &[127; 1024][..]].concat()),
            "charsmap",
        ),
        (
            "normalizer",
            json!({"normalizers": [insertion, {"type": "Lowercase"}]}),
            "Replace",
        ),
        ("normalizer", json!([[charsmap(&[])]]), "not an object"),
        (
            "pre_tokenizer",
            json!({"type": "FixedLength", "length": 0}),
            "FixedLength",
        ),
        ("decoder", strip, "Strip"),
        ("model", bpe(["bb", "bb"], ""), "merge"),
        ("model", bpe(["a", "a"], "##"), "merge"),
        ("model", bpe(["a", "é"], "#"), "merge"),
        (
            "model",
            json!({"vocab": {"a": 0}, "merges": [], "dropout": 0.5}),
            "dropout",
        ),
        (
            "model",
            json!({"vocab": [["a".repeat(100_000), 0.0]]}),
            "longer",
        ),
        (
            "model",
            json!({"vocab": [["a", 0.0]], "unk_id": 1}),
            "unk_id",
        ),
        (
            "model",
            json!({"type": "WordPiece", "vocab": {"a": 0}}),
            "[UNK]",
        ),
        ("model", json!({"vocab": {}}), "empty"),
    ] {
        assert_refused("llama", json!({JSON: {part: value}}), JSON, cause);
    }
}

/// Every value within `json`, as a pointer, less most of each long list.
fn pointers(json: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match json {
        Value::Object(keys) => keys
            .iter()
            .map(|(key, it)| (key.replace('/', "~1"), it))
            .collect(),
        Value::Array(items) => items
            .iter()
            .zip(0..)
            .map(|(it, n)| (format!("{n}"), it))
            .collect(),
        _ => Vec::new(),
    };
    let most = if children.len() > 16 { 2 } else { 16 };
    let within = children
        .iter()
        .take(most)
        .flat_map(|(key, it)| pointers(it, &format!("{at}/{key}")));
    within.chain([at.into()]).collect()
}

#[test]
fn no_value_in_any_place_makes_a_panic() {
    let values = json!([null, true, 0, u32::MAX, "", " ", "é", [], {}]);
    for base in ["wordpiece", "bytes", "llama", "unigram"] {
        let sound = &DATA["bases"][base][JSON];
        for pointer in pointers(sound, "") {
            for value in values.as_array().unwrap() {
                let mut json = sound.clone();
                *json.pointer_mut(&pointer).unwrap() = value.clone();
                let text = json.to_string();
                let tokenizer = Tokenizer::load(&ModelFiles::bytes([(JSON, text.as_bytes())]));
                let round_trip =
                    |it: Tokenizer| Ok(it.decode(&it.encode(" ﬁ é<s> crab🙂 ", true)?));
                if let Err(error) = tokenizer.and_then(round_trip) {
                    assert!(error.to_string().starts_with(JSON), "{pointer}: {error}");
                }
            }
        }
    }
}
