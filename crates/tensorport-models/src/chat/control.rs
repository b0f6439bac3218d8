//! Which added tokens give a prompt its structure, and so are not for a message to write.

use super::jinja::Literals;
use super::{ChatOptions, Message, ToolCall};
use crate::{Result, Tokenizer};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub(super) type ControlTokens = BTreeMap<u32, ControlToken>;

/// A template, from a dialogue to its text.
type Render<'a> = &'a dyn Fn(&[Message], &ChatOptions) -> Result<String>;

pub(super) struct ControlToken {
    pub(super) spelling: String,
    /// Whether the model writes it within its own turns, as it does `<think>` and `<tool_call>`.
    pub(super) is_marker: bool,
}

/// The special tokens, and the added tokens that are `listed`, or else that the template writes.
pub(super) fn control_tokens(
    literals: &Literals,
    render: Render<'_>,
    tokenizer: &Tokenizer,
    listed: Option<&[String]>,
) -> ControlTokens {
    let samples = Samples::new(render, tokenizer);
    let mut tokens = ControlTokens::new();
    for (id, token) in tokenizer.added_tokens() {
        let spelling = &token.content;
        let is_written = || samples.tokens.contains(&id) || literals.text.contains(spelling);
        let is_control = match listed {
            Some(listed) => listed.contains(spelling),
            None => is_tag(spelling) && is_written(),
        };
        if token.special || is_control {
            let is_sought = || literals.sought.iter().any(|it| it.trim() == spelling);
            let is_marker = !samples.turn_marks.contains(&id) && (!token.special || is_sought());
            tokens.insert(
                id,
                ControlToken {
                    spelling: spelling.clone(),
                    is_marker,
                },
            );
        }
    }
    tokens
}

/// A template also writes words, spaces and punctuation, which may happen to be added tokens.
fn is_tag(spelling: &str) -> bool {
    let is_symbol = |char: char| !char.is_alphanumeric() && !char.is_whitespace();
    spelling.contains(char::is_alphanumeric) && spelling.contains(is_symbol)
}

/// The added tokens in some sample dialogues. A template may build a token out of pieces, and a
/// tokenizer need not flag those that mark turns as special.
#[derive(Default)]
struct Samples {
    tokens: BTreeSet<u32>,
    /// Those that touch a question or a tool's result, or lie between an answer and a question.
    turn_marks: BTreeSet<u32>,
}

impl Samples {
    fn new(render: Render<'_>, tokenizer: &Tokenizer) -> Self {
        let mut samples = Self::default();
        for (messages, options) in [talk(), tool_use(json!({"x": "y"})), tool_use(json!("{}"))] {
            // Most templates refuse arguments in one form or the other, and some refuse tools.
            let Ok(text) = render(&messages, &options) else {
                continue;
            };
            let answered = text.find(ANSWER).unwrap_or(text.len());
            let between = answered..answered + text[answered..].find(QUESTION).unwrap_or(0);
            for (id, range) in tokenizer.find_added_tokens(&text, &[]).unwrap_or_default() {
                let (before, after) = (
                    text[..range.start].trim_end(),
                    text[range.end..].trim_start(),
                );
                let touches = |content| before.ends_with(content) || after.starts_with(content);
                samples.tokens.insert(id);
                if touches(QUESTION) || touches(RESULT) || between.contains(&range.start) {
                    samples.turn_marks.insert(id);
                }
            }
        }
        samples
    }
}

const QUESTION: &str = "Question1";
const ANSWER: &str = "Answer1";
const RESULT: &str = "Result1";

/// The answer is not the last one, since some templates put instructions into the last question.
fn talk() -> (Vec<Message>, ChatOptions) {
    let question = || Message::user(QUESTION);
    let (first, second) = (Message::assistant(ANSWER), Message::assistant("Yes"));
    (
        vec![question(), first, question(), second, question()],
        ChatOptions::new(),
    )
}

fn tool_use(arguments: Value) -> (Vec<Message>, ChatOptions) {
    // Mistral's templates insist on nine characters.
    let id = "call12345";
    let call = ToolCall::new("f", arguments).with_id(id);
    let calling = Message::assistant("")
        .with_reasoning("Hm")
        .with_tool_calls([call]);
    let result = Message::tool(RESULT).with_name("f").with_tool_call_id(id);
    let x = json!({"type": "string", "description": "x"});
    let parameters = json!({"type": "object", "properties": {"x": x}, "required": ["x"]});
    let function = json!({"name": "f", "description": "f", "parameters": parameters});
    let tools = ChatOptions::new().tools([json!({"type": "function", "function": function})]);
    (vec![Message::user(QUESTION), calling, result], tools)
}
