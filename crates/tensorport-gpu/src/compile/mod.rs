//! From a shader to source text. CubeCL is only a compiler here, and never sees a device.

mod cache;
#[cfg(feature = "cpp")]
mod cpp;
mod decoder;
mod recipe;
#[cfg(feature = "wgsl")]
mod wgsl;

pub(crate) use cache::Context;
pub(crate) use decoder::{Comptime, Constant, Decoder};
pub(crate) use recipe::{DependentLaunch, Entry, Recipe};
