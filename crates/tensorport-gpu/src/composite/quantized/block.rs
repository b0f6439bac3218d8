//! Decodes a block that a thread holds in registers. Every offset and shift is worked out from the
//! format's [`BlockLayout`] while compiling, so no format has code of its own.
//!
//! All of this is repeated for each run. A mutable variable would add five lines to the text each time.

use super::runs::{RUN, Run};
use super::weight::{Weight, locate};
use crate::shader::{Bytes, EACH_BYTE, bytes_of, dot_bytes, look_up_bytes};
use crate::shader::{signed_byte, to_number, word};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::quant::{BitField, Bits, BlockLayout, Integers, Meaning, Packing, Scale};

#[derive(CubeType)]
pub(super) struct Block {
    words: Sequence<u32>,
    #[cube(comptime)]
    pub layout: BlockLayout,
}

/// The number that an integer's bits are too large by.
fn zero_point(integers: Integers) -> u8 {
    match integers.meaning {
        Meaning::ZeroPoint(zero) => zero,
        _ => 0,
    }
}

fn table(integers: Integers) -> Option<&'static [i8; 16]> {
    match integers.meaning {
        Meaning::Table(table) => Some(table),
        _ => None,
    }
}

/// Whether the low or the high bits of neighbouring codes are neighbours in one byte.
fn is_bit_string(packing: Packing, high: bool) -> bool {
    let field = match packing {
        Packing::Fields(low, _) if !high => Some(low),
        Packing::Fields(_, high) => high,
        _ => None,
    };
    matches!(field, Some(BitField { run: 1, .. }))
}

fn offset_of(scale: Scale) -> usize {
    let (Scale::F16(offset) | Scale::Exponent(offset)) = scale;
    offset
}

#[cube]
impl Block {
    pub fn load(weight: &Weight, row: usize, block: usize) -> Block {
        Block {
            words: weight.load(row, block),
            layout: comptime![weight.layout],
        }
    }

    /// The word that holds `bits`, moved so that they start at bit `to`.
    fn shifted(&self, #[comptime] bits: Bits, #[comptime] to: usize) -> u32 {
        let place = comptime![locate(&self.layout, bits.byte)];
        let at = comptime![place.0];
        let from = comptime![place.1 + bits.shift];
        if comptime![from >= to] {
            self.words[at] >> comptime![(from - to) as u32]
        } else {
            self.words[at] << comptime![(to - from) as u32]
        }
    }

    fn field(&self, #[comptime] bits: Bits, #[comptime] to: usize) -> u32 {
        self.shifted(bits, to) & comptime![((1u32 << bits.width) - 1) << to]
    }

    /// The low or the high bits of four codes from `first` on, each in place in its byte.
    fn four_fields(&self, #[comptime] first: usize, #[comptime] high: bool) -> u32 {
        let packing = comptime![self.layout.codes.packing];
        let both = comptime![packing.locate(first)];
        let bits = comptime![both[usize::from(high)]];
        let to = comptime![if high { both[0].width } else { 0 }];
        let mask = comptime![(u32::from(bits.mask()) * EACH_BYTE) << to];
        if comptime![is_bit_string(packing, high)] {
            // Each term of the factor moves one bit to its byte.
            let four = self.field(comptime![Bits { width: 4, ..bits }], 0usize);
            (four * comptime![0x0020_4081u32 << to]) & mask
        } else {
            self.shifted(bits, to) & mask
        }
    }

    /// Four codes from `first` on, as signed bytes that still hold their [`zero_point`].
    fn word(&self, #[comptime] first: usize) -> u32 {
        let codes = comptime![self.layout.codes];
        let low = self.four_fields(first, false);
        let four = if comptime![codes.packing.locate(first)[1].width > 0] {
            low | self.four_fields(first, true)
        } else {
            low
        };
        let table = comptime![table(codes)];
        match table {
            Some(table) => look_up_bytes(four, table),
            None => four,
        }
    }

