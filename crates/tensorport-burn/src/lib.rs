//! One [Burn](https://burn.dev) 0.21 backend for every device, chosen at run time.
//!
//! ```
//! use burn_tensor::Tensor;
//! use tensorport_burn::{Device, Tensorport};
//!
//! # use tensorport as _;
//! let device = Device::open("gpu,cpu")?;
//! let x = Tensor::<Tensorport, 1>::from_floats([1.0, 2.0, 3.0], &device);
//! assert_eq!(x.square().sum().into_scalar(), 14.0);
//! # Ok::<(), tensorport_runtime::Error>(())
//! ```
//!
//! This crate links no plugin: the `tensorport` facade does, one feature each.
//!
//! Burn's ops return no `Result`. A misuse, such as shapes that do not fit, panics. A failure of
//! the device, such as exhausted memory, travels with the tensor and with all that is computed
//! from it, and comes back from `try_into_data` or [`from_burn`].

mod backend;
mod compile;
mod convert;
mod device;
mod primitive;
mod tensors;
mod traits;
mod types;

pub use backend::Tensorport;
pub use compile::{Compiled, compile};
pub use convert::{Kind, from_burn, to_burn};
pub use device::Device;
pub use tensors::Tensors;

// Other crates reach this only as Burn's associated type.
use primitive::Primitive;

type BurnTensor<const D: usize, K = burn_tensor::Float> = burn_tensor::Tensor<Tensorport, D, K>;
