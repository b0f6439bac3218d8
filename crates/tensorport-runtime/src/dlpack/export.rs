//! Lending a tensor to another library.

use super::{DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor};
use super::{ManagedTensor, Stream};
use crate::{ExportedBuffer, Result, Tensor, untraced};
use std::ffi::c_void;
use std::ptr::{self, NonNull};

/// What an exported struct points to.
struct Loan {
    /// The shape, and then the strides.
    axes: Vec<i64>,
    _buffer: ExportedBuffer,
}

impl Tensor {
    /// Lends the tensor's memory to another library, which keeps it alive until it calls the deleter.
    ///
    /// The later work of the stream `consumer` waits for the values. With `None`, this call waits.
    ///
    /// The consumer may write the elements if nothing else can see them. A tensor that has other
    /// views or clones, or that is broadcast, mapped or imported, is marked read-only. A flipped
    /// one is copied, since PyTorch takes no negative strides.
    pub fn into_dlpack(mut self, consumer: Option<Stream>) -> Result<ManagedTensor> {
        let flags = if self.is_flipped() {
            DLManagedTensorVersioned::IS_COPIED
        } else if self.is_writable() {
            0
        } else {
            DLManagedTensorVersioned::READ_ONLY
        };
        let (dl_tensor, manager_ctx) = self.lend("into_dlpack", self.is_flipped(), consumer)?;
        let managed = Box::new(DLManagedTensorVersioned {
            version: DLPackVersion::EXPORTED,
            manager_ctx,
            deleter: Some(delete_versioned),
            flags,
            dl_tensor,
        });
        // SAFETY: the loan keeps the memory alive, and the runtime never writes an exported buffer.
        Ok(unsafe { ManagedTensor::from_raw(NonNull::from(Box::leak(managed))) })
    }

    /// [`into_dlpack`](Self::into_dlpack), for a consumer from before DLPack 1.0. Its struct has no
    /// flags, so a tensor that would be read-only is copied.
    pub fn into_legacy_dlpack(mut self, consumer: Option<Stream>) -> Result<ManagedTensor> {
        let copies = self.is_flipped() || !self.is_writable();
        let (dl_tensor, manager_ctx) = self.lend("into_legacy_dlpack", copies, consumer)?;
        let managed = Box::new(DLManagedTensor {
            dl_tensor,
            manager_ctx,
            deleter: Some(delete_legacy),
        });
        // SAFETY: the loan keeps the memory alive, and the runtime never writes an exported buffer.
        Ok(unsafe { ManagedTensor::from_raw_legacy(NonNull::from(Box::leak(managed))) })
    }

    fn is_flipped(&self) -> bool {
        let mut axes = self.layout.shape().iter().zip(self.layout.strides());
        axes.any(|(&size, &stride)| size > 1 && stride < 0)
    }

    /// The description of it or of a copy, and the boxed [`Loan`] behind that.
    fn lend(
        &self,
        op: &'static str,
        copies: bool,
        consumer: Option<Stream>,
    ) -> Result<(DLTensor, *mut c_void)> {
        let device = self.device();
        // The consumer could never learn of an index that was out of range.
        self.memory(op)?.faults.check()?;
        let interop = device.interop(op)?;
        let buffer = match copies {
            true => untraced(|| self.copy())?.export_buffer()?,
            false => self.export_buffer()?,
        };
        let (layout, dtype) = (&buffer.tensor().layout, self.dtype());
        let start = device.watch(interop.address(buffer.buffer()))? as usize;
        match consumer {
            Some(consumer) => device.watch(interop.signal(consumer))?,
            None => device.sync()?,
        }

        // Most consumers ignore `byte_offset`, so the pointer has the offset in it.
        let data = match layout.numel() {
            0 => ptr::null_mut(),
            _ => ptr::with_exposed_provenance_mut(start + dtype.bytes_for(layout.offset())),
        };
        let sizes = layout.shape().iter().map(|&size| size as i64);
        let strides = layout.strides().iter().map(|stride| stride.abs() as i64);
        let (axes, rank) = (sizes.chain(strides).collect(), layout.rank());
        let mut loan = Box::new(Loan {
            axes,
            _buffer: buffer,
        });
        let shape = loan.axes.as_mut_ptr();
        let description = DLTensor {
            data,
            device: interop.space(),
            ndim: rank as i32,
            dtype: dtype.into(),
            shape,
            strides: shape.wrapping_add(rank),
            byte_offset: 0,
        };
        Ok((description, Box::into_raw(loan).cast()))
    }
}

unsafe extern "C" fn delete_versioned(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: `into_dlpack` leaked both boxes, and the consumer calls this once.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx.cast::<Loan>()) });
}

unsafe extern "C" fn delete_legacy(managed: *mut DLManagedTensor) {
    // SAFETY: `into_legacy_dlpack` leaked both boxes, and the consumer calls this once.
    drop(unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx.cast::<Loan>()) });
}
