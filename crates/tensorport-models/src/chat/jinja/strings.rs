//! The methods of Python's `str`.

use super::calls::{Result, bind, given, integer, invalid, pay_for_bytes, repeat, string};
use super::format;
use minijinja::value::Tuple;
use minijinja::{State, Value};
use minijinja_contrib::pycompat;

/// Python counts the four separators of ASCII as whitespace too.
pub(crate) fn is_space(char: char) -> bool {
    char.is_whitespace() || matches!(char, '\x1c'..='\x1f')
}

pub(super) fn call(state: &mut State<'_, '_>, value: &Value, name: &str, args: &[Value]) -> Result {
    let text = string(value)?;
    let result: Value = match name {
        "strip" | "lstrip" | "rstrip" => strip(text, name, args)?.into(),
        "split" | "rsplit" => Value::from_iter(split(text, name == "rsplit", args)?),
        "splitlines" => lines(text, bind(args, ["keepends"])?[0].is_true()).collect(),
        "partition" | "rpartition" => {
            let [separator] = bind(args, ["sep"])?;
            let separator = string(&separator)?;
            let around = |(before, after)| [before, separator, after];
            let parts = match name {
                "partition" => text.split_once(separator).map_or([text, "", ""], around),
                _ => text.rsplit_once(separator).map_or(["", "", text], around),
            };
            Tuple::from(parts.map(Value::from)).into()
        }
        "removeprefix" => text
            .strip_prefix(string(&bind(args, ["prefix"])?[0])?)
            .unwrap_or(text)
            .into(),
        "removesuffix" => text
            .strip_suffix(string(&bind(args, ["suffix"])?[0])?)
            .unwrap_or(text)
            .into(),
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => {
            search(text, name, args)?
        }
        "ljust" | "rjust" | "center" | "zfill" => pad(state, text, name, args)?.into(),
        "isspace" => (!text.is_empty() && text.chars().all(is_space)).into(),
        "format" => format::fields(state, value, args)?,
        "title" => title(text).into(),
        "join" => {
            let [items] = bind(args, ["iterable"])?;
            let items = given(&items).ok_or_else(|| invalid("only an iterable can be joined"))?;
            join(state, text, items, |item| string(item).map(Into::into))?.into()
        }
        _ => pycompat::unknown_method_callback(state, value, name, args)?,
    };
    Ok(match result.as_str() {
        Some(text) if value.is_safe() => Value::from_safe_string(text.into()),
        _ => result,
    })
}

fn strip<'a>(text: &'a str, name: &str, args: &[Value]) -> Result<&'a str> {
    let [chars] = bind(args, ["chars"])?;
    let chars = given(&chars).map(string).transpose()?;
    let is_stripped = |char| chars.map_or(is_space(char), |chars| chars.contains(char));
    Ok(match name {
        "lstrip" => text.trim_start_matches(is_stripped),
        "rstrip" => text.trim_end_matches(is_stripped),
        _ => text.trim_matches(is_stripped),
    })
}

fn split<'a>(text: &'a str, from_end: bool, args: &[Value]) -> Result<Vec<&'a str>> {
    let [separator, splits] = bind(args, ["sep", "maxsplit"])?;
    let splits = integer(&splits)?.and_then(|it| usize::try_from(it).ok());
    let most = splits.map_or(usize::MAX, |it| it.saturating_add(1));
    let mut parts = match (given(&separator).map(string).transpose()?, from_end) {
        (Some(""), _) => return Err(invalid("the separator is empty")),
        (Some(separator), false) => text.splitn(most, separator).collect(),
        (Some(separator), true) => text.rsplitn(most, separator).collect(),
        (None, _) => words(text, from_end, most),
    };
    if from_end {
        parts.reverse();
    }
    Ok(parts)
}

