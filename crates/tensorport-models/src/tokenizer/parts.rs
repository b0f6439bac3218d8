//! What a tokenizer is made of, whichever kind of file it comes from.

use super::decoder::Decoder;
use super::encoder::Encoder;
use super::frame::Frame;
use crate::Error;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(crate) struct Parts {
    /// The file that holds the vocabulary.
    pub(super) path: PathBuf,
    pub(super) encoder: Encoder,
    pub(super) decoder: Decoder,
    pub(super) frame: Frame,
    /// How each added token is decoded.
    pub(super) added_spellings: BTreeMap<u32, String>,
    /// Code Llama's `<FILL_ME>`, around which transformers rearranges a text.
    pub(super) infilling: Option<u32>,
    pub(super) vocabulary_size: usize,
    /// `bos_token` and the like with their spellings, as a chat template sees them.
    pub(crate) special_tokens_map: BTreeMap<String, String>,
    /// The BOS that begins every dialogue, whether or not the template writes it.
    pub(crate) dialogue_start: Option<u32>,
    /// Those that end a generation, which a folder leaves to its generation config.
    pub(crate) end_tokens: Vec<u32>,
    pub(crate) model_max_length: Option<usize>,
    pub(crate) truncates_left: bool,
    pub(crate) pads_left: bool,
}

pub(super) fn invalid(path: &Path, error: tokenizers::Error) -> Error {
    Error::file(path, format!("it is no valid tokenizer: {error}"))
}
