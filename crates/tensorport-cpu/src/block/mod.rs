//! Vectorised loops over blocks of elements, which pick their dtype and level at run time.

mod arithmetic;
mod cast;
mod copy;
mod dispatch;
mod elementwise;
pub mod floats;
mod reduce;
mod stream;

pub use arithmetic::Arithmetic;
pub use cast::cast;
pub use copy::{copy, copy_element};
pub use dispatch::two_chains;
use dispatch::{map, zip};
pub(crate) use dispatch::{with_constant, with_number, with_word};
pub use elementwise::{activate, binary, compare, select, unary};
pub use reduce::{accumulator_dtype, reduce_columns, reduce_rows};
pub use stream::Stream;
