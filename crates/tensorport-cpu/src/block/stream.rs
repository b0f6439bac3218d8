//! Non-temporal stores, which spare reading into the cache what is about to be overwritten.

use super::{Arithmetic, with_constant, zip};
use crate::memory::{CACHE_LINE, Ptr};
use crate::simd::{Level, with_level};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
use std::ops::Range;

/// One thread's non-temporal stores. Nothing may touch their memory until the fence in `drop`.
pub struct Stream(());

impl Stream {
    /// Whether this processor has such writes.
    pub const EXISTS: bool = cfg!(target_arch = "x86_64");

    pub fn new() -> Self {
        Self(())
    }

    /// # Safety
    /// Both hold `len` elements of one dtype and do not overlap, and `from` is written.
    #[inline]
    pub unsafe fn write(&self, to: Ptr, from: Ptr, len: usize) {
        let (bytes, to, from) = (to.dtype.bytes_for(len), to.cast::<u8>(), from.cast::<u8>());
        let Range { start, end } = whole_lines(to, bytes);
        // SAFETY: the three parts make up the caller's elements, and the lines are aligned.
        unsafe {
            if start > 0 {
                to.copy_from_nonoverlapping(from, start);
            }
            (start..end)
                .step_by(CACHE_LINE)
                .for_each(|at| write_line(to.add(at), from.add(at)));
            if end < bytes {
                to.add(end)
                    .copy_from_nonoverlapping(from.add(end), bytes - end);
            }
        }
    }

    /// Writes what `op` makes of two blocks as it is computed, so that reading and writing overlap.
    ///
    /// # Safety
    /// All hold `len` f32s, the operands are written, and `to` overlaps neither.
    pub unsafe fn compute(
        &self,
        level: Level,
        op: Arithmetic,
        to: Ptr,
        from: [Ptr; 2],
        len: usize,
    ) {
        const LINE: usize = CACHE_LINE / size_of::<f32>();
        let (to, [left, right]) = (
            to.cast::<f32>(),
            from.map(|it| it.cast::<f32>().cast_const()),
        );
        let Range { start, end } = whole_lines(to, len);
        // SAFETY: the three parts make up the caller's elements, and the lines are aligned.
        unsafe {
            with_level!(level, _simd => with_constant!(op, Arithmetic::{Add, Sub, Mul, Div}, OP => {
                let apply = |a, b| OP.apply(a, b);
                zip(to, (left, right), start, apply);
                for at in (start..end).step_by(LINE) {
                    let mut line = [0f32; LINE];
                    zip(line.as_mut_ptr(), (left.add(at), right.add(at)), LINE, apply);
                    write_line(to.add(at).cast(), line.as_ptr().cast());
                }
                zip(to.add(end), (left.add(end), right.add(end)), len - end, apply);
            }));
        }
    }
}

/// Those of `len` elements at `start` that fill cache lines.
#[inline(always)]
fn whole_lines<T>(start: *mut T, len: usize) -> Range<usize> {
    let first = (start.addr().wrapping_neg() % CACHE_LINE / size_of::<T>()).min(len);
    first..len - (len - first) % (CACHE_LINE / size_of::<T>())
}

/// # Safety
/// Both hold a cache line, and `to` is aligned to one.
#[inline(always)]
unsafe fn write_line(to: *mut u8, from: *const u8) {
    // SAFETY: every access is within the two cache lines, and `to` has the alignment that a
    // non-temporal store needs. SSE2 is part of x86-64.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        for at in 0..CACHE_LINE / size_of::<__m128i>() {
            let bits = _mm_loadu_si128(from.cast::<__m128i>().add(at));
            _mm_stream_si128(to.cast::<__m128i>().add(at), bits);
        }
        #[cfg(not(target_arch = "x86_64"))]
        to.copy_from_nonoverlapping(from, CACHE_LINE);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64.
        unsafe {
            _mm_sfence();
        }
    }
}
