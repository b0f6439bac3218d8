//! A tokenizer from a GGUF file.

use super::keys;
use super::pre::PreTokenizer;
use super::special::{
    END_OR_TAG, END_ROLES, END_SPELLINGS, INFILL_SPELLINGS, PHI3_NAMES, PHI3_UNSTRIPPED,
};
use crate::Result;
use crate::tokenizer::added::AddedTokens;
use crate::tokenizer::bpe::Bpe;
use crate::tokenizer::decoder::{Decoder, in_byte_alphabet};
use crate::tokenizer::encoder::Encoder;
use crate::tokenizer::frame::Frame;
use crate::tokenizer::model::{LONGEST_TOKEN, Model};
use crate::tokenizer::normalizer::Normalizer;
use crate::tokenizer::parts::{Parts, invalid};
use crate::tokenizer::sentencepiece::{BYTE, CONTROL, NORMAL, UNKNOWN, USER_DEFINED};
use crate::tokenizer::steps::{byte_level, piece_decoder, replace};
use crate::tokenizer::token_list::TokenList;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tensorport_gguf::{FromValue, Gguf, Strings};
use tokenizers::AddedToken;

/// What [`keys::MODEL`] decides.
struct Scheme {
    bpe: Bpe,
    is_byte_level: bool,
    /// Unless the file says.
    adds_bos: bool,
    normalizer: Value,
    pre_tokenizer: Value,
    decoder: Value,
}

pub(in crate::tokenizer) fn read(gguf: &Gguf<'_>) -> Result<Parts> {
    let scheme = match gguf.require(keys::MODEL)? {
        "gpt2" => byte_pairs(gguf)?,
        "llama" => sentencepiece(gguf)?,
        other => return Err(unsupported(gguf, keys::MODEL, other, &["gpt2", "llama"])),
    };
    let tokens = &scheme.bpe.tokens;
    let role = |name| role(gguf, name, tokens.len());
    let types = token_types(gguf, tokens)?;

    let mut end_tokens = Vec::from_iter(END_SPELLINGS.iter().filter_map(|it| tokens.id(it)));
    end_tokens.extend(
        tokens
            .id(END_OR_TAG)
            .filter(|&id| types[id as usize] == CONTROL),
    );
    for name in END_ROLES {
        end_tokens.extend(role(name)?);
    }
    let mut special_tokens_map = BTreeMap::new();
    for (variable, name) in keys::ROLES {
        let spelling = role(name)?.and_then(|id| tokens.get(id));
        special_tokens_map.extend(spelling.map(|it| (variable.into(), it.into())));
    }
    let added_if = |key, default, name| -> Result<Option<u32>> {
        let missing = || {
            gguf.key_error(&keys::token_id(name), "must be a token's id")
                .into()
        };
        match gguf.get(key)?.unwrap_or(default) {
            true => role(name)?.map(Some).ok_or_else(missing),
            false => Ok(None),
        }
    };
    let bos = added_if(keys::ADD_BOS, scheme.adds_bos, "bos")?;
    let frame = Frame {
        before: Vec::from_iter(bos),
        after: Vec::from_iter(added_if(keys::ADD_EOS, false, "eos")?),
        has_token_types: false,
    };

    let invalid = |error| invalid(gguf.path(), error);
    let (added, vocabulary_size) = (added_tokens(gguf, tokens, &types)?, tokens.len());
    let added_spellings = spellings(tokens, &types, scheme.is_byte_level);
    let normalizer = Normalizer::new(&scheme.normalizer, false).map_err(invalid)?;
    let model = Model::of_gguf(scheme.bpe);
    let encoder = Encoder::new(added, normalizer, &scheme.pre_tokenizer, model, false);
    Ok(Parts {
        path: gguf.path().into(),
        encoder: encoder.map_err(invalid)?,
        decoder: Decoder::new(&scheme.decoder, false).map_err(invalid)?,
        frame,
        added_spellings,
        infilling: None,
        vocabulary_size,
        special_tokens_map,
        dialogue_start: bos,
        end_tokens,
        model_max_length: None,
        truncates_left: false,
        pads_left: false,
    })
}

fn byte_pairs(gguf: &Gguf<'_>) -> Result<Scheme> {
    let name = gguf.get(keys::PRE)?.filter(|it: &&str| !it.is_empty());
    let name = name.unwrap_or_else(|| {
        let path = gguf.path().display();
        log::warn!("{path} names no pre-tokenizer, so its answers may be worse; convert it again");
        "default"
    });
    let pre = PreTokenizer::named(name)
        .ok_or_else(|| unsupported(gguf, keys::PRE, name, &PreTokenizer::all_names()))?;
    let merges = gguf.require::<&Strings>(keys::MERGES)?.iter();
    let merges = merges.map(String::from_utf8_lossy);
    let bpe = Bpe::with_merges(token_list(gguf)?, merges, pre.ignore_merges);
    Ok(Scheme {
        bpe: bpe.map_err(|error| gguf.key_error(keys::MERGES, error.to_string()))?,
        is_byte_level: true,
        adds_bos: pre.ignore_merges,
        normalizer: Value::Null,
        pre_tokenizer: pre.definition(),
        decoder: byte_level(false, false),
    })
}

