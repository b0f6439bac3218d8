//! Anything that goes through serde, as a tree that C reads with no parser.
//!
//! Ops and graphs cross in their saved form, so a new op needs no change here or in the header.

use super::Arena;
use crate::sys;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tensorport_core::{Error, Result};

pub fn encode(value: &impl Serialize, arena: &mut Arena) -> Result<*const sys::Value> {
    let root = node(&serde_json::to_value(value).map_err(invalid)?, arena)?;
    Ok(arena.one(root))
}

pub unsafe fn decode<T: DeserializeOwned>(root: *const sys::Value) -> Result<T> {
    // SAFETY: the caller promised a whole tree, or null.
    let value = unsafe { root.as_ref().map(|root| json(root)) };
    serde_json::from_value(value.unwrap_or_default()).map_err(invalid)
}

fn invalid(reason: impl ToString) -> Error {
    Error::invalid_argument("plugin", reason)
}

fn node(value: &Value, arena: &mut Arena) -> Result<sys::Value> {
    let of_kind = |kind| sys::Value {
        kind,
        ..Default::default()
    };
    let with_integer = |kind, integer| sys::Value {
        integer,
        ..of_kind(kind)
    };
    let (kind, items): (_, Result<Vec<_>>) = match value {
        Value::Null => return Ok(of_kind(sys::NULL)),
        Value::Bool(flag) => return Ok(with_integer(sys::BOOLEAN, u64::from(*flag))),
        Value::Number(number) => {
            return Ok(match (number.as_u64(), number.as_i64()) {
                (Some(integer), _) => with_integer(sys::UNSIGNED, integer),
                (_, Some(integer)) => with_integer(sys::NEGATIVE, integer as u64),
                _ => sys::Value {
                    real: number.as_f64().unwrap_or(f64::NAN),
                    ..of_kind(sys::REAL)
                },
            });
        }
        Value::String(it) => {
            return Ok(sys::Value {
                text: text(it, arena)?,
                ..of_kind(sys::TEXT)
            });
        }
        Value::Array(items) => (
            sys::LIST,
            items.iter().map(|item| node(item, arena)).collect(),
        ),
        Value::Object(items) => {
            let named = |(key, item): (&String, _)| {
                Ok(sys::Value {
                    key: text(key, arena)?,
                    ..node(item, arena)?
                })
            };
            (sys::MAP, items.iter().map(named).collect())
        }
    };
    let items = items?;
    Ok(sys::Value {
        count: items.len(),
        items: arena.list(items),
        ..of_kind(kind)
    })
}

/// C would stop at a zero byte, and take the text for another.
fn text(text: &str, arena: &mut Arena) -> Result<sys::Text> {
    match text.contains('\0') {
        true => Err(invalid(format!("{text:?} has a zero byte"))),
        false => Ok(arena.text(text)),
    }
}

unsafe fn json(node: &sys::Value) -> Value {
    // SAFETY: the caller promised a whole tree, whose texts end and whose counts are true.
    unsafe {
        let items = || super::list(node.items, node.count).iter();
        match node.kind {
            sys::BOOLEAN => (node.integer != 0).into(),
            sys::UNSIGNED => node.integer.into(),
            sys::NEGATIVE => (node.integer as i64).into(),
            sys::REAL => node.real.into(),
            sys::TEXT => super::text(node.text).into(),
            sys::LIST => items().map(|item| json(item)).collect(),
            sys::MAP => items()
                .map(|item| (super::text(item.key).unwrap_or_default(), json(item)))
                .collect(),
            _ => Value::Null,
        }
    }
}
