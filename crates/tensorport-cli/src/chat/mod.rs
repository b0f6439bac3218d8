//! `tensorport chat`

mod dialogue;
mod input;

use crate::language::{Decoding, ModelOptions, describe, watch_prefill};
use crate::output::{PipeClosed, note, print, print_json, print_untrusted};
use anyhow::{Context, Result, bail};
use dialogue::Dialogue;
use input::Input;
use serde::Serialize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_models::{
    ChatOptions, ChatTemplate, Conversation, Error, FinishReason, GenerateOptions, Generation,
    LanguageModel, Message,
};

const HELP: &str = "\
/clear        Forget the conversation, but not the system message
/system TEXT  Set the system message, or with no text, remove it
/exit         Leave, as Ctrl-D does
/help         Show this
Ctrl-C stops an answer. A line that ends in \\ goes on in the next.";

/// A model may repeat itself without end, and in a script nobody is there to stop it.
const LONGEST_UNWATCHED_ANSWER: usize = 4096;

/// Whether Ctrl-C was pressed since the answer began.
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// A system message to put before the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,

    /// Keep what you type in this file, to recall it in later conversations
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,

    #[command(flatten)]
    model: ModelOptions,

    #[command(flatten)]
    decoding: Decoding,
}

#[derive(Serialize)]
struct Output {
    device: String,
    dtype: &'static str,
    answers: Vec<Answer>,
}

#[derive(Serialize)]
struct Answer {
    prompt_tokens: usize,
    cached_tokens: usize,
    tokens: Vec<u32>,
    text: String,
    finish_reason: &'static str,
}

struct Chat<'a> {
    model: &'a LanguageModel,
    template: &'a ChatTemplate,
    conversation: Conversation,
    dialogue: Dialogue,
    options: GenerateOptions,
    /// With `--json`, they are kept here instead of printed.
    answers: Option<Vec<Answer>>,
}

pub fn run(mut args: Args, json: bool) -> Result<()> {
    let mut input = Input::open(args.history)?;
    let longest = if input.is_terminal() {
        usize::MAX
    } else {
        LONGEST_UNWATCHED_ANSWER
    };
    args.decoding.max_tokens.get_or_insert(longest);
    let options = args.decoding.options()?;
    let (model, device) = args.model.load()?;
    let template = model.chat_template();
    let template = template.context("the model has no chat template; `generate` needs none")?;
    let mut chat = Chat {
        model: &model,
        template,
        conversation: args.model.conversation(&model),
        dialogue: Dialogue::new(args.system, template),
        options,
        answers: json.then(Vec::new),
    };
    let result = chat.hold(&mut input);
    if let Some(answers) = chat.answers.filter(|it| result.is_ok() || !it.is_empty()) {
        print_json(&Output {
            device: device.to_string(),
            dtype: model.dtype().name(),
            answers,
        })?;
    }
    result
}

impl Chat<'_> {
    /// A person can try again after an error, but a script's later lines would make no sense.
    fn hold(&mut self, input: &mut Input) -> Result<()> {
        if input.is_terminal() {
            ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed))?;
            note("Type a message, /help for commands, or Ctrl-D to leave.");
        }
        while let Some(entry) = input.read()? {
            let result = match command(&entry) {
                Some(("exit" | "quit", _)) => break,
                Some((name, text)) => self.obey(name, text),
                None if entry.trim().is_empty() => Ok(()),
                None => self.answer(entry),
            };
            match result {
                Err(error) if input.is_terminal() && !error.is::<PipeClosed>() => {
                    note(format!("error: {error:#}"));
                }
                result => result?,
            }
        }
        Ok(())
    }

    fn obey(&mut self, name: &str, text: &str) -> Result<()> {
        match name {
            "clear" => self.dialogue.clear(),
            "system" => self.dialogue.system = (!text.is_empty()).then(|| text.into()),
            "help" => note(HELP),
            _ => bail!("there is no command /{name}; to send it as a message, put a space first"),
        }
        Ok(())
    }

    fn answer(&mut self, question: String) -> Result<()> {
        INTERRUPTED.store(false, Relaxed);
        let limit = self.conversation.context_limit();
        let count = |messages: &[Message]| {
            let tokenizer = self.model.tokenizer();
            let tokens = self
                .template
                .encode(tokenizer, messages, &ChatOptions::new(), limit);
            tokens.map(|it| it.len())
        };
        let forgotten = self.dialogue.make_room(&question, limit, count)?;
        if forgotten > 0 {
            note(format!(
                "(The context of {limit} tokens is nearly full, so the oldest {} messages are forgotten.)",
                2 * forgotten
            ));
        }
        let messages = self.dialogue.asking(&question);
        let generation = self.conversation.chat(&messages, &self.options)?;
        let answer = stream(generation, self.answers.is_none())?;
        if !answer.text.is_empty() {
            self.dialogue.push(question, answer.text.clone());
        }
        if let Some(answers) = &mut self.answers {
            answers.push(answer);
        }
        Ok(())
    }
}

/// A command's name and its text. A message that begins with a path such as `/etc/hosts` is none.
fn command(entry: &str) -> Option<(&str, &str)> {
    let rest = entry.strip_prefix('/')?;
    let (name, text) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let is_word = !name.is_empty() && name.bytes().all(|it| it.is_ascii_lowercase());
    (is_word && (name == "system" || text.trim().is_empty())).then_some((name, text.trim()))
}

/// Runs an answer until it ends or Ctrl-C is pressed, and says why if it is cut short.
fn stream(mut generation: Generation<'_>, prints: bool) -> Result<Answer> {
    let is_interrupted = || INTERRUPTED.load(Relaxed);
    watch_prefill(&mut generation, is_interrupted)?;
    let (mut tokens, mut text) = (Vec::new(), String::new());
    let mut pieces = std::iter::from_fn(|| (!is_interrupted()).then(|| generation.next())?);
    let streamed = pieces.try_for_each(|piece| match piece {
        Err(Error::ContextFull { .. }) => Ok(()),
        piece => {
            let piece = piece?;
            tokens.push(piece.token);
            text += &piece.text;
            if prints {
                print_untrusted(&piece.text)
            } else {
                Ok(())
            }
        }
    });
    if prints {
        print("\n")?;
    }
    streamed?;
    let reason = generation.finish_reason();
    let (finish_reason, in_words) = reason.map_or(("interrupted", "interrupted".into()), describe);
    if reason != Some(&FinishReason::EndToken) {
        note(format!("({in_words})"));
    }
    Ok(Answer {
        prompt_tokens: generation.prompt_tokens(),
        cached_tokens: generation.cached_tokens(),
        tokens,
        text,
        finish_reason,
    })
}
