//! Python's sandboxed Jinja, as transformers sets it up, made out of MiniJinja.
//!
//! MiniJinja parses and runs a template. The filters, functions, methods and operators that mean
//! something else in Python are replaced.

mod calls;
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

use minijinja::{AutoEscape, Environment};
use std::sync::LazyLock;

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
