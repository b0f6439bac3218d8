//! What `tokenizer.json` holds, and the same from the plain vocabulary files.

use super::special::Token;
use crate::files::File;
use crate::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::Vocab;

/// A tokenizer as data. Its small parts stay JSON until they have been checked.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Definition {
    pub(super) version: Option<String>,
    pub(super) added_tokens: Vec<Token>,
    pub(super) normalizer: Value,
    pub(super) pre_tokenizer: Value,
    pub(super) model: ModelDefinition,
    pub(super) post_processor: Value,
    pub(super) decoder: Value,
    pub(super) truncation: Value,
    pub(super) padding: Value,
}

/// The fields of all four kinds of model.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ModelDefinition {
    #[serde(rename = "type")]
    pub(super) kind: Option<Kind>,
    pub(super) vocab: Option<Vocabulary>,
    pub(super) merges: Option<Merges>,
    pub(super) unk_token: Option<String>,
    pub(super) unk_id: Option<usize>,
    pub(super) continuing_subword_prefix: Option<String>,
    pub(super) end_of_word_suffix: Option<String>,
    pub(super) max_input_chars_per_word: Option<usize>,
    pub(super) dropout: Option<f32>,
    pub(super) fuse_unk: Option<bool>,
    pub(super) byte_fallback: Option<bool>,
    pub(super) ignore_merges: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub(super) enum Kind {
    #[serde(rename = "BPE")]
    Bpe,
    Unigram,
    WordLevel,
    WordPiece,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`vocab` must give each token an id or a score")]
pub(super) enum Vocabulary {
    Ids(Vocab),
    Scores(Vec<(String, f64)>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`merges` must hold pairs of tokens")]
pub(super) enum Merges {
    Pairs(Vec<(String, String)>),
    Lines(Vec<String>),
}

impl Definition {
    pub(super) fn parse(text: &str) -> tokenizers::Result<Self> {
        let definition: Self = serde_json::from_str(text)?;
        match &definition.version {
            Some(version) if version != "1.0" => Err(format!("`version` is {version}").into()),
            _ => Ok(definition),
        }
    }

    /// From `vocab.txt`, where a token's id is the number of its line.
    pub(super) fn from_word_pieces(file: &File<'_>) -> Result<Self> {
        let vocab = file
            .text()?
            .lines()
            .map(|it| it.trim_end().into())
            .zip(0..)
            .collect();
        Ok(Self::of(Vocabulary::Ids(vocab), None))
    }

    /// From `vocab.json` and `merges.txt`.
    pub(super) fn from_merges(vocab: &File<'_>, merges: &File<'_>) -> Result<Self> {
        let invalid = |error| Error::file(&vocab.path, format!("it is no vocabulary: {error}"));
        let ids = serde_json::from_str(&vocab.text()?).map_err(invalid)?;
        let lines = Merges::Lines(merges.text()?.lines().map(String::from).collect());
        let pairs = lines
            .into_pairs()
            .map_err(|error| Error::file(&merges.path, error))?;
        Ok(Self::of(Vocabulary::Ids(ids), Some(Merges::Pairs(pairs))))
    }

    pub(super) fn of(vocab: Vocabulary, merges: Option<Merges>) -> Self {
        let model = ModelDefinition {
            vocab: Some(vocab),
            merges,
            ..Default::default()
        };
        Self {
            model,
            ..Self::default()
        }
    }
}

impl ModelDefinition {
    /// Old files name no type, and are known by their fields.
    pub(super) fn kind(&self) -> Kind {
        self.kind.unwrap_or(match self {
            Self {
                merges: Some(_), ..
            } => Kind::Bpe,
            Self {
                vocab: Some(Vocabulary::Scores(_)),
                ..
            } => Kind::Unigram,
            Self {
                max_input_chars_per_word: Some(_),
                ..
            } => Kind::WordPiece,
            _ => Kind::WordLevel,
        })
    }
}

impl Vocabulary {
    /// The number of bytes in the longest token, and one more than the largest id.
    pub(super) fn extent(&self) -> (usize, usize) {
        let (longest, size) = match self {
            Self::Ids(ids) => (
                ids.keys().map(String::len).max(),
                ids.values().max().map(|&id| id as usize + 1),
            ),
            Self::Scores(scores) => (scores.iter().map(|it| it.0.len()).max(), Some(scores.len())),
        };
        (longest.unwrap_or(0), size.unwrap_or(0))
    }
}

impl Merges {
    pub(super) fn into_pairs(self) -> tokenizers::Result<Vec<(String, String)>> {
        let lines = match self {
            Self::Pairs(pairs) => return Ok(pairs),
            Self::Lines(lines) => lines,
        };
        let pair = |(line, number): (&String, usize)| match line.split_once(' ') {
            Some((left, right)) if !right.contains(' ') => Ok((left.into(), right.into())),
            _ => Err(format!("line {number} of the merges is not two tokens").into()),
        };
        let is_merge = |line: &str| !line.is_empty() && !line.starts_with("#version");
        lines
            .iter()
            .zip(1..)
            .filter(|(line, _)| is_merge(line))
            .map(pair)
            .collect()
    }
}
