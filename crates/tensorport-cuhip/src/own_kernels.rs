//! What a plugin adds to the portable kernels.

use crate::Handle;
use tensorport_core::{Kernel, Launch, Offer, Request, Result};

/// Kernels from a vendor's library, which are preferred to the portable ones.
///
/// Each queues its work on [`Queue::stream`](crate::Queue::stream), and at every launch asks
/// [`Memory`](crate::Memory) for its buffers' addresses, which orders it after peer copies.
pub trait OwnKernels: Send + Sync {
    /// The final answer to a request, or `None` to leave it to the portable kernels.
    fn prepare(&self, request: &Request) -> Result<Option<Offer>>;

    /// Launches one of its kernels on a stream that is being captured. The launch has the scratch
    /// memory that the kernel asks for.
    ///
    /// # Safety
    /// As for [`Kernel::launch`].
    unsafe fn capture(
        &self,
        kernel: &dyn Kernel,
        launch: &Launch<'_>,
        stream: Handle,
    ) -> Result<()>;
}
