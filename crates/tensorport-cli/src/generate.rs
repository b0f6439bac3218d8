//! `tensorport generate`

use crate::options::Placement;
use crate::output::{note, print, print_json};
use crate::source::HubOptions;
use anyhow::Result;
use serde::Serialize;
use std::path::PathBuf;
use std::time::Instant;
use tensorport::{Device, Tensor, safetensors};
use tensorport_models::{GenerateOptions, LanguageModel, Message};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The text to continue, or with --chat, the message to answer
    prompt: String,

    /// Put the prompt through the model's chat template
    #[arg(long)]
    chat: bool,

    /// Stop after this many tokens, if the model has not ended by then
    #[arg(long, default_value_t = 256, value_name = "N")]
    max_tokens: usize,

    /// How freely tokens are drawn. At 0, each is the likeliest
    #[arg(long, default_value_t = 0.0, value_name = "T")]
    temperature: f32,

    /// Draw only among the K likeliest tokens. 0 sets no limit
    #[arg(long, default_value_t = 0, value_name = "K")]
    top_k: usize,

    /// Draw only among the fewest tokens whose probabilities add up to P
    #[arg(long, default_value_t = 1.0, value_name = "P")]
    top_p: f32,

    /// Make the draws the same on every run
    #[arg(long)]
    seed: Option<u64>,

    /// A folder, or an id on the Hugging Face hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,

    #[command(flatten)]
    hub: HubOptions,

    #[command(flatten)]
    placement: Placement,

    /// Add times and memory use to the JSON
    #[arg(long, requires = "json")]
    stats: bool,

    /// Save each token's logits in a safetensors file, to compare with another program's
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
}

#[derive(Default, Serialize)]
struct Output {
    device: String,
    tokens: Vec<u32>,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    stats: Option<Stats>,
}

#[derive(Default, Serialize)]
struct Stats {
    prompt_seconds: f64,
    tokens_per_second: Option<f64>,
    loading_peak_bytes: usize,
    peak_bytes: usize,
}

impl Args {
    fn options(&self) -> Result<GenerateOptions> {
        let options = GenerateOptions::new().max_tokens(self.max_tokens);
        let options = options.temperature(self.temperature).top_k(self.top_k).top_p(self.top_p);
        options.validate()?;
        Ok(self.seed.into_iter().fold(options, GenerateOptions::seed))
    }
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let options = args.options()?;
    let device = args.placement.device.open()?;
    let files = args.hub.files(&args.model)?;
    let model = LanguageModel::load(&files, args.placement.dtype(&files, &device)?, &device)?;
    let loading_peak_bytes = device.memory().peak;

    let (mut conversation, start) = (model.conversation(), Instant::now());
    let generation = match args.chat {
        true => conversation.chat(&[Message::user(&args.prompt)], &options)?,
        false => conversation.generate(&args.prompt, &options)?,
    };
    let mut output = Output { device: device.to_string(), ..Output::default() };
    let (mut arrivals, mut logits) = (Vec::new(), Vec::new());
    let streamed = generation.into_iter().try_for_each(|piece| -> Result<()> {
        let piece = piece?;
        arrivals.push(start.elapsed().as_secs_f64());
        output.tokens.push(piece.token);
        output.text += &piece.text;
        if args.logits.is_some() {
            logits.push(piece.logits.to_device(&Device::open("cpu")?)?);
        }
        if json { Ok(()) } else { print(piece.text) }
    });
    if !json && !output.text.is_empty() {
        print("\n")?;
    }
    streamed?;

    let peak_bytes = device.memory().peak;
    let stats = Stats { loading_peak_bytes, peak_bytes, ..Stats::timed(&arrivals) };
    let speed = stats.tokens_per_second.map_or(String::new(), |it| format!(", {it:.1} tokens/s"));
    note(format!(
        "{} tokens{speed}; the prompt took {:.2} s",
        arrivals.len(),
        stats.prompt_seconds
    ));
    if let Some(path) = args.logits.filter(|_| !logits.is_empty()) {
        safetensors::save(path, [("logits", Tensor::stack(&logits, 0)?)])?;
    }
    if json { print_json(&Output { stats: args.stats.then_some(stats), ..output }) } else { Ok(()) }
}

impl Stats {
    /// The first token waits for the prompt and the second for the decoding plan, so the rate is
    /// that of the rest, if there are any.
    fn timed(arrivals: &[f64]) -> Self {
        let steady = &arrivals[usize::from(arrivals.len() > 2)..];
        let tokens_per_second = match steady {
            [first, .., last] => Some((steady.len() - 1) as f64 / (last - first)),
            _ => None,
        };
        let prompt_seconds = arrivals.first().copied().unwrap_or_default();
        Self { prompt_seconds, tokens_per_second, ..Self::default() }
    }
}
