//! Moving a tensor from one device to another.

use super::recorder::Lowering;
use crate::tensor::{Lineage, Memory, Storage, host_vec};
use crate::trace::Tracer;
use crate::{Device, Layout, Result, Tensor};
use tensorport_core::graph::Operation;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The same values on `device`. They pass through the host, unless either backend can copy
    /// them directly, which waits for neither device.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        if let Some(tracer) = Tracer::of([self]) {
            return tracer.record_one(Operation::Transfer, [self], device, self.symbolic_fact());
        }
        let has_gaps = self.layout.span().len() > self.numel();
        if has_gaps {
            self.contiguous()?.move_span(device)
        } else {
            self.move_span(device)
        }
    }

    /// Copies all that lies between the view's first and last position, and keeps its strides.
    pub(crate) fn move_span(&self, device: &Device) -> Result<Self> {
        if let Some(lowering) = Lowering::of([self]) {
            return lowering.transfer(self, device);
        }
        let (span, dtype) = (self.layout.span(), self.dtype());
        let offset = self.layout.offset().saturating_sub(span.start);
        let layout = Layout::new(self.shape(), self.layout.strides(), offset)?;
        if let Some(memory) = self.copy_span_to_peer(device)? {
            return Ok(Self::new(Storage::Real(memory), layout));
        }
        let bytes: Vec<u8> = host_vec(dtype.bytes_for(span.len()), |bytes| {
            self.read_span("to_device", bytes)
        })?;
        Self::upload(&bytes, dtype, layout, device)
    }

    fn copy_span_to_peer(&self, device: &Device) -> Result<Option<Memory>> {
        let (span, memory) = (self.layout.span(), self.memory("to_device")?);
        if span.is_empty() {
            return Ok(None);
        }
        let (source, target) = (memory.plain()?, device.allocate(self.dtype(), span.len())?);
        // SAFETY: a view's span lies in its buffer, which nothing writes while it is borrowed, and
        // the target is new.
        let is_copied = unsafe {
            self.device()
                .copy_peer(source.buffer(), span.clone(), device, target.buffer())?
        };
        Ok(is_copied.then(|| Memory {
            faults: memory.faults.clone(),
            lineage: Lineage::of(|| ("to_device", self.device().id(), self.lineage(), span)),
            ..Memory::new(target)
        }))
    }
}
