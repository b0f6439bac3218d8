//! `tensorport embed`

use crate::options::Placement;
use crate::output::{print_json, print_line, progress_bar};
use crate::source::HubOptions;
use anyhow::{Result, ensure};
use serde::Serialize;
use std::path::{Path, PathBuf};
use tensorport_models::{Embedder, text_reader};

/// Texts between two updates of the progress bar. More of them make for fuller batches.
const CHUNK: usize = 256;
/// The most texts whose similarities fit a terminal.
const WIDEST_TABLE: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Two to sixteen texts print their similarities; any other number, their vectors
    #[arg(value_name = "TEXT", required_unless_present = "file", conflicts_with = "file")]
    texts: Vec<String>,

    /// Print the vector of each line of this file. Blank lines are skipped
    #[arg(long)]
    file: Option<PathBuf>,

    /// A folder, or an id on the Hugging Face hub
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: PathBuf,

    #[command(flatten)]
    hub: HubOptions,

    #[command(flatten)]
    placement: Placement,
}

#[derive(Serialize)]
struct Output {
    device: String,
    embeddings: Vec<Vec<f32>>,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let texts = args.file.as_deref().map_or(Ok(args.texts), read_lines)?;
    let device = args.placement.device.open()?;
    let embedder = args.hub.load(&args.model, |files| {
        Ok(Embedder::load(files, args.placement.dtype(files, &device)?, &device)?)
    })?;
    let as_table = args.file.is_none() && (2..=WIDEST_TABLE).contains(&texts.len());

    let bar = progress_bar("{pos} of {len} texts");
    if args.file.is_some() {
        bar.set_length(texts.len() as u64);
        bar.tick();
    }
    let mut embeddings = Vec::new();
    for chunk in texts.chunks(CHUNK) {
        let vectors = embedder.embed(chunk)?;
        if json || as_table {
            embeddings.extend(vectors);
        } else {
            bar.suspend(|| vectors.iter().try_for_each(|vector| print_vector(vector)))?;
        }
        if args.file.is_some() {
            bar.inc(chunk.len() as u64);
        }
    }
    drop(bar);
    match (json, as_table) {
        (true, _) => print_json(&Output { device: device.to_string(), embeddings }),
        (false, true) => print_similarities(&texts, &embeddings),
        (false, false) => Ok(()),
    }
}

fn read_lines(path: &Path) -> Result<Vec<String>> {
    let text = std::io::read_to_string(text_reader(std::fs::File::open(path)?))?;
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines: Vec<String> = lines.map(String::from).collect();
    ensure!(!lines.is_empty(), "{}: it holds no text", path.display());
    Ok(lines)
}

fn print_vector(vector: &[f32]) -> Result<()> {
    print_line(vector.iter().map(f32::to_string).collect::<Vec<_>>().join(" "))
}

fn print_similarities(texts: &[String], vectors: &[Vec<f32>]) -> Result<()> {
    let heading: String = (1..=texts.len()).map(|number| format!("{number:>7}")).collect();
    print_line(format!("  {heading}"))?;
    for (number, (text, vector)) in (1..).zip(texts.iter().zip(vectors)) {
        let cosine = |other: &Vec<f32>| vector.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
        let row: String = vectors.iter().map(|other| format!("{:>7.3}", cosine(other))).collect();
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let more = if line.chars().count() > 60 { "…" } else { "" };
        print_line(format!("{number:>2}{row}  {line:.60}{more}"))?;
    }
    Ok(())
}
