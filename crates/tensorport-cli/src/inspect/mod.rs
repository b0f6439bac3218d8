//! `tensorport inspect`

mod contents;
mod text;
mod verdict;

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
    /// A GGUF or safetensors file, a model's folder, or an id on the Hugging Face hub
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
    let report = match model.extension().is_some_and(|it| it == "safetensors") && !model.is_dir() {
        true => Report {
            contents: Contents::of_safetensors(std::slice::from_ref(model))?,
            verdict: Verdict::refusal("a safetensors file has only weights; inspect its folder"),
        },
        false => args.hub.load(model, |files| {
            Ok(Report {
                contents: Contents::of(files)?,
                verdict: Verdict::of(files, &args.placement),
            })
        })?,
    };
    match json {
        true => print_json(&report),
        false => print_line(text::render(&report.contents, &report.verdict)),
    }
}
