//! Aligned allocations, each thread's scratch memory, and pointers that know their dtype.

use crate::host::{NAME, total_memory};
use std::alloc::{self, Layout};
use std::{cell::RefCell, ops::Range, ptr::NonNull};
use tensorport_core::{Buffer, DType, Element, Error, HostBytes, Owner, Result};

pub const CACHE_LINE: usize = 64;
pub const HUGE_PAGE: usize = 2 << 20;
/// A buffer of this size gives its pages back to the system when it is freed.
#[cfg(target_os = "linux")]
const RETURNED_BYTES: usize = 64 << 10;
/// Larger scratch memory goes back to the system after its use.
const KEPT_SCRATCH_BYTES: usize = 2 << 20;

/// Uninitialised bytes that start on a cache line.
struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns plain bytes, and hands out only raw pointers to them.
unsafe impl Send for Allocation {}
// SAFETY: no method of `&self` reads or writes the bytes.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn new(bytes: usize, alignment: usize) -> Result<Self> {
        let exhausted = || Error::out_of_memory(NAME, bytes);
        // A system that overcommits would grant this, and kill the process when it is touched.
        if total_memory().is_some_and(|total| bytes as u64 > total) {
            return Err(exhausted());
        }
        let layout = Layout::from_size_align(bytes.max(1), alignment).map_err(|_| exhausted())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(exhausted)?;
        let allocation = Self { start, layout };
        // Huge pages spare a large tensor most of its page faults and TLB misses.
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_PAGE {
            // SAFETY: this advice changes no contents.
            unsafe { advise(allocation.bytes(), HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
        Ok(allocation)
    }

    #[cfg(target_os = "linux")]
    fn bytes(&self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.start.as_ptr(), self.layout.size())
    }
}

