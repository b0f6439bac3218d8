//! candle as a tensorport plugin.
//!
//! Linking this crate adds the device `candle`, also called `candle-cpu`. Every op on it is one or
//! more of candle-core's kernels.
//!
//! ```
//! use tensorport_candle as _;
//! use tensorport_runtime::{Device, Tensor};
//!
//! let x = Tensor::from_slice(&[1f32, 2.0], [2], &Device::open("candle")?)?;
//! assert_eq!(x.sum(0)?.item::<f32>()?, 3.0);
//! # Ok::<(), tensorport_runtime::Error>(())
//! ```
//!
//! What candle cannot compute, such as bit operations and so random numbers, runs on the host. That
//! needs the `cpu` or the `ndarray` plugin to be linked too.
//!
//! | Feature | Adds |
//! |---|---|
//! | `candle-0-11` | The module `candle_0_11`, which converts to and from candle's tensors |
//! | `accelerate` | Apple's BLAS for the CPU, which then also answers to `candle-accelerate` |
//! | `cuda` | The devices `candle-cuda:N` |
//! | `metal` | The device `candle-metal` |

mod backend;
#[cfg(feature = "candle-0-11")]
pub mod candle_0_11;
mod hardware;
mod kernels;
mod memory;
mod plugin;
mod support;
mod view;
