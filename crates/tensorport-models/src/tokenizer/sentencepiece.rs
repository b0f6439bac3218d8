//! SentencePiece's model files, converted as transformers converts them.

use super::class::Class;
use super::definition::{Definition, Kind, Merges, Vocabulary};
use super::model::LONGEST_TOKEN;
use super::settings::flag;
use super::special::{SpecialTokens, Token};
use super::steps::{isolate, metaspace, piece_decoder, replace};
use crate::files::{Config, File};
use crate::{Error, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::json;
use std::collections::{HashMap, HashSet};

/// The fields of `sentencepiece_model.proto` that transformers reads.
#[derive(Message)]
pub(super) struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, required, tag = "2")]
    trainer: TrainerSpec,
    #[prost(message, required, tag = "3")]
    normalizer: NormalizerSpec,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    kind: Option<i32>,
}

// The kinds of piece, which are GGUF's token types too.
pub(super) const NORMAL: i32 = 1;
pub(super) const UNKNOWN: i32 = 2;
pub(super) const CONTROL: i32 = 3;
pub(super) const USER_DEFINED: i32 = 4;
pub(super) const UNUSED: i32 = 5;
pub(super) const BYTE: i32 = 6;

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, optional, tag = "3", default = "1")]
    model_type: Option<i32>,
    #[prost(bool, tag = "35")]
    byte_fallback: bool,
    #[prost(int32, tag = "40")]
    unk_id: i32,
    #[prost(int32, optional, tag = "41", default = "1")]
    bos_id: Option<i32>,
    #[prost(int32, optional, tag = "42", default = "2")]
    eos_id: Option<i32>,
    #[prost(string, optional, tag = "45", default = "<unk>")]
    unk_piece: Option<String>,
    #[prost(string, optional, tag = "46", default = "<s>")]
    bos_piece: Option<String>,
    #[prost(string, optional, tag = "47", default = "</s>")]
    eos_piece: Option<String>,
}

const UNIGRAM: i32 = 1;

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "vec", tag = "2")]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    remove_extra_whitespaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    escape_whitespaces: Option<bool>,
}

impl ModelProto {
    pub(super) fn read(file: &File<'_>) -> Result<Self> {
        let is_short = |piece: &Piece| piece.text.len() <= LONGEST_TOKEN;
        let is_sound = |model: &Self| !model.pieces.is_empty() && model.pieces.iter().all(is_short);
        Self::decode(&*file.bytes()?)
            .ok()
            .filter(is_sound)
            .ok_or_else(|| {
                let reason = "it is no SentencePiece model, and tiktoken's format is not supported";
                Error::file(&file.path, reason)
            })
    }

    /// The tokenizer for `class` to start from. The model's own control tokens join `tokens`.
    pub(super) fn convert(
        mut self,
        class: Class,
        settings: &Config,
        tokens: &mut SpecialTokens,
    ) -> Result<Definition> {
        let own = if self.trainer.model_type() == UNIGRAM {
            Kind::Unigram
        } else {
            Kind::Bpe
        };
        let is_bpe = class.kind().unwrap_or(own) == Kind::Bpe;
        let is_added = |it: &&Piece| {
            it.kind() == CONTROL || it.kind() == USER_DEFINED && is_bpe && class != Class::Backend
        };
        let token = |it: &Piece| Token::new(&it.text, it.kind() == CONTROL).unnormalized();
        tokens.additional = self.pieces.iter().filter(is_added).map(token).collect();

        let mut definition = match class {
            Class::Backend if is_bpe => {
                self.rename(tokens);
                let mut normal: Vec<_> = self.of_kind(NORMAL).collect();
                normal.sort_by(|a, b| (b.score + 0.0).total_cmp(&(a.score + 0.0)));
                self.bpe(&normal)
            }
            _ if is_bpe => self.bpe(&Vec::from_iter(&self.pieces)),
            _ => self.unigram(class, settings, tokens)?,
        };
        let charsmap = BASE64_STANDARD.encode(&self.normalizer.precompiled_charsmap);
        if !charsmap.is_empty() {
            definition.normalizer =
                json!({"type": "Precompiled", "precompiled_charsmap": charsmap});
        }
        if class == Class::Backend {
            self.follow_specs(&mut definition, flag(settings, "legacy", true)?, tokens);
        }
        Ok(definition)
    }

    pub(super) fn scores(self) -> HashMap<String, f32> {
        self.pieces
            .into_iter()
            .map(|it| (it.text, it.score))
            .collect()
    }

