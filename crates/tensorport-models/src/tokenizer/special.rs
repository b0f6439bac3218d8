//! The special and added tokens that a tokenizer's settings name.

use crate::files::Config;
use crate::{ModelFiles, Result};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};
use tokenizers::AddedToken;

/// The roles that every tokenizer knows, in the order in which new tokens get their ids.
const ROLES: [&str; 7] = [
    "bos_token",
    "eos_token",
    "unk_token",
    "sep_token",
    "pad_token",
    "cls_token",
    "mask_token",
];
const EXTRA: &str = "extra_special_tokens";
const ADDITIONAL: &str = "additional_special_tokens";

/// An added token, as any of the files may write it.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Token {
    pub(super) content: String,
    /// It only orders the tokens: the vocabulary decides their ids.
    #[serde(default)]
    id: u32,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    #[serde(default)]
    special: bool,
    normalized: Option<bool>,
    /// Whether it was written as a spelling alone.
    #[serde(skip)]
    is_bare: bool,
}

impl Token {
    pub(super) fn new(content: &str, special: bool) -> Self {
        Self {
            content: content.into(),
            special,
            is_bare: true,
            ..Self::default()
        }
    }

    /// A token that is sought in the text as it was written.
    pub(super) fn unnormalized(self) -> Self {
        Self {
            normalized: Some(false),
            ..self
        }
    }

    /// A spelling or an object, found under `key`.
    fn read(file: &Config, key: &str, value: &Value) -> Result<Self> {
        let invalid = |error| file.error(key, format!("is invalid: {error}"));
        match value {
            Value::String(content) => Ok(Self::new(content, true)),
            _ => Self::deserialize(value).map_err(invalid),
        }
    }

    pub(super) fn resolve(&self) -> AddedToken {
        let Self {
            single_word,
            lstrip,
            rstrip,
            special,
            ..
        } = *self;
        let (content, normalized) = (self.content.clone(), self.normalized.unwrap_or(!special));
        AddedToken {
            content,
            single_word,
            lstrip,
            rstrip,
            normalized,
            special,
        }
    }
}

#[derive(Default)]
pub(super) struct SpecialTokens {
    /// Tokens by their roles. A role that is set to null takes no default.
    named: Vec<(String, Option<Token>)>,
    extra: Option<Vec<Token>>,
    /// The older list, which counts only where `extra` is absent.
    pub(super) additional: Vec<Token>,
    /// Every token that a file lists with an id.
    pub(super) listed: BTreeMap<u32, Token>,
}

impl SpecialTokens {
    /// `settings` is `tokenizer_config.json`. The other files count only if it lacks
    /// `added_tokens_decoder`.
    pub(super) fn read(files: &ModelFiles<'_>, settings: &Config, saved: &[Token]) -> Result<Self> {
        let mut tokens = Self::default();
        tokens.merge(settings, false)?;
        let is_empty = |it: &Value| it.as_object().is_none_or(|it| it.is_empty());
        let has_extra = tokens.extra.as_ref().is_some_and(|it| !it.is_empty());
        if settings.root().get(ADDITIONAL).is_some()
            && !has_extra
            && is_empty(&settings.root()[EXTRA])
        {
            tokens.extra = Some(std::mem::take(&mut tokens.additional));
        }
        if let Some(listed) = settings.get("added_tokens_decoder")? {
            return Ok(Self { listed, ..tokens });
        }
        let map = super::settings::read(files, "special_tokens_map.json")?;
        tokens.merge(&map, true)?;
        let named = ROLES
            .into_iter()
            .filter_map(|role| Some((role, tokens.get(role)?)));
        let known = named.chain(tokens.extra.iter().flatten().map(|token| (EXTRA, token)));
        // transformers has not yet read the objects of `tokenizer_config.json` at this point.
        let known = known.filter(|(key, token)| token.is_bare || map.value(key).is_some());
        let known: HashSet<_> = known.map(|(_, token)| token.content.clone()).collect();
        let added = super::settings::read(files, "added_tokens.json")?;
        for (content, id) in added.root().as_object().into_iter().flatten() {
            let id = u32::deserialize(id).map_err(|_| added.error(content, "has no id"))?;
            let special = known.contains(content);
            tokens.listed.insert(
                id,
                Token {
                    normalized: Some(!special),
                    ..Token::new(content, special)
                },
            );
        }
        tokens
            .listed
            .extend(saved.iter().map(|token| (token.id, token.clone())));
        Ok(tokens)
    }

