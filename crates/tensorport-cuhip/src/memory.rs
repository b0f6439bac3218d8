//! Memory on a GPU, and sharing it with other libraries.

use crate::in_flight::Access;
use crate::{Handle, Queue, Vendor};
use std::sync::Arc;
use tensorport_core::{Buffer, DType, Error, Interop, MemorySpace, Owner, Result, Stream};

/// The drivers align each allocation to this, and vendors' libraries are told that buffers are.
const ALIGNMENT: u64 = 256;

/// The handle in each of this driver's buffers: memory on the device, aligned to 256 bytes.
pub struct Memory {
    pub(crate) queue: Arc<Queue>,
    address: u64,
    /// Present if the memory is another library's.
    owner: Option<Owner>,
}

impl Memory {
    /// At least `bytes` of memory, or [`Error::OutOfMemory`].
    pub fn new(queue: &Arc<Queue>, bytes: usize) -> Result<Self> {
        // Drivers call an absurd size invalid rather than too large.
        if bytes > queue.gpu.memory {
            return Err(Error::out_of_memory(queue.name(), bytes));
        }
        let mut address = 0;
        // SAFETY: it only writes the address.
        queue.allocating("allocating", bytes, |calls| unsafe {
            (calls.alloc)(&mut address, bytes.max(1).next_multiple_of(4))
        })?;
        Ok(Self {
            queue: queue.clone(),
            address,
            owner: None,
        })
    }

    /// Where it starts. For a buffer that the runtime gave, use [`address_of`](Self::address_of).
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Where a buffer of this driver starts, for work that is about to be queued. The queue first
    /// waits for any peer copy that has the buffer.
    #[inline]
    pub fn address_of(buffer: &Buffer) -> Result<u64> {
        buffer.downcast::<Self>()?.address_for(Access::Write)
    }

    /// [`address_of`](Self::address_of) for work that only reads, and so may run beside a copy
    /// that reads too.
    #[inline]
    pub fn address_to_read(buffer: &Buffer) -> Result<u64> {
        buffer.downcast::<Self>()?.address_for(Access::Read)
    }

    #[inline]
    pub(crate) fn address_for(&self, access: Access) -> Result<u64> {
        let follow = |copy: &_| self.queue.follow(copy);
        (self.queue.in_flight).await_one(self.address, access, follow)?;
        Ok(self.address)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.owner.is_some() {
            // The owner may reuse the memory at once. A failure shows at the device's next call.
            let _ = self.queue.wait();
            return;
        }
        // SAFETY: the allocation is this value's alone, and the queue has drained.
        self.queue
            .release(|| unsafe { (self.queue.calls().free)(self.address) });
    }
}

/// A queue's side of an exchange with another library in the same primary context.
pub(crate) struct Sharing(pub(crate) Arc<Queue>);

// SAFETY: addresses are the device's own, and an imported buffer is aligned as a new one is.
unsafe impl Interop for Sharing {
    fn space(&self) -> MemorySpace {
        match self.0.gpu.api.vendor {
            Vendor::Nvidia => MemorySpace::cuda(self.0.gpu.device),
            Vendor::Amd => MemorySpace::rocm(self.0.gpu.device),
        }
    }

    fn address(&self, buffer: &Buffer) -> Result<u64> {
        Memory::address_of(buffer)
    }

    unsafe fn import(
        &self,
        dtype: DType,
        address: u64,
        len: usize,
        owner: Owner,
    ) -> Result<Buffer> {
        // The bytes before it are in the same allocation of the driver's, so they can be read.
        let lead = address % ALIGNMENT;
        let memory = Memory {
            queue: self.0.clone(),
            address: address - lead,
            owner: Some(owner),
        };
        let capacity = lead as usize / dtype.bytes_for(1) + len;
        Ok(Buffer::new(dtype, capacity, memory))
    }

    fn stream(&self) -> Option<usize> {
        Some(self.0.stream().as_raw())
    }

    fn wait_for(&self, producer: Stream) -> Result<()> {
        let (queue, producer) = (&self.0, Handle::from_raw(producer.as_raw()));
        // SAFETY: whoever made the `Stream` promised that it is alive, and this device's.
        unsafe { queue.wait_for_event(queue.stream(), &queue.record_event(producer)?) }
    }

    fn signal(&self, consumer: Stream) -> Result<()> {
        let (queue, consumer) = (&self.0, Handle::from_raw(consumer.as_raw()));
        // SAFETY: whoever made the `Stream` promised that it is alive, and this device's.
        unsafe { queue.wait_for_event(consumer, &queue.record_event(queue.stream())?) }
    }
}
