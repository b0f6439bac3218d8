//! What the commands that run a language model share.

use crate::options::Placement;
use crate::output::progress_bar;
use crate::source::HubOptions;
use anyhow::Result;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use tensorport::Device;
use tensorport_models::{
    ChatOptions, ChatTemplate, Conversation, FinishReason, GenerateOptions, Generation,
    LanguageModel, LoadOptions, Message,
};

#[derive(clap::Args)]
pub struct ModelOptions {
    /// A GGUF file, a folder, or an id on the Hugging Face hub such as OWNER/REPO:Q4_K_M
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,

    #[command(flatten)]
    hub: HubOptions,

    #[command(flatten)]
    placement: Placement,

    /// Hold the context to this many tokens [default: the model's own limit]
    #[arg(long, value_name = "N")]
    pub context: Option<NonZeroUsize>,

    /// How the key-value cache is stored
    #[arg(long, value_enum, default_value_t = Cache::Float)]
    cache: Cache,

    /// The most memory to use on the device, such as 6GiB or 500MB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    memory_limit: Option<u64>,

    /// The devices that take, in turn, the layers that do not fit, or `none` [default: cpu]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    overflow: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Cache {
    /// In the model's dtype
    Float,
    /// In 8 bits, with a scale for every 32 values
    #[value(name = "q8_0")]
    Q8_0,
}

impl ModelOptions {
    /// The model, and the device of its first layer.
    pub fn load(&self) -> Result<(LanguageModel, Device)> {
        let device = self.placement.device.open()?;
        if let Some(bytes) = self.memory_limit {
            device.set_memory_limit(bytes.try_into().ok());
        }
        let mut options = LoadOptions::new().quantized_cache(self.cache == Cache::Q8_0);
        if let Some(tokens) = self.context {
            options = options.context(tokens.get());
        }
        if let Some(names) = &self.overflow {
            let devices = names.iter().filter(|it| *it != "none").map(Device::open);
            options = options.overflow_to(devices.collect::<Result<Vec<_>, _>>()?);
        }
        let model = self.hub.load(&self.model, |files| {
            Ok(LanguageModel::load_with(
                files,
                self.placement.dtype,
                &device,
                &options,
            )?)
        })?;
        let first = model.decoder().spec().layers.first().cloned();
        Ok((model, first.unwrap_or(device)))
    }

    pub fn conversation(&self, model: &LanguageModel) -> Conversation {
        let limit = self.context.map_or(usize::MAX, NonZeroUsize::get);
        model.conversation().with_context_limit(limit)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Decoding (the model's files give the defaults)")]
pub struct Decoding {
    /// Stop after this many tokens, if the model has not ended by then
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<usize>,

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

    /// Take nothing from the model's settings but the end tokens
    #[arg(long)]
    ignore_generation_config: bool,
}

impl Decoding {
    pub fn options(self) -> Result<GenerateOptions> {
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

/// Whether a system message reaches the prompt. Gemma 2's template refuses one, and the first
/// Phi-3's leaves it out.
pub fn takes_system(template: &ChatTemplate) -> bool {
    const PROBE: &str = "System1";
    let messages = [Message::system(PROBE), Message::user("Question1")];
    let prompt = template.render(&messages, &ChatOptions::new());
    prompt.is_ok_and(|it| it.contains(PROBE))
}

/// `turns` after a system message. Where there is no such role, its text opens the first question,
/// as in llama.cpp.
pub fn with_system(system: Option<&str>, has_role: bool, mut turns: Vec<Message>) -> Vec<Message> {
    match (system, turns.first_mut()) {
        (Some(system), Some(first)) if !has_role => {
            *first = Message::user(format!("{system}\n{}", first.content()));
        }
        (Some(system), _) => turns.insert(0, Message::system(system)),
        (None, _) => {}
    }
    turns
}

/// Reads the prompt, with a progress bar if it is long.
pub fn watch_prefill(
    generation: &mut Generation<'_>,
    is_cancelled: impl Fn() -> bool,
) -> Result<()> {
    let bar = progress_bar("{pos} of {len} tokens of the prompt");
    for progress in generation.prefill() {
        let progress = progress?;
        if is_cancelled() {
            break;
        }
        if progress.done < progress.total {
            bar.set_length(progress.total as u64);
            bar.set_position(progress.done as u64);
        }
    }
    Ok(())
}

/// The reason for the JSON, and for a person.
pub fn describe(reason: &FinishReason) -> (&'static str, String) {
    match reason {
        FinishReason::EndToken => ("end_token", "the model ended its answer".into()),
        FinishReason::StopString(string) => ("stop_string", format!("stopped at {string:?}")),
        FinishReason::MaxTokens => ("max_tokens", "cut at the most tokens allowed".into()),
        FinishReason::ContextFull => ("context_full", "cut at the end of the context".into()),
    }
}
