//! The methods of [`Tensor`](crate::Tensor). Each checks its arguments, works out its result's
//! fact, and dispatches.

mod activation;
mod arithmetic;
mod attention;
mod conv;
mod creation;
mod custom;
mod elementwise;
mod index;
mod interpolate;
mod join;
mod linear;
mod logic;
mod math;
mod norm;
mod operators;
mod order;
mod pool;
mod random;
mod reduce;
mod split;
mod update;
mod view;

pub(crate) use activation::activation_formula;
pub(crate) use arithmetic::SUM;
pub use attention::AttentionOptions;
pub use conv::ConvOptions;
pub use custom::{CustomOffer, CustomOp};
pub(crate) use elementwise::{generate, map};
pub use interpolate::Interpolation;
pub use join::PadMode;
pub use pool::PoolOptions;
pub use random::Generator;
pub(crate) use reduce::map_reduce;
