//! Four bytes in a word, which one instruction multiplies or looks up.

use super::device::call_ternary;
use super::{is_wgsl, shift_signed, target};
use cubecl::prelude::*;

/// Sixteen bytes.
pub(crate) type Bytes = Vector<u32, Const<4>>;

/// A 1 in each byte of a word.
pub(crate) const EACH_BYTE: u32 = 0x0101_0101;

/// Adds the dot product of signed bytes to `sum`.
#[cube]
pub(crate) fn dot_bytes(a: Bytes, b: Bytes, sum: i32) -> i32 {
    let device = target().comptime();
    let is_wgsl = is_wgsl().comptime();
    let mut total = u32::reinterpret(sum);
    if comptime![is_wgsl && device.packed_dot] {
        // The text's `dot` becomes four of `dot4I8Packed`.
        total += a.dot(b);
    } else {
        #[unroll]
        for word in 0..4usize {
            let (a, b) = (a.extract(word), b.extract(word));
            if is_wgsl {
                total += u32::reinterpret(dp4a(i32::reinterpret(a), i32::reinterpret(b), 0i32));
            } else {
                total = call_ternary("dot_bytes", a, b, total);
            }
        }
    }
    i32::reinterpret(total)
}

#[cube]
pub(crate) fn signed_byte(word: u32, #[comptime] byte: usize) -> i32 {
    let top = word << comptime![24 - 8 * byte as u32];
    i32::reinterpret(shift_signed(top, 24u32))
}

/// Replaces each byte, which is below 16, with that entry of `table`.
#[cube]
pub(crate) fn look_up_bytes(indices: u32, #[comptime] table: &'static [i8; 16]) -> u32 {
    let words = comptime![table_words(table)];
    let picks = indices & comptime![7 * EACH_BYTE];
    let first = pick_bytes(comptime![words[0]], comptime![words[1]], picks);
    let second = pick_bytes(comptime![words[2]], comptime![words[3]], picks);
    let is_second = ((indices >> 3u32) & EACH_BYTE) * 0xffu32;
    (first & !is_second) | (second & is_second)
}

fn table_words(table: &[i8; 16]) -> [u32; 4] {
    let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|i| table[at + i] as u8));
    [0, 4, 8, 12].map(word)
}

/// Each byte of `picks` names one of the eight in `low` and `high`.
#[cube]
fn pick_bytes(low: u32, high: u32, picks: u32) -> u32 {
    if is_wgsl().comptime() {
        let mut bytes = 0u32;
        #[unroll]
        for byte in 0..4usize {
            let shift = comptime![8 * byte as u32];
            let pick = picks >> shift;
            let word = select((pick & 4u32) == 0u32, low, high);
            bytes |= ((word >> ((pick & 3u32) * 8u32)) & 0xffu32) << shift;
        }
        bytes
    } else {
        call_ternary("pick_bytes", low, high, picks)
    }
}
