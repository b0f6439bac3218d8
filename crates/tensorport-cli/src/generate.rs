//! `tensorport generate`

use crate::options::Placement;
use crate::output::{note, print, print_json, progress_bar};
use crate::source::HubOptions;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Instant;
use tensorport::{Device, Tensor, safetensors};
use tensorport_models::{
    FinishReason, GenerateOptions, Generation, LanguageModel, Message, text_reader,
};

/// Far more than any model's context holds.
const LONGEST_PROMPT: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// The text to continue, or with --chat, the message to answer. `-` reads standard input
    prompt: String,

    /// Put the prompt through the model's chat template
    #[arg(long)]
    chat: bool,

    /// A system message to put before the prompt
    #[arg(long, requires = "chat", value_name = "TEXT")]
    system: Option<String>,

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

    #[command(flatten)]
    decoding: Decoding,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Decoding (the model's generation_config.json gives the defaults)")]
struct Decoding {
    /// Stop after this many tokens, if the model has not ended by then
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,

    /// Stop just before this string. Give it again for more
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Option<Vec<String>>,

    /// How freely tokens are drawn. At 0, each is the likeliest
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,

    /// Draw only among the K likeliest tokens. 0 sets no limit
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,

    /// Draw only among the fewest tokens whose probabilities add up to P
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,

    /// Draw only among the tokens that are at least P times as likely as the likeliest
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,

    /// Above 1, make the tokens of the prompt and the answer less likely to come again
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f32>,

    /// Subtract X from the logit of each token that is in the answer
    #[arg(long, default_value_t = 0.0, value_name = "X")]
    presence_penalty: f32,

    /// Subtract X from a token's logit for each time that it is in the answer
    #[arg(long, default_value_t = 0.0, value_name = "X")]
    frequency_penalty: f32,

    /// Make the draws the same on every run
    #[arg(long)]
    seed: Option<u64>,

    /// Take nothing from generation_config.json but the end tokens
    #[arg(long)]
    ignore_generation_config: bool,
}

impl Decoding {
    fn options(self) -> Result<GenerateOptions> {
        type Options = GenerateOptions;
        let mut options = Options::new()
            .presence_penalty(self.presence_penalty)
            .frequency_penalty(self.frequency_penalty)
            .ignore_generation_config(self.ignore_generation_config);
        options = self
            .max_tokens
            .into_iter()
            .fold(options, Options::max_tokens);
        options = self.stop.into_iter().fold(options, Options::stop);
        options = self
            .temperature
            .into_iter()
            .fold(options, Options::temperature);
        options = self.top_k.into_iter().fold(options, Options::top_k);
        options = self.top_p.into_iter().fold(options, Options::top_p);
        options = self.min_p.into_iter().fold(options, Options::min_p);
        options = self
            .repetition_penalty
            .into_iter()
            .fold(options, Options::repetition_penalty);
        options = self.seed.into_iter().fold(options, Options::seed);
        options.validate()?;
        Ok(options)
    }
}

#[derive(Serialize)]
struct Output {
    device: String,
    dtype: &'static str,
    prompt_tokens: usize,
    tokens: Vec<u32>,
    text: String,
    finish_reason: &'static str,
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

pub fn run(args: Args, json: bool) -> Result<()> {
    let options = args.decoding.options()?;
    let prompt = if args.prompt == "-" {
        read_prompt()?
    } else {
        args.prompt
    };
    let device = args.placement.device.open()?;
    let model = args.hub.load(&args.model, |files| {
        Ok(LanguageModel::load(files, args.placement.dtype, &device)?)
    })?;
    let loading_peak_bytes = device.memory().peak;

    let (mut conversation, start) = (model.conversation(), Instant::now());
    let mut generation = match args.chat {
        true => {
            let system = args.system.map(Message::system);
            let messages = Vec::from_iter(system.into_iter().chain([Message::user(prompt)]));
            conversation.chat(&messages, &options)?
        }
        false => conversation.generate(&prompt, &options)?,
    };
    watch_prefill(&mut generation)?;
    let (mut tokens, mut text) = (Vec::new(), String::new());
    let (mut arrivals, mut logits) = (Vec::new(), Vec::new());
    let streamed = generation.try_for_each(|piece| -> Result<()> {
        let piece = piece?;
        arrivals.push(start.elapsed().as_secs_f64());
        tokens.push(piece.token);
        text += &piece.text;
        if args.logits.is_some() {
            logits.push(piece.logits.to_device(&Device::open("cpu")?)?);
        }
        if json { Ok(()) } else { print(piece.text) }
    });
    if !json && !text.is_empty() {
        print("\n")?;
    }
    // A full context is an error too, but one that leaves an answer to give first.
    let Some(reason) = generation
        .finish_reason()
        .filter(|_| streamed.is_ok() || !tokens.is_empty())
    else {
        return streamed;
    };

    let (finish_reason, in_words) = describe(reason);
    let peak_bytes = device.memory().peak;
    let stats = Stats {
        loading_peak_bytes,
        peak_bytes,
        ..Stats::timed(&arrivals)
    };
    let speed = stats
        .tokens_per_second
        .map_or(String::new(), |it| format!(", {it:.1} tokens/s"));
    let (count, dtype, seconds) = (tokens.len(), model.dtype().name(), stats.prompt_seconds);
    note(format!(
        "{count} tokens in {dtype}{speed}; the prompt took {seconds:.2} s; {in_words}"
    ));
    if json {
        let (device, prompt_tokens) = (device.to_string(), generation.prompt_tokens());
        let stats = args.stats.then_some(stats);
        print_json(&Output {
            device,
            dtype,
            prompt_tokens,
            tokens,
            text,
            finish_reason,
            stats,
        })?;
    }
    if let Some(path) = args.logits {
        ensure!(
            !logits.is_empty(),
            "the answer has no tokens, and so no logits to save"
        );
        safetensors::save(path, [("logits", Tensor::stack(&logits, 0)?)])?;
    }
    streamed
}

/// Standard input, without the line ending that `echo` and editors add.
fn read_prompt() -> Result<String> {
    let mut input = text_reader(io::stdin()).take(LONGEST_PROMPT);
    let text = io::read_to_string(&mut input);
    ensure!(
        input.limit() > 0,
        "the prompt is longer than the limit of 256 MiB"
    );
    let text = text
        .context("cannot read the prompt from standard input")?
        .replace("\r\n", "\n");
    ensure!(
        !text.contains('\0'),
        "standard input is not UTF-8 text: it holds NUL characters"
    );
    Ok(text.strip_suffix('\n').unwrap_or(&text).into())
}

fn watch_prefill(generation: &mut Generation<'_>) -> Result<()> {
    let bar = progress_bar("{pos} of {len} tokens of the prompt");
    for progress in generation.prefill() {
        let progress = progress?;
        if progress.done < progress.total {
            bar.set_length(progress.total as u64);
            bar.set_position(progress.done as u64);
        }
    }
    Ok(())
}

/// The reason for the JSON, and for a person.
fn describe(reason: &FinishReason) -> (&'static str, String) {
    match reason {
        FinishReason::EndToken => ("end_token", "the model ended its answer".into()),
        FinishReason::StopString(string) => ("stop_string", format!("stopped at {string:?}")),
        FinishReason::MaxTokens => ("max_tokens", "cut at the most tokens allowed".into()),
        FinishReason::ContextFull => ("context_full", "cut at the end of the context".into()),
    }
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
        Self {
            prompt_seconds,
            tokens_per_second,
            ..Self::default()
        }
    }
}
