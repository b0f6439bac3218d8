//! A folder's tokenizer as the keys of a GGUF file.

use super::keys;
use super::pre::PreTokenizer;
use super::special::{END_OR_TAG, END_SPELLINGS, PHI3_NAMES, PHI3_UNSTRIPPED};
use crate::tokenizer::bpe::byte_token;
use crate::tokenizer::definition::{Definition, Kind, Merges};
use crate::tokenizer::encoder::{Content, NO_LITERAL};
use crate::tokenizer::load;
use crate::tokenizer::model::Model;
use crate::tokenizer::parts::{Parts, invalid};
use crate::tokenizer::sentencepiece::{
    BYTE, CONTROL, ModelProto, NORMAL, UNKNOWN, UNUSED, USER_DEFINED,
};
use crate::tokenizer::steps::steps;
use crate::{Error, ModelFiles, Result};
use std::collections::BTreeMap;
use tensorport_gguf::{Strings, Value};

type Metadata = Vec<(String, Value)>;

/// The keys for a model with `size` embeddings. `parts` were loaded from `files`.
pub(crate) fn write(
    files: &ModelFiles<'_>,
    parts: &Parts,
    size: usize,
    end_tokens: &[u32],
) -> Result<Metadata> {
    let (mut definition, saved_pre_tokenizer) = load::definition(files)?;
    if definition.model.kind() != Kind::Bpe {
        return Err(refusal(parts, "its model is not BPE"));
    }
    if parts.encoder.model.size > size {
        return Err(refusal(
            parts,
            &format!("it has more tokens than the model's {size}"),
        ));
    }
    let merges = definition
        .model
        .merges
        .take()
        .map(Merges::into_pairs)
        .transpose();
    let merges = merges
        .map_err(|error| invalid(&parts.path, error))?
        .unwrap_or_default();
    let has_pieces = definition.model.byte_fallback == Some(true);
    let mut metadata = match has_pieces {
        true => sentencepiece(parts, scores(files, &parts.encoder.model, &merges, size)?)?,
        false => byte_pairs(parts, &definition, &saved_pre_tokenizer, &merges)?,
    };
    metadata.extend(tokens(parts, size, has_pieces));
    metadata.extend(roles(parts, end_tokens)?);
    Ok(metadata)
}

fn byte_pairs(
    parts: &Parts,
    definition: &Definition,
    saved_pre_tokenizer: &serde_json::Value,
    merges: &[(String, String)],
) -> Result<Metadata> {
    let model = &definition.model;
    let affixes = [&model.continuing_subword_prefix, &model.end_of_word_suffix];
    if affixes.into_iter().flatten().any(|it| !it.is_empty()) {
        return Err(refusal(parts, "its tokens have a prefix or a suffix"));
    }
    // Most text is in NFC already.
    let normalizers = steps(&definition.normalizer, "normalizers").unwrap_or_default();
    if let Some(step) = normalizers.iter().find(|it| it["type"] != "NFC") {
        return Err(refusal(
            parts,
            &format!("it has the normalizer {}", step["type"]),
        ));
    }
    // The model was trained with the saved one, which a class of transformers may simplify.
    let pre = [saved_pre_tokenizer, &definition.pre_tokenizer]
        .into_iter()
        .find_map(|it| PreTokenizer::defined_by(it, model.ignore_merges == Some(true)))
        .ok_or_else(|| refusal(parts, "its pre-tokenizer is none of those that have a name"))?;
    let merges = merges.iter().map(|(left, right)| format!("{left} {right}"));
    Ok(vec![
        (keys::MODEL.into(), "gpt2".into()),
        (keys::PRE.into(), pre.names[0].into()),
        (keys::MERGES.into(), Strings::from_iter(merges).into()),
    ])
}

/// Each token's score: SentencePiece's own, if its file has every token that merges give, and else
/// one that follows the first merge that gives the token.
fn scores(
    files: &ModelFiles<'_>,
    model: &Model,
    merges: &[(String, String)],
    size: usize,
) -> Result<Vec<f32>> {
    let merged = Vec::from_iter(merges.iter().map(|(left, right)| format!("{left}{right}")));
    let file = files.find("tokenizer.model")?;
    let own = file
        .map(|it| ModelProto::read(&it))
        .transpose()?
        .map(ModelProto::scores);
    let own = own.filter(|own| merged.iter().all(|it| own.contains_key(it)));
    let mut scores = vec![-1e9; size];
    for (rank, token) in merged.iter().enumerate().rev() {
        if let Some(id) = model.token_to_id(token) {
            scores[id as usize] = own.as_ref().map_or(-(rank as f32), |own| own[token]);
        }
    }
    Ok(scores)
}

