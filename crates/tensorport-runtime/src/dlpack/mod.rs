//! Sharing tensors with other libraries through [DLPack](https://dmlc.github.io/dlpack), without a
//! copy.
//!
//! ```no_run
//! use tensorport_runtime::{Device, Tensor};
//!
//! let device = Device::open("cpu")?;
//! let managed = Tensor::from_slice(&[1f32, 2.], [2], &device)?.into_dlpack(None)?;
//! assert_eq!(Tensor::from_dlpack(managed, &device, None)?.to_vec::<f32>()?, [1., 2.]);
//! # Ok::<(), tensorport_runtime::Error>(())
//! ```

mod export;
mod header;
mod import;
mod managed;

pub use header::{DLDataType, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor};
pub use managed::ManagedTensor;
pub use tensorport_core::{MemorySpace, Stream};

use crate::{Device, Error, Result};
use tensorport_core::Interop;

impl Device {
    /// The memory that its tensors lie in, if it can share them through DLPack.
    pub fn memory_space(&self) -> Option<MemorySpace> {
        Some(self.backend().interop()?.space())
    }

    /// The handle of its stream, for a producer to order its work before, as Python's
    /// `__dlpack__(stream=…)` does. It is valid while the device is open.
    pub fn stream(&self) -> Option<usize> {
        self.backend().interop()?.stream()
    }

    fn interop(&self, op: &'static str) -> Result<&dyn Interop> {
        self.backend().interop().ok_or_else(|| Error::Unsupported {
            op: op.into(),
            device: self.to_string(),
            reason: "its memory has no address that another library could use".into(),
        })
    }
}
