//! The `tensorport` command, as a library. A program that links a plugin of its own and calls
//! [`run()`] has every command, on that plugin's devices too.
//!
//! ```no_run
//! # mod my_plugin {}
//! use my_plugin as _;
//!
//! fn main() -> std::process::ExitCode {
//!     tensorport_cli::run()
//! }
//! ```

mod bench;
mod chat;
mod check;
mod classify;
mod devices;
mod embed;
mod generate;
mod input;
mod inspect;
mod language;
mod lines;
mod onnx;
mod options;
mod output;
mod perplexity;
mod plugins;
mod quantize;
mod run;
mod source;

use anyhow::Result;
use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// Tensors and models on whatever hardware this machine has.
#[derive(Parser)]
#[command(name = "tensorport", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    plugins: plugins::Libraries,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices, and say why the other plugins find none
    Devices,
    /// Turn texts into vectors, and say how alike they are
    Embed(embed::Args),
    /// Continue a text with a language model, or ask it something
    Generate(generate::Args),
    /// Hold a conversation with a language model
    Chat(chat::Args),
    /// Name what an image shows
    Classify(classify::Args),
    /// Run an ONNX model on inputs from files
    Run(run::Args),
    /// Turn a language model's checkpoint into a quantised GGUF file
    Quantize(quantize::Args),
    /// Measure how well a language model predicts a text
    Perplexity(perplexity::Args),
    /// List what a model holds, the memory that it needs, and whether it can run here
    Inspect(inspect::Args),
    /// Check that every op gives the right result on a device
    Check(check::Args),
    /// Time ops and models on a device
    Bench(bench::Args),
}

/// Runs the command that the process's arguments name, and gives its exit code.
///
/// Unlike the rest of tensorport, it prints. It also installs a logger, unless there is one.
pub fn run() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() {
                ExitCode::FAILURE
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    output::show_warnings();
    match execute(cli) {
        Err(error) if !error.is::<output::PipeClosed>() => {
            output::note(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn execute(cli: Cli) -> Result<()> {
    match cli.command {
        Command::Devices => cli.plugins.load_or_list(),
        _ => cli.plugins.load()?,
    }
    let json = cli.json;
    match cli.command {
        Command::Devices => devices::run(json),
        Command::Embed(args) => embed::run(args, json),
        Command::Generate(args) => generate::run(args, json),
        Command::Chat(args) => chat::run(args, json),
        Command::Classify(args) => classify::run(args, json),
        Command::Run(args) => run::run(args, json),
        Command::Quantize(args) => quantize::run(args, json),
        Command::Perplexity(args) => perplexity::run(args, json),
        Command::Inspect(args) => inspect::run(args, json),
        Command::Check(args) => check::run(args, json),
        Command::Bench(args) => bench::run(args, json),
    }
}
