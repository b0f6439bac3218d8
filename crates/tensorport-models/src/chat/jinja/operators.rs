//! Python's operators, as filters with names that no template can write.

use super::calls::{Result, invalid};
use super::{format, methods, print};
use minijinja::value::{Tuple, ValueKind};
use minijinja::{Environment, Error, State, Value, filters, tests};
use std::cmp::Ordering;

pub(super) fn register(jinja: &mut Environment<'static>) {
    jinja.add_filter("+", add);
    jinja.add_filter("%", modulo);
    jinja.add_filter(
        "~",
        |state: &State<'_, '_>, a: &Value, b: &Value| -> Result<String> {
            Ok([print::str(state, a)?, print::str(state, b)?].concat())
        },
    );
    jinja.add_filter("<", |a: &Value, b: &Value| {
        compare(a, b).map(Ordering::is_lt)
    });
    jinja.add_filter("<=", |a: &Value, b: &Value| {
        compare(a, b).map(Ordering::is_le)
    });
    jinja.add_filter(">", |a: &Value, b: &Value| {
        compare(a, b).map(Ordering::is_gt)
    });
    jinja.add_filter(">=", |a: &Value, b: &Value| {
        compare(a, b).map(Ordering::is_ge)
    });
    jinja.add_filter("(in)", is_in);
    // In Jinja `a.items` is a dict's method, whereas `a['items']` is that only as a last resort.
    jinja.add_filter(".", |value: &Value, name: &str| {
        methods::bound(value, name).map_or_else(|| value.get_attr(name), Ok)
    });
    jinja.add_filter("[]", |value: &Value, key: &Value| -> Result {
        let item = Some(value.get_item(key)?).filter(|item| !item.is_undefined());
        Ok(item
            .or_else(|| methods::bound(value, key.as_str()?))
            .unwrap_or_default())
    });
    jinja.add_filter("(product)", eager);
    jinja.add_filter(
        "(slice)",
        |state: &State<'_, '_>, slice: Value| match is_list(&slice) {
            // MiniJinja gives a list only as the slice of none or of an undefined value.
            true => Err(invalid(
                "a value that is none or undefined cannot be sliced",
            )),
            false => eager(state, slice),
        },
    );
    jinja.add_filter("(for)", |state: &State<'_, '_>, items: Value| {
        match items.kind() {
            ValueKind::None => Err(invalid("none is not iterable")),
            // `loop.last` needs a length.
            ValueKind::Iterable if items.len().is_none() => eager(state, items),
            ValueKind::String => Ok(Value::make_object_iterable(items, |text| {
                let mut chars = text.as_str().unwrap_or_default().chars();
                Box::new((0..chars.clone().count()).map(move |_| chars.next().into()))
            })),
            _ => Ok(items),
        }
    });
    jinja.add_filter("(stored)", |state: &State<'_, '_>, value: Value| {
        check_nesting(state, &value, 0).map(|()| value)
    });
}

fn is_list(value: &Value) -> bool {
    value.kind() == ValueKind::Seq && !value.is_tuple()
}

fn integers(a: &Value, b: &Value) -> Option<(i128, i128)> {
    let integer = |it: &Value| {
        i128::try_from(it.clone())
            .ok()
            .filter(|_| !tests::is_float(it))
    };
    integer(a).zip(integer(b))
}

fn floats(a: &Value, b: &Value) -> Option<(f64, f64)> {
    let float = |it: &Value| match it.kind() {
        ValueKind::Bool => Some(f64::from(it.is_true())),
        _ => f64::try_from(it.clone()).ok(),
    };
    float(a).zip(float(b))
}

fn unsupported(operation: &str, a: &Value, b: &Value) -> Error {
    invalid(format!("cannot {operation} {} and {}", a.kind(), b.kind()))
}

/// A list, where MiniJinja would give a lazy iterator.
pub(super) fn eager(state: &State<'_, '_>, value: Value) -> Result {
    if value.kind() == ValueKind::Iterable {
        filters::list(state, value)
    } else {
        Ok(value)
    }
}

fn add(state: &State<'_, '_>, a: &Value, b: &Value) -> Result {
    if let Some(texts) = a.as_str().zip(b.as_str()) {
        // What is added to a string that went through `safe` is escaped, even with no autoescape.
        return Ok(match a.is_safe() || b.is_safe() {
            true => Value::from_safe_string(print::html(state, a)? + &print::html(state, b)?),
            false => [texts.0, texts.1].concat().into(),
        });
    }
    if (is_list(a) && is_list(b)) || (a.is_tuple() && b.is_tuple()) {
        let items = Vec::from_iter(a.try_iter()?.chain(b.try_iter()?));
        return Ok(if a.is_tuple() {
            Tuple::from(items).into()
        } else {
            items.into()
        });
    }
    let sum = match integers(a, b) {
        Some((a, b)) => a.checked_add(b).map(narrowed),
        None => floats(a, b).map(|(a, b)| (a + b).into()),
    };
    sum.ok_or_else(|| unsupported("add", a, b))
}

fn modulo(state: &mut State<'_, '_>, a: &Value, b: &Value) -> Result {
    if a.kind() == ValueKind::String {
        let values = if b.is_tuple() {
            b.try_iter()?.collect()
        } else {
            vec![b.clone()]
        };
        return format::printf(state, a, &values);
    }
    // The remainder takes the divisor's sign.
    let remainder = match integers(a, b) {
        Some((a, b)) => a
            .checked_rem(b)
            .map(|it| narrowed(if it != 0 && (it ^ b) < 0 { it + b } else { it })),
        None => floats(a, b)
            .filter(|&(_, b)| b != 0.0)
            .map(|(a, b)| Value::from(if a % b * b < 0.0 { a % b + b } else { a % b })),
    };
    remainder.ok_or_else(|| unsupported("take the remainder of", a, b))
}

fn narrowed(integer: i128) -> Value {
    i64::try_from(integer).map_or(integer.into(), Value::from)
}

fn compare(a: &Value, b: &Value) -> Result<Ordering> {
    let alike = a.kind() == b.kind() && matches!(a.kind(), ValueKind::String | ValueKind::Seq);
    match alike || (tests::is_number(a) && tests::is_number(b)) {
        true => Ok(a.cmp(b)),
        false => Err(unsupported("compare", a, b)),
    }
}

fn is_in(state: &State<'_, '_>, item: &Value, container: &Value) -> Result<bool> {
    match container.kind() {
        ValueKind::None | ValueKind::Bool | ValueKind::Number | ValueKind::Plain => {}
        ValueKind::String if item.kind() != ValueKind::String => {}
        _ => return tests::is_in(state, item, container),
    }
    Err(invalid(format!(
        "cannot look for {} in {}",
        item.kind(),
        container.kind()
    )))
}

/// Only through a namespace can a loop nest a value so deeply that dropping it overflows the stack,
/// or share its parts so often that comparing it takes for ever.
fn check_nesting(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<()> {
    let Some(object) = value
        .as_object()
        .filter(|_| value.kind() != ValueKind::Iterable)
    else {
        return Ok(());
    };
    print::descend(state, depth)?;
    let mut items = object.try_iter_pairs().into_iter().flatten();
    items.try_for_each(|(_, item)| check_nesting(state, &item, depth + 1))
}
