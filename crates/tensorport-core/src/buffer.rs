//! A plugin's memory, as the runtime holds it.

use crate::{DType, Error, Result};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{any::Any, sync::Arc};

/// Part of a file, mapped read-only into the host's memory.
pub type HostBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Room for some elements of one dtype, around a handle that only its plugin understands.
///
/// Clones share the handle, which is dropped with the last of them.
///
/// ```
/// use tensorport_core::{Buffer, DType};
///
/// let buffer = Buffer::new(DType::U8, 3, vec![7u8; 3]);
/// assert_eq!(buffer.downcast::<Vec<u8>>()?, &[7, 7, 7]);
/// assert!(buffer.downcast::<String>().is_err());
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Buffer({} × {})", self.capacity, self.dtype())]
pub struct Buffer {
    handle: Arc<dyn Any + Send + Sync>,
    /// A position in [`DType::ALL`]. A whole word, because copying a byte and its padding stalls
    /// the processor, and a buffer moves several times in every op.
    dtype: usize,
    capacity: usize,
    id: usize,
}

impl Buffer {
    /// Wraps a plugin's `handle` to room for `capacity` elements.
    pub fn new(dtype: DType, capacity: usize, handle: impl Any + Send + Sync) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let (dtype, id) = (dtype as usize, NEXT_ID.fetch_add(1, Relaxed));
        Self {
            handle: Arc::new(handle),
            dtype,
            capacity,
            id,
        }
    }

    /// The dtype of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        DType::ALL[self.dtype]
    }

    /// How many elements there is room for.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The plugin's handle, or an error if another plugin made this buffer.
    #[inline]
    pub fn downcast<T: Any>(&self) -> Result<&T> {
        self.handle.downcast_ref().ok_or_else(|| {
            Error::invalid_argument(
                "downcast",
                format!("the buffer is no {}", std::any::type_name::<T>()),
            )
        })
    }

    /// A number that this buffer's clones share, and that no other buffer has or had.
    #[inline]
    pub fn id(&self) -> usize {
        self.id
    }
}
