//! `tensorport embed`

mod input;
mod matrix;
mod sink;

use crate::options::Placement;
use crate::output::{cannot_write, note, print_line};
use crate::source::HubOptions;
use anyhow::{Context, Result, ensure};
use input::Input;
use matrix::MatrixFile;
use sink::{Sink, Target, note_truncated};
use std::path::{Path, PathBuf};
use tensorport_models::Embedder;

/// The most texts whose similarities fit a terminal.
const WIDEST_TABLE: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Two to sixteen texts print their similarities; any other number, their vectors. A lone `-`
    /// is `--file -`
    #[arg(
        value_name = "TEXT",
        required_unless_present = "file",
        conflicts_with = "file"
    )]
    texts: Vec<String>,

    /// Give one vector for every line of this file, or of standard input for `-`
    #[arg(long)]
    file: Option<PathBuf>,

    /// Write the vectors to this .npy or .safetensors file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// One of the model's prompts, such as query or document
    #[arg(long, value_name = "NAME")]
    prompt: Option<String>,

    /// A folder, or an id on the Hugging Face hub
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: PathBuf,

    #[command(flatten)]
    hub: HubOptions,

    #[command(flatten)]
    placement: Placement,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let dash = (args.texts == ["-"]).then_some(Path::new("-"));
    let input = args.file.as_deref().or(dash).map(Input::open).transpose()?;
    let target = match args.output {
        Some(path) => {
            let file = create(&path, input.as_ref()).with_context(|| cannot_write(&path))?;
            Target::File { path, file, json }
        }
        None if json => Target::Json,
        None => Target::Text,
    };

    let device = args.placement.device.open()?;
    let mut embedder = args.hub.load(&args.model, |files| {
        Ok(Embedder::load(files, args.placement.dtype, &device)?)
    })?;
    if let Some(name) = &args.prompt {
        embedder = embedder.with_prompt(name)?;
        if embedder.prompt().is_empty() {
            note(format!("The model puts no text before a `{name}`"));
        }
    }

    if matches!(target, Target::Text) && (2..=WIDEST_TABLE).contains(&args.texts.len()) {
        return print_similarities(&args.texts, &embedder);
    }
    let mut sink = Sink::new(target, &embedder, &device);
    match input {
        Some(input) => input.embed(&embedder, &mut sink)?,
        None => sink.push(embedder.embed_with_counts(&args.texts)?)?,
    }
    sink.finish()
}

fn create(output: &Path, input: Option<&Input>) -> Result<MatrixFile> {
    let file = MatrixFile::create(output)?;
    ensure!(
        !input.is_some_and(|input| input.is_at(output)),
        "it is the input"
    );
    Ok(file)
}

fn print_similarities(texts: &[String], embedder: &Embedder) -> Result<()> {
    let embeddings = embedder.embed_with_counts(texts)?;
    note_truncated(embeddings.truncated as u64, texts.len() as u64, embedder);
    let mut cells = Vec::new();
    for a in &embeddings.vectors {
        for b in &embeddings.vectors {
            cells.push(format!("{:.3}", embedder.similarity(a, b)?));
        }
    }
    let width = cells.iter().map(|cell| cell.len() + 1).fold(7, usize::max);

    let heading: String = (1..=texts.len())
        .map(|number| format!("{number:>width$}"))
        .collect();
    print_line(format!("  {heading}"))?;
    for (number, (text, cells)) in (1..).zip(texts.iter().zip(cells.chunks(texts.len()))) {
        let row: String = cells.iter().map(|cell| format!("{cell:>width$}")).collect();
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let more = if line.chars().count() > 60 { "…" } else { "" };
        print_line(format!("{number:>2}{row}  {line:.60}{more}"))?;
    }
    Ok(())
}
