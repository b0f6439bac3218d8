//! Values as text: Python's `str`, `repr` and `json.dumps`, and Jinja's `escape`.

use super::calls::{Result, bind, given, integer, invalid, is_dict, pay_for_bytes, repeat, string};
use crate::chat::stand_ins::StandIns;
use minijinja::value::ValueKind;
use minijinja::{State, Value};
use std::borrow::Cow;

/// Twice what `serde_json` parses.
const DEEPEST_VALUE: usize = 256;

pub(super) fn descend(state: &State<'_, '_>, depth: usize) -> Result<()> {
    if depth > DEEPEST_VALUE {
        Err(invalid("a value is nested too deeply"))
    } else {
        state.consume_fuel(1)
    }
}

pub(super) fn str<'a>(state: &State<'_, '_>, value: &'a Value) -> Result<Cow<'a, str>> {
    match value.as_str() {
        Some(text) => Ok(text.into()),
        None if value.is_undefined() => Ok("".into()),
        None => repr(state, value, 0).map(Cow::Owned),
    }
}

fn repr(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<String> {
    descend(state, depth)?;
    let inner = |item: &Value| repr(state, item, depth + 1);
    let text = match value.kind() {
        ValueKind::Undefined => "Undefined".into(),
        ValueKind::String => quote(state, string(value)?),
        ValueKind::Number => number(value, ["nan", "inf"]),
        ValueKind::Seq => {
            let items = value
                .try_iter()?
                .map(|it| inner(&it))
                .collect::<Result<Vec<_>>>()?;
            match (value.is_tuple(), &items[..]) {
                (true, [only]) => format!("({only},)"),
                (true, _) => format!("({})", items.join(", ")),
                (false, _) => format!("[{}]", items.join(", ")),
            }
        }
        ValueKind::Map if is_dict(value) => {
            let entry = |key| {
                Ok(format!(
                    "{}: {}",
                    inner(&key)?,
                    inner(&value.get_item(&key)?)?
                ))
            };
            format!(
                "{{{}}}",
                value
                    .try_iter()?
                    .map(entry)
                    .collect::<Result<Vec<_>>>()?
                    .join(", ")
            )
        }
        ValueKind::None | ValueKind::Bool => value.to_string(),
        _ => {
            return Err(invalid(
                "a range, view, generator, namespace or function cannot be printed",
            ));
        }
    };
    pay_for_bytes(state, text.len()).map(|()| text)
}

fn number(value: &Value, [nan, infinity]: [&str; 2]) -> String {
    let Some(float) = f64::try_from(value.clone())
        .ok()
        .filter(|_| !value.is_integer())
    else {
        return value.to_string();
    };
    // Rust and Python choose the same digits, and turn to an exponent at the same sizes.
    let text = format!("{float:?}");
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text.replace("NaN", nan).replace("inf", infinity),
    }
}

/// Replaces the characters that have an escape. A stand-in has the escape of its character.
fn escaped(state: &State<'_, '_>, text: &str, escape: impl Fn(char) -> Option<String>) -> String {
    let stand_ins = state
        .lookup(StandIns::VARIABLE)
        .and_then(|it| it.downcast_object::<StandIns>());
    let mut escaped = String::with_capacity(text.len());
    for char in text.chars() {
        match escape(
            stand_ins
                .as_ref()
                .and_then(|it| it.original(char))
                .unwrap_or(char),
        ) {
            Some(escape) => escaped += &escape,
            None => escaped.push(char),
        }
    }
    escaped
}

fn quote(state: &State<'_, '_>, text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    // Only a string's first character is escaped for being a combining mark.
    let is_printable = |char| format!(" {char}").escape_debug().count() == 2;
    let body = escaped(state, text, |char| match char {
        '\\' | '\n' | '\r' | '\t' => Some(char.escape_default().collect()),
        ' '..='~' => (char == quote).then(|| format!("\\{char}")),
        _ if is_printable(char) => None,
        ..='\u{ff}' => Some(format!("\\x{:02x}", char as u32)),
        '\u{100}'..='\u{ffff}' => Some(format!("\\u{:04x}", char as u32)),
        _ => Some(format!("\\U{:08x}", char as u32)),
    });
    format!("{quote}{body}{quote}")
}

