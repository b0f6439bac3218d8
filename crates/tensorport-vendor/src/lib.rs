//! What a plugin needs to use a vendor's library that may be absent: a [`Search`] that loads it
//! while the program runs, a [`function_table!`] of its calls, and a [`Cache`] of what it compiles.
//!
//! ```
//! let search = tensorport_vendor::Search {
//!     title: "Widget",
//!     variable: "TENSORPORT_WIDGET",
//!     files: vec!["libwidget.so.7".into()],
//!     companion: None,
//!     remedy: "install its SDK",
//! };
//! assert!(search.load().is_err_and(|reason| reason.contains("install its SDK")));
//! ```

mod cache;
mod folders;
mod library;

pub use cache::{Cache, Entry};
pub use library::{Library, Search, text, text_in};
