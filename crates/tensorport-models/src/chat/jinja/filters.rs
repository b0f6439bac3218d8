//! Jinja's filters and tests, where MiniJinja lacks them or means something else.

use super::calls::{Result, add_filter, bind, given, integer, invalid, is_dict, repeat, string};
use super::operators::eager;
use super::{format, print, strings};
use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, ErrorKind, State, Value, filters as builtin};
use minijinja_contrib::filters as contrib;

pub(super) fn register(jinja: &mut Environment<'static>) {
    // Jinja lacks these filters, or gives them another meaning.
    for name in ["attr", "bool", "chain", "lines", "pprint", "split", "zip"] {
        jinja.remove_filter(name);
    }
    register_text_filters(jinja);
    register_sequence_filters(jinja);
    add_filter(jinja, "tojson", print::tojson);
    add_filter(jinja, "default", default);
    add_filter(jinja, "d", default);
    add_filter(jinja, "int", |state, args| {
        let [value, default, base] = bind(args, ["value", "default", "base"])?;
        let default = if default.is_undefined() {
            0.into()
        } else {
            default
        };
        if value
            .as_str()
            .and_then(|it| it.trim().parse().ok())
            .is_some_and(f64::is_infinite)
        {
            return Ok(default);
        }
        let base = given(&base).cloned().map(u32::try_from).transpose()?;
        builtin::int(
            state,
            &numeral(value, base.unwrap_or(10))?,
            Some(default),
            base,
            Kwargs::try_from(Value::UNDEFINED)?,
        )
    });
    add_filter(jinja, "float", |state, args| {
        let [value, default] = bind(args, ["value", "default"])?;
        let default = if default.is_undefined() {
            0.0.into()
        } else {
            default
        };
        builtin::float(
            state,
            &numeral(value, 10)?,
            Some(default),
            Kwargs::try_from(Value::UNDEFINED)?,
        )
    });

    jinja.add_test("mapping", is_dict);
    jinja.add_test("iterable", |it: &Value| {
        is_sequence(it) || it.kind() == ValueKind::Iterable
    });
    jinja.add_test("sequence", is_sequence);
    jinja.add_test("callable", |it: &Value| match it.kind() {
        ValueKind::Undefined | ValueKind::Plain => true,
        _ => it
            .as_object()
            .is_some_and(|object| object.type_name().ends_with("Macro")),
    });
}

/// Whatever has a length and items counts.
fn is_sequence(value: &Value) -> bool {
    matches!(
        value.kind(),
        ValueKind::Undefined | ValueKind::String | ValueKind::Seq
    ) || is_dict(value)
}

fn default(_: &mut State<'_, '_>, args: &mut [Value]) -> Result {
    let [value, default, boolean] = bind(args, ["value", "default_value", "boolean"])?;
    Ok(
        match value.is_undefined() || (boolean.is_true() && !value.is_true()) {
            true if default.is_undefined() => "".into(),
            true => default,
            false => value,
        },
    )
}

/// What `int` or `float` parses. Python allows an underscore between two digits.
fn numeral(value: Value, base: u32) -> Result {
    let is_digit = |char: char| char.is_digit(base.clamp(10, 36));
    let joins_digits = |pair: &[&str]| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit);
    match value
        .as_str()
        .map(|text| text.trim_matches(strings::is_space))
    {
        Some(text)
            if !text.is_ascii() && text.chars().all(|it| it.is_ascii() || it.is_numeric()) =>
        {
            Err(invalid("only ASCII digits can be parsed"))
        }
        Some(text) => {
            let groups = Vec::from_iter(text.split('_'));
            Ok(if groups.windows(2).all(joins_digits) {
                groups.concat().into()
            } else {
                text.into()
            })
        }
        None if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
        None => Ok(value),
    }
}

/// Adds a filter whose operand is first made a string.
fn add_text_filter(
    jinja: &mut Environment<'static>,
    name: &'static str,
    filter: impl Fn(&mut State<'_, '_>, &[Value]) -> Result + Send + Sync + 'static,
) {
    add_filter(jinja, name, move |state, args| {
        if args[0].kind() != ValueKind::String {
            args[0] = print::str(state, &args[0])?.into();
        }
        filter(state, args)
    });
}

fn register_text_filters(jinja: &mut Environment<'static>) {
    for (name, method) in [
        ("trim", "strip"),
        ("lower", "lower"),
        ("upper", "upper"),
        ("capitalize", "capitalize"),
    ] {
        add_text_filter(jinja, name, move |state, args| {
            strings::call(state, &args[0], method, &args[1..])
        });
    }
    for name in ["e", "escape"] {
        add_text_filter(jinja, name, |state, args| {
            print::html(state, &args[0]).map(Value::from_safe_string)
        });
    }
    add_text_filter(jinja, "format", |state, args| {
        format::printf(state, &args[0], &args[1..])
    });
    add_text_filter(jinja, "string", |_, args| Ok(args[0].clone()));
    add_text_filter(jinja, "title", |_, args| {
        Ok(builtin::title(string(&args[0])?.into()).into())
    });
    add_text_filter(jinja, "safe", |_, args| {
        Ok(builtin::safe(string(&args[0])?.into()))
    });
    add_text_filter(jinja, "striptags", |_, args| {
        Ok(contrib::striptags(string(&args[0])?.into()).into())
    });
    add_text_filter(jinja, "center", |state, args| {
        let [text, width] = bind(args, ["value", "width"])?;
        strings::call(
            state,
            &text,
            "center",
            &[integer(&width)?.unwrap_or(80).into()],
        )
    });
    add_text_filter(jinja, "replace", |state, args| {
        let [text, old, new, count] = bind(args, ["s", "old", "new", "count"])?;
        let args = [
            print::str(state, &old)?.into(),
            print::str(state, &new)?.into(),
            count,
        ];
        strings::call(state, &string(&text)?.into(), "replace", &args)
    });
    add_text_filter(jinja, "wordcount", |_, args| {
        let words = string(&args[0])?.split(|it: char| !it.is_alphanumeric() && it != '_');
        Ok(words.filter(|word| !word.is_empty()).count().into())
    });
    add_filter(jinja, "indent", indent);
    add_filter(jinja, "truncate", |state, args| {
        let args = by_keyword(args, &["length", "killwords", "end", "leeway"])?;
        Value::from_function(contrib::truncate).call(state, &args)
    });
}

