//! Devices as data: their names, what they can do, and how they are opened.

mod fact;
mod info;
mod name;
mod options;

pub use fact::{DeviceFact, Origin};
pub use info::{DTypeSupport, DeviceClass, DeviceInfo};
pub use name::DeviceName;
pub use options::DeviceOptions;
