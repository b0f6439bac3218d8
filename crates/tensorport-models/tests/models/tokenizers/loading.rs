//! Files and settings, against `AutoTokenizer`.

use super::*;
use crate::support::published;

#[test]
fn every_case_gives_the_ids_and_text_of_transformers() {
    let texts: Vec<String> = expected("tokenizers", "/texts");
    for (case, tokenizer) in cases() {
        let ids: Vec<_> = texts
            .iter()
            .map(|text| tokenizer.encode(text, true).unwrap())
            .collect();
        let found = json!({
            "ids": ids,
            "decoded": ids.iter().map(|ids| tokenizer.decode(ids)).collect::<Vec<_>>(),
            "truncated": tokenizer.encode_truncated(&texts[0], 6).unwrap().0,
            "size": tokenizer.vocabulary_size(),
        });
        for (key, found) in found.as_object().unwrap() {
            assert_eq!(
                *found, case[key],
                "{key} of {} with {}",
                case["base"], case["files"]
            );
        }
    }
}

#[test]
fn published_tokenizers_give_the_ids_of_transformers() {
    let minilm = published("minilm", Tokenizer::load);
    assert_eq!(
        minilm.encode("Héllo, World!", true).unwrap(),
        [101, 7592, 1010, 2088, 999, 102]
    );
    let smollm2 = published("smollm2", Tokenizer::load);
    assert_eq!(smollm2.encode("a  1", true).unwrap(), [81, 216, 216, 33]);
}

#[test]
fn the_newest_file_that_transformers_can_read_is_taken() {
    let of = |id: u32| json!({"model": {"type": "WordLevel", "vocab": {"a": id}}});
    let names = [
        "tokenizer.4.0.0.json",
        "tokenizer.9.0.0.json",
        "tokenizer.3.0.0.json",
    ];
    let settings = json!({"fast_tokenizer_files": names});
    let changes = json!({SETTINGS: settings, names[0]: of(4), names[1]: of(9), names[2]: of(3)});
    assert_eq!(
        load("bytes", &changes).unwrap().encode("a", true).unwrap(),
        [4]
    );
}

#[test]
fn vocabulary_files_may_have_a_mark_and_windows_line_ends() {
    for (base, name, class) in [
        ("wordpiece", "vocab.txt", "BertTokenizer"),
        ("bytes", "merges.txt", "GPT2Tokenizer"),
    ] {
        let clean = DATA["bases"][base][name].as_str().unwrap();
        let saved = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
        let changes = json!({JSON: null, SETTINGS: {"tokenizer_class": class}, name: saved});
        let encode = |tokenizer: Tokenizer| tokenizer.encode("[PAD] a crab, ok", true).unwrap();
        assert_eq!(
            encode(load(base, &changes).unwrap()),
            encode(load_as(base, class))
        );
    }
}

#[test]
fn fix_mistral_regex_replaces_the_first_split_of_an_old_mistral() {
    let mut model = DATA["bases"]["bytes"][JSON]["model"].clone();
    model["vocab"]["last"] = 100_000.into();
    let count = |version: &str| {
        let config = json!({"model_type": "mistral", "transformers_version": version});
        let settings = json!({"fix_mistral_regex": true});
        let words = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
        let json = json!({"model": model, "pre_tokenizer": words});
        let changes = json!({"config.json": config, SETTINGS: settings, JSON: json});
        load("bytes", &changes).unwrap().count("12").unwrap()
    };
    assert_eq!([count("4.50.0"), count("5.0.0")], [2, 1]);
}
