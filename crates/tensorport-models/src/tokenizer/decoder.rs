//! From tokens to text, a token at a time or all at once.
//!
//! Each step passes on what no later token can change, and holds back the rest. So the text is the
//! same however the tokens are divided among calls.

use super::steps::{parse_step, steps};
use serde_json::Value;
use std::mem::take;
use std::sync::Arc;
use tokenizers::{Decoder as _, DecoderWrapper, Result};

/// What `clean_up_tokenization_spaces` takes the spaces out of, in this order.
const CLEAN_UPS: [&str; 10] = [
    " .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're",
];

#[derive(Clone)]
pub(super) struct Decoder(Vec<Transform>);

/// What is passed on of the text that is held back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flush {
    Nothing,
    /// The whole characters in a run of byte tokens, so that later bytes cannot spoil them.
    Characters,
    Everything,
}

#[derive(Clone)]
enum Transform {
    /// With no decoder, spaces go between tokens.
    Join {
        started: bool,
    },
    /// A decoder that maps each token alone, and may treat the first apart.
    Each {
        decoder: Arc<DecoderWrapper>,
        started: bool,
    },
    /// One invalid byte turns a whole run into U+FFFDs, so a run waits for its end.
    ByteFallback {
        run: Vec<u8>,
    },
    ByteLevel {
        unfinished: Vec<u8>,
    },
    /// Drops up to `left` of a character from the start of the text.
    Strip {
        character: char,
        left: usize,
    },
    Replace {
        from: String,
        to: String,
        held: String,
    },
    /// A decoder that needs all the tokens, which are one string if `fused`.
    Whole {
        decoder: Arc<DecoderWrapper>,
        fused: bool,
        held: Vec<String>,
    },
}

impl Decoder {
    pub(super) fn new(definition: &Value, cleans_up: bool) -> Result<Self> {
        let replace = |from: &str, to: &str| Transform::Replace {
            from: from.into(),
            to: to.into(),
            held: String::new(),
        };
        let mut chain = Vec::from_iter(
            definition
                .is_null()
                .then_some(Transform::Join { started: false }),
        );
        // Once tokens are fused, a step's inputs are fragments of one string.
        let mut fused = false;
        for step in steps(definition, "decoders")? {
            let pattern = step["pattern"]["String"]
                .as_str()
                .filter(|it| !it.is_empty());
            chain.push(match (parse_step(step)?, fused, pattern) {
                (DecoderWrapper::Fuse(_), ..) => {
                    fused = true;
                    continue;
                }
                (DecoderWrapper::Strip(strip), ..) if strip.stop > 0 => {
                    return Err("a `Strip` decoder with a `stop` is not supported".into());
                }
                (DecoderWrapper::Strip(strip), true, _) => Transform::Strip {
                    character: strip.content,
                    left: strip.start,
                },
                (DecoderWrapper::Replace(step), true, Some(from)) => replace(from, &step.content),
                (DecoderWrapper::ByteFallback(_), false, _) => {
                    Transform::ByteFallback { run: Vec::new() }
                }
                (DecoderWrapper::ByteLevel(_), false, _) => {
                    fused = true;
                    Transform::ByteLevel {
                        unfinished: Vec::new(),
                    }
                }
                (
                    decoder @ (DecoderWrapper::Metaspace(_)
                    | DecoderWrapper::Replace(_)
                    | DecoderWrapper::Strip(_)
                    | DecoderWrapper::WordPiece(_)),
                    false,
                    _,
                ) => Transform::Each {
                    decoder: Arc::new(decoder),
                    started: false,
                },
                (decoder, ..) => Transform::Whole {
                    decoder: Arc::new(decoder),
                    fused,
                    held: Vec::new(),
                },
            });
        }
        chain.extend(
            CLEAN_UPS
                .iter()
                .filter(|_| cleans_up)
                .map(|from| replace(from, from.trim())),
        );
        Ok(Self(chain))
    }

    /// The text that `tokens` settle.
    pub(super) fn feed(&mut self, tokens: Vec<String>, flush: Flush) -> String {
        self.0
            .iter_mut()
            .fold(tokens, |tokens, step| step.feed(tokens, flush))
            .concat()
    }
}

