//! Python's sandboxed Jinja, as transformers sets it up, made out of MiniJinja.
//!
//! MiniJinja parses and runs a template. The filters, functions, methods and operators that mean
//! something else in Python are replaced.

mod compile;
mod filters;
mod format;
mod functions;
mod macros;
mod methods;
mod operators;
mod print;
mod source;
mod strings;

pub(super) use compile::Program;
pub(super) use functions::Raised;
pub(super) use source::Literals;
pub(super) use strings::is_space;

use minijinja::value::{Kwargs, Rest, ValueOrKwargs, from_args};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};
use std::sync::LazyLock;

type Result<T = Value> = std::result::Result<T, Error>;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    // An error would print every variable, however large.
    jinja.set_debug(false);
    jinja.set_formatter(|out, state, value| match state.auto_escape() {
        AutoEscape::None => Ok(out.write_str(&print::str(state, value)?)?),
        _ => Ok(out.write_str(&print::html(state, value)?)?),
    });
    jinja.set_unknown_method_callback(methods::call);
    filters::register(&mut jinja);
    functions::register(&mut jinja);
    macros::register(&mut jinja);
    operators::register(&mut jinja);
    jinja
});

/// Gives a call's arguments the names of a Python function's parameters. The rest are undefined.
fn bind<const N: usize>(args: &[Value], names: [&str; N]) -> Result<[Value; N]> {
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
fn map_arguments(args: &[Value], change: impl Fn(&Value) -> Result) -> Result<Vec<Value>> {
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
fn add_filter(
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

fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}

/// An argument that Python would take as `None`.
fn given(value: &Value) -> Option<&Value> {
    Some(value).filter(|it| !it.is_undefined() && !it.is_none())
}

fn string(value: &Value) -> Result<&str> {
    value
        .as_str()
        .ok_or_else(|| invalid(format!("expected a string, not {}", value.kind())))
}

fn integer(value: &Value) -> Result<Option<i64>> {
    given(value).cloned().map(i64::try_from).transpose()
}

/// MiniJinja counts namespaces, loops and macros as maps too.
fn is_dict(value: &Value) -> bool {
    value
        .as_object()
        .is_some_and(|object| object.type_name().contains("IndexMap"))
}

/// Pays for a string before it is made, at MiniJinja's own rate.
fn pay_for_bytes(state: &State<'_, '_>, bytes: usize) -> Result<()> {
    state.consume_fuel(1 + bytes as u64 / 64)
}

fn repeat(state: &State<'_, '_>, text: &str, count: i64) -> Result<String> {
    let count = usize::try_from(count).unwrap_or(0);
    pay_for_bytes(state, text.len().saturating_mul(count)).map(|()| text.repeat(count))
}
