//! The last stage: from a graph of kernels to something that a call can launch.
//!
//! `status` and `memory` give the kernels their buffers, which makes a `schedule`. That is then
//! `run`, from its second call on as a `replay`.

mod explain;
mod memory;
mod packing;
mod precompile;
mod profile;
mod replay;
mod run;
mod schedule;
mod status;
mod task;

pub use profile::{KernelTime, Profile};
pub(crate) use replay::Instances;
pub use schedule::Plan;
