//! The device's [`Backend`]: host memory, and kernels that have finished when they return.

use crate::memory::{Ptr, allocate, map};
use crate::{cpu::Cpu, kernels};
use tensorport_core::{Backend, Buffer, DType, HostBytes, Offer, Request, Result};

// SAFETY: a buffer has room for its elements, and each kernel is built from its request.
unsafe impl Backend for Cpu {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        allocate(dtype, len)
    }

    unsafe fn map(&self, dtype: DType, bytes: &HostBytes) -> Result<Option<Buffer>> {
        Ok(map(dtype, bytes))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        let start = Ptr::start_of(buffer)?.cast::<u8>();
        // SAFETY: the caller promises that the bytes fit, and that nobody else uses the buffer.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        let first = Ptr::start_of(buffer)?.skip(start).cast::<u8>();
        // SAFETY: the caller promises that the buffer holds these elements, written.
        unsafe { first.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        kernels::prepare(self.clone(), request)
    }
}
