//! `tensorport generate`

use crate::support::{assert_fails, json_of, succeeds, tensorport};
use serde_json::json;
use std::io::{Seek, Write};
use std::process::Command;

const PROMPT: &str = "The three primary colors are";

fn generate(flags: &str, prompt: &str) -> Command {
    let mut command = tensorport(&format!("generate {flags}"));
    command.arg(prompt);
    command
}

#[test]
fn generate_streams_the_text_that_its_json_holds() {
    let expected = json!({
        "device": "cpu", "dtype": "f32", "prompt_tokens": 5, "tokens": [260, 3003, 4683, 28],
        "text": " the primary colors,", "finish_reason": "max_tokens",
    });
    assert_eq!(
        json_of(&mut generate("--max-tokens 4 --dtype f32", PROMPT)),
        expected
    );
    let (text, stderr) = succeeds(&mut generate("--max-tokens 4 --dtype f32", PROMPT));
    assert_eq!(text, " the primary colors,\n");
    assert!(stderr.contains("tokens/s"), "{stderr}");
}

#[test]
fn generate_stops_at_a_string_and_says_so() {
    let output = json_of(&mut generate(
        "--dtype f32 --stop absent --stop lors",
        PROMPT,
    ));
    assert_eq!(output["text"], " the primary co");
    assert_eq!(output["finish_reason"], "stop_string");
}

#[test]
fn logits_are_saved_or_the_command_fails() {
    let folder = tempfile::TempDir::new().unwrap();
    succeeds(generate("--max-tokens 2 --logits out", PROMPT).current_dir(&folder));
    let cpu = tensorport::Device::open("cpu").unwrap();
    let saved = tensorport::safetensors::load(folder.path().join("out"), &cpu).unwrap();
    assert_eq!(saved["logits"].shape(), [2, 49152]);
    assert_fails(
        generate("--max-tokens 0 --logits out", PROMPT).current_dir(&folder),
        "no logits",
    );
}

#[test]
fn a_dash_takes_the_prompt_from_standard_input_and_the_dtype_is_the_checkpoints() {
    let (flags, question) = ("--chat --max-tokens 5", "What is the capital of France?");
    let mut input = tempfile::tempfile().unwrap();
    write!(input, "\u{feff}{question}\r\n").unwrap();
    input.rewind().unwrap();
    let output = json_of(generate(flags, "-").stdin(input));
    assert_eq!(output, json_of(&mut generate(flags, question)));
    assert_eq!(output["text"], "The capital of France is");
    assert_eq!(output["dtype"], "bf16");
}

#[test]
fn the_models_options_take_effect() {
    let peak = |flags: &str| {
        let flags = format!("--stats --dtype f32 --max-tokens 600 --stop primary {flags}");
        json_of(&mut generate(&flags, PROMPT))["stats"]["peak_bytes"]
            .as_u64()
            .unwrap()
    };
    // The cache of 768 tokens has 35 MB in f32.
    assert!(peak("--cache q8_0") + 20_000_000 < peak(""));
    assert_fails(&mut generate("--context 4", PROMPT), "it holds 4 tokens");
    assert_fails(
        &mut generate("--memory-limit 1MB --dtype f32", PROMPT),
        "out of memory",
    );
    assert_fails(&mut generate("--overflow cpu,abacus", PROMPT), "abacus");
}
