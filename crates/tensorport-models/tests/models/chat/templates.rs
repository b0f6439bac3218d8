//! Finding templates, and running them as transformers does.

use super::Chat;
use crate::support::{TinyLlama, expected};
use serde_json::{Map, Value, json};
use tensorport_models::{
    ChatOptions, ChatTemplate, Error, GenerateOptions, Message, ModelFiles, Tokenizer,
};

/// `../data/make_chat.py` wrote the expected texts.
#[test]
fn templates_give_transformers_text_or_fail_as_there() {
    let variables: Map<_, _> = expected("chat", "/variables");
    let options = variables
        .into_iter()
        .fold(ChatOptions::new(), |it, (name, value)| {
            it.variable(name, value)
        });
    let mut faults = String::new();
    for (template, text) in expected::<Map<_, _>>("chat", "/texts") {
        let found = Chat::new(&template).greet(&options);
        if found.as_deref().ok() != text.as_str() {
            faults += &format!("{template}\n  gives {found:?}\n  not {:?}\n", text.as_str());
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn templates_may_use_what_python_offers_them() {
    let tiny = TinyLlama::new();
    let dialogue = [
        Message::system(" w5 "),
        Message::user("w6"),
        Message::assistant("w7"),
    ];
    let tokens = |messages: &[Message]| {
        let mut conversation = tiny.load()?.conversation();
        drop(conversation.chat(messages, &GenerateOptions::new().max_tokens(1))?);
        Ok::<_, Error>(conversation.tokens().to_vec())
    };
    assert_eq!(
        tokens(&dialogue).unwrap_err().to_string(),
        "the model has no chat template"
    );

    tiny.write(
        "tokenizer_config.json",
        json!({"bos_token": "w39"}).to_string(),
    );
    let template = "{{ bos_token }} {% for it in messages %}\
        {% if it.role.startswith('a') %}{% break %}{% endif %}w1{{ it['content'].strip()[1:] }} \
        {% endfor %}w\n  {%- if add_generation_prompt %}\n2{% endif %}";
    tiny.write("chat_template.jinja", template);
    assert_eq!(tokens(&dialogue).unwrap(), [39, 15, 16, 2]);
    let refusal = tokens(&[]).unwrap_err().to_string();
    assert!(
        refusal.contains("chat_template.jinja") && refusal.contains("no messages"),
        "{refusal}"
    );
}

#[test]
fn a_template_sees_a_token_that_only_the_special_tokens_map_names() {
    let map = (
        "special_tokens_map.json",
        r#"{"bos_token": {"content": "<|start|>"}}"#,
    );
    let chat = Chat::read(
        &[("chat_template.jinja", "{{ bos_token }}a"), map],
        Value::Null,
    );
    assert_eq!(chat.unwrap().tokens(&[Message::user("")]), "«<|start|>»a");
}

#[test]
fn strftime_now_gives_todays_local_date() {
    let today = || jiff::ZonedDateTime::now().strftime("%d %b %Y").to_string();
    let chat = Chat::new("{{ strftime_now('%d %b %Y') if strftime_now is defined else 'never' }}");
    let (before, date) = (today(), chat.greet(&ChatOptions::new()).unwrap());
    assert!([before, today()].contains(&date), "{date}");
}

#[test]
fn a_template_is_chosen_as_transformers_chooses_it() {
    let listed = json!([{"name": "default", "template": "listed"}, {"name": "tool_use", "template": "listed tools"}]);
    let (listed, one) = (
        json!({"chat_template": listed}).to_string(),
        r#"{"chat_template": "one"}"#,
    );
    let (config, own) = (
        "tokenizer_config.json",
        ("chat_template.jinja", "\u{feff}own\r\n"),
    );
    let own_tools = ("additional_chat_templates/tool_use.jinja", "own tools");
    let (plain, tools) = (ChatOptions::new(), ChatOptions::new().tools([]));
    let chosen = |files: &[(&str, &str)], options| {
        let text = Chat::read(files, Value::Null).unwrap().greet(options);
        text.unwrap_or_else(|error| error.to_string())
    };
    assert_eq!(chosen(&[(config, one)], &tools), "one");
    assert_eq!(chosen(&[(config, &listed)], &plain), "listed");
    assert_eq!(chosen(&[(config, &listed)], &tools), "listed tools");
    assert_eq!(chosen(&[(config, &listed), own], &tools), "own");
    assert_eq!(chosen(&[own, own_tools], &tools), "own tools");
    assert_eq!(
        chosen(&[(config, one), own_tools], &plain),
        "the model has no chat template `default`, only `tool_use`"
    );
    assert!(chosen(&[(config, r#"{"chat_template": 1}"#)], &plain).contains("`chat_template`"));
    assert!(Chat::read(&[(config, r#"{"chat_template": null}"#)], Value::Null).is_none());

    let tiny = TinyLlama::new();
    std::fs::create_dir(tiny.folder.path().join("additional_chat_templates")).unwrap();
    tiny.write("additional_chat_templates/short.jinja", "short");
    let files = ModelFiles::folder(&tiny.folder);
    let template = ChatTemplate::read(&files, &Tokenizer::load(&files).unwrap())
        .unwrap()
        .unwrap();
    assert_eq!(
        template
            .render(&[Message::user("")], &tools.template("short"))
            .unwrap(),
        "short"
    );
}

#[test]
fn a_faulty_template_does_not_stop_plain_generation() {
    let (tiny, options) = (TinyLlama::new(), GenerateOptions::new().max_tokens(1));
    tiny.write("chat_template.jinja", "\n{% if %}");
    let mut conversation = tiny.load().unwrap().conversation();
    assert_eq!(
        conversation
            .generate("w1", &options)
            .unwrap()
            .map(Result::unwrap)
            .count(),
        1
    );
    let error = conversation
        .chat(&[Message::user("w1")], &options)
        .unwrap_err();
    assert!(
        matches!(error, Error::File { .. }) && error.to_string().contains(":2)"),
        "{error}"
    );
}

#[test]
fn refusals_and_bad_options_are_input_errors() {
    let chat = Chat::new("{% macro f() %}{{ raise_exception('no ' ~ 1) }}{% endmacro %}{{ f() }}");
    for (options, cause) in [
        (ChatOptions::new(), "cannot take this dialogue: no 1"),
        (ChatOptions::new().variable("tools", 1), "`tools`"),
        (ChatOptions::new().documents([json!("a")]), "JSON object"),
    ] {
        let error = chat.greet(&options).unwrap_err();
        assert!(
            matches!(&error, Error::Input { reason, .. } if reason.contains(cause)),
            "{error}"
        );
    }
}

#[test]
fn what_only_python_can_do_is_refused_by_name() {
    for (template, cause) in [
        ("{% macro f(a, b=a) %}{% endmacro %}", "the parameter `a`"),
        ("{{ range(3) }}", "cannot be printed"),
        ("{{ [namespace(a=1)] }}", "cannot be printed"),
        ("{{ '%s' % {'a': 1}.keys() }}", "cannot be printed"),
        ("{{ '{0[0]}'.format([1]) }}", "the field `0[0]`"),
        ("{{ '١٢' | int }}", "ASCII digits"),
    ] {
        let error = Chat::new(template).greet(&ChatOptions::new()).unwrap_err();
        assert!(
            matches!(error, Error::File { .. }) && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_runaway_template_is_an_error() {
    let growing = |first, next| {
        format!(
            "{{% set ns = namespace(x={first}) %}}{{% for _ in range(99999) %}}{{% set ns.x = {next} %}}{{% endfor %}}"
        )
    };
    for (template, cause) in [
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "fuel",
        ),
        (
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
            "recursion",
        ),
        ("{{ 'a'.center(2 ** 60) }}", "fuel"),
        ("{{ '{:>99999999999}'.format(1) }}", "fuel"),
        ("{{ [1] | tojson(indent=2 ** 60) }}", "fuel"),
        (
            "{% set ns = namespace() %}{% set ns.x = ns %}{% set ns.y = ns %}",
            "nested",
        ),
        (&growing("'a'", "ns.x + ns.x"), "fuel"),
        (&growing("[]", "[ns.x]"), "nested"),
    ] {
        let error = Chat::new(template)
            .greet(&ChatOptions::new())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{template}: {error}");
    }
}
