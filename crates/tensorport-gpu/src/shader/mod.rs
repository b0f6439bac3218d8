//! What shaders are made of: memory, indices, and every scalar instruction for every dtype.
//!
//! Two habits of CubeCL shape this code. It folds `x * 0.0`, `x - x` and `x == x` as if there were
//! no NaN, and it collapses `x as A as B` to `x as B`.

mod bits;
mod bytes;
mod convert;
mod dependent_launch;
mod device;
mod elementary;
mod float;
mod format;
mod half;
mod index;
mod instruction;
mod integer;
mod memory;
mod number;
mod pair;
mod reduce;

pub(crate) use bits::*;
pub(crate) use bytes::*;
pub(crate) use convert::cast;
pub(crate) use dependent_launch::{prefetch, prefetch_bytes, wait_for_inputs};
pub(crate) use device::*;
pub(crate) use format::Format;
pub(crate) use index::*;
pub(crate) use instruction::*;
pub(crate) use memory::*;
pub(crate) use number::*;
pub(crate) use reduce::*;
