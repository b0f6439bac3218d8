//! What the adapters for Burn 0.21 and 0.22 share. Programs use `tensorport-burn` or
//! `tensorport-burn-remote` instead.
//!
//! It depends on no release of Burn. The modules hold Burn's ops as functions of our tensors, an
//! [`Outcome`] lets those functions serve traits that return no `Result`, and the macros are tables
//! of the traits' methods, which an adapter expands against its own release.

mod meaning;
pub mod numbering;
mod outcome;
mod tables;

pub use meaning::*;
pub use outcome::*;
pub use pastey::paste;
pub use tables::Pair;
