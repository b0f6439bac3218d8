//! Tokenizers in a GGUF file's metadata, as llama.cpp reads them.

mod keys;
mod pre;
mod read;
mod special;
mod write;

pub(super) use read::read;
pub(crate) use write::write;
