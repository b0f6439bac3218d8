//! Prints the prompts that a model's chat template makes of dialogues.
//!
//! ```sh
//! echo '{"messages": [{"role": "user", "content": "Hello"}]}' | cargo run --example prompts FOLDER
//! ```
//!
//! Each line of input holds arguments of transformers' `apply_chat_template`. Each line of output
//! holds a prompt's `text` and `ids`, or an `error`. `xtask/peers/templates.py` compares the two.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::error::Error;
use tensorport_models::{ChatOptions, ChatTemplate, Message, ModelFiles, Tokenizer};

#[derive(Deserialize)]
struct Request {
    messages: Vec<Message>,
    tools: Option<Vec<Value>>,
    documents: Option<Vec<Value>>,
    add_generation_prompt: Option<bool>,
    #[serde(default)]
    continue_final_message: Value,
    #[serde(flatten)]
    variables: Map<String, Value>,
}

impl Request {
    fn options(&self) -> ChatOptions {
        let mut options = match &self.continue_final_message {
            Value::String(field) => ChatOptions::new().continue_final_field(field),
            open => ChatOptions::new().continue_final_message(*open == true),
        };
        if let Some(tools) = &self.tools {
            options = options.tools(tools.clone());
        }
        if let Some(documents) = &self.documents {
            options = options.documents(documents.clone());
        }
        if let Some(add) = self.add_generation_prompt {
            options = options.add_generation_prompt(add);
        }
        self.variables
            .iter()
            .fold(options, |options, (name, value)| {
                options.variable(name, value.clone())
            })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let files = ModelFiles::folder(std::env::args().nth(1).ok_or("name a model's folder")?);
    let tokenizer = Tokenizer::load(&files)?;
    let template = ChatTemplate::read(&files, &tokenizer)?.ok_or("the model has no template")?;
    for line in std::io::stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let (messages, options) = (&request.messages, request.options());
        let prompt = template.render(messages, &options).and_then(|text| {
            let ids = template.encode(&tokenizer, messages, &options, usize::MAX)?;
            Ok(json!({"text": text, "ids": ids}))
        });
        println!(
            "{}",
            prompt.unwrap_or_else(|error| json!({"error": error.to_string()}))
        );
    }
    Ok(())
}
