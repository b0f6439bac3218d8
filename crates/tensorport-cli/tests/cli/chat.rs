//! `tensorport chat`, with piped input.

use crate::support::{assert_fails, column, json_of, succeeds, tensorport};
use crate::tiny::Tiny;
use serde_json::Value;
use std::fs::File;
use std::io::{Seek, Write};
use std::process::Command;

fn chat(flags: &str, input: impl AsRef<[u8]>) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    let mut command = tensorport(&format!("chat --dtype f32 {flags}"));
    command.stdin(file);
    command
}

fn counts(output: &Value, key: &str) -> Vec<u64> {
    let values = column(&output["answers"], key);
    values.iter().map(|it| it.as_u64().unwrap()).collect()
}

#[test]
fn each_line_is_answered_until_exit() {
    let input = "\u{feff}What is the capital of France?\r\n\r\n/exit\r\nAnd of Spain?\r\n";
    let (text, _) = succeeds(&mut chat("", input));
    assert_eq!(text, "The capital of France is Paris.\n");
}

#[test]
fn a_turn_reuses_the_cache_and_clear_keeps_only_the_system_message() {
    let input = "Hello\\\nthere\nGo on\n/clear\nHello\\\nthere\n/system Be very brief\nGo on";
    let output = json_of(&mut chat("--max-tokens 3 --system Sing", input));
    let (prompts, cached) = (
        counts(&output, "prompt_tokens"),
        counts(&output, "cached_tokens"),
    );
    assert_eq!(cached[..2], [0, prompts[0] + 2]);
    assert_eq!(prompts[2..], [prompts[0], prompts[1] + 2]);
    assert_eq!(output["answers"][2]["text"], output["answers"][0]["text"]);
}

#[test]
fn a_full_context_forgets_the_oldest_messages_or_cuts_the_answer() {
    let flags = "--system Sing --context 64 --max-tokens 2";
    let output = json_of(&mut chat(flags, "Hello\n".repeat(5)));
    let prompts = counts(&output, "prompt_tokens");
    assert!(
        prompts.iter().all(|&it| it <= 48) && !prompts.is_sorted(),
        "{prompts:?}"
    );

    let output = json_of(&mut chat(
        "--system Sing --context 28",
        "Tell a long story\nHello",
    ));
    assert_eq!(output["answers"][0]["finish_reason"], "context_full");
    assert_eq!(counts(&output, "prompt_tokens")[1], prompts[0]);
}

#[test]
fn bad_input_is_an_error_that_names_it() {
    assert_fails(
        &mut chat("--context 64", "word ".repeat(100)),
        "the context is full",
    );
    assert_fails(&mut chat("", "/claer"), "no command /claer");
    assert_fails(&mut chat("", b"caf\xe9"), "line 1");
}

#[test]
fn a_system_message_opens_the_question_if_the_template_drops_or_refuses_it() {
    let tiny = Tiny::new();
    tiny.write("input", "Hi");
    for otherwise in ["", "{{ raise_exception('no such role') }}"] {
        let start =
            "{% for it in messages %}{% if it.role == 'user' %}[{{ it.content }}]{% else %}";
        let template = [start, otherwise, "{% endif %}{% endfor %}"].concat();
        tiny.write("model/chat_template.jinja", template);
        let run = |words| tiny.run(&format!("{words} --model model --max-tokens 4"));
        let expected = json_of(run("generate --chat").arg("Sing\nHi"));
        assert_eq!(expected["prompt_tokens"], "[Sing\nHi]".len());
        let generated = json_of(&mut run("generate --chat --system Sing Hi"));
        let input = File::open(tiny.0.path().join("input")).unwrap();
        let chatted = json_of(run("chat --system Sing").stdin(input));
        for key in ["prompt_tokens", "tokens"] {
            assert_eq!(
                [&generated[key], &chatted["answers"][0][key]],
                [&expected[key]; 2]
            );
        }
    }
}