fn words(mut rest: &str, from_end: bool, most: usize) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        rest = if from_end {
            rest.trim_end_matches(is_space)
        } else {
            rest.trim_start_matches(is_space)
        };
        if rest.is_empty() {
            return words;
        }
        let (word, others) = match from_end {
            _ if words.len() + 1 == most => (rest, ""),
            true => rest
                .rsplit_once(is_space)
                .map_or((rest, ""), |(others, word)| (word, others)),
            false => rest.split_once(is_space).unwrap_or((rest, "")),
        };
        words.push(word);
        rest = others;
    }
}

pub(super) fn lines(mut rest: &str, keep_ends: bool) -> impl Iterator<Item = &str> {
    let is_break =
        |char| matches!(char, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    std::iter::from_fn(move || {
        let (start, line_break) = rest
            .match_indices(is_break)
            .next()
            .unwrap_or((rest.len(), ""));
        let end = start
            + if rest[start..].starts_with("\r\n") {
                2
            } else {
                line_break.len()
            };
        let line = &rest[..if keep_ends { end } else { start }];
        rest = &rest[end..];
        (end > 0).then_some(line)
    })
}

fn search(text: &str, name: &str, args: &[Value]) -> Result {
    let [needle, start, end] = bind(args, ["sub", "start", "end"])?;
    let offset = |index: i64| match usize::try_from(index) {
        Ok(index) => text.char_indices().nth(index).map_or(text.len(), |it| it.0),
        Err(_) => text
            .char_indices()
            .nth_back(!index as usize)
            .map_or(0, |it| it.0),
    };
    let start = integer(&start)?.map_or(0, offset);
    let window = text
        .get(start..integer(&end)?.map_or(text.len(), offset))
        .unwrap_or_default();
    let found = match name {
        "count" => return Ok(window.matches(string(&needle)?).count().into()),
        "startswith" | "endswith" => {
            let affixes = if needle.is_tuple() {
                needle.try_iter()?.collect()
            } else {
                vec![needle]
            };
            let affixes = affixes.iter().map(string).collect::<Result<Vec<_>>>()?;
            let has = |it| {
                if name == "endswith" {
                    window.ends_with(it)
                } else {
                    window.starts_with(it)
                }
            };
            return Ok(affixes.into_iter().any(has).into());
        }
        "find" | "index" => window.find(string(&needle)?),
        _ => window.rfind(string(&needle)?),
    };
    match found {
        Some(offset) => Ok(text[..start + offset].chars().count().into()),
        None if name.ends_with("find") => Ok((-1).into()),
        None => Err(invalid("the substring was not found")),
    }
}

fn pad(state: &State<'_, '_>, text: &str, name: &str, args: &[Value]) -> Result<String> {
    let [width, fill] = bind(args, ["width", "fillchar"])?;
    let width = i64::try_from(width)?.max(0);
    let margin = (width - text.chars().count() as i64).max(0);
    let left = match name {
        "ljust" => 0,
        "center" => margin / 2 + (margin & width & 1),
        _ => margin,
    };
    let (fill, (sign, text)) = match name {
        "zfill" => ("0", text.split_at(text.starts_with(['+', '-']).into())),
        _ => (given(&fill).map_or(Ok(" "), string)?, ("", text)),
    };
    Ok([
        sign,
        &repeat(state, fill, left)?,
        text,
        &repeat(state, fill, margin - left)?,
    ]
    .concat())
}

/// Unlike Jinja's filter, the method begins a word after anything that is not a letter.
fn title(text: &str) -> String {
    let (mut title, mut in_word) = (String::new(), false);
    for char in text.chars() {
        if in_word {
            title.extend(char.to_lowercase())
        } else {
            title.extend(char.to_uppercase())
        }
        in_word = char.is_lowercase() || char.is_uppercase();
    }
    title
}

pub(super) fn join(
    state: &State<'_, '_>,
    separator: &str,
    items: &Value,
    text_of: impl Fn(&Value) -> Result<String>,
) -> Result<String> {
    let mut joined = String::new();
    for (index, item) in items.try_iter()?.enumerate() {
        let text = text_of(&item)?;
        pay_for_bytes(state, separator.len() + text.len())?;
        joined.extend([if index > 0 { separator } else { "" }, &text]);
    }
    Ok(joined)
}
