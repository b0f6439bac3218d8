//! The instruction sets, and how one chunk of code is compiled for each.
//!
//! Only innermost loops are generic over an [`Isa`]. They are `#[inline(always)]`, so that
//! [`with_level!`] compiles them with its features. Everything around them is compiled once.

pub mod dot;
mod isa;
mod level;
pub mod math;
mod prefetch;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use isa::{Float, Isa, Portable};
pub use level::Level;
pub(crate) use level::{for_dot, for_level, with_level};
pub use prefetch::{prefetch, prefetch_bytes, prefetch_for_writing};
