//! Moving a tensor from one device to another.

use super::recorder::Lowering;
use crate::tensor::host_vec;
use crate::trace::Tracer;
use crate::{Device, Layout, Result, Tensor};
use tensorport_core::graph::Operation;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The same values on `device`. Between two devices they pass through the host.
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
        let bytes: Vec<u8> = host_vec(dtype.bytes_for(span.len()), |bytes| {
            self.read_span("to_device", bytes)
        })?;
        let offset = self.layout.offset().saturating_sub(span.start);
        Self::upload(
            &bytes,
            dtype,
            Layout::new(self.shape(), self.layout.strides(), offset)?,
            device,
        )
    }
}
