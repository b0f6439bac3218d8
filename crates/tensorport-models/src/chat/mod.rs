//! Dialogues, and the Jinja templates that turn them into a model's own text.

use crate::files::Config;
use crate::{Error, ModelFiles, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// One turn of a dialogue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: &'static str,
    content: String,
}

impl Message {
    /// Standing instructions, which come first.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system", content: content.into() }
    }

    /// What a person said.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user", content: content.into() }
    }

    /// What the model answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant", content: content.into() }
    }
}

pub(crate) struct ChatTemplate {
    path: PathBuf,
    source: String,
    special_tokens: BTreeMap<&'static str, String>,
}

impl ChatTemplate {
    /// The template is not parsed yet, since a fault in it need not stop plain generation.
    pub(crate) fn read(files: &ModelFiles<'_>) -> Result<Option<Self>> {
        let (mut found, mut special_tokens) = (None, BTreeMap::new());
        if let Some(file) = files.find("tokenizer_config.json")? {
            let (path, json) = (file.path.clone(), file.config()?);
            found = embedded_template(&json).map(|source| (path, source.into()));
            for name in ["bos_token", "eos_token", "pad_token", "unk_token"] {
                let token = json.value(name).map(|token| token.get("content").unwrap_or(token));
                special_tokens.extend(token.and_then(|it| it.as_str()).map(|it| (name, it.into())));
            }
        }
        if let Some(file) = files.find("chat_template.jinja")? {
            found = Some((file.path.clone(), file.text()?));
        }
        Ok(found.map(|(path, source)| Self { path, source, special_tokens }))
    }

    /// The dialogue's text, up to where the model's answer begins.
    pub(crate) fn render(&self, messages: &[Message]) -> Result<String> {
        self.try_render(messages)
            .map_err(|error| Error::file(&self.path, format!("its chat template failed: {error}")))
    }

    fn try_render(&self, messages: &[Message]) -> Result<String, minijinja::Error> {
        // Templates are written for Python's Jinja, as transformers sets it up.
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> Result<Value, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        for (name, token) in &self.special_tokens {
            jinja.add_global(*name, token.as_str());
        }
        let turn = |it: &Message| context! { role => it.role, content => it.content.as_str() };
        let messages: Value = messages.iter().map(turn).collect();
        jinja.render_str(&self.source, context! { messages, add_generation_prompt => true })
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
