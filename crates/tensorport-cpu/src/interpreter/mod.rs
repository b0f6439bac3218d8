//! A vectorised interpreter: it runs a scalar program over a tile, one step at a time.
//!
//! Each value lives in a register that holds a tile, small enough to stay in L1. Dense inputs are
//! read where they lie, and the last step writes straight to its destination.

mod chain;
mod function;
mod machine;
mod program;
mod superinstruction;

pub use machine::{Machine, Tile, compute};
pub use program::Interpreter;
