//! The suite that proves that an op means the same on every tensorport device.
//!
//! One line in a plugin's tests runs it:
//!
//! ```
//! tensorport_conformance::conformance_test!(conforms, "my-plugin");
//! ```
//!
//! A program runs it through [`Suite`], and gets a [`Report`]:
//!
//! ```
//! use tensorport_conformance::Suite;
//! # use tensorport_ndarray as _;
//!
//! let device = tensorport_runtime::Device::open("ndarray")?;
//! let report = Suite::new().cases(["matmul/*/transposed"]).run(&device)?;
//! assert_eq!(report.failed, 0, "{report}");
//! # Ok::<(), tensorport_runtime::Error>(())
//! ```
//!
//! Each case calls the public `Tensor` API and compares the result with that of an oracle in plain
//! f64, within a tolerance that is fixed for each op.

mod accumulator;
mod answer;
mod array;
mod blocks;
mod call;
mod case;
mod dot;
mod guard;
mod harness;
mod input;
mod ops;
mod random;
mod report;
mod sample;
mod scenarios;
mod script;
mod sliding;
mod suite;
#[cfg(test)]
mod tests;
mod tolerance;
mod transfer;
mod trial;
mod value;

pub use harness::{assert_conforms, open_or_skip};
pub use report::{Failure, OpReport, Report, Route};
pub use sample::Sample;
pub use suite::{Suite, matches};
pub use tensorport_core::DeviceOptions;
