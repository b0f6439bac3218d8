//! The host's side of an op: which kernels run, on what, and in how many groups.
//!
//! Making a plan is arithmetic on layouts. Nothing is compiled or allocated until it runs.

mod argument;
mod builder;
mod decline;
mod pass;
mod run;
mod split;
mod view;

pub(crate) use argument::{Access, Argument, Arguments, Encoder, LaunchScalar, Reach, arguments};
pub(crate) use builder::Plan;
pub(crate) use decline::{Planned, decline};
pub(crate) use pass::{GROUP_SIZE, Pass};
pub(crate) use run::{PlanKernel, record};
pub(crate) use view::{Slot, View, merge_axes, pad_rank, pad_to};
