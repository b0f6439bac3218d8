//! A template's text, before it is compiled.

use super::calls::Result;
use minijinja::machinery::{Span, Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use std::collections::BTreeSet;

pub(super) fn syntax() -> Result<SyntaxConfig> {
    SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build()
}

fn tokens(source: &str) -> Result<Vec<(Token<'_>, Span)>> {
    tokenize(source, false, syntax()?).collect()
}

/// Rewrites what MiniJinja's lexer and parser would read otherwise than Jinja's.
pub(super) fn translate(source: &str) -> Result<String> {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let (mut translated, mut copied) = (String::new(), 0);
    let tokens = tokens(&source)?;
    for (index, (token, span)) in tokens.iter().enumerate() {
        let (start, end) = (span.start_offset as usize, span.end_offset as usize);
        let replacement = match (&tokens[..index], token) {
            // In a prompt this tag is only a scope. Its purpose is to mark the answers for training.
            ([.., (Token::BlockStart, _)], Token::Ident("generation")) => "with".into(),
            ([.., (Token::BlockStart, _)], Token::Ident("endgeneration")) => "endwith".into(),
            (_, Token::String(_)) => translate_escapes(&source[start..end]),
            // Only MiniJinja drops the newline after this tag, so it gets one to spare.
            (_, Token::TemplateData(text)) if ends_with_raw_line(&source[..start]) => {
                format!("\n{text}")
            }
            _ => continue,
        };
        translated.extend([&source[copied..start], &replacement]);
        copied = end;
    }
    Ok(translated + &source[copied..])
}

fn ends_with_raw_line(source: &str) -> bool {
    let opening = source
        .strip_suffix("%}\n")
        .and_then(|it| it.trim_end().strip_suffix("raw"));
    opening.is_some_and(|it| it.trim_end().trim_end_matches(['-', '+']).ends_with("{%"))
}

fn translate_escapes(mut literal: &str) -> String {
    let mut translated = String::new();
    while let Some((before, escape)) = literal.split_once('\\') {
        let code = escape
            .get(1..9)
            .and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let (replacement, length) = match (escape.chars().next(), code.and_then(char::from_u32)) {
            (Some('U'), Some(char)) => (
                char.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|it| format!("\\u{it:04x}"))
                    .collect(),
                9,
            ),
            (Some('a'), _) => (r"\x07".into(), 1),
            (Some('v'), _) => (r"\x0b".into(), 1),
            (Some('/'), _) => (r"\\/".into(), 1),
            (Some('\\'), _) => (r"\\".into(), 1),
            (Some('\n'), _) => (String::new(), 1),
            _ => (r"\".into(), 0),
        };
        translated.extend([before, &replacement]);
        literal = &escape[length..];
    }
    translated + literal
}

/// The strings in a template's source.
#[derive(Default)]
pub(crate) struct Literals {
    /// All its text and string constants, with a NUL after each.
    pub(crate) text: String,
    /// The attributes and the words that it names, such as `tool_calls`, in lower case.
    pub(crate) names: BTreeSet<String>,
    /// What it looks for within strings, as in `content.split('</think>')`.
    pub(crate) sought: BTreeSet<String>,
}

impl Literals {
    pub(super) fn of(source: &str) -> Result<Self> {
        let tokens = Vec::from_iter(tokens(source)?.into_iter().map(|(token, _)| token));
        let mut literals = Self::default();
        for (index, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..index], &tokens[index + 1..]);
            let constant = match token {
                Token::TemplateData(text) | Token::Str(text) => *text,
                Token::String(text) => text,
                Token::Ident(name) if matches!(before, [.., Token::Dot]) => *name,
                _ => continue,
            };
            literals.text.extend([constant, "\0"]);
            if constant.chars().all(|it| it.is_alphanumeric() || it == '_') {
                literals.names.insert(constant.to_lowercase());
            }
            if matches!(before, [.., Token::Dot | Token::Pipe, Token::Ident(method), Token::ParenOpen]
                    if SEARCHES.contains(method))
                || matches!(after, [Token::Ident("in" | "not"), ..])
            {
                literals.sought.insert(constant.into());
            }
        }
        Ok(literals)
    }
}

const SEARCHES: [&str; 8] = [
    "split",
    "rsplit",
    "partition",
    "rpartition",
    "startswith",
    "endswith",
    "find",
    "replace",
];
