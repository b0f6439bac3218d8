//! From a file's keys to tokens, and back to text.

use super::{CONTROL, NORMAL, UNUSED, USER_DEFINED, Vocabulary};
use tensorport_gguf::{Strings, Value};
use tensorport_models::{Error, TextStream, Tokenizer};

#[test]
fn the_name_of_a_pre_tokenizer_decides_the_words() {
    let merges = ["Ġ 1", "1 2", "12 3", "123 4", "a B", "' S", "Ġ Ġ", ". Ċ"];
    for (names, expected) in [
        ("gpt-2 phi-2", "aB|'|S|Ġ|Ġ1|2|3|4|,|1234|.|Ċ"),
        ("smollm", "aB|'|S|ĠĠ|1|2|3|4|,|1|2|3|4|.|Ċ"),
        (
            "llama-bpe llama3 dbrx smaug-bpe",
            "aB|'S|Ġ|Ġ|123|4|,|123|4|.Ċ",
        ),
        ("qwen2 deepseek-r1-qwen", "aB|'S|Ġ|Ġ|1|2|3|4|,|1|2|3|4|.Ċ"),
        ("tekken", "a|B|'S|Ġ|Ġ|1|2|3|4|,|1|2|3|4|.Ċ"),
        ("gpt-4o", "a|B|'S|Ġ|Ġ|123|4|,|123|4|.Ċ"),
    ] {
        for name in names.split(' ') {
            let file =
                Vocabulary::byte_level(name, &merges).set("tokenizer.ggml.add_bos_token", false);
            assert_eq!(file.split("aB'S  1234,1234.\n"), expected, "{name}");
        }
    }
}

#[test]
fn merges_go_by_their_order_and_llama_3_takes_a_known_word_whole() {
    let file = |pre| {
        Vocabulary::byte_level(pre, &["b c", "a b", "ab c", "a a"])
            .with(["<s>"], CONTROL)
            .set("tokenizer.ggml.bos_token_id", 100u32)
    };
    assert_eq!(file("dbrx").split("abc aaa"), "a|bc|Ġ|aa|a");
    assert_eq!(file("llama-bpe").split("abc abc"), "<s>|abc|Ġ|a|bc");
}

#[test]
fn pieces_merge_by_their_scores_and_fall_back_to_bytes() {
    let file = Vocabulary::sentencepiece(&["bc", "ab", "▁a", "▁", "a", "b", "c"]);
    assert_eq!(file.split("abc é"), "<s>|▁a|bc|▁|<0xC3>|<0xA9>");
    assert_eq!(file.split("ab</s> c"), "<s>|▁|ab|</s>|▁|▁|c");
    assert_eq!(file.split(""), "<s>");

    let mut scores = vec![-1.0f32; file.tokens.len() + 2];
    (scores[259], scores[260]) = (0.5, 2.0);
    let gemma = (file.set("tokenizer.ggml.scores", scores))
        .with(["  ", "\n\n"], USER_DEFINED)
        .set("tokenizer.ggml.add_space_prefix", false)
        .set("tokenizer.ggml.add_bos_token", false)
        .set("tokenizer.ggml.add_eos_token", true);
    assert_eq!(gemma.split("abc   a\n\n"), "ab|c|  |▁a|\n\n|</s>");
}

#[test]
fn phi_3_strips_the_space_after_its_tokens() {
    let file = Vocabulary::sentencepiece(&["▁", "a"]).with(["<|user|>"], CONTROL);
    let text = "<|user|>\n a<s> a";
    assert_eq!(file.split(text), "<s>|<|user|>|▁|<0x0A>|▁|a|<s>|▁|▁|a");
    let named = file.set("general.name", "Phi-3-mini");
    assert_eq!(named.split(text), "<s>|<|user|>|▁|a|<s>|▁|▁|a");
}

#[test]
fn a_tokens_type_decides_its_text_at_once_and_in_a_stream() {
    for file in [
        Vocabulary::byte_level("qwen2", &[]),
        Vocabulary::sentencepiece(&["▁"]),
    ] {
        let file = (file.with(["<é>"], USER_DEFINED).with(["<c>"], CONTROL))
            .with(["[PAD9]"], UNUSED)
            .with(["<|im_end|>"], NORMAL);
        let tokenizer = file.tokenizer();
        let mut ids = tokenizer.encode("a b<é>", true).unwrap();
        ids.extend(["<c>", "[PAD9]", "<|im_end|>"].map(|it| file.id(it)));
        assert_eq!(tokenizer.decode(&ids), "a b<é>");
        let mut stream = TextStream::after(&tokenizer, &[]);
        let text = String::from_iter(ids.iter().map(|&id| stream.push(id)));
        assert_eq!(text + &stream.finish(), "a b<é>");
    }
}

#[test]
fn a_long_text_is_cut_as_a_short_one_is_or_refused_early() {
    for file in [
        Vocabulary::byte_level("qwen2", &["a b"]),
        Vocabulary::sentencepiece(&["ab", "▁", "a", "b"]),
    ] {
        let (tokenizer, text) = (file.tokenizer(), "ab ".repeat(3_000_000));
        let (start, is_cut) = tokenizer.encode_truncated(&text, 50).unwrap();
        assert!(
            is_cut
                && tokenizer
                    .encode(&text[..300], true)
                    .unwrap()
                    .starts_with(&start)
        );
        let error = tokenizer.encode_prompt(&text, &[], true, 100).unwrap_err();
        assert!(
            matches!(
                error,
                Error::ContextFull {
                    needed: ..100_000,
                    ..
                }
            ),
            "{error}"
        );
    }
}

#[test]
fn a_bad_key_is_refused_by_name() {
    let list = |items: &[&str]| Value::from(Strings::from_iter(items));
    let (bytes, pieces) = (
        Vocabulary::byte_level("qwen2", &[]),
        Vocabulary::sentencepiece(&[]),
    );
    for (file, name, value, cause) in [
        (
            &bytes,
            "pre",
            "jais-2".into(),
            "\"jais-2\", which is not supported",
        ),
        (
            &bytes,
            "model",
            "bert".into(),
            "\"bert\", which is not supported",
        ),
        (&bytes, "merges", list(&["ab"]), "not two tokens"),
        (&bytes, "merges", 3u32.into(), "an array of strings"),
        (&bytes, "tokens", list(&[]), "is empty"),
        (&bytes, "tokens", list(&[&"a".repeat(5000)]), "4096 bytes"),
        (
            &bytes,
            "token_type",
            vec![1i32].into(),
            "1 values for 96 tokens",
        ),
        (
            &pieces,
            "scores",
            vec![0f32].into(),
            "1 values for 259 tokens",
        ),
        (&pieces, "bos_token_id", "one".into(), "an integer"),
    ] {
        let name = format!("tokenizer.ggml.{name}");
        let error = file
            .clone()
            .set(&name, value)
            .open(Tokenizer::load)
            .unwrap_err();
        assert!(
            matches!(&error, Error::Config { key, .. } if *key == name),
            "{error}"
        );
        assert!(error.to_string().contains(cause), "{error}");
    }
    let no_bos = bytes
        .set("tokenizer.ggml.add_bos_token", true)
        .set("tokenizer.ggml.bos_token_id", u32::MAX);
    assert!(
        no_bos
            .open(Tokenizer::load)
            .unwrap_err()
            .to_string()
            .contains("bos_token_id")
    );
}
