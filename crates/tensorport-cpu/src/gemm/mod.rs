//! GEMM in the manner of BLIS, and GEMV: `out[m, n] = lhs[m, k] × rhs[k, n]`.
//!
//! From the outside in: [`blocked`] cuts the result into blocks for threads and applies the
//! epilogue, [`panels`] packs a block of the rhs, [`macrokernel`] loops over the block's register
//! tiles, and [`microkernel`] computes one. For m ≤ 4 there are [`gemv`], [`packed_gemv`] and
//! [`axpy_gemv`], and for a last few columns there is [`tail`].

mod axpy_gemv;
mod blocked;
pub mod gemv;
mod macrokernel;
mod microkernel;
mod operands;
mod packed_gemv;
mod panels;
mod tail;

pub use blocked::Gemm;
pub use macrokernel::{BAND_ROWS, Macrokernel, Prefetch, TileEpilogue};
pub use operands::{ImplicitRhs, Operands, Rhs, add};
pub use panels::{Panels, Tiling};