fn sentencepiece(parts: &Parts, scores: Vec<f32>) -> Result<Metadata> {
    let encoder = &parts.encoder;
    let mut metadata: Metadata = vec![
        (keys::MODEL.into(), "llama".into()),
        (keys::PRE.into(), "default".into()),
        (keys::SCORES.into(), scores.into()),
        (keys::ADD_SPACE.into(), adds_space(parts)?.into()),
    ];
    // llama.cpp fails on a model of this name that lacks one of these tokens.
    let mut needed = PHI3_UNSTRIPPED.iter().chain([&END_OR_TAG]);
    if encoder.raw_tokens.strips() && needed.all(|it| encoder.added.id(it).is_some()) {
        metadata.push((keys::NAME.into(), PHI3_NAMES[0].into()));
    }
    Ok(metadata)
}

/// Whether a space goes before a text. Many definitions come to the same, so this tries one text.
fn adds_space(parts: &Parts) -> Result<bool> {
    const TEXT: &str = "Ae\u{301} ﬁ, 12 ";
    let pieces = parts.encoder.split(TEXT, NO_LITERAL);
    let pieces = pieces.map_err(|error| invalid(&parts.path, error))?;
    let words = Vec::from_iter(pieces.iter().map(|it| match &it.content {
        Content::Word { word, .. } => word,
        Content::Added(_) => &TEXT[it.range.clone()],
    }));
    match words.concat().strip_suffix(&TEXT.replace(' ', "▁")) {
        Some(prefix @ ("" | "▁")) => Ok(!prefix.is_empty()),
        _ => Err(refusal(parts, "it changes more of a text than its spaces")),
    }
}

/// Each token with its type. Unused ones stand in for the embeddings that have none.
fn tokens(parts: &Parts, size: usize, has_pieces: bool) -> Metadata {
    let (added, model) = (&parts.encoder.added, &parts.encoder.model);
    let unknown = parts.special_tokens_map.get("unk_token");
    let token = |id: u32| match (added.by_id.get(&id), model.id_to_token(id)) {
        (Some(token), _) if added.is_special(&token.content) => {
            let is_unknown = has_pieces && unknown == Some(&token.content);
            (
                token.content.clone(),
                if is_unknown { UNKNOWN } else { CONTROL },
            )
        }
        // Merges reach Gemma's runs of spaces, and only a normal token's `▁` is read as a space.
        (Some(_), Some(piece)) if has_pieces && piece.contains('▁') => (piece, NORMAL),
        (Some(token), _) => (token.content.clone(), USER_DEFINED),
        (None, Some(piece)) => (piece, NORMAL),
        (None, None) => (format!("[PAD{id}]"), UNUSED),
    };
    let (spellings, mut types): (Vec<_>, Vec<_>) = (0..size as u32).map(token).unzip();
    let bytes = (0..=u8::MAX).filter_map(|byte| model.token_to_id(&byte_token(byte)));
    for id in bytes.filter(|_| has_pieces) {
        types[id as usize] = BYTE;
    }
    vec![
        (keys::TOKENS.into(), Strings::from_iter(spellings).into()),
        (keys::TYPES.into(), types.into()),
    ]
}

/// The special tokens' ids, and which of them go around a text.
fn roles(parts: &Parts, end_tokens: &[u32]) -> Result<Metadata> {
    let (added, frame) = (&parts.encoder.added, &parts.frame);
    let id_of = |variable: &str| added.id(parts.special_tokens_map.get(variable)?);
    let ids = keys::ROLES
        .iter()
        .filter_map(|&(variable, name)| Some((name, id_of(variable)?)));
    let mut ids = BTreeMap::from_iter(ids);
    for (name, around) in [("bos", &frame.before), ("eos", &frame.after)] {
        match around[..] {
            [] => {}
            [id] if *ids.entry(name).or_insert(id) == id => {}
            _ => {
                return Err(refusal(
                    parts,
                    "it adds other tokens to a text than BOS and EOS",
                ));
            }
        }
    }
    for &id in end_tokens {
        let spelling = added.by_id.get(&id).map_or("", |it| &it.content);
        let is_known = END_SPELLINGS.contains(&spelling) && ids.contains_key("eos");
        let has_room = |name| *ids.entry(name).or_insert(id) == id;
        if !is_known && !["eos", "eot", "eom"].into_iter().any(has_room) {
            return Err(refusal(
                parts,
                "it has more than three end tokens of unusual spellings",
            ));
        }
    }
    let ids = ids
        .into_iter()
        .map(|(name, id)| (keys::token_id(name), id.into()));
    let adds = [
        (keys::ADD_BOS, &frame.before),
        (keys::ADD_EOS, &frame.after),
    ];
    let adds = adds.map(|(key, around)| (key.into(), (!around.is_empty()).into()));
    Ok(ids.chain(adds).collect())
}

fn refusal(parts: &Parts, reason: &str) -> Error {
    Error::file(
        &parts.path,
        format!("GGUF cannot hold this tokenizer: {reason}"),
    )
}
