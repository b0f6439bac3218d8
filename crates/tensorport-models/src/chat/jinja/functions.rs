//! The functions that Jinja and transformers give a template.

use super::calls::{Result, invalid, is_dict};
use super::print;
use jiff::ZonedDateTime;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use minijinja::value::{Kwargs, Rest};
use minijinja::{Environment, State, Value, functions as builtin};
use minijinja_contrib::globals as contrib;

/// The source of an error that a template raised on purpose.
#[derive(Debug, thiserror::Error)]
#[error("raised by the template")]
pub(crate) struct Raised;

pub(super) fn register(jinja: &mut Environment<'static>) {
    jinja.remove_global("debug");
    jinja.add_function(
        "raise_exception",
        |state: &State<'_, '_>, message: &Value| -> Result {
            Err(invalid(print::str(state, message)?).with_source(Raised))
        },
    );
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_function("dict", dict);
    jinja.add_function("namespace", |entries: Option<Value>, keywords: Kwargs| {
        builtin::namespace(Some(dict(entries, keywords)?.into()))
    });
    jinja.add_function("cycler", |items: Rest<Value>| contrib::cycler(items.0));
    jinja.add_function("joiner", contrib::joiner);
}

fn dict(entries: Option<Value>, keywords: Kwargs) -> Result {
    let entries = match entries {
        Some(pairs) if !is_dict(&pairs) => {
            let entry = |pair: Value| Ok((pair.get_item_by_index(0)?, pair.get_item_by_index(1)?));
            Some(Value::from_pairs(
                pairs.try_iter()?.map(entry).collect::<Result<Vec<_>>>()?,
            ))
        }
        entries => entries,
    };
    builtin::dict(entries, keywords)
}

/// Python's `datetime.now()` is the local time, in microseconds and with no zone.
fn strftime_now(format: &str) -> Result<String> {
    let translate = |part: &str| {
        part.replace("%f", "%6f")
            .replace("%z", "")
            .replace("%Z", "")
    };
    let format = Vec::from_iter(format.split("%%").map(translate)).join("%%");
    let config = Config::new().custom(PosixCustom::new()).lenient(true);
    let now = BrokenDownTime::from(&ZonedDateTime::now());
    now.to_string_with_config(&config, format)
        .map_err(|error| invalid(error.to_string()))
}
