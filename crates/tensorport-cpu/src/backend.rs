//! The device's [`Backend`]: host memory, and kernels that have finished when they return.

use crate::memory::{Ptr, allocate, import, map};
use crate::{cpu::Cpu, kernels};
use tensorport_core::{Backend, Buffer, DType, HostBytes, Offer, Request, Result};
use tensorport_core::{Interop, MemorySpace, Owner, Stream};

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

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }
}

// SAFETY: a buffer is plain host memory, and kernels need only the alignment of an element.
unsafe impl Interop for Cpu {
    fn space(&self) -> MemorySpace {
        MemorySpace::HOST
    }

    fn address(&self, buffer: &Buffer) -> Result<u64> {
        Ok(Ptr::start_of(buffer)?.cast::<u8>().expose_provenance() as u64)
    }

    unsafe fn import(
        &self,
        dtype: DType,
        address: u64,
        len: usize,
        owner: Owner,
    ) -> Result<Buffer> {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(address as usize);
        Ok(import(Ptr::new(start, dtype), len, owner))
    }

    fn wait_for(&self, _producer: Stream) -> Result<()> {
        Ok(())
    }

    fn signal(&self, _consumer: Stream) -> Result<()> {
        Ok(())
    }
}