impl Transform {
    fn feed(&mut self, mut tokens: Vec<String>, flush: Flush) -> Vec<String> {
        let is_end = flush == Flush::Everything;
        // None of the crate's decoders ever gives an error.
        let decode =
            |decoder: &DecoderWrapper, tokens| decoder.decode_chain(tokens).unwrap_or_default();
        match self {
            Self::Join { started } => {
                for token in &mut tokens {
                    if std::mem::replace(started, true) {
                        token.insert(0, ' ');
                    }
                }
                tokens
            }
            Self::Each { decoder, started } => {
                // An empty token stands in for those that came before.
                let earlier = usize::from(*started);
                *started |= !tokens.is_empty();
                tokens.splice(..0, vec![String::new(); earlier]);
                decode(decoder, tokens).into_iter().skip(earlier).collect()
            }
            Self::ByteFallback { run } => byte_fallback(run, tokens, flush),
            Self::ByteLevel { unfinished } => {
                let mut bytes = take(unfinished);
                for token in tokens {
                    let mapped: Option<Vec<u8>> = token.chars().map(byte_of).collect();
                    bytes.extend(mapped.unwrap_or(token.into()));
                }
                let last = bytes
                    .utf8_chunks()
                    .last()
                    .map_or(&[][..], |it| it.invalid());
                if !is_end && str::from_utf8(last).is_err_and(|it| it.error_len().is_none()) {
                    *unfinished = bytes.split_off(bytes.len() - last.len());
                }
                vec![String::from_utf8_lossy(&bytes).into()]
            }
            Self::Strip { character, left } => {
                let text = tokens.concat();
                let count = text
                    .chars()
                    .take(*left)
                    .take_while(|it| it == character)
                    .count();
                let rest = &text[count * character.len_utf8()..];
                *left = if rest.is_empty() { *left - count } else { 0 };
                vec![rest.into()]
            }
            Self::Replace { from, to, held } => {
                let mut text = take(held) + &tokens.concat();
                let matched = text
                    .match_indices(&**from)
                    .last()
                    .map_or(0, |it| it.0 + from.len());
                let mut starts = matched.max(text.len().saturating_sub(from.len()))..text.len();
                let begins_match =
                    |&at: &usize| text.get(at..).is_some_and(|it| from.starts_with(it));
                if let Some(at) = starts.find(begins_match).filter(|_| !is_end) {
                    *held = text.split_off(at);
                }
                vec![text.replace(&**from, to)]
            }
            Self::Whole {
                decoder,
                fused,
                held,
            } => {
                held.append(&mut tokens);
                if !is_end || held.is_empty() {
                    return Vec::new();
                }
                let all = take(held);
                decode(decoder, if *fused { vec![all.concat()] } else { all })
            }
        }
    }
}

fn byte_fallback(run: &mut Vec<u8>, tokens: Vec<String>, flush: Flush) -> Vec<String> {
    let text = |run: Vec<u8>| match String::from_utf8(run) {
        Ok(text) if text.is_empty() => Vec::new(),
        Ok(text) => vec![text],
        Err(error) => vec![char::REPLACEMENT_CHARACTER.into(); error.as_bytes().len()],
    };
    let mut settled = Vec::new();
    for token in tokens {
        let digits = token
            .strip_prefix("<0x")
            .and_then(|it| it.strip_suffix('>'));
        match digits
            .filter(|it| it.len() == 2)
            .and_then(|it| u8::from_str_radix(it, 16).ok())
        {
            Some(byte) => run.push(byte),
            None => settled.extend(text(take(run)).into_iter().chain([token])),
        }
    }
    let count = match flush {
        Flush::Nothing => 0,
        Flush::Characters => run.utf8_chunks().next().map_or(0, |it| it.valid().len()),
        Flush::Everything => run.len(),
    };
    settled.extend(text(run.drain(..count).collect()));
    settled
}

/// GPT-2's alphabet: a printable byte stands for itself, and the others follow from U+0100.
fn byte_of(character: char) -> Option<u8> {
    match u32::from(character) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7F) as u8),
        0x143 => Some(0xAD),
        _ => None,
    }
}

/// `text` as a byte-level token spells it.
pub(super) fn in_byte_alphabet(text: &str) -> String {
    let character = |byte| ('!'..='\u{143}').find(|&it| byte_of(it) == Some(byte));
    text.bytes().filter_map(character).collect()
}
