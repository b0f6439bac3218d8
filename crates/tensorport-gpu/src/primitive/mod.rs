//! The kernels of the primitives but matmul, and of a reduction over a map.

mod formula;
mod gather;
mod indexing;
mod map;
mod reduce;
pub(crate) mod reduction;
mod scatter;
mod sort_indices;
mod transpose;

pub(crate) use gather::gather;
pub(crate) use indexing::entry_at;
pub(crate) use map::{copy, map};
pub(crate) use reduce::reduce;
pub(crate) use scatter::scatter;
