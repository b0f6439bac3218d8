//! `tensorport generate`

use crate::support::{json_of, succeeds, tensorport};
use serde_json::json;

#[test]
fn generate_streams_the_text_that_its_json_holds() {
    let generate = || {
        let mut command = tensorport("generate --max-tokens 4");
        command.arg("The three primary colors are");
        command
    };
    let expected =
        json!({"device": "cpu", "tokens": [260, 3003, 4683, 28], "text": " the primary colors,"});
    assert_eq!(json_of(&mut generate()), expected);
    let (text, stderr) = succeeds(&mut generate());
    assert_eq!(text, " the primary colors,\n");
    assert!(stderr.contains("tokens/s"), "{stderr}");
}
