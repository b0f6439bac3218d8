//! An open candle device.

use crate::hardware::Hardware;
use crate::kernels::{self, Failure};
use crate::{memory, support};
use candle_core::{Device, Tensor};
use tensorport_core::{Backend, Buffer, DType, Error, Kernel, Launch, Offer, Request, Result};

/// Each of its buffers is a flat candle tensor.
#[derive(Clone)]
pub(crate) struct CandleBackend {
    pub(crate) device: Device,
}

impl CandleBackend {
    pub(crate) fn new(device: Device) -> Self {
        Self { device }
    }

    fn name(&self) -> &'static str {
        Hardware::of(&self.device).0.plugin_name()
    }

    /// candle's error as ours, from a call that needed at least `bytes` of new memory.
    pub(crate) fn error(&self, error: candle_core::Error, bytes: usize) -> Error {
        // candle has no variant for this; it passes on the driver's words.
        let message = error.to_string();
        match message
            .to_ascii_lowercase()
            .replace('_', " ")
            .contains("out of memory")
        {
            true => Error::out_of_memory(self.name(), bytes),
            false => Error::backend(self.name(), message),
        }
    }
}

// SAFETY: candle checks every access, and each kernel is built from its request.
unsafe impl Backend for CandleBackend {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        let carrier = memory::carrier(dtype, &self.device);
        let bytes = len.saturating_mul(carrier.size_in_bytes());
        if self.device.is_cpu() && !memory::host_has_room(bytes) {
            return Err(Error::out_of_memory(self.name(), bytes));
        }
        let flat = Tensor::zeros(len, carrier, &self.device);
        Ok(Buffer::new(
            dtype,
            len,
            flat.map_err(|error| self.error(error, bytes))?,
        ))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        let flat: &Tensor = buffer.downcast()?;
        memory::upload(bytes, buffer.dtype(), &self.device)
            .and_then(|elements| flat.slice_set(&elements, 0, 0))
            .map_err(|error| self.error(error, bytes.len()))
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        let (flat, dtype) = (buffer.downcast::<Tensor>()?, buffer.dtype());
        flat.narrow(0, start, bytes.len() / dtype.bytes_for(1))
            .and_then(|elements| memory::download(&elements, dtype, bytes))
            .map_err(|error| self.error(error, bytes.len()))
    }

    fn sync(&self) -> Result<()> {
        self.device
            .synchronize()
            .map_err(|error| self.error(error, 0))
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        Ok(match support::check(&self.device, request) {
            Ok(()) => Offer::kernel(self.clone()),
            Err(reason) => Offer::decline(reason),
        })
    }
}

// candle prepares nothing ahead, so one kernel serves every request.
impl Kernel for CandleBackend {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        kernels::run(launch).map_err(|failure| match failure {
            Failure::Ours(error) => error,
            Failure::Candle(error) => {
                let output = &launch.request().outputs[0];
                self.error(error, output.dtype.bytes_for(output.layout.numel()))
            }
        })
    }
}
