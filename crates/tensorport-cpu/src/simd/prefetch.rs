//! Software prefetching.

use crate::memory::CACHE_LINE;

/// Asks for the cache line at `address`, which need not be valid: into L1 if it is needed `SOON`,
/// else into L2.
#[inline(always)]
pub fn prefetch<const SOON: bool>(address: *const impl Sized) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match SOON {
            true => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            false => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// [`prefetch`]es each cache line of a range.
#[inline(always)]
pub fn prefetch_bytes<T>(start: *const T, len: usize) {
    for line in 0..len.div_ceil(CACHE_LINE) {
        prefetch::<false>(start.wrapping_byte_add(line * CACHE_LINE));
    }
}

/// Asks for the lines of a range that will be written. A store to a line that another core has read
/// waits far longer than a load, and holds up every store after it.
#[inline(always)]
pub fn prefetch_for_writing<T>(start: *const T, len: usize) {
    for line in 0..len.div_ceil(CACHE_LINE) {
        let address = start.wrapping_byte_add(line * CACHE_LINE);
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: a prefetch never faults, and an x86-64 processor that lacks this one ignores it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
        #[cfg(not(all(target_arch = "x86_64", not(miri))))]
        let _ = address;
    }
}
