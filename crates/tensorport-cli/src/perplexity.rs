//! `tensorport perplexity`

use crate::input::read_text;
use crate::language::ModelOptions;
use crate::output::{print_json, print_line, progress_bar};
use anyhow::{Context, Result};
use serde_json::json;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;

/// llama-perplexity's.
const CONTEXT: usize = 512;

#[derive(clap::Args)]
#[command(mut_arg("context", |it| {
    it.help(format!("The tokens in a chunk, whose second half is scored [default: {CONTEXT}]"))
}))]
pub struct Args {
    /// The text to score. `-` reads standard input
    file: PathBuf,

    #[command(flatten)]
    model: ModelOptions,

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
    let (model, device) = args.model.load()?;

    let context = args.model.context.map_or(CONTEXT, usize::from);
    let estimates = model.perplexity(&text, context)?;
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