    fn of_kind(&self, kind: i32) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().filter(move |it| it.kind() == kind)
    }

    /// Gives a piece the spelling that the settings list for its id, unless another piece has it.
    fn rename(&mut self, tokens: &SpecialTokens) {
        let unlisted = self
            .pieces
            .iter()
            .zip(0..)
            .filter(|it| !tokens.listed.contains_key(&it.1));
        let kept: HashSet<_> = unlisted.map(|it| it.0.text.clone()).collect();
        for (&id, token) in tokens
            .listed
            .iter()
            .filter(|it| !kept.contains(&it.1.content))
        {
            if let Some(piece) = self.pieces.get_mut(id as usize) {
                piece.text.clone_from(&token.content);
            }
        }
    }

    /// A file has no merges: they are the ways to split each `ranked` piece into two others.
    fn bpe(&self, ranked: &[&Piece]) -> Definition {
        let known: HashSet<_> = ranked.iter().map(|it| it.text.as_str()).collect();
        let splits = ranked.iter().flat_map(|Piece { text, .. }| {
            text.char_indices().skip(1).map(|(at, _)| text.split_at(at))
        });
        let merges = splits
            .filter(|(left, right)| known.contains(left) && known.contains(right))
            .map(|(left, right)| (left.into(), right.into()));
        let ids = self
            .pieces
            .iter()
            .map(|it| it.text.clone())
            .zip(0..)
            .collect();
        Definition::of(Vocabulary::Ids(ids), Some(Merges::Pairs(merges.collect())))
    }

    fn unigram(
        &self,
        class: Class,
        settings: &Config,
        tokens: &SpecialTokens,
    ) -> Result<Definition> {
        let pieces = self
            .pieces
            .iter()
            .map(|it| (it.text.clone(), f64::from(it.score)));
        let role = |role| {
            (
                tokens
                    .get(role)
                    .map(|it| it.content.clone())
                    .unwrap_or_default(),
                0.0,
            )
        };
        let scores = match class {
            // fairseq's order.
            Class::XlmRoberta => {
                let first = ["bos_token", "pad_token", "eos_token", "unk_token"].map(role);
                first
                    .into_iter()
                    .chain(pieces.skip(3))
                    .chain([role("mask_token")])
                    .collect()
            }
            Class::T5 => pieces
                .chain(sentinels(settings)?.rev().map(|it| (it, 0.0)))
                .collect(),
            _ => pieces.collect(),
        };
        Ok(Definition::of(Vocabulary::Scores(scores), None))
    }

    /// With no class to decide them, the other parts follow the model's own specifications.
    fn follow_specs(&self, definition: &mut Definition, legacy: bool, tokens: &mut SpecialTokens) {
        let Self {
            trainer,
            normalizer: spec,
            ..
        } = self;
        let (has_prefix, squeezes) = (spec.add_dummy_prefix(), spec.remove_extra_whitespaces());
        definition.normalizer = json!({"normalizers": [
            definition.normalizer,
            squeezes.then(|| replace("Regex", r"\A +| +\z", "")),
            squeezes.then(|| replace("Regex", " {2,}", " ")),
            spec.escape_whitespaces().then(|| replace("String", " ", "▁")),
            (has_prefix && legacy).then(|| replace("Regex", r"\A▁", "▁▁")),
        ]});
        let mut whole: Vec<_> = self.of_kind(USER_DEFINED).map(|it| &it.text).collect();
        whole.sort_by_key(|it| std::cmp::Reverse(it.len()));
        let escape = |text: &&String| -> String {
            text.chars()
                .map(|it| format!(r"\x{{{:x}}}", u32::from(it)))
                .collect()
        };
        let pattern = whole.iter().map(escape).collect::<Vec<_>>().join("|");
        definition.pre_tokenizer = json!({"pretokenizers": [
            has_prefix.then(|| metaspace(if legacy { "always" } else { "first" }, false)),
            (!whole.is_empty()).then(|| isolate(&pattern)),
        ]});
        definition.decoder = piece_decoder(trainer.byte_fallback, has_prefix);

        let model = &mut definition.model;
        model.unk_token = Some(trainer.unk_piece().into());
        model.unk_id = trainer.unk_id.try_into().ok();
        model.byte_fallback = Some(trainer.byte_fallback);
        (model.fuse_unk, model.ignore_merges) = (Some(true), Some(!whole.is_empty()));

        let roles = [
            ("bos_token", trainer.bos_id(), trainer.bos_piece()),
            ("eos_token", trainer.eos_id(), trainer.eos_piece()),
            ("unk_token", trainer.unk_id, trainer.unk_piece()),
        ];
        for (role, _, spelling) in roles.into_iter().filter(|it| it.1 >= 0) {
            tokens.set_default(role, spelling);
        }
        if has_prefix {
            tokens
                .listed
                .values_mut()
                .for_each(|it| *it = it.clone().unnormalized());
        }
    }
}

/// T5's tokens for masked spans.
pub(super) fn sentinels(settings: &Config) -> Result<impl DoubleEndedIterator<Item = String>> {
    let count = settings.get::<u16>("extra_ids")?.unwrap_or(100);
    Ok((0..count).map(|index| format!("<extra_id_{index}>")))
}
