//! Python's two ways to format a string. MiniJinja fills in the fields, but it would print a list
//! or a dict in its own way.

use super::calls::{Result, invalid, is_dict, map_arguments, pay_for_bytes, string};
use super::print;
use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{State, Value, filters};
use minijinja_contrib::pycompat;

/// The `%` operator, and the `format` filter.
pub(super) fn printf(state: &mut State<'_, '_>, format: &Value, args: &[Value]) -> Result {
    let has_names = string(format)?.contains("%(");
    let args = map_arguments(args, |value| match has_names && is_dict(value) {
        true => {
            let entry = |key: Value| Ok((key.clone(), printed(state, &value.get_item(&key)?)?));
            value
                .try_iter()?
                .map(entry)
                .collect::<Result<Vec<_>>>()
                .map(Value::from_pairs)
        }
        false => printed(state, value),
    })?;
    filters::format(
        state,
        format,
        Rest(args.into_iter().map(ValueOrKwargs::from).collect()),
    )
}

/// The `format` method.
pub(super) fn fields(state: &mut State<'_, '_>, format: &Value, args: &[Value]) -> Result {
    let unescaped = string(format)?.replace("{{", "");
    for field in unescaped
        .split('{')
        .skip(1)
        .filter_map(|it| it.split('}').next())
    {
        let (name, spec) = field.split_once(':').unwrap_or((field, ""));
        if name.contains(['.', '[']) {
            return Err(invalid(format!(
                "the field `{name}` cannot look inside its argument"
            )));
        }
        // MiniJinja would allocate any width.
        let sizes = spec
            .split(|it: char| !it.is_ascii_digit())
            .filter_map(|it| it.parse().ok());
        pay_for_bytes(state, sizes.max().unwrap_or(0))?;
    }
    let args = map_arguments(args, |value| printed(state, value))?;
    pycompat::unknown_method_callback(state, format, "format", &args)
}

fn printed(state: &State<'_, '_>, value: &Value) -> Result {
    Ok(if value.as_object().is_some() {
        print::str(state, value)?.into()
    } else {
        value.clone()
    })
}
