//! `tensorport perplexity`

use crate::input::read_text;
use crate::options::Placement;
use crate::output::{print_json, print_line, progress_bar};
use crate::source::HubOptions;
use anyhow::{Context, Result};
use serde_json::json;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use tensorport_models::{LanguageModel, LoadOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The text to score. `-` reads standard input
    file: PathBuf,

    /// A GGUF file, a folder, or an id on the Hugging Face hub
    #[arg(long)]
    model: PathBuf,

    #[command(flatten)]
    hub: HubOptions,

    #[command(flatten)]
    placement: Placement,

    /// The tokens in a chunk, whose second half is scored
    #[arg(long, default_value_t = 512, value_name = "N")]
    context: usize,

    /// Stop after this many chunks
    #[arg(long, value_name = "N")]
    chunks: Option<NonZeroUsize>,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let text = if args.file == *"-" {
        read_text(io::stdin(), "standard input")?
    } else {
        let name = args.file.display().to_string();
        let file = File::open(&args.file).with_context(|| format!("cannot read {name}"))?;
        read_text(file, &name)?
    };
    let device = args.placement.device.open()?;
    let model = args.hub.load(&args.model, |files| {
        let (precision, options) = (
            args.placement.dtype,
            LoadOptions::new().context(args.context),
        );
        Ok(LanguageModel::load_with(
            files, precision, &device, &options,
        )?)
    })?;

    let estimates = model.perplexity(&text, args.context)?;
    let estimates = estimates.take(args.chunks.map_or(usize::MAX, usize::from));
    let (chunks, mut last) = (estimates.len(), None);
    let bar = progress_bar("{pos} of {len} chunks");
    bar.set_length(chunks as u64);
    for so_far in estimates {
        bar.set_message(format!("{:.2}", last.insert(so_far?).value));
        bar.inc(1);
    }
    drop(bar);
    let found = last.context("the text has no chunk")?;
    let (value, error, tokens) = (found.value, found.standard_error, found.tokens);
    if json {
        print_json(&json!({
            "device": device.to_string(), "dtype": model.dtype(), "perplexity": value,
            "standard_error": error, "chunks": chunks, "tokens": tokens,
        }))
    } else {
        print_line(format!("{value:.4} ± {error:.4}, over {tokens} tokens"))
    }
}
