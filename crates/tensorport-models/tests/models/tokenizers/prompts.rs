//! Literal ranges, in which a special token's spelling is text.

use super::*;
use std::ops::Range;
use std::slice::from_ref;

fn encode(tokenizer: &Tokenizer, text: &str, literal: Range<usize>) -> Vec<u32> {
    tokenizer
        .encode_prompt(text, from_ref(&literal), false, 100)
        .unwrap()
}

#[test]
fn literal_text_is_encoded_as_if_the_token_did_not_exist() {
    for (base, token) in [
        ("bytes", "<|endoftext|>"),
        ("wordpiece", "[SEP]"),
        ("llama", "<unk>"),
    ] {
        let tokenizer = load(base, &json!({})).unwrap();
        let without = load(base, &json!({JSON: {"added_tokens": []}})).unwrap();
        let text = format!("a crab{token}ok {token}");
        let (plain, special) = (without.encode(&text, false), tokenizer.encode(&text, false));
        assert_eq!(encode(&tokenizer, &text, 0..text.len()), plain.unwrap());
        assert_eq!(encode(&tokenizer, &text, 2..6), special.unwrap());

        // One byte of the first spelling is enough, and the second is still a token.
        let mut expected = without
            .encode(text.strip_suffix(token).unwrap(), false)
            .unwrap();
        expected.extend(tokenizer.encode(token, false).unwrap());
        assert_eq!(encode(&tokenizer, &text, 0..7), expected);
    }
}

#[test]
fn the_model_itself_gives_no_special_token_for_literal_text() {
    // The first vocabulary lacks the brackets and the slash, which are then unknown.
    for (base, class, text) in [
        ("unigram", "XLMRobertaTokenizer", "asoks"),
        ("llama", "LlamaTokenizer", "a</s>ok<s>"),
    ] {
        let tokenizer = load_as(base, class);
        let tokens = encode(&tokenizer, "a</s>ok<s></s>", 0..10);
        let special = tokenizer.encode("<s></s>", false).unwrap();
        assert_eq!(
            Vec::from_iter(tokens.iter().filter(|it| special.contains(it))),
            [&special[1]]
        );
        assert_eq!(tokenizer.decode(&tokens), text);
    }
}

#[test]
fn a_token_that_is_found_after_normalizing_can_be_literal_too() {
    let listed = json!({"99": {"content": "ok!", "special": true, "normalized": true}});
    let settings = json!({"tokenizer_class": "BertTokenizer", "added_tokens_decoder": listed});
    let tokenizer = load("wordpiece", &json!({SETTINGS: settings})).unwrap();
    let (text, token) = ("ÉÉ OK! OK!", tokenizer.encode("ok!", false).unwrap());
    assert_eq!(
        encode(&tokenizer, text, 0..8),
        [tokenizer.encode("ee ok ! ", false).unwrap(), token].concat()
    );
}

#[test]
fn text_that_goes_on_from_other_text_gains_no_space() {
    let tokenizer = load_as("llama", "LlamaTokenizer");
    for rest in ["ok", " ok", "\nok", ""] {
        let start = tokenizer.encode("fine", false).unwrap();
        let whole = [start, tokenizer.encode_continuation(rest, 100).unwrap()].concat();
        assert_eq!(tokenizer.decode(&whole), format!("fine{rest}"));
    }
}

#[test]
fn a_literal_match_hides_no_token_beside_it() {
    let settings = json!({"extra_special_tokens": ["<a>", "x<a>", "<a>x"]});
    let tokenizer = load("bytes", &json!({SETTINGS: settings})).unwrap();
    let [x, token] = ["x", "<a>"].map(|text| tokenizer.encode(text, false).unwrap()[0]);
    assert_eq!(
        tokenizer
            .encode_prompt("x<a>x", &[4..5, 0..1], false, 9)
            .unwrap(),
        [x, token, x]
    );
}
