//! What shaders are made of: memory, indices, and every scalar instruction for every dtype.
//!
//! Two habits of CubeCL shape this code. It folds `x * 0.0`, `x - x` and `x == x` as if there were
//! no NaN, and it collapses `x as A as B` to `x as B`.

mod bits;
mod convert;
mod device;
mod early;
mod elementary;
mod float;
mod fold;
mod half;
mod index;
mod instruction;
mod integer;
mod memory;
mod pair;

pub(crate) use bits::*;
pub(crate) use convert::cast;
pub(crate) use device::*;
pub(crate) use early::{prefetch, wait_for_inputs};
pub(crate) use fold::*;
pub(crate) use index::*;
pub(crate) use instruction::*;
pub(crate) use memory::*;
