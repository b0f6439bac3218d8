//! Chat templates, and what a message can and cannot do to a prompt.

mod control_tokens;
mod messages;
mod templates;

use serde_json::{Value, json};
use std::collections::BTreeMap;
use tensorport_models::{ChatOptions, ChatTemplate, Message, ModelFiles, Result, Tokenizer};

const SPECIAL: [&str; 5] = [
    "<|start|>",
    "<|end|>",
    "<|user|>",
    "<|assistant|>",
    "[TOOLS]",
];
const NOT_SPECIAL: [&str; 8] = [
    "<think>",
    "</think>",
    "<｜User｜>",
    "<｜Bot｜>",
    "<result>",
    "<b>",
    "user",
    "   ",
];

/// A template, and a tokenizer with the added tokens above and a token for each character.
struct Chat {
    template: ChatTemplate,
    tokenizer: Tokenizer,
    /// Each token's text. Those of added tokens are within «».
    shown: Vec<String>,
}

impl Chat {
    fn new(template: &str) -> Self {
        Self::read(&[("chat_template.jinja", template)], Value::Null).unwrap()
    }

    fn read(files: &[(&str, &str)], normalizer: Value) -> Option<Self> {
        let characters = (' '..='~').chain("\n｜＜＞\u{40000}\u{40001}\u{40002}".chars());
        let mut shown = Vec::from_iter(characters.map(String::from));
        let vocab: BTreeMap<_, _> = shown.iter().cloned().zip(0..).collect();
        let added = Vec::from_iter(SPECIAL.iter().chain(&NOT_SPECIAL).map(|content| {
            shown.push(format!("«{content}»"));
            json!({"id": shown.len() - 1, "content": content, "special": SPECIAL.contains(content),
                   "normalized": !normalizer.is_null(), "single_word": false, "lstrip": false, "rstrip": false})
        }));
        let model = json!({"type": "BPE", "vocab": vocab, "merges": []});
        let json =
            json!({"model": model, "added_tokens": added, "normalizer": normalizer}).to_string();
        let files = files.iter().copied().chain([("tokenizer.json", &*json)]);
        let files = ModelFiles::bytes(files.map(|(name, text)| (name, text.as_bytes())));
        let tokenizer = Tokenizer::load(&files).unwrap();
        Some(Self {
            template: ChatTemplate::read(&files, &tokenizer).unwrap()?,
            tokenizer,
            shown,
        })
    }

    fn greet(&self, options: &ChatOptions) -> Result<String> {
        self.template.render(&[Message::user("Hi")], options)
    }

    #[track_caller]
    fn tokens_with(&self, messages: &[Message], options: &ChatOptions) -> String {
        let ids = self
            .template
            .encode(&self.tokenizer, messages, options, 1000)
            .unwrap();
        ids.iter().map(|&id| &*self.shown[id as usize]).collect()
    }

    #[track_caller]
    fn tokens(&self, messages: &[Message]) -> String {
        self.tokens_with(messages, &ChatOptions::new())
    }
}

fn message(json: Value) -> Message {
    serde_json::from_value(json).unwrap()
}
