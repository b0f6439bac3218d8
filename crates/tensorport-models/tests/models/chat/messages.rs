//! Messages as JSON, and as templates see them.

use super::{Chat, message};
use serde_json::{Value, json};
use tensorport_models::{ChatOptions, Message, ToolCall};

#[test]
fn a_message_keeps_every_field_through_serde() {
    for text in [
        r#"{"role":"user","content":[{"type":"text","text":"a"},{"type":"image"}],"name":"Ann"}"#,
        r#"{"content":null,"role":"assistant","tool_calls":[{"name":"f","index":0}],"z":{"b":1,"a":2}}"#,
    ] {
        let message: Message = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&message).unwrap(), text);
    }
}

#[test]
fn messages_are_built_and_read_in_openais_form() {
    let call = ToolCall::new("add", json!({"a": 1})).with_id("7");
    let calling = Message::assistant("")
        .with_reasoning("Hm")
        .with_tool_calls([call.clone()]);
    let result = Message::tool("2").with_name("add").with_tool_call_id("7");
    let function = json!({"name": "add", "arguments": {"a": 1}});
    let expected = json!([
        {"role": "assistant", "content": "", "reasoning_content": "Hm",
         "tool_calls": [{"id": "7", "type": "function", "function": function}]},
        {"role": "tool", "content": "2", "name": "add", "tool_call_id": "7"},
    ]);
    assert_eq!(json!([calling, result]), expected);
    assert_eq!(calling.tool_calls(), [call]);
    assert_eq!(
        (result.role(), result.get("name")),
        ("tool", Some(&json!("add")))
    );
    let parts =
        json!([{"type": "text", "text": "a"}, {"type": "image"}, {"type": "text", "text": "b"}]);
    assert_eq!(
        message(json!({"role": "user", "content": parts})).content(),
        "ab"
    );
    assert_eq!(
        message(json!({"role": "user", "content": null})).content(),
        ""
    );
}

#[test]
fn a_malformed_message_is_refused_by_name() {
    let error = |json: Value| {
        serde_json::from_value::<Message>(json)
            .unwrap_err()
            .to_string()
    };
    assert!(error(json!({"content": "a"})).contains("`role`"));
    assert!(error(json!({"role": 1})).contains("`role`"));
    assert!(error(json!({"role": "assistant", "tool_calls": [{}]})).contains("`tool_calls`"));
}

#[test]
fn a_template_sees_no_null_field_and_reasoning_under_both_names() {
    let turn = message(json!({"role": "assistant", "content": null, "reasoning": "r"}));
    assert_eq!(
        Chat::new("{{ messages[0] }}")
            .template
            .render(&[turn], &ChatOptions::new())
            .unwrap(),
        "{'thinking': 'r', 'role': 'assistant', 'reasoning': 'r', 'reasoning_content': 'r'}"
    );
}

#[test]
fn an_answer_goes_on_from_its_given_start() {
    let open = ChatOptions::new().continue_final_message(true);
    let render = |turn: &str, last: Message, options: &ChatOptions| {
        let template = format!(
            "{{% for m in messages %}}({turn}){{% endfor %}}{{{{ 'new' if add_generation_prompt }}}}"
        );
        let text = Chat::new(&template)
            .template
            .render(&[Message::assistant("a"), last], options);
        text.unwrap_or_else(|error| error.to_string())
    };
    let start = || Message::assistant("b ");
    assert_eq!(
        render("{{ m.content }}", start(), &ChatOptions::new()),
        "(a)(b )new"
    );
    assert_eq!(render("{{ m.content }}", start(), &open), "(a)(b ");
    assert_eq!(render("{{ m.content | trim }}", start(), &open), "(a)(b");

    let parts =
        message(json!({"role": "assistant", "content": [{"text": "b"}, {"text": "c"}, {}]}));
    assert_eq!(
        render(
            "{{ m.content | map(attribute='text') | join }}",
            parts,
            &open
        ),
        "()(bc"
    );
    let thinking = ChatOptions::new().continue_final_field("reasoning_content");
    assert_eq!(
        render(
            "{{ m.thinking }}:{{ m.content }}",
            start().with_reasoning("r"),
            &thinking
        ),
        "(:a)(r"
    );

    assert!(render("{{ m.content | lower }}", start(), &open).contains("alters the text"));
    assert!(
        render("{{ m.content }}", start(), &thinking).contains("no text in `reasoning_content`")
    );
    assert!(render("{{ m.role }}", start(), &open).contains("never reads `content`"));
    assert!(
        render(
            "{{ m.content }}",
            start(),
            &open.add_generation_prompt(true)
        )
        .contains("both")
    );
}