#[cfg(target_os = "linux")]
fn page_size() -> usize {
    // SAFETY: it only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Advises the system on the whole pages within `bytes`. A refusal is harmless.
///
/// # Safety
/// Nothing needs contents that the advice may discard.
#[cfg(target_os = "linux")]
unsafe fn advise(bytes: *const [u8], page: usize, advice: libc::c_int) {
    let start = bytes.cast::<u8>().cast_mut();
    let skipped = start.align_offset(page);
    let length = bytes.len().saturating_sub(skipped) / page * page;
    // SAFETY: the range lies within `bytes`.
    unsafe { libc::madvise(start.wrapping_add(skipped).cast(), length, advice) };
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// The memory of a [`Buffer`].
enum Pages {
    Owned(Allocation),
    /// A read-only mapping of a file. The runtime never gives it to a kernel as an output.
    Mapped(HostBytes),
    /// Another library's memory, which is never an output either.
    Imported {
        start: Ptr,
        _owner: Owner,
    },
}

impl Drop for Pages {
    fn drop(&mut self) {
        // The allocator would keep a freed weight resident, for a reuse that may never come.
        #[cfg(target_os = "linux")]
        if let Self::Owned(allocation) = self
            && allocation.layout.size() >= RETURNED_BYTES
        {
            // SAFETY: nothing reads the memory again.
            unsafe { advise(allocation.bytes(), page_size(), libc::MADV_DONTNEED) };
        }
    }
}

pub fn allocate(dtype: DType, len: usize) -> Result<Buffer> {
    Ok(Buffer::new(
        dtype,
        len,
        Pages::Owned(Allocation::new(dtype.bytes_for(len), CACHE_LINE)?),
    ))
}

/// Bytes that start on a huge page if they can fill one, so that few small pages are left over.
pub fn allocate_weight(bytes: usize) -> Result<Buffer> {
    let alignment = if bytes < HUGE_PAGE {
        CACHE_LINE
    } else {
        HUGE_PAGE
    };
    let pages = Pages::Owned(Allocation::new(bytes, alignment)?);
    Ok(Buffer::new(DType::U8, bytes, pages))
}

/// Kernels take views at any offset, so they need no more than the alignment of an element.
pub fn map(dtype: DType, bytes: &HostBytes) -> Option<Buffer> {
    let (slice, width) = ((**bytes).as_ref(), dtype.bytes_for(1));
    let is_aligned = slice.as_ptr().addr().is_multiple_of(width);
    is_aligned.then(|| Buffer::new(dtype, slice.len() / width, Pages::Mapped(bytes.clone())))
}

pub fn import(start: Ptr, len: usize, _owner: Owner) -> Buffer {
    Buffer::new(start.dtype, len, Pages::Imported { start, _owner })
}

/// Lets go of the pages under some bytes of a mapped buffer, which are then read from the file
/// again if they are needed. Any other buffer stays as it is.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn release(buffer: &Buffer, bytes: Range<usize>) {
    #[cfg(target_os = "linux")]
    if let Ok(Pages::Mapped(mapped)) = buffer.downcast()
        && let Some(bytes) = (**mapped).as_ref().get(bytes)
    {
        // SAFETY: a read-only mapping of a file has no contents but the file's.
        unsafe { advise(bytes, page_size(), libc::MADV_DONTNEED) };
    }
}

thread_local! {
    static SPARE: RefCell<Vec<Allocation>> = const { RefCell::new(Vec::new()) };
}

/// Temporary memory from a stack that each thread keeps, so that a warm kernel allocates nothing.
pub struct Scratch {
    pub ptr: Ptr,
    allocation: Option<Allocation>,
}

impl Scratch {
    pub fn new(dtype: DType, len: usize) -> Result<Self> {
        let bytes = dtype.bytes_for(len);
        let spare = SPARE
            .try_with(|spare| spare.borrow_mut().pop())
            .ok()
            .flatten();
        let allocation = match spare.filter(|spare| spare.layout.size() >= bytes) {
            Some(spare) => spare,
            None => Allocation::new(bytes, CACHE_LINE)?,
        };
        Ok(Self {
            ptr: Ptr::new(allocation.start.as_ptr(), dtype),
            allocation: Some(allocation),
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let kept = self
            .allocation
            .take()
            .filter(|kept| kept.layout.size() <= KEPT_SCRATCH_BYTES);
        // This fails only while the thread exits, and then the memory is freed instead.
        let _ = SPARE.try_with(|spare| spare.borrow_mut().extend(kept));
    }
}

/// The address of an element, and its dtype. Moving one is safe; only its use is not.
#[derive(Clone, Copy)]
pub struct Ptr {
    address: *mut u8,
    pub dtype: DType,
}

// SAFETY: it is only an address. Whoever dereferences it rules out races.
unsafe impl Send for Ptr {}
// SAFETY: sharing it shares only the address, which no safe method follows.
unsafe impl Sync for Ptr {}

impl Ptr {
    #[inline(always)]
    pub fn new<T>(address: *mut T, dtype: DType) -> Self {
        Self {
            address: address.cast(),
            dtype,
        }
    }

    #[inline]
    pub fn start_of(buffer: &Buffer) -> Result<Self> {
        let start = match buffer.downcast()? {
            Pages::Owned(allocation) => allocation.start.as_ptr(),
            Pages::Mapped(bytes) => (**bytes).as_ref().as_ptr().cast_mut(),
            Pages::Imported { start, .. } => start.address,
        };
        Ok(Self::new(start, buffer.dtype()))
    }

    /// The bytes in one element.
    #[inline(always)]
    pub fn width(self) -> usize {
        self.dtype.bytes_for(1)
    }

    #[inline(always)]
    pub fn offset(self, elements: isize) -> Self {
        let bytes = elements.wrapping_mul(self.width() as isize);
        Self {
            address: self.address.wrapping_offset(bytes),
            ..self
        }
    }

    #[inline(always)]
    pub fn skip(self, elements: usize) -> Self {
        self.offset(elements as isize)
    }

    #[inline(always)]
    pub fn cast<T>(self) -> *mut T {
        self.address.cast()
    }

    /// The same address, as another dtype.
    #[inline(always)]
    pub fn typed(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// # Safety
    /// `len` written elements of `T` lie here, and nothing changes them while the slice lives.
    #[inline(always)]
    pub unsafe fn slice<'a, T: Element>(self, len: usize) -> &'a [T] {
        debug_assert_eq!(self.dtype, T::DTYPE);
        // SAFETY: the `len` elements are written, have the type `T`, and outlive the slice
        // unchanged.
        unsafe { std::slice::from_raw_parts(self.cast(), len) }
    }
}
