//! Generating text with a decoder.

mod conversation;
mod language_model;
mod sampling;

pub use conversation::{Conversation, Generation, Piece};
pub use language_model::LanguageModel;
pub use sampling::GenerateOptions;
