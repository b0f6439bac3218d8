//! The command as people and scripts use it. The published models are downloaded on first use.

mod bench;
mod chat;
mod classify;
mod commands;
mod embed;
mod generate;
mod hub;
mod inspect;
mod onnx;
#[allow(dead_code, reason = "the importer's own tests use the rest")]
#[path = "../../../tensorport-onnx/tests/onnx/text.rs"]
mod onnx_text;
mod perplexity;
mod plugins;
mod quantize;
mod support;
mod tiny;
