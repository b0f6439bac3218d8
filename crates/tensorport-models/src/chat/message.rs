//! The turns of a dialogue.

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value, json};
use std::borrow::Cow;

/// One turn of a dialogue.
///
/// Its serde form is the JSON of OpenAI's API and of transformers. Every field is kept, known or
/// not, and a chat template sees them all.
///
/// ```
/// use tensorport_models::Message;
///
/// let message: Message = serde_json::from_str(r#"{"role": "user", "content": "Hello"}"#)?;
/// assert_eq!(message, Message::user("Hello"));
/// assert_eq!((message.role(), &*message.content()), ("user", "Hello"));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Message(pub(super) Map<String, Value>);

impl Message {
    /// A turn of any role that a model knows, such as `developer`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self(Map::new())
            .with("role", role.into())
            .with("content", content.into())
    }

    /// Standing instructions, which come first.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What a person said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// The result of a tool that the model called.
    pub fn tool(content: impl Into<String>) -> Self {
        Self::new("tool", content)
    }

    /// Names the speaker, or the tool whose result this is.
    pub fn with_name(self, name: impl Into<String>) -> Self {
        self.with("name", name.into())
    }

    /// Gives what the model thought before it answered, as `reasoning_content`.
    pub fn with_reasoning(self, reasoning: impl Into<String>) -> Self {
        self.with("reasoning_content", reasoning.into())
    }

    /// Gives the tools that the model called in this turn.
    pub fn with_tool_calls(self, calls: impl IntoIterator<Item = ToolCall>) -> Self {
        self.with(
            "tool_calls",
            Value::from_iter(calls.into_iter().map(ToolCall::into_json)),
        )
    }

    /// Says which call this is the result of.
    pub fn with_tool_call_id(self, id: impl Into<String>) -> Self {
        self.with("tool_call_id", id.into())
    }

    fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0.insert(field.into(), value.into());
        self
    }

    /// `system`, `user`, `assistant`, `tool` or another.
    pub fn role(&self) -> &str {
        self.get("role").and_then(Value::as_str).unwrap_or_default()
    }

    /// The text, with its parts joined if it has several. It is empty if there is none.
    pub fn content(&self) -> Cow<'_, str> {
        match self.get("content") {
            Some(Value::String(text)) => text.into(),
            Some(Value::Array(parts)) => Cow::Owned(
                parts
                    .iter()
                    .filter_map(|part| part["text"].as_str())
                    .collect(),
            ),
            _ => "".into(),
        }
    }

    /// The tools that the model called in this turn.
    pub fn tool_calls(&self) -> Vec<ToolCall> {
        let calls = self.get("tool_calls").and_then(Value::as_array);
        calls
            .into_iter()
            .flatten()
            .filter_map(ToolCall::from_json)
            .collect()
    }

    /// Any field by its JSON key, such as `name` or `tool_call_id`. Null counts as absent.
    pub fn get(&self, field: &str) -> Option<&Value> {
        self.0.get(field).filter(|value| !value.is_null())
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let message = Self(Map::deserialize(deserializer)?);
        if message.role().is_empty() {
            return Err(de::Error::custom(
                "a message needs a `role`, which is a string",
            ));
        }
        let are_calls = |calls: &Vec<Value>| calls.len() == message.tool_calls().len();
        if message
            .get("tool_calls")
            .is_some_and(|it| !it.as_array().is_some_and(are_calls))
        {
            return Err(de::Error::custom(
                "`tool_calls` must list calls that each have a `name`",
            ));
        }
        Ok(message)
    }
}

/// The model's call of a tool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// What the result's `tool_call_id` refers to.
    pub id: Option<String>,
    /// The tool's name.
    pub name: String,
    /// Most templates expect an object here, where OpenAI's API has a string of JSON.
    pub arguments: Value,
}

impl ToolCall {
    /// A call with no id.
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        Self {
            id: None,
            name: name.into(),
            arguments,
        }
    }

    /// Gives the call an id.
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self {
            id: Some(id.into()),
            ..self
        }
    }

    fn from_json(call: &Value) -> Option<Self> {
        let function = call.get("function").unwrap_or(call);
        let named = Self::new(function["name"].as_str()?, function["arguments"].clone());
        Some(Self {
            id: call["id"].as_str().map(Into::into),
            ..named
        })
    }

    fn into_json(self) -> Value {
        let function = json!({"name": self.name, "arguments": self.arguments});
        match self.id {
            Some(id) => json!({"id": id, "type": "function", "function": function}),
            None => json!({"type": "function", "function": function}),
        }
    }
}
