//! Copying bits between strided matrices.

use super::with_word;
use crate::matrix::{Matrix, Size};
use crate::memory::Ptr;
use crate::simd::{Isa, Level, with_level};

/// Rows shorter than this are not worth a loop of their own.
const SHORT: usize = 4;
/// How many copies of a value are written at once.
const RUN: usize = 16;

/// # Safety
/// Both point to one element of the same width, and `from` is written.
#[inline(always)]
pub unsafe fn copy_element(to: Ptr, from: Ptr) {
    // SAFETY: `Word` is as wide as the element at either pointer.
    unsafe { with_word!(to.width(), Word => to.cast::<Word>().write(*from.cast())) }
}

/// # Safety
/// Both hold `size` in one dtype, `from` is written, and `to` overlaps neither `from` nor itself.
pub unsafe fn copy(level: Level, to: Matrix, from: Matrix, size: Size) {
    let (rows, cols) = size;
    let flat = to.is_dense(size) && (from.row_stride, from.col_stride) == (0, 0);
    if to.is_dense(size) && from.row_stride == 1 && to.start.width() == 4 && rows >= RUN {
        macro_rules! widths {
            ($($cols:literal)*) => {
                match cols {
                    // SAFETY: the test above found dense words in `to`, and dense columns in
                    // `from`.
                    $($cols => unsafe {
                        return with_level!(level, _simd => interleave::<$cols>(to.start, from, rows));
                    },)*
                    _ => {}
                }
            };
        }
        widths!(2 3 4 5 6 7);
    }
    let by_columns = if cols < SHORT {
        rows > cols
    } else {
        to.row_stride == 1 && rows >= SHORT
    };
    let (to, from, size) = match () {
        () if flat => (to.start.pitched(0), from, (1, rows * cols)),
        () if by_columns => (to.transposed(), from.transposed(), (cols, rows)),
        () => (to, from, size),
    };
    // SAFETY: these are the caller's elements, in another order.
    unsafe {
        with_word!(to.start.width(), Word => {
            with_level!(level, simd => copy_as::<_, Word>(simd, to, from, size))
        });
    }
}

/// # Safety
/// As for [`copy`], with elements as wide as `T`.
#[inline(always)]
unsafe fn copy_as<I: Isa, T: Copy>(simd: I, to: Matrix, from: Matrix, (rows, cols): Size) {
    let (target, source) = (to.start.cast::<T>(), from.start.cast::<T>().cast_const());
    // SAFETY: every access is to a row below `rows` and a column below `cols`.
    unsafe {
        macro_rules! each_row {
            (|$to:ident, $from:ident| $body:expr) => {
                for row in 0..rows as isize {
                    let $to = target.offset(row * to.row_stride);
                    let $from = source.offset(row * from.row_stride);
                    $body
                }
            };
        }
        match (to.col_stride, from.col_stride) {
            (1, 1) => {
                each_row!(|to, from| copy_bytes(to.cast(), from.cast(), cols * size_of::<T>()))
            }
            (1, 0) if (RUN..8 * RUN).contains(&cols) => each_row!(|to, from| {
                // The last run steps back to fit, which is quicker than a loop over what is left.
                let run = [*from; RUN];
                for col in (0..cols).step_by(RUN) {
                    to.add(col.min(cols - RUN))
                        .cast::<[T; RUN]>()
                        .write_unaligned(run);
                }
            }),
            (1, 0) => each_row!(|to, from| {
                let value = *from;
                (0..cols).for_each(|col| to.add(col).write(value));
            }),
            (1, _) if size_of::<T>() == 4 && from.row_stride == 1 && rows.min(cols) >= 8 => {
                match rows.min(cols) {
                    16.. => transpose::<I, 16>(simd, to, from, (rows, cols)),
                    _ => transpose::<I, 8>(simd, to, from, (rows, cols)),
                }
            }
            (1, 2) if size_of::<T>() == 4 && cols >= 8 => each_row!(|to, from| {
                // The last run steps back to fit, and no run reads past its last word.
                for col in (0..cols.div_ceil(8)).map(|run| (8 * run).min(cols - 8)) {
                    let words = |at: usize| from.add(2 * col + at).cast::<[u32; 8]>().read();
                    to.add(col)
                        .cast::<[u32; 8]>()
                        .write(simd.even_words(words(0), words(7)));
                }
            }),
            (1, 2) if size_of::<T>() == 1 => each_row!(|to, from| copy_row(to, 1, from, 2, cols)),
            (1, -1) if size_of::<T>() == 4 => each_row!(|to, from| copy_row(to, 1, from, -1, cols)),
            (to_step, step) => each_row!(|to, from| copy_row(to, to_step, from, step, cols)),
        }
    }
}

/// Transposes into rows that are too short for whole blocks.
///
/// # Safety
/// As for [`copy`], with words, `to` dense, and dense columns in `from`.
#[inline(always)]
unsafe fn interleave<const COLS: usize>(to: Ptr, from: Matrix, rows: usize) {
    let columns: [*mut u32; COLS] = std::array::from_fn(|col| from.at(0, col).start.cast());
    for row in 0..rows {
        // SAFETY: `row` is below `rows`, so it is a row of `to` and an element of each column.
        unsafe {
            to.cast::<[u32; COLS]>()
                .add(row)
                .write(columns.map(|column| *column.add(row)))
        };
    }
}

/// # Safety
/// Both hold `len` elements at their steps.
#[inline(always)]
unsafe fn copy_row<T: Copy>(to: *mut T, to_step: isize, from: *const T, step: isize, len: usize) {
    for at in 0..len as isize {
        // SAFETY: `at` is below `len`, and each pointer moves by its own step.
        unsafe { to.offset(at * to_step).write(*from.offset(at * step)) };
    }
}

/// Like `memcpy`, but with no call for the short rows that packing is made of.
///
/// # Safety
/// Both hold `len` bytes, and do not overlap.
#[inline(always)]
unsafe fn copy_bytes(to: *mut u8, from: *const u8, len: usize) {
    macro_rules! both_ends {
        ($bytes:literal) => {{
            to.copy_from_nonoverlapping(from, $bytes);
            to.add(len - $bytes)
                .copy_from_nonoverlapping(from.add(len - $bytes), $bytes);
        }};
    }
    // SAFETY: each end is no longer than `len`.
    unsafe {
        match len {
            4..8 => both_ends!(4),
            8..16 => both_ends!(8),
            16..=32 => both_ends!(16),
            33..=64 => both_ends!(32),
            65..=128 => both_ends!(64),
            129..=256 => both_ends!(128),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}

/// # Safety
/// As for [`copy`], with dense rows in `to` and dense columns in `from`, each of at least `SIDE`
/// words, which is 8 or 16.
#[inline(always)]
unsafe fn transpose<I: Isa, const SIDE: usize>(
    simd: I,
    to: Matrix,
    from: Matrix,
    (rows, cols): Size,
) {
    let (target, source) = (to.start.cast::<u32>(), from.start.cast::<u32>());
    // The last block on each axis steps back to fit, and writes some elements again.
    for col in (0..cols).step_by(SIDE) {
        let col = col.min(cols - SIDE) as isize;
        for row in (0..rows).step_by(SIDE) {
            let row = row.min(rows - SIDE) as isize;
            // SAFETY: the block lies within both matrices.
            unsafe {
                let target = target.offset(row * to.row_stride + col);
                let source = source.offset(col * from.col_stride + row);
                match SIDE {
                    16 => simd.transpose_16(target, to.row_stride, source, from.col_stride),
                    _ => simd.transpose(target, to.row_stride, source, from.col_stride),
                }
            }
        }
    }
}
