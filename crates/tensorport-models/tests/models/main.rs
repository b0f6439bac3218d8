//! The models against PyTorch's results, and against odd and broken files.
//!
//! The published models are downloaded on first use. `../data/make.py` wrote the expected values.

#[path = "../abacus/src/lib.rs"]
mod abacus;
mod authoring;
mod chat;
mod decoding;
mod embedding;
mod families;
mod faults;
mod files;
mod generation;
mod gguf_files;
mod hub;
mod images;
mod memory;
mod outside;
mod primitives;
mod reference;
mod sampler;
mod support;
mod timm;
mod tokenizers;