    /// Takes the roles and lists of one file. `is_map` marks `special_tokens_map.json`.
    fn merge(&mut self, file: &Config, is_map: bool) -> Result<()> {
        for (key, value) in file.root().as_object().into_iter().flatten() {
            let read = |value| Token::read(file, key, value);
            let list = |values: &[Value]| -> Result<Vec<_>> {
                values
                    .iter()
                    .map(|value| Token::read(file, key, value))
                    .collect()
            };
            let is_token = value.is_string() || value.get("content").is_some();
            match (key.as_str(), value) {
                (EXTRA, Value::Object(roles)) => {
                    for (role, value) in roles {
                        self.set(role, Some(read(value)?));
                    }
                }
                (EXTRA, Value::Array(values)) => {
                    let mark = |token: Token| Token {
                        special: token.special || is_map,
                        ..token
                    };
                    self.extra
                        .get_or_insert_default()
                        .extend(list(values)?.into_iter().map(mark));
                }
                (ADDITIONAL, Value::Array(values)) => self.additional = list(values)?,
                (EXTRA, Value::Null) => _ = self.extra.get_or_insert_default(),
                (ADDITIONAL, Value::Null) => {}
                (EXTRA | ADDITIONAL, _) => return Err(file.error(key, "must be a list of tokens")),
                (role, Value::Null) if ROLES.contains(&role) => self.set(role, None),
                (role, _) if ROLES.contains(&role) => self.set(role, Some(read(value)?)),
                (role, _) if role.ends_with("_token") && is_token && self.get(role).is_none() => {
                    self.set(role, Some(read(value)?));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn set(&mut self, role: &str, token: Option<Token>) {
        self.named.retain(|it| it.0 != role);
        self.named.push((role.into(), token));
        self.named.sort_by_key(|it| {
            ROLES
                .iter()
                .position(|&role| role == it.0)
                .unwrap_or(usize::MAX)
        });
    }

    /// Fills a role that no file has set. An empty spelling leaves it without a token.
    pub(super) fn set_default(&mut self, role: &str, spelling: &str) {
        if self.named.iter().all(|it| it.0 != role) {
            self.set(
                role,
                (!spelling.is_empty()).then(|| Token::new(spelling, true)),
            );
        }
    }

    /// Lets a role's token swallow the spaces before it, unless a file gave it flags of its own.
    pub(super) fn lstrip(&mut self, role: &str) {
        if let Some(token) = self.get(role).filter(|it| it.is_bare) {
            self.set(
                role,
                Some(Token {
                    lstrip: true,
                    ..token.clone()
                }),
            );
        }
    }

    pub(super) fn get(&self, role: &str) -> Option<&Token> {
        self.named().find(|it| it.0 == role).map(|it| it.1)
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (&str, &Token)> {
        self.named
            .iter()
            .filter_map(|(role, token)| Some((role.as_str(), token.as_ref()?)))
    }

    /// The tokens with a role, then the extra ones.
    pub(super) fn all(&self) -> impl Iterator<Item = &Token> {
        self.named()
            .map(|it| it.1)
            .chain(self.extra.as_ref().unwrap_or(&self.additional))
    }

    /// What transformers adds to a tokenizer that has the `present` tokens already.
    pub(super) fn missing_from(&self, present: &[AddedToken]) -> Vec<AddedToken> {
        let present: BTreeMap<_, _> = present.iter().map(|it| (&it.content, it)).collect();
        let is_changed = |it: &&Token| present.get(&it.content) != Some(&&it.resolve());
        let mut tokens: Vec<_> = self.listed.values().filter(is_changed).collect();
        let listed: HashSet<_> = self.listed.values().map(|it| &it.content).collect();
        let is_new =
            |it: &&Token| !present.contains_key(&it.content) && !listed.contains(&it.content);
        // A later form of a token replaces the flags of an earlier one, unless it is a repeat.
        let mut seen = HashSet::new();
        tokens.extend(
            self.all()
                .filter(is_new)
                .filter(|it| seen.insert((it.resolve(), it.is_bare))),
        );
        let resolve = |token: &Token| {
            let special = token.special || self.named().any(|it| it.1.content == token.content);
            Token {
                special,
                ..token.clone()
            }
            .resolve()
        };
        tokens.into_iter().map(resolve).collect()
    }
}
