//! The methods of [`Tensor`](crate::Tensor). Each checks its arguments, works out its result's
//! fact, and dispatches.

mod activation;
mod arithmetic;
mod attention;
mod conv;
mod creation;
mod custom;
mod einsum;
mod elementwise;
mod experts;
mod fft;
mod grid_sample;
mod index;
mod integer;
mod interpolate;
mod join;
mod linear;
mod logic;
mod math;
mod norm;
mod operators;
mod order;
mod pool;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod split;
mod symbolic;
mod update;
mod view;

pub use attention::AttentionOptions;
pub use conv::ConvOptions;
pub(crate) use elementwise::{generate, map};
pub use grid_sample::{GridMode, GridPadding};
pub use interpolate::Interpolation;
pub use join::PadMode;
pub use pool::PoolOptions;
pub(crate) use pool::window_counts;
pub use quantized::QuantizedTensor;
pub use recurrent::{GateFunction, RecurrentOptions};
pub(crate) use reduce::map_reduce;
pub use resize::{Coordinates, Filter, ResizeOptions, Rounding};
