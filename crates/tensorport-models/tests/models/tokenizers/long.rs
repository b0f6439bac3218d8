//! Texts far longer than a limit.

use super::*;
use tensorport_models::Error;

/// Words, and runs of what reads differently when it is cut.
fn awkward_text(random: &mut Random) -> String {
    let parts = [
        "The crab walks. ",
        " ",
        "\n",
        "z",
        "ok",
        "12",
        "中文",
        "é",
        "\u{301}",
        "\0",
        "🙂",
        "<new>",
        "</s>",
        "[MASK]",
        "<mask>",
        "<|endoftext|>",
        "'s",
    ];
    let mut text = String::new();
    while text.len() < 2500 {
        let longest = random.pick(&[2, 2, 2, 40, 600]);
        text += &random.pick(&parts).repeat(1 + random.below(longest));
    }
    text
}

#[test]
fn truncation_gives_the_ids_of_the_whole_text() {
    let mut random = Random(3);
    for (case, _) in cases() {
        for side in ["left", "right"] {
            let mut changes = case["files"].clone();
            changes[SETTINGS]["truncation_side"] = side.into();
            let tokenizer = load(case["base"].as_str().unwrap(), &changes).unwrap();
            let frame = tokenizer.encode("", true).unwrap();
            for _ in 0..6 {
                let text = awkward_text(&mut random);
                let all = tokenizer.encode(&text, false).unwrap();
                let framed = tokenizer.encode(&text, true).unwrap();
                let before = framed.windows(all.len()).position(|it| it == all).unwrap();
                for room in [1, 1 + random.below(30), 1 + random.below(120), all.len()] {
                    let count = room.min(all.len());
                    let kept = if side == "left" {
                        &all[all.len() - count..]
                    } else {
                        &all[..count]
                    };
                    let expected = [&frame[..before], kept, &frame[before..]].concat();
                    let found = tokenizer
                        .encode_truncated(&text, room + frame.len())
                        .unwrap();
                    assert_eq!(
                        found,
                        (expected, room < all.len()),
                        "{changes} {room} {text:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn words_after_a_megabyte_of_spaces_are_not_lost() {
    let tokenizer = load_as("wordpiece", "BertTokenizer");
    let found = tokenizer
        .encode_truncated(&(" ".repeat(1 << 20) + "a crab"), 8)
        .unwrap();
    assert_eq!(found, (tokenizer.encode("a crab", true).unwrap(), false));
}

#[test]
fn only_the_part_that_is_kept_is_tokenized() {
    // This tokenizer fails on an unknown character, so it must never see the middle.
    let model = json!({"vocab": [["▁", -1.0], ["a", -1.0], ["▁a", -1.0]]});
    let text = ["a ".repeat(5000), "a ".repeat(5000)].join("?");
    for (side, splits) in [("right", true), ("right", false), ("left", true)] {
        let words = json!({"type": "Metaspace", "replacement": "▁", "split": splits});
        let json = json!({"model": model, "pre_tokenizer": words});
        let tokenizer = load(
            "unigram",
            &json!({JSON: json, SETTINGS: {"truncation_side": side}}),
        );
        let tokenizer = tokenizer.unwrap();
        assert!(tokenizer.encode(&text, true).is_err());
        assert_eq!(tokenizer.encode_truncated(&text, 100).unwrap().0.len(), 100);
    }
}

#[test]
fn a_huge_prompt_is_refused_before_most_of_it_is_read() {
    let limit = 131_072;
    for (base, unit) in [
        ("bytes", "a crab "),
        ("bytes", " "),
        ("llama", "a"),
        ("llama", "</s>"),
    ] {
        let text = unit.repeat(50_000_000 / unit.len());
        let error = load(base, &json!({}))
            .unwrap()
            .encode_prompt(&text, &[], true, limit);
        let Err(Error::ContextFull { needed, .. }) = error else {
            panic!("{base}: {unit:?} fits")
        };
        assert!((limit + 1..2 * limit).contains(&needed), "{needed}");
    }
}

#[test]
fn a_long_prompt_that_just_fits_is_not_refused() {
    let swallows = |normalized| {
        let token = json!({"content": "<new>", "lstrip": true, "normalized": normalized});
        json!({SETTINGS: {"added_tokens_decoder": {"900": token}}})
    };
    let spaces = " ".repeat(300_000) + "<new>";
    for (base, changes, text) in [
        ("wordpiece", json!({}), ("a".repeat(150) + " ").repeat(2000)),
        ("bytes", swallows(false), spaces.clone()),
        ("bytes", swallows(true), spaces),
        ("unigram", json!({}), "🙂".repeat(80_000)),
    ] {
        let tokenizer = load(base, &changes).unwrap();
        let all = tokenizer.encode(&text, true).unwrap();
        assert_eq!(
            tokenizer
                .encode_prompt(&text, &[], true, all.len())
                .unwrap(),
            all
        );
        let error = tokenizer
            .encode_prompt(&text, &[], true, all.len() - 1)
            .unwrap_err();
        assert!(matches!(error, Error::ContextFull { needed, .. } if needed == all.len()));
    }
}
