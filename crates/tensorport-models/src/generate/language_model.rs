//! A decoder with its tokenizer, end tokens and chat template.

use super::Conversation;
use crate::chat::ChatTemplate;
use crate::files::Config;
use crate::tokenizer::Tokenizer;
use crate::{Llama, LlamaConfig, ModelFiles, Result, Weights};
use std::fmt;
use std::sync::Arc;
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
#[derive(Clone)]
pub struct LanguageModel(pub(super) Arc<Parts>);

pub(super) struct Parts {
    pub(super) llama: Llama,
    pub(super) tokenizer: Tokenizer,
    pub(super) template: Option<ChatTemplate>,
    pub(super) end_tokens: Vec<u32>,
}

impl LanguageModel {
    /// Loads a Llama-style checkpoint, such as SmolLM2's or Llama 3's.
    pub fn load(files: &ModelFiles<'_>, dtype: DType, device: &Device) -> Result<Self> {
        let config = LlamaConfig::read(files)?;
        let tokenizer = Tokenizer::load(files)?;
        let template = ChatTemplate::read(files, &tokenizer)?;
        let mut end_tokens = end_tokens(&files.require("config.json")?.config()?)?;
        if let Some(file) = files.find("generation_config.json")? {
            end_tokens.extend(self::end_tokens(&file.config()?)?);
        }
        let llama = Llama::new(&config, &Weights::open(files, dtype, device)?)?;
        Ok(Self(Arc::new(Parts { llama, tokenizer, template, end_tokens })))
    }

    /// A new, empty conversation. Any number can run at once, on any threads.
    pub fn conversation(&self) -> Conversation {
        Conversation::new(self.clone())
    }

    /// The network.
    pub fn llama(&self) -> &Llama {
        &self.0.llama
    }
}

impl fmt::Debug for LanguageModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LanguageModel").field(self.llama()).finish()
    }
}

fn end_tokens(json: &Config) -> Result<Vec<u32>> {
    let key = "eos_token_id";
    match json.value(key).is_some_and(|value| value.is_array()) {
        true => json.require(key),
        false => Ok(Vec::from_iter(json.get::<u32>(key)?)),
    }
}
