//! Tokenizers, templates and settings in GGUF files.

mod generation;
mod llama_cpp;
mod reading;
mod writing;

use std::collections::BTreeMap;
use tensorport_gguf::{Strings, Value, Writer};
use tensorport_models::{ModelFiles, Result, Tokenizer};

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const BYTE: i32 = 6;

/// A file with no tensors.
#[derive(Clone, Default)]
struct Vocabulary {
    tokens: Vec<(String, i32)>,
    keys: BTreeMap<String, Value>,
}

impl Vocabulary {
    /// ASCII's characters, and what `merges` make of them.
    fn byte_level(pre: &str, merges: &[&str]) -> Self {
        let characters = ('!'..='~').chain(['Ġ', 'Ċ']).map(String::from);
        Self::default()
            .with(
                characters.chain(merges.iter().map(|it| it.replace(' ', ""))),
                NORMAL,
            )
            .set("tokenizer.ggml.model", "gpt2")
            .set("tokenizer.ggml.pre", pre)
            .set("tokenizer.ggml.merges", Strings::from_iter(merges))
    }

    /// Llama 2's first 259 tokens, and `pieces`.
    fn sentencepiece(pieces: &[&str]) -> Self {
        Self::default()
            .with(["<unk>"], UNKNOWN)
            .with(["<s>", "</s>"], CONTROL)
            .with((0..=255).map(|byte| format!("<0x{byte:02X}>")), BYTE)
            .with(pieces.iter().copied(), NORMAL)
            .set("tokenizer.ggml.model", "llama")
    }

    fn with(mut self, tokens: impl IntoIterator<Item = impl Into<String>>, kind: i32) -> Self {
        self.tokens
            .extend(tokens.into_iter().map(|it| (it.into(), kind)));
        self
    }

    fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.insert(key.into(), value.into());
        self
    }

    /// Scores fall with the ids, unless they are set.
    fn bytes(&self) -> Vec<u8> {
        let (spellings, types): (Strings, Vec<i32>) = (
            self.tokens.iter().map(|it| &it.0).collect(),
            self.tokens.iter().map(|it| it.1).collect(),
        );
        let scores = Vec::from_iter((0..types.len()).map(|id| -(id as f32)));
        let mut keys = BTreeMap::from([
            ("tokenizer.ggml.tokens".into(), spellings.into()),
            ("tokenizer.ggml.token_type".into(), types.into()),
            ("tokenizer.ggml.scores".into(), scores.into()),
        ]);
        keys.extend(self.keys.clone());
        let writer = Writer::new(Vec::new(), &Vec::from_iter(keys), &[]);
        writer.unwrap().finish().unwrap()
    }

    fn open<T>(&self, read: impl FnOnce(&ModelFiles<'_>) -> Result<T>) -> Result<T> {
        read(&ModelFiles::bytes([("tiny.gguf", &*self.bytes())]))
    }

    fn tokenizer(&self) -> Tokenizer {
        self.open(Tokenizer::load).unwrap()
    }

    fn id(&self, spelling: &str) -> u32 {
        self.tokens.iter().position(|it| it.0 == spelling).unwrap() as u32
    }

    /// The tokens, with bars between them.
    fn spell(&self, ids: &[u32]) -> String {
        Vec::from_iter(ids.iter().map(|&id| &*self.tokens[id as usize].0)).join("|")
    }

    fn split(&self, text: &str) -> String {
        self.spell(&self.tokenizer().encode(text, true).unwrap())
    }
}
