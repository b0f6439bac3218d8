//! Generating text with a decoder.

mod chooser;
mod config;
mod conversation;
mod generation;
mod gguf;
mod language_model;
mod options;
mod processors;
mod prompting;
mod sampler;
mod sampling;
mod settings;
mod stop;

pub use conversation::Conversation;
pub use generation::{FinishReason, Generation, Piece, PrefillProgress};
pub(crate) use gguf::gguf_metadata;
pub use language_model::LanguageModel;
pub use options::GenerateOptions;
pub use sampler::Sampler;
