//! `tensorport bench --model`

use crate::support::{assert_fails, column, json_of, succeeds};
use crate::tiny::Tiny;

#[test]
fn a_models_rows_are_named_after_their_sizes() {
    let tiny = Tiny::with(32, 32, |_| ());
    succeeds(&mut tiny.run("quantize model tiny.gguf"));
    let names = |flags| {
        let output = json_of(&mut tiny.run(&format!("bench --model tiny.gguf {flags}")));
        column(&output["rows"], "name")
    };
    assert_eq!(names(""), ["prompt-512", "decode-128"]);
    assert_eq!(names("--decode 0,5"), ["decode-0", "decode-5"]);
    let (_, profile) = succeeds(&mut tiny.run("bench --model model --prompt 3 --profile"));
    assert!(profile.contains("prompt-3\n"), "{profile}");

    for (flags, cause) in [
        ("--model model --decode 1024", "the context is full"),
        ("--model model --prompt 0", "--prompt"),
        ("--model model copy", "cannot be used with"),
        ("--decode 5", "required"),
    ] {
        assert_fails(&mut tiny.run(&format!("bench {flags}")), cause);
    }
}
