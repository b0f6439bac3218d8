//! Block-quantised weights, in GGUF's formats.
//!
//! A quantised weight is bytes, a [`BlockFormat`] and a logical shape. Each format is described
//! once, as a [`BlockLayout`], from which the decompositions and the kernels take their offsets.

mod format;
mod layout;

pub use format::BlockFormat;
pub use layout::{BitField, Bits, BlockLayout, Integers, Meaning, Packing, Scale};
