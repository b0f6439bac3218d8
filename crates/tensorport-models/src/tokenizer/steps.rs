//! The steps of a normalizer, a pre-tokenizer or a decoder, as `tokenizer.json` writes them.

use serde::Deserialize;
use serde_json::{Value, json};

/// The steps of one part of a tokenizer, with any `Sequence` under the key `list` flattened.
pub(super) fn steps<'a>(part: &'a Value, list: &str) -> tokenizers::Result<Vec<&'a Value>> {
    match (part, &part[list]) {
        (Value::Null, _) => Ok(Vec::new()),
        (_, Value::Array(parts)) => {
            let nested = parts.iter().map(|part| steps(part, list));
            Ok(nested.collect::<tokenizers::Result<Vec<_>>>()?.concat())
        }
        (Value::Object(_), _) => Ok(vec![part]),
        _ => Err(format!("one of its {list} is not an object").into()),
    }
}

/// One step as the tokenizers crate's type.
pub(super) fn parse_step<'a, T: Deserialize<'a>>(step: &'a Value) -> tokenizers::Result<T> {
    Ok(T::deserialize(step).map_err(|error| format!("its step {}: {error}", step["type"]))?)
}

pub(super) fn byte_level(add_prefix_space: bool, use_regex: bool) -> Value {
    json!({
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": true,
        "use_regex": use_regex,
    })
}

/// The pre-tokenizer that makes a word of each match of `regex`.
pub(super) fn isolate(regex: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": false})
}

pub(super) fn metaspace(scheme: &str, split: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split})
}

/// `kind` is `String` or `Regex`.
pub(super) fn replace(kind: &str, pattern: &str, content: &str) -> Value {
    json!({"type": "Replace", "pattern": {kind: pattern}, "content": content})
}

/// The decoder of SentencePiece's pieces.
pub(super) fn piece_decoder(byte_fallback: bool, strips_first_space: bool) -> Value {
    json!({"decoders": [
        replace("String", "▁", " "),
        byte_fallback.then(|| json!({"type": "ByteFallback"})),
        {"type": "Fuse"},
        strips_first_space.then(|| json!({"type": "Strip", "content": " ", "start": 1, "stop": 0})),
    ]})
}
