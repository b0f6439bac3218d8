//! One template, and what transformers does before and after running it.

use super::control::{ControlTokens, control_tokens};
use super::jinja::{Program, Raised, is_space};
use super::sources::TemplateFile;
use super::stand_ins::StandIns;
use super::{ChatOptions, Message};
use crate::{Error, Result, Tokenizer};
use minijinja::value::Serde;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The names under which templates look for reasoning.
pub(super) const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// Shows where a continued message ends. Its space shows whether the template trims the message.
const END_TAG: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// A template may quote a whole message in its complaint.
const LONGEST_COMPLAINT: usize = 1000;

pub(super) struct Template {
    path: PathBuf,
    pub(super) program: Program,
    special_tokens: BTreeMap<String, String>,
    listed_control_tokens: Option<Vec<String>>,
    control_tokens: OnceLock<ControlTokens>,
}

impl Template {
    pub(super) fn compile(source: TemplateFile, tokenizer: &Tokenizer) -> Result<Self> {
        Ok(Self {
            program: Program::compile(&source.text).map_err(|error| fault(&source.path, error))?,
            path: source.path,
            special_tokens: tokenizer.parts.special_tokens_map.clone(),
            listed_control_tokens: source.control_tokens,
            control_tokens: OnceLock::new(),
        })
    }

    pub(super) fn control_tokens(&self, tokenizer: &Tokenizer) -> &ControlTokens {
        let listed = self.listed_control_tokens.as_deref();
        let render = |messages: &[Message], options: &ChatOptions| {
            self.render(messages, options, &StandIns::default())
        };
        self.control_tokens
            .get_or_init(|| control_tokens(&self.program.literals, &render, tokenizer, listed))
    }

    pub(super) fn render(
        &self,
        messages: &[Message],
        options: &ChatOptions,
        stand_ins: &StandIns,
    ) -> Result<String> {
        options.check()?;
        let mut messages = Vec::from_iter(messages.iter().map(normalized));
        let last = messages
            .last_mut()
            .ok_or_else(|| self.refusal("it has no messages"))?;
        let start = options
            .continued_field
            .as_ref()
            .map(|it| self.tag(last, it))
            .transpose()?;
        let text = self.run(messages, options, stand_ins)?;
        match start {
            Some(start) => self.cut_at_tag(text, &start),
            None => Ok(text),
        }
    }

    fn run(
        &self,
        messages: Vec<Map<String, Value>>,
        options: &ChatOptions,
        stand_ins: &StandIns,
    ) -> Result<String> {
        let mut variables = Map::from_iter(
            self.special_tokens
                .iter()
                .map(|(name, token)| (name.clone(), token.as_str().into())),
        );
        variables.extend(options.variables.clone());
        let turns = messages.len();
        let opens_answer = options
            .add_generation_prompt
            .unwrap_or(options.continued_field.is_none());
        variables.extend([
            ("messages".into(), messages.into()),
            ("tools".into(), options.tools.clone().into()),
            ("documents".into(), options.documents.clone().into()),
            ("add_generation_prompt".into(), opens_answer.into()),
        ]);
        let fuel = fuel(variables.values().map(size).sum(), turns);
        let variables = variables
            .into_iter()
            .map(|(name, value)| (name, Serde(value).into()));
        let hidden = (
            StandIns::VARIABLE.into(),
            minijinja::Value::from_object(stand_ins.clone()),
        );
        let variables = minijinja::Value::from_pairs(variables.chain([hidden]));
        self.program
            .run(variables, fuel)
            .map_err(|error| match error.detail() {
                Some(complaint) if error.source().is_some_and(|source| source.is::<Raised>()) => {
                    self.refusal(
                        &stand_ins
                            .restore(&format!("{complaint:.LONGEST_COMPLAINT$}"))
                            .text,
                    )
                }
                _ => fault(&self.path, error),
            })
    }

    /// Puts the tag after the text that is continued, and gives that text.
    fn tag(&self, message: &mut Map<String, Value>, field: &str) -> Result<String> {
        let absent = || {
            self.refusal(&format!(
                "its final message has no text in `{field}` to continue"
            ))
        };
        let start = message.get(field).ok_or_else(absent)?;
        let copies = match REASONING_FIELDS.contains(&field) {
            true => REASONING_FIELDS
                .into_iter()
                .filter(|it| message.get(*it) == Some(start))
                .collect(),
            false => vec![field],
        };
        if !copies
            .iter()
            .any(|copy| self.program.source().contains(copy))
        {
            return Err(self.refusal(&format!("the template never reads `{field}`")));
        }
        let mut start = String::new();
        for copy in copies {
            let text = match message.get_mut(copy) {
                Some(Value::Array(parts)) => {
                    parts.iter_mut().rev().find_map(|it| it.get_mut("text"))
                }
                whole => whole,
            };
            let Some(Value::String(text)) = text else {
                return Err(absent());
            };
            start.clone_from(text);
            text.push_str(END_TAG);
        }
        Ok(start)
    }

    fn cut_at_tag(&self, mut text: String, start: &str) -> Result<String> {
        let end = text
            .rfind(END_TAG.trim_end())
            .filter(|_| text.contains(start.trim_matches(is_space)));
        let end =
            end.ok_or_else(|| self.refusal("the template alters the text to be continued"))?;
        let is_trimmed = !text[end..].starts_with(END_TAG);
        text.truncate(if is_trimmed {
            text[..end].trim_end_matches(is_space).len()
        } else {
            end
        });
        Ok(text)
    }

    fn refusal(&self, reason: &str) -> Error {
        Error::input(format!(
            "{} cannot take this dialogue: {reason}",
            self.path.display()
        ))
    }
}

fn fault(path: &Path, error: minijinja::Error) -> Error {
    Error::file(path, format!("its chat template failed: {error}"))
}

/// A message as templates see it: with no null field, and its reasoning under two names.
fn normalized(message: &Message) -> Map<String, Value> {
    let reasoning = REASONING_FIELDS
        .into_iter()
        .find_map(|field| message.get(field));
    let fields = message.0.iter().filter(|(_, value)| !value.is_null());
    let named = |name: &'static str| reasoning.map(|it| (name, it));
    let fields = named("thinking")
        .into_iter()
        .chain(fields.map(|(name, value)| (&**name, value)));
    fields
        .chain(named("reasoning_content"))
        .map(|(name, value)| (name.into(), value.clone()))
        .collect()
}

/// About the length of a value's JSON.
fn size(value: &Value) -> usize {
    8 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| key.len() + size(value))
            .sum(),
        _ => 0,
    }
}

/// What a template may spend before it counts as a runaway. For each turn, a sound one may go
/// through all the other turns, and copy all the text so far.
fn fuel(bytes: usize, turns: usize) -> u64 {
    let (bytes, turns) = (bytes as u64, turns.min(5000) as u64);
    10_000_000 + 16 * turns * turns + bytes * (4 + turns / 8)
}
