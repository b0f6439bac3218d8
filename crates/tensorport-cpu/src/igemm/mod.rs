//! An exact GEMM on 8-bit integers with zero points.
//!
//! [`blocked`] converts the [`rows`] of x and shares the result among threads, [`weight`] finds each
//! panel or packs it, and [`microkernel`] multiplies it. The zero points come in afterwards, since
//! `Σ(x - a)(w - b) = Σxw - aΣw - bΣ(x - a)`.

mod blocked;
mod microkernel;
mod rows;
mod weight;

pub use blocked::{Epilogue, IGemm};
pub use rows::{Lhs, Quantizer};
