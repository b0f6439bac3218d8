//! A macro's arguments. In Jinja a default replaces only one that is absent, whereas MiniJinja's
//! replaces one that is undefined too.

use super::calls::{Result, invalid, map_arguments};
use minijinja::machinery::Instruction::{self, *};
use minijinja::value::Object;
use minijinja::{Environment, State, Value};
use std::collections::BTreeSet;
use std::sync::Arc;

/// An undefined argument, on its way past its parameter's default.
#[derive(Debug)]
struct Undefined;

impl Object for Undefined {}

#[derive(Debug)]
struct Macro(Value);

impl Object for Macro {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get_item(key).ok()
    }

    fn call(self: &Arc<Self>, state: &mut State<'_, '_>, args: &[Value]) -> Result {
        let wrap = |it: &Value| {
            Ok(if it.is_undefined() {
                Value::from_object(Undefined)
            } else {
                it.clone()
            })
        };
        self.0.call(state, &map_arguments(args, wrap)?)
    }
}

pub(super) fn register(jinja: &mut Environment<'static>) {
    jinja.add_filter("(macro)", |value: Value| Value::from_object(Macro(value)));
    jinja.add_filter("(argument)", |value: Value| {
        match value.downcast_object_ref() {
            Some(Undefined) => Value::UNDEFINED,
            None => value,
        }
    });
}

/// The indices of the instructions that bind a macro's parameters.
pub(super) fn bindings(code: &[&Instruction<'_>]) -> Result<BTreeSet<usize>> {
    let mut bindings = BTreeSet::new();
    for pair in code.windows(2) {
        let [LoadConst(parameters), BuildMacro(_, start, _)] = pair else {
            continue;
        };
        let parameters = Vec::from_iter(parameters.try_iter()?);
        let mut unbound = parameters.len();
        for (index, instruction) in code.iter().enumerate().skip(*start as usize) {
            match instruction {
                _ if unbound == 0 => break,
                StoreLocal(_) => {
                    bindings.insert(index);
                    unbound -= 1;
                }
                // MiniJinja binds the last parameter first.
                Lookup(name) | CallFunction(name, _) if parameters.contains(&(*name).into()) => {
                    return Err(invalid(format!(
                        "a default cannot use the parameter `{name}`"
                    )));
                }
                _ => {}
            }
        }
    }
    Ok(bindings)
}
