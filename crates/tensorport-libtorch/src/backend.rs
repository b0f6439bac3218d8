//! An open LibTorch device.

use crate::kernels::{self, Failure};
use crate::memory::Memory;
use crate::support;
use tch::{Device, Kind, TchError, Tensor};
use tensorport_core::{Backend, Buffer, DType, Error, Kernel, Launch, Offer, Request, Result};

pub(crate) const NAME: &str = "libtorch";

pub(crate) struct LibtorchBackend(pub(crate) Device);

/// LibTorch's exception as our error, from a call that needed at least `bytes` of new memory.
fn translate(error: TchError, bytes: usize) -> Error {
    /// tch keeps only an exception's text. These are the CPU's, CUDA's and MPS's allocators' words.
    const NO_MEMORY: [&str; 3] = [
        "DefaultCPUAllocator",
        "out of memory",
        "Invalid buffer size",
    ];

    let text = error.to_string();
    // A C++ backtrace follows the first line.
    let message = text.lines().next().unwrap_or_default();
    match NO_MEMORY.iter().any(|words| message.contains(words)) {
        true => Error::out_of_memory(NAME, bytes),
        false => Error::backend(NAME, message),
    }
}

// SAFETY: a buffer has room for its elements, and each kernel is built from its request.
unsafe impl Backend for LibtorchBackend {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        let memory = Memory::new(dtype, len, self.0);
        Ok(Buffer::new(
            dtype,
            len,
            memory.map_err(|error| translate(error, dtype.bytes_for(len)))?,
        ))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        buffer
            .downcast::<Memory>()?
            .write(bytes)
            .map_err(|error| translate(error, bytes.len()))
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        let read = buffer
            .downcast::<Memory>()?
            .read(buffer.dtype().bytes_for(start), bytes);
        read.map_err(|error| translate(error, bytes.len()))
    }

    /// A read waits for the queue. tch's own way to wait serves only CUDA, and panics on a failure.
    fn sync(&self) -> Result<()> {
        let read =
            Tensor::f_zeros([1], (Kind::Int64, self.0)).and_then(|it| it.f_int64_value(&[0]));
        read.map(drop)
            .map_err(|error| translate(error, size_of::<i64>()))
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        Ok(match support::check(self.0, request) {
            Ok(()) => Offer::kernel(LibtorchKernel),
            Err(reason) => Offer::decline(reason),
        })
    }
}

/// LibTorch prepares nothing ahead, so one kernel serves every request.
struct LibtorchKernel;

impl Kernel for LibtorchKernel {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        kernels::run(launch).map_err(|failure| match failure {
            Failure::Ours(error) => error,
            Failure::Libtorch(error) => {
                let output = &launch.request().outputs[0];
                translate(error, output.dtype.bytes_for(output.layout.numel()))
            }
        })
    }
}
