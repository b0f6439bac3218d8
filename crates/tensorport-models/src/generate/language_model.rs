//! A decoder with its tokenizer, end tokens and chat template.

use super::GenerateOptions;
use super::chooser::Chooser;
use super::config::GenerationConfig;
use super::sampling::Sampling;
use super::settings::Settings;
use crate::{
    ChatOptions, ChatTemplate, Decoder, Error, Llama, LlamaConfig, LoadOptions, Message,
    ModelFiles, Precision, Result, Tokenizer, Weights,
};
use std::sync::{Arc, Mutex, PoisonError};
use tensorport_runtime::{DType, Device};

/// A model that continues texts and answers messages. Clones share everything.
///
/// ```no_run
/// use tensorport::{DType, Device};
/// use tensorport_models::{GenerateOptions, LanguageModel, Message, ModelFiles};
///
/// let files = ModelFiles::hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let model = LanguageModel::load(&files, DType::BF16, &Device::auto()?)?;
/// let (mut conversation, mut answer) = (model.conversation(), String::new());
/// let question = [Message::user("What is the capital of France?")];
/// for piece in conversation.chat(&question, &GenerateOptions::new())? {
///     answer += &piece?.text;
/// }
/// assert!(answer.contains("Paris"));
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("LanguageModel({:?})", self.decoder())]
pub struct LanguageModel(Arc<Parts>);

struct Parts {
    decoder: Decoder,
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    generation: GenerationConfig,
    /// The latest generation's, whose plans serve the next if that draws in the same way.
    chooser: Mutex<Chooser>,
}

impl LanguageModel {
    /// Loads a GGUF file or a checkpoint of any family that [`Llama`] describes.
    pub fn load(
        files: &ModelFiles<'_>,
        precision: impl Into<Precision>,
        device: &Device,
    ) -> Result<Self> {
        Self::load_with(files, precision, device, &LoadOptions::new())
    }

    /// As [`load`](Self::load), with a choice of cache and of further devices.
    pub fn load_with(
        files: &ModelFiles<'_>,
        precision: impl Into<Precision>,
        device: &Device,
        options: &LoadOptions,
    ) -> Result<Self> {
        if files.as_gguf()?.is_none() {
            // Other families' weights have the same names, so only this key tells them apart.
            files.model_config()?.require::<String>("model_type")?;
        }
        let config = LlamaConfig::read(files)?;
        // The small files come first, so that a fault in one is found before the weights download.
        Self::assemble(files, config.vocabulary(), || {
            let weights = Weights::open(files, precision, device)?;
            Ok(Llama::with_options(&config, &weights, options)?.into())
        })
    }

    /// Any decoder, with the tokenizer, the chat template and the generation config in `files`.
    pub fn new(files: &ModelFiles<'_>, decoder: Decoder) -> Result<Self> {
        Self::assemble(files, decoder.spec().vocabulary, || Ok(decoder))
    }

    fn assemble(
        files: &ModelFiles<'_>,
        vocabulary: usize,
        decoder: impl FnOnce() -> Result<Decoder>,
    ) -> Result<Self> {
        let tokenizer = Tokenizer::load(files)?;
        let template = ChatTemplate::read(files, &tokenizer)?;
        let generation = GenerationConfig::read(files, vocabulary, &tokenizer)?;
        let decoder = decoder()?;
        decoder.precompile()?;
        Ok(Self(Arc::new(Parts {
            decoder,
            tokenizer,
            template,
            generation,
            chooser: Chooser::new(None).into(),
        })))
    }

    /// The network.
    pub fn decoder(&self) -> &Decoder {
        &self.0.decoder
    }

    /// The model's tokenizer, which also counts a text's tokens.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// The model's chat template, if it has one.
    pub fn chat_template(&self) -> Option<&ChatTemplate> {
        self.0.template.as_ref()
    }

    /// The float in which the model runs.
    pub fn dtype(&self) -> DType {
        self.decoder().spec().dtype
    }

    /// The most tokens that a conversation can have.
    pub fn context(&self) -> usize {
        self.decoder().spec().context
    }

    /// How many tokens the prompt for a dialogue has, even if they do not fit the context.
    pub fn count_tokens(&self, messages: &[Message], options: &ChatOptions) -> Result<usize> {
        Ok(self
            .require_template()?
            .encode(self.tokenizer(), messages, options, usize::MAX)?
            .len())
    }

    pub(super) fn require_template(&self) -> Result<&ChatTemplate> {
        self.chat_template()
            .ok_or_else(|| Error::input("the model has no chat template"))
    }

    pub(super) fn end_tokens(&self) -> &[u32] {
        &self.0.generation.end_tokens
    }

    pub(super) fn chooser(&self, sampling: Option<Sampling>) -> Chooser {
        let mut latest = (self.0.chooser.lock()).unwrap_or_else(PoisonError::into_inner);
        if latest.sampling != sampling {
            *latest = Chooser::new(sampling);
        }
        latest.clone()
    }

    pub(super) fn settings(&self, options: &GenerateOptions) -> Result<Settings> {
        self.0.generation.with(options)
    }
}
