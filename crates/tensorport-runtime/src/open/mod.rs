//! Finding devices, and choosing which one to open.

mod discovery;
mod selection;
mod trial;

pub use discovery::{DeviceList, FoundDevice, UnavailablePlugin};
