//! The templates that a GGUF file gives only by name, as llama.cpp's converter does for Mistral's own
//! format.

/// A role, and what stands before and after its text.
type Turn = [&'static str; 3];

/// Mistral's spaces after a control token are left out, since a SentencePiece tokenizer adds them.
#[rustfmt::skip]
const FORMATS: [(&[&str], &[Turn], &str); 4] = [
    (&["chatml"], &[
        ["system", "<|im_start|>system\n", "<|im_end|>\n"],
        ["user", "<|im_start|>user\n", "<|im_end|>\n"],
        ["assistant", "<|im_start|>assistant\n", "<|im_end|>\n"],
    ], "<|im_start|>assistant\n"),
    (&["mistral-v1"], &[["user", "[INST] ", " [/INST]"], ["assistant", " ", "</s>"]], ""),
    (&["mistral-v3", "mistral-v3-tekken"], &[["user", "[INST]", "[/INST]"], ["assistant", "", "</s>"]], ""),
    (&["mistral-v7", "mistral-v7-tekken"], &[
        ["system", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"],
        ["user", "[INST]", "[/INST]"],
        ["assistant", "", "</s>"],
    ], ""),
];

/// The Jinja that `text` is or names, or else why there is none. Run as a template, a name would be
/// the whole prompt.
pub(super) fn jinja(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains('{') {
        return Ok(text.into());
    }
    let Some((_, turns, opening)) = FORMATS.iter().find(|it| it.0.contains(&text)) else {
        let names = FORMATS.map(|it| it.0).concat().join(", ");
        return Err(format!("is no Jinja template, nor one of {names}"));
    };
    let branch = |[role, before, after]: &Turn| {
        format!("it.role == {role:?} %}}{{{{ {before:?} + it.content + {after:?} }}}}")
    };
    let branches = Vec::from_iter(turns.iter().map(branch)).join("{% elif ");
    Ok(format!(
        "{{% for it in messages %}}{{% if {branches}{{% else %}}\
         {{{{ raise_exception('the template has no role ' + it.role) }}}}{{% endif %}}{{% endfor %}}\
         {{% if add_generation_prompt %}}{{{{ {opening:?} }}}}{{% endif %}}"
    ))
}
