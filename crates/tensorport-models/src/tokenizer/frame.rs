//! The special tokens that go around a text.

use super::steps::{parse_step, steps};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use tokenizers::Result;
use tokenizers::processors::template::{Piece, Sequence};

#[derive(Default)]
pub(super) struct Frame {
    pub(super) before: Vec<u32>,
    pub(super) after: Vec<u32>,
    /// Whether any token's type is other than 0.
    pub(super) has_token_types: bool,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum PostProcessor {
    #[serde(rename = "BertProcessing", alias = "RobertaProcessing")]
    Pair {
        cls: (String, u32),
        sep: (String, u32),
    },
    #[serde(rename = "TemplateProcessing")]
    Template {
        single: Vec<Piece>,
        special_tokens: BTreeMap<String, SpecialToken>,
    },
    /// It changes only offsets.
    ByteLevel,
}

#[derive(Deserialize)]
struct SpecialToken {
    ids: Vec<u32>,
}

impl Frame {
    /// What a `post_processor` does to a single text.
    pub(super) fn new(definition: &Value) -> Result<Self> {
        let mut frames = Vec::new();
        for step in steps(definition, "processors")? {
            match parse_step(step)? {
                PostProcessor::Pair { cls, sep } => {
                    frames.push(Self {
                        before: vec![cls.1],
                        after: vec![sep.1],
                        ..Self::default()
                    });
                }
                PostProcessor::Template {
                    single,
                    special_tokens,
                } => {
                    frames.push(Self::of_template(&single, &special_tokens)?);
                }
                PostProcessor::ByteLevel => {}
            }
        }
        if frames.len() > 1 {
            return Err("a `post_processor` with several templates is not supported".into());
        }
        Ok(frames.pop().unwrap_or_default())
    }

    fn of_template(pieces: &[Piece], tokens: &BTreeMap<String, SpecialToken>) -> Result<Self> {
        let (mut frame, mut texts) = (Self::default(), Vec::new());
        for piece in pieces {
            let (Piece::Sequence { type_id, .. } | Piece::SpecialToken { type_id, .. }) = piece;
            frame.has_token_types |= *type_id != 0;
            match piece {
                Piece::Sequence { id, .. } => texts.push(id),
                Piece::SpecialToken { id, .. } => {
                    let absent = || format!("`post_processor.special_tokens` lacks {id:?}");
                    let side = if texts.is_empty() {
                        &mut frame.before
                    } else {
                        &mut frame.after
                    };
                    side.extend(&tokens.get(id).ok_or_else(absent)?.ids);
                }
            }
        }
        match texts[..] {
            [Sequence::A] => Ok(frame),
            _ => Err("`post_processor.single` must hold the sequence A once".into()),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.before.len() + self.after.len()
    }

    pub(super) fn around(&self, ids: &[u32]) -> Vec<u32> {
        [&self.before, ids, &self.after].concat()
    }
}
