//! The C ABI of tensorport's plugins, in both directions.
//!
//! [`load()`] adds the plugin in a shared library to this program, whatever language it was written
//! in. [`export_plugin!`] makes such a library of a Rust plugin. The contract is one header,
//! `include/tensorport.h`, which [`sys`] repeats in Rust.
//!
//! ```
//! // SAFETY: there is no such file, so no code runs.
//! let error = unsafe { tensorport_abi::load("/no/such/libnpu.so") }.unwrap_err();
//! assert!(error.to_string().contains("libnpu.so"));
//! ```

// In layers: `export` and `load` know nothing of each other.
pub mod sys;

mod wire;

mod export;
mod load;

pub use export::export;
pub use load::{load, load_from_environment, load_or_list, register};

#[doc(hidden)]
pub mod __private {
    pub use crate::export::entry;
}
