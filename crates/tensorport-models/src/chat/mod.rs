//! Dialogues, and the Jinja templates that turn them into a model's own text.

mod control;
mod jinja;
mod mask;
mod message;
mod named;
mod options;
mod sources;
mod spellings;
mod stand_ins;
mod template;

pub use message::{Message, ToolCall};
pub use options::ChatOptions;
pub(crate) use sources::gguf_metadata;

use crate::{Error, ModelFiles, Result, Tokenizer};
use stand_ins::StandIns;
use std::collections::BTreeMap;
use std::sync::Arc;
use template::Template;

/// Turns a dialogue into a model's prompt, as transformers' `apply_chat_template` does.
/// Clones share everything.
///
/// ```no_run
/// use tensorport_models::{ChatOptions, ChatTemplate, Message, ModelFiles, Tokenizer};
///
/// let files = ModelFiles::hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let template = ChatTemplate::read(&files, &Tokenizer::load(&files)?)?.expect("a chat model");
/// let prompt = template.render(&[Message::user("Hello")], &ChatOptions::new())?;
/// assert!(prompt.ends_with("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"));
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("ChatTemplate({:?})", _0.keys())]
pub struct ChatTemplate(Arc<BTreeMap<String, Result<Template>>>);

impl ChatTemplate {
    /// Reads a model's templates, if it has any. A fault in one is reported when it is used, since
    /// plain generation does not need it.
    pub fn read(files: &ModelFiles<'_>, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let compile = |source| Template::compile(source, tokenizer);
        let sources = sources::find(files)?.into_iter();
        let templates = BTreeMap::from_iter(sources.map(|(name, it)| (name, it.and_then(compile))));
        Ok((!templates.is_empty()).then(|| Self(Arc::new(templates))))
    }

    /// The dialogue's text.
    ///
    /// A text cannot show which special tokens are the template's and which a message only spells,
    /// so a model should be given [`encode`](Self::encode)'s ids.
    pub fn render(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        self.choose(options)?
            .render(messages, options, &StandIns::default())
    }

    /// The dialogue's token ids, or `ContextFull` if there are more than `limit`.
    ///
    /// Only the template writes control tokens. Their spellings in a message, a tool or a document
    /// are encoded as ordinary text. `tokenizer` is the one that the template was read with.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
        limit: usize,
    ) -> Result<Vec<u32>> {
        let template = self.choose(options)?;
        // Each turn takes a token at least, and some templates go through all turns for each turn.
        if messages.len() > limit {
            return Err(Error::ContextFull {
                needed: messages.len(),
                limit,
            });
        }
        let text = template.render(messages, options, &StandIns::default())?;
        // This comes first, so that no more work is spent on a dialogue that is too long.
        let mut ids = tokenizer.encode_prompt(&text, &[], false, limit)?;
        if let Some(prompt) = mask::protect(template, tokenizer, messages, options, text)? {
            ids = tokenizer.encode_prompt(&prompt.text, &prompt.literal, false, limit)?;
        }
        if let Some(start) = tokenizer
            .parts
            .dialogue_start
            .filter(|it| ids.first() != Some(it))
        {
            ids.insert(0, start);
        }
        match ids.len() {
            needed if needed > limit => Err(Error::ContextFull { needed, limit }),
            _ => Ok(ids),
        }
    }

    fn choose(&self, options: &ChatOptions) -> Result<&Template> {
        let uses_tools = options.tools.is_some() && self.0.contains_key("tool_use");
        let usual = if uses_tools { "tool_use" } else { "default" };
        let name = options.template.as_deref().unwrap_or(usual);
        let Some(template) = self.0.get(name) else {
            let names = Vec::from_iter(self.0.keys().map(String::as_str)).join("`, `");
            return Err(Error::input(format!(
                "the model has no chat template `{name}`, only `{names}`"
            )));
        };
        template.as_ref().map_err(Error::clone)
    }
}
