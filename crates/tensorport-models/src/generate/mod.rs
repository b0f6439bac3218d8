//! Generating text with a decoder.

mod config;
mod conversation;
mod generation;
mod language_model;
mod options;
mod processors;
mod sampler;
mod sampling;
mod stop;

pub use conversation::Conversation;
pub use generation::{FinishReason, Generation, Piece, PrefillProgress};
pub use language_model::LanguageModel;
pub use options::GenerateOptions;
pub use sampler::Sampler;
