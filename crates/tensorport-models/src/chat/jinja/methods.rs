//! The methods of Python's strings, lists and dicts. The sandbox forbids those that change them.

use super::calls::{Result, bind, invalid, is_dict};
use super::strings;
use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{ErrorKind, State, Value};
use minijinja_contrib::pycompat;

const OF_DICT: [&str; 5] = ["copy", "get", "items", "keys", "values"];
const OF_LIST: [&str; 3] = ["copy", "count", "index"];
/// Those whose names a template might take for keys, or test for.
const OF_STRING: [&str; 12] = [
    "count",
    "endswith",
    "find",
    "format",
    "index",
    "lower",
    "replace",
    "split",
    "startswith",
    "strip",
    "title",
    "upper",
];

pub(super) fn exists(name: &str) -> bool {
    OF_DICT.contains(&name) || OF_LIST.contains(&name) || OF_STRING.contains(&name)
}

/// A method that is named but not called.
pub(super) fn bound(value: &Value, name: &str) -> Option<Value> {
    let names: &[&'static str] = match value.kind() {
        ValueKind::String => &OF_STRING,
        ValueKind::Seq => &OF_LIST,
        _ if is_dict(value) => &OF_DICT,
        _ => &[],
    };
    let (value, name) = (value.clone(), *names.iter().find(|it| **it == name)?);
    Some(Value::from_function(
        move |state: &mut State<'_, '_>, args: Rest<ValueOrKwargs>| {
            call(state, &value, name, &args.into_values())
        },
    ))
}

pub(super) fn call(state: &mut State<'_, '_>, value: &Value, name: &str, args: &[Value]) -> Result {
    match (value.kind(), name) {
        (ValueKind::String, _) => strings::call(state, value, name, args),
        (ValueKind::Map, _) if !is_dict(value) => Err(ErrorKind::UnknownMethod.into()),
        (ValueKind::Map | ValueKind::Seq, "copy") => Ok(value.clone()),
        (ValueKind::Map, "get") if args.len() == 2 => {
            let item = value.as_object().and_then(|dict| dict.get_value(&args[0]));
            Ok(item.unwrap_or_else(|| args[1].clone()))
        }
        (ValueKind::Seq, "index") => {
            let [wanted] = bind(args, ["value"])?;
            let index = value.try_iter()?.position(|item| item == wanted);
            index
                .map(Value::from)
                .ok_or_else(|| invalid("the value is not in the list"))
        }
        _ => pycompat::unknown_method_callback(state, value, name, args),
    }
}
