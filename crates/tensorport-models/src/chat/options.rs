//! What a chat template takes besides the messages.

use crate::{Error, Result};
use serde_json::{Map, Value};

/// How a dialogue becomes a prompt. These are the arguments of transformers' `apply_chat_template`.
///
/// ```
/// use tensorport_models::{ChatOptions, Message};
///
/// // The model goes on from the start that its answer is given.
/// let dialogue = [Message::user("Name a colour, in JSON."), Message::assistant("{\"colour\":")];
/// let options = ChatOptions::new().variable("enable_thinking", false).continue_final_message(true);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ChatOptions {
    pub(super) tools: Option<Vec<Value>>,
    pub(super) documents: Option<Vec<Value>>,
    pub(super) variables: Map<String, Value>,
    pub(super) template: Option<String>,
    pub(super) add_generation_prompt: Option<bool>,
    pub(super) continued_field: Option<String>,
}

impl ChatOptions {
    /// No tools or documents, and a prompt that ends where a new answer begins.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tools that the model may call, each as `{"type": "function", "function": {…}}`.
    pub fn tools(self, tools: impl IntoIterator<Item = Value>) -> Self {
        Self {
            tools: Some(tools.into_iter().collect()),
            ..self
        }
    }

    /// The documents that the model may cite, each as `{"title": …, "text": …}`.
    pub fn documents(self, documents: impl IntoIterator<Item = Value>) -> Self {
        Self {
            documents: Some(documents.into_iter().collect()),
            ..self
        }
    }

    /// Sets a variable that the model's template reads, such as `enable_thinking`.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Chooses among a model's named templates. Otherwise it is `tool_use` if there are tools and
    /// the model has that one, or else `default`.
    pub fn template(self, name: impl Into<String>) -> Self {
        Self {
            template: Some(name.into()),
            ..self
        }
    }

    /// Whether the prompt opens a new answer. It does unless the final message is continued.
    pub fn add_generation_prompt(self, add: bool) -> Self {
        Self {
            add_generation_prompt: Some(add),
            ..self
        }
    }

    /// Leaves the final message open, so that the model goes on from its content.
    pub fn continue_final_message(self, open: bool) -> Self {
        Self {
            continued_field: open.then(|| "content".into()),
            ..self
        }
    }

    /// Leaves the final message open at another field, such as `reasoning_content`.
    pub fn continue_final_field(self, field: impl Into<String>) -> Self {
        Self {
            continued_field: Some(field.into()),
            ..self
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let reserved = ["messages", "tools", "documents", "add_generation_prompt"];
        if let Some(name) = reserved
            .into_iter()
            .find(|&name| self.variables.contains_key(name))
        {
            return Err(Error::input(format!(
                "`{name}` cannot be set as a template's variable"
            )));
        }
        if !self
            .tools
            .iter()
            .chain(&self.documents)
            .flatten()
            .all(Value::is_object)
        {
            return Err(Error::input(
                "each tool and each document must be a JSON object",
            ));
        }
        if self.continued_field.is_some() && self.add_generation_prompt == Some(true) {
            return Err(Error::input(
                "a prompt cannot both continue a message and open a new one",
            ));
        }
        Ok(())
    }
}
