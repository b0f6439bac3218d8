//! Four bytes in a word, which one instruction multiplies or looks up.

use super::device::call_ternary;
use super::{is_wgsl, shift_signed};
use cubecl::ir::dialect::vector::CompositeConstructOp;
use cubecl::prelude::*;

/// Sixteen bytes.
pub(crate) type Bytes = Vector<u32, Const<4>>;

/// A 1 in each byte of a word.
pub(crate) const EACH_BYTE: u32 = 0x0101_0101;

/// Four words as a vector, in one step.
#[cube]
pub(crate) fn bytes_of(words: &Sequence<u32>) -> Bytes {
    intrinsic!(|scope| {
        let words = words.iter_cloned().map(|word| word.read_value(scope));
        let (words, ty) = (words.collect(), Bytes::__expand_as_type(scope));
        let vector = CompositeConstructOp::new(scope.ctx_mut(), ty, words);
        scope.register_with_result(&vector).into()
    })
}

/// Adds the dot product of signed bytes to `sum`.
#[cube]
pub(crate) fn dot_bytes(a: Bytes, b: Bytes, sum: i32) -> i32 {
    if is_wgsl().comptime() {
        // The text's `dot` becomes a function of our own.
        sum + i32::reinterpret(a.dot(b))
    } else {
        let mut total = u32::reinterpret(sum);
        #[unroll]
        for word in 0..4usize {
            total = call_ternary("dot_bytes", a.extract(word), b.extract(word), total);
        }
        i32::reinterpret(total)
    }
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
    if is_wgsl().comptime() {
        look_up_by_shifts(indices, words)
    } else {
        // Each byte of `picks` names one of the eight in two words.
        let picks = indices & comptime![7 * EACH_BYTE];
        let first = call_ternary(
            "pick_bytes",
            comptime![words[0]],
            comptime![words[1]],
            picks,
        );
        let second = call_ternary(
            "pick_bytes",
            comptime![words[2]],
            comptime![words[3]],
            picks,
        );
        let is_second = ((indices >> 3u32) & EACH_BYTE) * 0xffu32;
        (first & !is_second) | (second & is_second)
    }
}

fn table_words(table: &[i8; 16]) -> [u32; 4] {
    let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|i| table[at + i] as u8));
    [0, 4, 8, 12].map(word)
}

/// Each element of a vector finds one of the bytes.
#[cube]
fn look_up_by_shifts(indices: u32, #[comptime] table: [u32; 4]) -> u32 {
    let (mut shifts, mut words) = (Sequence::<u32>::new(), Sequence::<Bytes>::new());
    #[unroll]
    for at in 0..4usize {
        shifts.push(comptime![8 * at as u32].runtime());
        words.push(Bytes::new(comptime![table[at]]));
    }
    let (shifts, zero) = (bytes_of(&shifts), Bytes::new(0u32));
    let index = Bytes::new(indices) >> shifts;
    let is_even = (index & Bytes::new(4u32)).equal(&zero);
    let word = select_many(
        (index & Bytes::new(8u32)).equal(&zero),
        select_many(is_even, words[0usize], words[1usize]),
        select_many(is_even, words[2usize], words[3usize]),
    );
    let bit = (index & Bytes::new(3u32)) * Bytes::new(8u32);
    let found = ((word >> bit) & Bytes::new(0xffu32)) << shifts;
    found.extract(0usize) | found.extract(1usize) | found.extract(2usize) | found.extract(3usize)
}
