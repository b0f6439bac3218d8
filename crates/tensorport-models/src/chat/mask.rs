//! Keeps a dialogue's text from turning into control tokens.
//!
//! A template trims, cuts, joins and escapes strings, so nobody can tell afterwards which of a
//! prompt's characters were the dialogue's. So it is rendered again through a mask, which replaces
//! some of them with stand-ins. Where a stand-in comes out, no token may be matched.
//!
//! The narrow mask hides only whole spellings, and so leaves the template's work as it was. The
//! wide mask hides whatever could become part of a spelling, which may disturb that work. Its
//! prompt is used only if the two differ in their control tokens, as when a template assembles one.

use super::control::ControlTokens;
use super::spellings::{Author, Spellings, Width};
use super::stand_ins::Prompt;
use super::template::{REASONING_FIELDS, Template};
use super::{ChatOptions, Message};
use crate::{Result, Tokenizer};
use serde_json::{Map, Value, json};
use std::ops::Range;

/// The prompt to encode in place of `text`, if the dialogue spells a control token.
pub(super) fn protect(
    template: &Template,
    tokenizer: &Tokenizer,
    messages: &[Message],
    options: &ChatOptions,
    text: String,
) -> Result<Option<Prompt>> {
    let controls = template.control_tokens(tokenizer);
    let plain = Scanned::new(
        Prompt {
            text,
            literal: Vec::new(),
        },
        tokenizer,
        controls,
    )?;
    let ChatOptions {
        tools,
        documents,
        variables,
        ..
    } = options;
    let dialogue = json!([messages, tools, documents, variables]).to_string();
    let (text, literals) = (&plain.prompt.text, &template.program.literals);
    let present = plain
        .controls
        .iter()
        .map(|(id, range)| (*id, text[range.clone()].trim()));
    let spellings = Spellings::new(controls, &present.collect(), literals, &[&dialogue, text])?;
    let render = |width| -> Result<Option<Scanned>> {
        let mask = Mask {
            spellings: &spellings,
            width,
        };
        let masked = (
            Vec::from_iter(messages.iter().map(|it| mask.message(it))),
            mask.options(options),
        );
        if masked.0 == messages && masked.1 == *options {
            return Ok(None);
        }
        let text = template.render(&masked.0, &masked.1, &spellings.stand_ins)?;
        Scanned::new(spellings.stand_ins.restore(&text), tokenizer, controls).map(Some)
    };
    let Some(wide) = render(Width::Wide)? else {
        return Ok(None);
    };
    let narrow = render(Width::Narrow)?;
    let agree = narrow
        .as_ref()
        .unwrap_or(&plain)
        .control_ids()
        .eq(wide.control_ids());
    Ok(if agree { narrow } else { Some(wide) }.map(|it| it.prompt))
}

/// A prompt, and the control tokens that it would be encoded with.
struct Scanned {
    prompt: Prompt,
    controls: Vec<(u32, Range<usize>)>,
}

impl Scanned {
    fn new(mut prompt: Prompt, tokenizer: &Tokenizer, controls: &ControlTokens) -> Result<Self> {
        let mut found = tokenizer.find_added_tokens(&prompt.text, &[])?;
        if !prompt.literal.is_empty() {
            // An ordinary added token stays one, even if the wide mask hid a part of it.
            found.retain(|(id, _)| !controls.contains_key(id));
            prompt.literal.retain(|hidden| {
                let next = found.get(found.partition_point(|(_, token)| token.end <= hidden.start));
                next.is_none_or(|(_, token)| hidden.start < token.start)
            });
            found = tokenizer.find_added_tokens(&prompt.text, &prompt.literal)?;
        }
        found.retain(|(id, _)| controls.contains_key(id));
        Ok(Self {
            prompt,
            controls: found,
        })
    }

    fn control_ids(&self) -> impl Iterator<Item = u32> {
        self.controls.iter().map(|&(id, _)| id)
    }
}

struct Mask<'a> {
    spellings: &'a Spellings<'a>,
    width: Width,
}

impl Mask<'_> {
    fn message(&self, message: &Message) -> Message {
        let field = |(name, value): (&String, &Value)| {
            let is_prose = name == "content" || REASONING_FIELDS.contains(&&**name);
            let author = match &**name {
                "role" => Author::Application,
                _ if is_prose && message.role() == "assistant" => Author::Model,
                _ => Author::Anyone,
            };
            // The fields that are read here, and not only by the template, keep their names.
            let name = if is_prose {
                name.clone()
            } else {
                self.text(name, Author::Application)
            };
            (name, self.value(value, author))
        };
        Message(message.0.iter().map(field).collect())
    }

    fn options(&self, options: &ChatOptions) -> ChatOptions {
        let list = |items: &Vec<Value>| {
            items
                .iter()
                .map(|it| self.value(it, Author::Anyone))
                .collect()
        };
        let variable = |(name, value): (&String, &Value)| match name.ends_with("_token") {
            true => (name.clone(), value.clone()),
            false => (name.clone(), self.value(value, Author::Application)),
        };
        ChatOptions {
            tools: options.tools.as_ref().map(list),
            documents: options.documents.as_ref().map(list),
            variables: options.variables.iter().map(variable).collect(),
            template: options.template.clone(),
            add_generation_prompt: options.add_generation_prompt,
            continued_field: options.continued_field.clone(),
        }
    }

    fn value(&self, value: &Value, author: Author) -> Value {
        match value {
            Value::String(text) => self.text(text, author).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item, author)).collect(),
            Value::Object(fields) => {
                let field = |(key, value): (&String, _)| {
                    (self.text(key, author), self.value(value, author))
                };
                Map::from_iter(fields.iter().map(field)).into()
            }
            scalar => scalar.clone(),
        }
    }

    fn text(&self, text: &str, author: Author) -> String {
        self.spellings.hide(text, author, self.width)
    }
}