fn sentencepiece(gguf: &Gguf<'_>) -> Result<Scheme> {
    let tokens = token_list(gguf)?;
    let scores = per_token(gguf, keys::SCORES, &tokens, 0.0)?;
    let unknown = role(gguf, "unknown", tokens.len())?;
    let has_prefix = gguf.get(keys::ADD_SPACE)?.unwrap_or(true);
    Ok(Scheme {
        bpe: Bpe::with_scores(tokens, scores, unknown),
        is_byte_level: false,
        adds_bos: true,
        normalizer: json!({"normalizers": [
            has_prefix.then(|| json!({"type": "Prepend", "prepend": "▁"})),
            replace("String", " ", "▁"),
        ]}),
        pre_tokenizer: Value::Null,
        decoder: piece_decoder(true, has_prefix),
    })
}

fn token_list(gguf: &Gguf<'_>) -> Result<TokenList> {
    let tokens: &Strings = gguf.require(keys::TOKENS)?;
    let reason = match tokens.iter().map(<[u8]>::len).max() {
        None => "is empty".into(),
        Some(..=LONGEST_TOKEN) => {
            return Ok(TokenList::new(tokens.iter().map(String::from_utf8_lossy)));
        }
        Some(_) => format!("has a token of more than {LONGEST_TOKEN} bytes"),
    };
    Err(gguf.key_error(keys::TOKENS, reason).into())
}

/// An array with a value for each token, which is `default` for all if the file has none.
fn per_token<T>(gguf: &Gguf<'_>, key: &str, tokens: &TokenList, default: T) -> Result<Vec<T>>
where
    T: Clone + for<'a> FromValue<'a>,
{
    let count = tokens.len();
    let values = gguf.get(key)?.unwrap_or_else(|| vec![default; count]);
    if values.len() < count {
        let reason = format!("has {} values for {count} tokens", values.len());
        return Err(gguf.key_error(key, reason).into());
    }
    Ok(values)
}

fn token_types(gguf: &Gguf<'_>, tokens: &TokenList) -> Result<Vec<i32>> {
    let mut types = per_token(gguf, keys::TYPES, tokens, NORMAL)?;
    let controls = END_SPELLINGS.iter().chain(&INFILL_SPELLINGS);
    for id in controls.filter_map(|it| tokens.id(it)) {
        types[id as usize] = CONTROL;
    }
    if let Some(id) = tokens
        .id(END_OR_TAG)
        .filter(|&id| types[id as usize] != CONTROL)
    {
        let is_end = role(gguf, "eos", tokens.len())? == Some(id);
        types[id as usize] = if is_end { CONTROL } else { USER_DEFINED };
    }
    Ok(types)
}

/// The id of a role's token. Converters have written -1 for none, and ids past the vocabulary.
fn role(gguf: &Gguf<'_>, name: &str, count: usize) -> Result<Option<u32>> {
    let usual = match (gguf.require(keys::MODEL)?, name) {
        ("llama", "unknown") => Some(0),
        ("llama", "bos") => Some(1),
        ("llama", "eos") => Some(2),
        _ => None,
    };
    let mut ids = gguf
        .get::<i64>(&keys::token_id(name))?
        .into_iter()
        .chain(usual);
    Ok(ids
        .find(|id| (0..count as i64).contains(id))
        .map(|id| id as u32))
}

fn added_tokens(gguf: &Gguf<'_>, tokens: &TokenList, types: &[i32]) -> Result<AddedTokens> {
    let name = gguf
        .get::<&str>(keys::NAME)?
        .unwrap_or_default()
        .to_lowercase();
    let is_phi3 = PHI3_NAMES.iter().any(|it| name.contains(it));
    let mut added = AddedTokens::default();
    added.strips_ascii = true;
    for ((id, spelling), &kind) in (0..).zip(tokens.iter()).zip(types) {
        if matches!(kind, UNKNOWN | CONTROL | USER_DEFINED) && !spelling.is_empty() {
            let token = AddedToken::from(spelling, kind != USER_DEFINED).normalized(false);
            added.insert(
                id,
                token.rstrip(is_phi3 && !PHI3_UNSTRIPPED.contains(&spelling)),
            );
        }
    }
    Ok(added)
}

/// What the decoder gets for the tokens that it cannot take as they are spelled.
fn spellings(tokens: &TokenList, types: &[i32], is_byte_level: bool) -> BTreeMap<u32, String> {
    let spelling = |((id, token), &kind): ((u32, &str), _)| match kind {
        USER_DEFINED if is_byte_level => Some((id, in_byte_alphabet(token))),
        NORMAL | UNKNOWN | CONTROL | USER_DEFINED | BYTE => None,
        _ => Some((id, String::new())),
    };
    (0..)
        .zip(tokens.iter())
        .zip(types)
        .filter_map(spelling)
        .collect()
}

fn unsupported(gguf: &Gguf<'_>, key: &str, name: &str, supported: &[&str]) -> crate::Error {
    let supported = supported.join(", ");
    let reason = format!("is {name:?}, which is not supported; it must be one of {supported}");
    gguf.key_error(key, reason).into()
}
