//! `tensorport generate`

use crate::input::read_text;
use crate::language::{Decoding, ModelOptions, describe, takes_system, watch_prefill, with_system};
use crate::output::{note, print, print_json, print_untrusted};
use anyhow::{Result, ensure};
use serde::Serialize;
use std::io;
use std::path::PathBuf;
use std::time::Instant;
use tensorport::{Device, Tensor, safetensors};
use tensorport_models::Message;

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

    #[command(flatten)]
    model: ModelOptions,

    /// Add times and memory use to the JSON
    #[arg(long, requires = "json")]
    stats: bool,

    /// Save each token's logits in a safetensors file, to compare with another program's
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,

    #[command(flatten)]
    decoding: Decoding,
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
        read_text(io::stdin(), "standard input")?
    } else {
        args.prompt
    };
    let (model, device) = args.model.load()?;
    let loading_peak_bytes = device.memory().peak;

    let (mut conversation, start) = (args.model.conversation(&model), Instant::now());
    let mut generation = match args.chat {
        true => {
            let has_role = model.chat_template().is_some_and(takes_system);
            let turns = vec![Message::user(prompt)];
            let messages = with_system(args.system.as_deref(), has_role, turns);
            conversation.chat(&messages, &options)?
        }
        false => conversation.generate(&prompt, &options)?,
    };
    watch_prefill(&mut generation, || false)?;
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
        if json {
            Ok(())
        } else {
            print_untrusted(&piece.text)
        }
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
