//! Any tensorport device as a device of [Burn](https://burn.dev) 0.22.
//!
//! Burn 0.22 takes an outside backend only behind its remote protocol. [`device`] serves one to
//! this process, and a [`Server`] to others.
//!
//! ```
//! use burn::tensor::Tensor;
//!
//! let device = tensorport_burn_remote::device(&tensorport::Device::auto()?)?;
//! let x = Tensor::<1>::from_floats([1.0, 2.0, 3.0], &device);
//! assert_eq!(x.square().sum().into_scalar::<f32>(), 14.0);
//! # Ok::<(), tensorport::Error>(())
//! ```
//!
//! This crate links no plugin: the `tensorport` facade does, one feature each.
//!
//! An op runs after its call has returned. So its failure, whether a misuse or the device's doing,
//! travels with all that is computed from its result, and comes back from `try_into_data`.

mod backend;
mod local;
mod server;

pub use local::device;
pub use server::{Server, ServerOptions};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/burn-0.22.md")]
mod manual {}
