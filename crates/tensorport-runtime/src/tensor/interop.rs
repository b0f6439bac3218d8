//! Sharing a tensor's buffer with code outside the runtime.

use super::{Memory, Storage, Tensor};
use crate::device::Allocation;
use crate::{Device, Error, Layout, Result};
use tensorport_core::Buffer;

/// A tensor's buffer, which the runtime will never reuse or overwrite.
///
/// ```
/// # use {tensorport_ndarray as _, tensorport_runtime::*};
/// # let device = Device::auto()?;
/// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
/// assert!(x.export_buffer()?.buffer().capacity() >= 6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ExportedBuffer {
    buffer: Buffer,
    tensor: Tensor,
}

impl ExportedBuffer {
    /// The buffer, which its plugin can downcast.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// The tensor, whose layout says where its elements lie in the buffer.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }
}

impl Tensor {
    /// A tensor over memory that somebody else owns. The runtime only reads it, and a plan that
    /// captures it reads it afresh at each call.
    ///
    /// # Safety
    /// `buffer` suits `device`'s backend as if that had allocated it, and holds valid elements.
    /// Nothing writes it while the device may be reading it.
    pub unsafe fn from_buffer(buffer: Buffer, layout: Layout, device: &Device) -> Result<Self> {
        if layout.span().end > buffer.capacity() {
            let reason = format!("it reaches element {} of {buffer:?}", layout.span().end - 1);
            return Err(Error::invalid_shape("from_buffer", layout.shape(), reason));
        }
        let allocation = Allocation::imported(buffer, device);
        Ok(Self::new(Storage::Real(Memory::new(allocation)), layout))
    }

    /// Hands out the buffer without waiting, so work that writes it may still be queued.
    pub fn export_buffer(&self) -> Result<ExportedBuffer> {
        let plain = self.memory("export_buffer")?.plain()?;
        plain.allocation().share();
        Ok(ExportedBuffer {
            buffer: plain.buffer().clone(),
            tensor: self.clone(),
        })
    }
}
