//! Dialogues, and the Jinja templates that turn them into a model's own text.

mod message;
mod options;

pub use message::{Message, ToolCall};
pub use options::ChatOptions;

use crate::files::Config;
use crate::{Error, ModelFiles, Result, Tokenizer};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value, context};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// A model's chat template.
#[derive(Debug)]
pub struct ChatTemplate {
    path: PathBuf,
    source: String,
    special_tokens: BTreeMap<String, String>,
}

impl ChatTemplate {
    /// Reads a model's template, if it has one. A fault in it is reported when it is used.
    pub fn read(files: &ModelFiles<'_>, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let (mut found, special_tokens) = (None, tokenizer.special_tokens_map().clone());
        if let Some(file) = files.find("tokenizer_config.json")? {
            let (path, json) = (file.path.clone(), file.config()?);
            found = embedded_template(&json).map(|source| (path, source.into()));
        }
        if let Some(file) = files.find("chat_template.jinja")? {
            found = Some((file.path.clone(), file.text()?));
        }
        Ok(found.map(|(path, source)| Self { path, source, special_tokens }))
    }

    /// The dialogue's text.
    pub fn render(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        self.try_render(messages, options)
            .map_err(|error| Error::file(&self.path, format!("its chat template failed: {error}")))
    }

    /// The dialogue's token ids, or `ContextFull` if there are more than `limit`.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
        limit: usize,
    ) -> Result<Vec<u32>> {
        tokenizer.encode_prompt(&self.render(messages, options)?, &[], false, limit)
    }

    fn try_render(
        &self,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<String, minijinja::Error> {
        // Templates are written for Python's Jinja, as transformers sets it up.
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> Result<Value, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        for (name, token) in &self.special_tokens {
            jinja.add_global(name.as_str(), token.as_str());
        }
        let messages = Value::from(Serde(messages));
        let add_generation_prompt = options.add_generation_prompt.unwrap_or(true);
        jinja.render_str(&self.source, context! { messages, add_generation_prompt })
    }
}

/// The one template, or the default among several named ones.
fn embedded_template(json: &Config) -> Option<&str> {
    let template = json.value("chat_template")?;
    match template.as_array() {
        Some(named) => named.iter().find(|it| it["name"] == "default")?["template"].as_str(),
        None => template.as_str(),
    }
}
