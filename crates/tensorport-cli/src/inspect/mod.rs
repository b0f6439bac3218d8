//! `tensorport inspect`

mod contents;
mod onnx;
mod text;
mod verdict;

use crate::onnx::has_extension;
use crate::options::Placement;
use crate::output::{print_json, print_line};
use crate::source::HubOptions;
use anyhow::Result;
use contents::Contents;
use serde::Serialize;
use std::path::PathBuf;
use verdict::Verdict;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF, ONNX or safetensors file, a model's folder, or an id on the Hugging Face hub
    model: PathBuf,

    #[command(flatten)]
    hub: HubOptions,

    #[command(flatten)]
    placement: Placement,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    contents: Contents,
    #[serde(flatten)]
    verdict: Verdict,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let model = &args.model;
    let (contents, verdict) = if has_extension(model) {
        onnx::inspect(model, &args.placement.device)?
    } else if model.extension().is_some_and(|it| it == "safetensors") && !model.is_dir() {
        (
            Contents::of_safetensors(std::slice::from_ref(model))?,
            Verdict::refusal("a safetensors file has only weights; inspect its folder"),
        )
    } else {
        args.hub.load(model, |files| {
            if files.as_gguf()?.is_none()
                && !files.has_safetensors()?
                && let Some(path) = files.onnx_path()?
            {
                return onnx::inspect(&path, &args.placement.device);
            }
            Ok((Contents::of(files)?, Verdict::of(files, &args.placement)))
        })?
    };
    let report = Report { contents, verdict };
    match json {
        true => print_json(&report),
        false => print_line(text::render(&report.contents, &report.verdict)),
    }
}
