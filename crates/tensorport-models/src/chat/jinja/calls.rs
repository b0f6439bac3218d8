//! What every filter and method needs: its arguments as Python takes them, errors, and fuel.

use minijinja::value::{Kwargs, Rest, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};

pub(super) type Result<T = Value> = std::result::Result<T, Error>;

/// Gives a call's arguments the names of a Python function's parameters. The rest are undefined.
pub(super) fn bind<const N: usize>(args: &[Value], names: [&str; N]) -> Result<[Value; N]> {
    let (positional, keywords): (&[Value], Kwargs) = from_args(args)?;
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let keyword = |name| keywords.get::<Value>(name).unwrap_or_default();
    let bound = std::array::from_fn(|index| {
        positional
            .get(index)
            .cloned()
            .unwrap_or_else(|| keyword(names[index]))
    });
    keywords.assert_all_used().map(|()| bound)
}

/// Changes each of a call's arguments, be it positional or a keyword.
pub(super) fn map_arguments(
    args: &[Value],
    change: impl Fn(&Value) -> Result,
) -> Result<Vec<Value>> {
    let argument = |value: &Value| match value.is_kwargs() {
        true => {
            let keywords = Kwargs::try_from(value.clone())?;
            let entry = |name| Ok((name, change(&value.get_attr(name)?)?));
            keywords
                .args()
                .map(entry)
                .collect::<Result<Kwargs>>()
                .map(Value::from)
        }
        false => change(value),
    };
    args.iter().map(argument).collect()
}

/// Adds a filter that takes its arguments as they come.
pub(super) fn add_filter(
    jinja: &mut Environment<'static>,
    name: &'static str,
    filter: impl Fn(&mut State<'_, '_>, &mut [Value]) -> Result + Send + Sync + 'static,
) {
    jinja.add_filter(
        name,
        move |state: &mut State<'_, '_>, args: Rest<ValueOrKwargs>| {
            filter(state, &mut args.into_values())
        },
    );
}

pub(super) fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}

/// An argument that Python would take as `None`.
pub(super) fn given(value: &Value) -> Option<&Value> {
    Some(value).filter(|it| !it.is_undefined() && !it.is_none())
}

pub(super) fn string(value: &Value) -> Result<&str> {
    value
        .as_str()
        .ok_or_else(|| invalid(format!("expected a string, not {}", value.kind())))
}

pub(super) fn integer(value: &Value) -> Result<Option<i64>> {
    given(value).cloned().map(i64::try_from).transpose()
}

/// MiniJinja counts namespaces, loops and macros as maps too.
pub(super) fn is_dict(value: &Value) -> bool {
    value
        .as_object()
        .is_some_and(|object| object.type_name().contains("IndexMap"))
}

/// Pays for a string before it is made, at MiniJinja's own rate.
pub(super) fn pay_for_bytes(state: &State<'_, '_>, bytes: usize) -> Result<()> {
    state.consume_fuel(1 + bytes as u64 / 64)
}

pub(super) fn repeat(state: &State<'_, '_>, text: &str, count: i64) -> Result<String> {
    let count = usize::try_from(count).unwrap_or(0);
    pay_for_bytes(state, text.len().saturating_mul(count)).map(|()| text.repeat(count))
}
