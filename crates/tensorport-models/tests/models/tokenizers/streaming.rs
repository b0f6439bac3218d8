//! `TextStream` against text that is decoded at once.

use super::*;
use tensorport_models::TextStream;

fn pieces(tokenizer: &Tokenizer, prompt: &[u32], answer: &[u32]) -> Vec<String> {
    let mut stream = TextStream::after(tokenizer, prompt);
    let mut pieces: Vec<_> = answer.iter().map(|&token| stream.push(token)).collect();
    pieces.push(stream.finish());
    pieces
}

/// Bits of real text, among any ids at all, some of them beyond the vocabulary.
fn any_tokens(tokenizer: &Tokenizer, random: &mut Random) -> Vec<u32> {
    let mut tokens = Vec::new();
    for _ in 0..random.below(10) {
        let text = random.pick(&[
            "🙂", "\n", " ok", " ", "中", "'", ".", " isn't", "s", "</s>", "[SEP]",
        ]);
        match random.below(4) {
            0 => tokens.push(random.below(tokenizer.vocabulary_size() + 20) as u32),
            1 => _ = tokens.pop(),
            _ => tokens.extend(tokenizer.encode(text, false).unwrap()),
        }
    }
    tokens
}

#[test]
fn pieces_join_to_the_text_that_the_tokenizers_crate_decodes_at_once() {
    let step = |kind| json!({"type": kind});
    let chain = |steps| json!({"type": "Sequence", "decoders": steps});
    let replace =
        |kind: &str, from| json!({"type": "Replace", "pattern": {kind: from}, "content": "_"});
    let metaspace = &DATA["bases"]["unigram"][JSON]["decoder"];
    let saved = ["wordpiece", "bytes", "llama", "unigram"].map(|base| (base, json!({})));
    let others = [
        ("wordpiece", json!(null)),
        (
            "wordpiece",
            json!({"type": "WordPiece", "prefix": "##", "cleanup": true}),
        ),
        ("wordpiece", json!({"type": "BPEDecoder", "suffix": "k"})),
        ("llama", chain(json!([step("ByteFallback"), metaspace]))),
        (
            "llama",
            chain(json!([
                step("ByteFallback"),
                step("Fuse"),
                replace("String", "▁▁o")
            ])),
        ),
        (
            "llama",
            chain(json!([
                step("Fuse"),
                replace("Regex", "^▁+"),
                step("ByteFallback")
            ])),
        ),
    ];
    let others = others.map(|(base, decoder)| (base, json!({JSON: {"decoder": decoder}})));
    let mut random = Random(1);
    for (base, changes) in saved.into_iter().chain(others) {
        let tokenizer = load(base, &changes).unwrap();
        let oracle: ::tokenizers::Tokenizer =
            files(base, &changes)[JSON].to_string().parse().unwrap();
        for _ in 0..1000 {
            // The crate's `BPEDecoder` panics on no tokens, so there is always a plain one.
            let tokens = [vec![9], any_tokens(&tokenizer, &mut random)];
            let tokens = tokens[usize::from(base != "wordpiece")..].concat();
            let text = oracle.decode(&tokens, true).unwrap();
            assert_eq!(tokenizer.decode(&tokens), text, "{changes} {tokens:?}");
            assert_eq!(
                pieces(&tokenizer, &[], &tokens).concat(),
                text,
                "{changes} {tokens:?}"
            );
        }
    }
}

#[test]
fn after_any_prompt_the_pieces_are_the_rest_of_the_text() {
    let mut random = Random(2);
    for (case, tokenizer) in cases() {
        for _ in 0..300 {
            let [prompt, answer] = [(); 2].map(|()| any_tokens(&tokenizer, &mut random));
            let whole = tokenizer.decode(&[&prompt[..], &answer].concat());
            let streamed = pieces(&tokenizer, &prompt, &answer).concat();
            let context = || format!("{} {prompt:?} {answer:?}", case["files"]);
            match whole.strip_prefix(&tokenizer.decode(&prompt)) {
                Some(rest) => assert_eq!(streamed, rest, "{}", context()),
                // The answer finishes or spoils the prompt's last character, or takes its last space.
                None => assert!(whole.ends_with(&streamed), "{}", context()),
            }
            let alone = pieces(&tokenizer, &[], &answer).concat();
            assert_eq!(alone, tokenizer.decode(&answer), "{}", context());
        }
    }
}

#[test]
fn byte_tokens_keep_their_spaces_and_never_stop_an_answer() {
    let tokenizer = load_as("llama", "LlamaTokenizer");
    let encode = |text| tokenizer.encode(text, false).unwrap();
    let byte = |byte| {
        let id = &DATA["bases"]["llama"][JSON]["model"]["vocab"][format!("<0x{byte:02X}>")];
        id.as_u64().unwrap() as u32
    };
    let (prompt, ok) = (encode("fine 🙂"), encode("ok")[0]);
    assert_eq!(pieces(&tokenizer, &prompt, &[ok]), [" ok", ""]);
    assert_eq!(pieces(&tokenizer, &[], &[ok]), ["ok", ""]);
    assert_eq!(
        pieces(&tokenizer, &prompt, &[2, 9999, ok]),
        ["", "", " ok", ""]
    );
    let broken = [byte(b'\n'), byte(0xE8), ok];
    assert_eq!(
        pieces(&tokenizer, &prompt, &broken),
        ["", "", "\u{fffd}\u{fffd} ok", ""]
    );
    let (start, last) = prompt.split_at(prompt.len() - 1);
    assert_eq!(pieces(&tokenizer, start, last).concat(), "🙂");
}

#[test]
fn a_byte_level_character_comes_with_its_last_byte() {
    let tokenizer = load("bytes", &json!({})).unwrap();
    let tokens = tokenizer.encode("中", false).unwrap();
    assert_eq!(pieces(&tokenizer, &[], &tokens), ["", "", "中", ""]);
    assert_eq!(pieces(&tokenizer, &[], &tokens[..2]), ["", "", "\u{fffd}"]);
}