/// Escapes a value for HTML, unless it is marked as safe.
pub(super) fn html(state: &State<'_, '_>, value: &Value) -> Result<String> {
    Ok(escaped(state, &str(state, value)?, |char| match char {
        _ if value.is_safe() => None,
        '&' => Some("&amp;".into()),
        '<' => Some("&lt;".into()),
        '>' => Some("&gt;".into()),
        '"' | '\'' => Some(format!("&#{};", char as u32)),
        _ => None,
    }))
}

pub(super) fn tojson(state: &mut State<'_, '_>, args: &mut [Value]) -> Result {
    let [value, ensure_ascii, indent, separators, sort_keys] = bind(
        args,
        ["x", "ensure_ascii", "indent", "separators", "sort_keys"],
    )?;
    let indent = match indent.as_str() {
        Some(text) => Some(text.into()),
        None => integer(&indent)?
            .map(|width| repeat(state, " ", width))
            .transpose()?,
    };
    let separators = match given(&separators) {
        Some(pair) => [pair.get_item_by_index(0)?, pair.get_item_by_index(1)?],
        None => [
            if indent.is_some() { "," } else { ", " }.into(),
            ": ".into(),
        ],
    };
    let json = Json {
        ensure_ascii: ensure_ascii.is_true(),
        indent,
        comma: string(&separators[0])?,
        colon: string(&separators[1])?,
        sort_keys: sort_keys.is_true(),
    };
    json.dump(state, &value, 0).map(Value::from)
}

struct Json<'a> {
    ensure_ascii: bool,
    indent: Option<String>,
    comma: &'a str,
    colon: &'a str,
    sort_keys: bool,
}

impl Json<'_> {
    fn dump(&self, state: &State<'_, '_>, value: &Value, depth: usize) -> Result<String> {
        descend(state, depth)?;
        let inner = |item: Value| self.dump(state, &item, depth + 1);
        Ok(match value.kind() {
            ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => number(value, ["NaN", "Infinity"]),
            ValueKind::String => self.quote(state, string(value)?),
            ValueKind::Seq => {
                format!(
                    "[{}]",
                    self.join(state, value.try_iter()?.map(inner), depth)?
                )
            }
            ValueKind::Map if is_dict(value) => {
                let mut keys = Vec::from_iter(value.try_iter()?);
                if self.sort_keys {
                    keys.sort();
                }
                let entries = keys.into_iter().map(|key| {
                    let item = inner(value.get_item(&key)?)?;
                    let quote = if key.kind() == ValueKind::String {
                        ""
                    } else {
                        "\""
                    };
                    Ok([quote, &inner(key)?, quote, self.colon, &item].concat())
                });
                format!("{{{}}}", self.join(state, entries, depth)?)
            }
            kind => return Err(invalid(format!("a value that is {kind} has no JSON form"))),
        })
    }

    fn join(
        &self,
        state: &State<'_, '_>,
        items: impl Iterator<Item = Result<String>>,
        depth: usize,
    ) -> Result<String> {
        let line_break = |depth| match &self.indent {
            Some(indent) => repeat(state, indent, depth as i64).map(|it| format!("\n{it}")),
            None => Ok(String::new()),
        };
        let mut text = String::new();
        for item in items {
            let (comma, item) = (if text.is_empty() { "" } else { self.comma }, item?);
            pay_for_bytes(state, comma.len() + item.len())?;
            text.extend([comma, &line_break(depth + 1)?, &item]);
        }
        Ok(if text.is_empty() {
            text
        } else {
            text + &line_break(depth)?
        })
    }

    fn quote(&self, state: &State<'_, '_>, text: &str) -> String {
        let body = escaped(state, text, |char| match char {
            '"' | '\\' | '\n' | '\r' | '\t' => Some(char.escape_default().collect()),
            '\x08' => Some(r"\b".into()),
            '\x0c' => Some(r"\f".into()),
            ' '..='~' => None,
            '\x7f'.. if !self.ensure_ascii => None,
            _ => Some(
                char.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|it| format!("\\u{it:04x}"))
                    .collect(),
            ),
        });
        format!("\"{body}\"")
    }
}
