//! The model, which splits one word into tokens.

use super::bpe::Bpe;
use super::definition::{Kind, Merges, ModelDefinition, Vocabulary};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::{unigram::Unigram, wordlevel::WordLevel, wordpiece::WordPiece};
use tokenizers::{Model as _, ModelWrapper, Result, Token};

/// The most bytes in a token. Unigram's trie is dropped by recursion, a level for each byte.
pub(super) const LONGEST_TOKEN: usize = 4096;

pub(super) struct Model {
    inner: Inner,
    /// One more than the largest id.
    pub(super) size: usize,
    /// The id that stands for text outside the vocabulary.
    pub(super) unknown: Option<u32>,
    longest_token: usize,
}

enum Inner {
    Tokenizers(Box<ModelWrapper>),
    Gguf(Bpe),
}

impl Model {
    pub(super) fn new(mut definition: ModelDefinition) -> Result<Self> {
        let kind = definition.kind();
        let vocab = definition.vocab.take().ok_or("it has no `model.vocab`")?;
        let (longest_token, size) = vocab.extent();
        if size == 0 {
            return Err("its vocabulary is empty".into());
        }
        if longest_token > LONGEST_TOKEN {
            return Err(format!("a token is longer than {LONGEST_TOKEN} bytes").into());
        }
        let unk_token = definition.unk_token.clone().unwrap_or_default();
        let unknown = match &vocab {
            Vocabulary::Ids(ids) => ids.get(&unk_token).copied(),
            Vocabulary::Scores(_) => definition.unk_id.map(|id| id as u32),
        };
        let inner = match (kind, vocab) {
            (Kind::Bpe, Vocabulary::Ids(ids)) => bpe(definition, ids, longest_token)?.into(),
            (Kind::Unigram, Vocabulary::Scores(scores)) => {
                let byte_fallback = definition.byte_fallback.unwrap_or(false);
                Unigram::from(scores, definition.unk_id, byte_fallback)?.into()
            }
            (Kind::WordLevel, Vocabulary::Ids(ids)) => WordLevel::builder()
                .vocab(ids)
                .unk_token(unk_token)
                .build()?
                .into(),
            (Kind::WordPiece, Vocabulary::Ids(ids)) => WordPiece::builder()
                .vocab(ids)
                .unk_token(unk_token)
                .continuing_subword_prefix(
                    definition.continuing_subword_prefix.unwrap_or("##".into()),
                )
                .max_input_chars_per_word(definition.max_input_chars_per_word.unwrap_or(100))
                .build()?
                .into(),
            _ => {
                let reason = "which its type or `tokenizer_class` asks for";
                return Err(format!("its vocabulary is not for {kind:?}, {reason}").into());
            }
        };
        Ok(Self {
            inner: Inner::Tokenizers(Box::new(inner)),
            size,
            unknown,
            longest_token,
        })
    }

    pub(super) fn of_gguf(bpe: Bpe) -> Self {
        Self {
            size: bpe.tokens.len(),
            unknown: bpe.unknown,
            longest_token: bpe.tokens.iter().map(str::len).max().unwrap_or(0),
            inner: Inner::Gguf(bpe),
        }
    }

    /// The number of tokens.
    pub(super) fn len(&self) -> usize {
        match &self.inner {
            Inner::Tokenizers(model) => model.get_vocab_size(),
            Inner::Gguf(bpe) => bpe.tokens.len(),
        }
    }

    pub(super) fn token_to_id(&self, token: &str) -> Option<u32> {
        match &self.inner {
            Inner::Tokenizers(model) => model.token_to_id(token),
            Inner::Gguf(bpe) => bpe.tokens.id(token),
        }
    }

    pub(super) fn id_to_token(&self, id: u32) -> Option<String> {
        match &self.inner {
            Inner::Tokenizers(model) => model.id_to_token(id),
            Inner::Gguf(bpe) => bpe.tokens.get(id).map(String::from),
        }
    }

    pub(super) fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        match &self.inner {
            Inner::Tokenizers(model) => model.tokenize(word),
            Inner::Gguf(bpe) => bpe.tokenize(word),
        }
    }

    fn wrapper(&self) -> Option<&ModelWrapper> {
        match &self.inner {
            Inner::Tokenizers(model) => Some(model),
            Inner::Gguf(_) => None,
        }
    }

    /// The longest start of `word` whose tokens are the same however the word goes on. It ends
    /// between two known characters that no token of the vocabulary spans.
    pub(super) fn settled_start<'a>(&self, word: &'a str) -> &'a str {
        let is_local = match self.wrapper() {
            Some(ModelWrapper::BPE(bpe)) => {
                bpe.continuing_subword_prefix.is_none() && bpe.end_of_word_suffix.is_none()
            }
            Some(ModelWrapper::Unigram(_)) | None => true,
            // One bad piece makes the whole word unknown.
            Some(ModelWrapper::WordPiece(_) | ModelWrapper::WordLevel(_)) => false,
        };
        let is_token = |text: &str| self.token_to_id(text).is_some();
        let is_seam = |&at: &usize| {
            let (start, end) = (
                word.floor_char_boundary(at - 1),
                word.ceil_char_boundary(at + 1),
            );
            let spans = |from| {
                (end..=from + self.longest_token)
                    .filter_map(|to| word.get(from..to))
                    .any(is_token)
            };
            is_token(&word[start..at])
                && is_token(&word[at..end])
                && !(at - self.longest_token..=start).rev().any(spans)
        };
        let places = self.longest_token + 1..word.len().saturating_sub(self.longest_token);
        let mut places = places.rev().take_while(|_| is_local);
        &word[..places
            .find(|at| word.is_char_boundary(*at) && is_seam(at))
            .unwrap_or(0)]
    }

    /// The most tokens that cutting a text in two can add.
    pub(super) fn cost_of_cut(&self) -> usize {
        match self.wrapper() {
            // A word that was too long to know may become two that are not.
            Some(ModelWrapper::WordPiece(model)) => {
                model.max_input_chars_per_word.saturating_mul(2)
            }
            _ => 16,
        }
    }
}

fn bpe(definition: ModelDefinition, ids: Vocab, longest_token: usize) -> Result<BPE> {
    if definition.dropout.is_some_and(|rate| rate != 0.0) {
        return Err("`model.dropout` makes tokens random, which is not supported".into());
    }
    let merges = definition
        .merges
        .map(Merges::into_pairs)
        .ok_or("it has no `model.merges`")??;
    let prefix = definition
        .continuing_subword_prefix
        .filter(|it| !it.is_empty());
    // The builder slices each merge into a buffer of the longest token's size, unchecked.
    let is_sound = |(left, right): &(String, String)| {
        let rest = right.get(prefix.as_ref().map_or(0, String::len)..);
        rest.is_some_and(|rest| left.len() + rest.len() <= longest_token)
    };
    if let Some((left, right)) = merges.iter().find(|merge| !is_sound(merge)) {
        return Err(format!("the merge of {left:?} and {right:?} gives no token").into());
    }
    let mut builder = BPE::builder().vocab_and_merges(ids, merges);
    if let Some(prefix) = prefix {
        builder = builder.continuing_subword_prefix(prefix);
    }
    let mut model = builder.build()?;
    model.unk_token = definition.unk_token;
    model.end_of_word_suffix = definition.end_of_word_suffix.filter(|it| !it.is_empty());
    model.fuse_unk = definition.fuse_unk.unwrap_or(false);
    model.byte_fallback = definition.byte_fallback.unwrap_or(false);
    model.ignore_merges = definition.ignore_merges.unwrap_or(false);
    Ok(model)
}