    /// The same with the zero point taken off.
    pub fn signed_word(&self, #[comptime] first: usize) -> u32 {
        let zero = comptime![u32::from(zero_point(self.layout.codes))];
        if comptime![zero > 0] {
            // With 128 added, no byte borrows from the next.
            (self.word(first) + comptime![(128 - zero) * EACH_BYTE]) ^ comptime![128 * EACH_BYTE]
        } else {
            self.word(first)
        }
    }

    /// The codes of a run, with their zero point or else `signed`.
    fn codes(&self, #[comptime] run: usize, #[comptime] signed: bool) -> Bytes {
        let mut words = Sequence::<u32>::new();
        #[unroll]
        for at in 0..4usize {
            let first = comptime![run * RUN + 4 * at];
            let four = if signed {
                self.signed_word(first)
            } else {
                self.word(first)
            };
            words.push(four);
        }
        bytes_of(&words)
    }

    /// `value` times the integer of the run's group, if there are any.
    fn times(&self, value: f32, #[comptime] each: Option<Integers>, #[comptime] run: usize) -> f32 {
        match each {
            Some(integers) => {
                let both = comptime![integers.packing.locate(run * RUN / self.layout.group)];
                let low = self.field(comptime![both[0]], 0usize);
                let bits = if comptime![both[1].width > 0] {
                    low | self.field(comptime![both[1]], comptime![both[0].width])
                } else {
                    low
                };
                let integer = if comptime![integers.meaning == Meaning::Signed] {
                    signed_byte(bits, 0usize)
                } else {
                    i32::cast_from(bits) - comptime![i32::from(zero_point(integers))]
                };
                if comptime![integers.meaning == Meaning::Negated] {
                    -value * f32::cast_from(integer)
                } else {
                    value * f32::cast_from(integer)
                }
            }
            None => value,
        }
    }

    fn number(&self, #[comptime] scale: Scale) -> f32 {
        let is_half = comptime![matches!(scale, Scale::F16(_))];
        let bits = comptime![Bits {
            byte: offset_of(scale),
            shift: 0,
            width: if is_half { 16 } else { 8 },
        }];
        let bits = self.field(bits, 0usize);
        if is_half {
            to_number::<f32>(word(bits), DType::F16)
        } else {
            let subnormal = 0x0020_0000u32 << (bits & 1u32);
            f32::reinterpret(select(bits < 2u32, subnormal, (bits - 1u32) << 23u32))
        }
    }

    /// What multiplies the codes of a run.
    pub fn scale(&self, #[comptime] run: usize) -> f32 {
        let layout = comptime![self.layout];
        self.times(
            self.number(comptime![layout.scale]),
            comptime![layout.group_scales],
            run,
        )
    }

    /// What is added to each weight of a run.
    pub fn minimum(&self, #[comptime] run: usize) -> f32 {
        let layout = comptime![self.layout];
        let offset = comptime![layout.min];
        match offset {
            Some(offset) => self.times(
                self.number(comptime![Scale::F16(offset)]),
                comptime![layout.group_mins],
                run,
            ),
            None => 0f32.runtime(),
        }
    }

    /// The dot product of a run with activations, but for their scale.
    pub fn dot(&self, #[comptime] run: usize, x: Run) -> f32 {
        let zero = comptime![f32::from(zero_point(self.layout.codes))];
        let dot = f32::cast_from(dot_bytes(self.codes(run, false), x.codes, 0i32));
        let centred = if comptime![zero > 0.0] {
            fma(x.offset, comptime![-zero], dot)
        } else {
            dot
        };
        let product = centred * self.scale(run);
        if comptime![self.layout.min.is_some()] {
            fma(x.offset, self.minimum(run), product)
        } else {
            product
        }
    }

    pub fn run(&self, #[comptime] run: usize) -> Run {
        Run {
            codes: self.codes(run, true),
            scale: self.scale(run),
            offset: self.minimum(run),
        }
    }
}
