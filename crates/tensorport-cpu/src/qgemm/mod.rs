//! GEMM and GEMV on block-quantised weights, by integer dot products.
//!
//! From the outside in: [`blocked`] rounds the [`activations`] to 8 bits and shares the columns
//! among threads, [`weight`] finds each of their [`panels`] or packs it, [`macrokernel`] and
//! [`tiles`] loop over one panel, [`decode`] reads its bits, and [`microkernel`] multiplies one
//! group, in the [`arithmetic`] that suits its format.

mod activations;
mod arithmetic;
mod blocked;
mod decode;
mod macrokernel;
mod microkernel;
mod panels;
mod tiles;
mod weight;

pub use blocked::{Operands, QGemm, Segment};
pub use weight::Weight;