fn indent(state: &mut State<'_, '_>, args: &mut [Value]) -> Result {
    let [text, width, first, blank] = bind(args, ["s", "width", "first", "blank"])?;
    let indent = match width.as_str() {
        Some(indent) => indent.into(),
        None => repeat(state, " ", integer(&width)?.unwrap_or(4))?,
    };
    let text = format!("{}\n", string(&text)?);
    let lines = strings::lines(&text, false)
        .enumerate()
        .map(|(index, line)| {
            let is_indented = if index == 0 {
                first.is_true()
            } else {
                blank.is_true() || !line.is_empty()
            };
            Ok(repeat(state, &indent, is_indented.into())? + line)
        });
    Ok(lines.collect::<Result<Vec<_>>>()?.join("\n").into())
}

fn register_sequence_filters(jinja: &mut Environment<'static>) {
    for (name, filter) in [
        ("map", Value::from_function(map)),
        ("select", Value::from_function(builtin::select)),
        ("reject", Value::from_function(builtin::reject)),
        ("selectattr", Value::from_function(builtin::selectattr)),
        ("rejectattr", Value::from_function(builtin::rejectattr)),
        ("items", Value::from_function(builtin::items)),
        ("batch", Value::from_function(builtin::batch)),
        ("slice", Value::from_function(builtin::slice)),
        ("reverse", Value::from_function(builtin::reverse)),
    ] {
        add_filter(jinja, name, move |state, args| {
            let items = filter.call(state, args)?;
            if items.kind() == ValueKind::String {
                Ok(items)
            } else {
                generator(state, &items)
            }
        });
    }
    for (name, filter, parameters) in [
        ("list", Value::from_function(builtin::list), &[][..]),
        (
            "sort",
            Value::from_function(builtin::sort),
            &["reverse", "case_sensitive", "attribute"],
        ),
        (
            "dictsort",
            Value::from_function(builtin::dictsort),
            &["case_sensitive", "by", "reverse"],
        ),
        (
            "min",
            Value::from_function(builtin::min),
            &["case_sensitive", "attribute"],
        ),
        (
            "max",
            Value::from_function(builtin::max),
            &["case_sensitive", "attribute"],
        ),
    ] {
        add_filter(jinja, name, move |state, args| {
            iterable(&args[0])?;
            filter.call(state, &by_keyword(args, parameters)?)
        });
    }
    add_filter(jinja, "unique", |state, args| {
        iterable(&args[0])?;
        let args = by_keyword(args, &["case_sensitive", "attribute"])?;
        let items = Value::from_function(builtin::unique).call(state, &args)?;
        generator(state, &items)
    });
    add_filter(jinja, "sum", |state, args| {
        let sum = Value::from_function(builtin::sum).call(state, args)?;
        eager(state, sum)
    });
    add_filter(jinja, "join", |state, args| {
        let [mut items, separator, attribute] = bind(args, ["value", "d", "attribute"])?;
        if given(&attribute).is_some() {
            let attribute = Kwargs::from_iter([("attribute", attribute)]);
            items = state.apply_filter("map", &[items, attribute.into()])?;
        }
        let text_of = |item: &Value| print::str(state, item).map(Into::into);
        Ok(strings::join(
            state,
            &print::str(state, &separator)?,
            iterable(&items)?,
            text_of,
        )?
        .into())
    });
}

/// A generator is true even if it is empty, has no length, and runs only once.
fn generator(state: &State<'_, '_>, items: &Value) -> Result {
    let items = Vec::from_iter(items.try_iter()?);
    state.consume_fuel(items.len() as u64)?;
    Ok(Value::make_one_shot_iterator(items.into_iter()))
}

/// MiniJinja would not pass keyword arguments on to the filter.
fn map(state: &mut State<'_, '_>, items: Value, args: Rest<ValueOrKwargs>) -> Result<Vec<Value>> {
    let Some(filter) = args.first().and_then(|name| name.to_str()) else {
        return builtin::map(state, items, args);
    };
    let mut args = args.into_values();
    let apply = |item| {
        args[0] = item;
        state
            .consume_fuel(1)
            .and_then(|()| state.apply_filter(&filter, &args))
    };
    items.try_iter()?.map(apply).collect()
}

/// MiniJinja would take none for an empty list.
fn iterable(value: &Value) -> Result<&Value> {
    if value.is_none() {
        Err(invalid("none is not iterable"))
    } else {
        Ok(value)
    }
}

/// A filter's operand and arguments, for one that takes its `parameters` only by keyword.
fn by_keyword(args: &[Value], parameters: &[&str]) -> Result<Vec<Value>> {
    let (operand, positional, keywords): (&Value, &[Value], Kwargs) = from_args(args)?;
    if positional.len() > parameters.len() {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut named = Vec::from_iter(parameters.iter().copied().zip(positional.iter().cloned()));
    named.extend(
        keywords
            .args()
            .map(|name| (name, keywords.peek(name).unwrap_or_default())),
    );
    let keywords = (!named.is_empty()).then(|| Kwargs::from_iter(named).into());
    Ok([operand.clone()].into_iter().chain(keywords).collect())
}
