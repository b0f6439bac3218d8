//! Reading a packed panel's codes and scales into vectors, as a [`BlockLayout`] describes them.
//!
//! The format is a constant, and so is the group once a loop is unrolled. Every offset, shift and
//! `match` here then folds away.

use super::arithmetic::Arithmetic;
use super::microkernel::{Group, VECTORS};
use super::panels::{Units, WORD};
use crate::simd::Isa;
use crate::simd::dot::{Dot, Floats, Words, widen};
use bytemuck::Zeroable;
use pulp::Simd;
use tensorport_core::BlockFormat;
use tensorport_core::quant::{BitField, BlockLayout, Integers, Meaning, Packing, Scale};

const EACH_BYTE: u32 = 0x0101_0101;

/// Some bits of one unit of a block.
#[derive(Clone, Copy)]
struct Field {
    /// The unit's offset and size.
    unit: usize,
    size: usize,
    shift: u32,
    width: u32,
}

/// The low and the high bits of every `step`th of the first `count` integers.
const fn fields<const N: usize>(
    layout: BlockLayout,
    integers: Option<Integers>,
    count: usize,
    step: usize,
) -> [[Field; 2]; N] {
    let none = Field {
        unit: 0,
        size: WORD,
        shift: 0,
        width: 0,
    };
    let (mut fields, mut at) = ([[none; 2]; N], 0);
    while let Some(Integers { packing, .. }) = integers
        && at < 2 * count / step
    {
        let bits = packing.locate(at / 2 * step)[at % 2];
        let (unit, size) = Units::of(layout).holding(bits.byte);
        fields[at / 2][at % 2] = Field {
            unit,
            size,
            shift: (8 * (bits.byte - unit) + bits.shift) as u32,
            width: bits.width as u32,
        };
        at += 1;
    }
    fields
}

/// One group of a block in each column of a panel, whose format is `BlockFormat::ALL[FORMAT]`.
#[derive(Clone, Copy)]
pub struct PackedGroup<D, const FORMAT: usize> {
    dot: D,
    block: *const u8,
    group: usize,
}

impl<D: Dot, const FORMAT: usize> PackedGroup<D, FORMAT> {
    pub const LAYOUT: BlockLayout = BlockFormat::ALL[FORMAT].layout();
    pub const ARITHMETIC: Arithmetic = Arithmetic::of::<D>(Self::LAYOUT);
    pub const GROUPS: usize = Self::LAYOUT.len / Self::LAYOUT.group;
    const CODES: &[[Field; 2]; 64] = &fields(
        Self::LAYOUT,
        Some(Self::LAYOUT.codes),
        Self::LAYOUT.len,
        WORD,
    );
    const SCALES: &[[Field; 2]; 16] =
        &fields(Self::LAYOUT, Self::LAYOUT.group_scales, Self::GROUPS, 1);
    const MINS: &[[Field; 2]; 16] = &fields(Self::LAYOUT, Self::LAYOUT.group_mins, Self::GROUPS, 1);

    /// # Safety
    /// `block` holds a block of each column, packed, while this lives, and they have such a group.
    #[inline(always)]
    pub unsafe fn new(dot: D, block: *const u8, group: usize) -> Self {
        Self { dot, block, group }
    }

    /// Where the `T` at some offset in the block lies for a vector's first column.
    #[inline(always)]
    fn unit<T>(self, offset: usize, vector: usize) -> *const T {
        let bytes = (offset * VECTORS + vector * size_of::<T>()) * D::LANES;
        self.block.wrapping_add(bytes).cast()
    }

    /// `unit >> field.shift & mask` for each column. `IS_WORD` spares the compiler a branch.
    #[inline(always)]
    fn read<const IS_WORD: bool>(self, field: Field, mask: u32, vector: usize) -> Words<D> {
        // SAFETY: the block has this unit for each lane, side by side.
        let units = unsafe {
            if IS_WORD || field.size == WORD {
                let words = self.unit::<u32>(field.unit, vector);
                words.cast::<Words<D>>().read_unaligned()
            } else {
                widen::<D, u16>(self.unit(field.unit, vector))
            }
        };
        let simd = self.dot.simd();
        let lowest = simd.wrapping_dyn_shr_u32s(units, simd.splat_u32s(field.shift));
        simd.and_u32s(lowest, simd.splat_u32s(mask))
    }

    #[inline(always)]
    fn shifted_left(self, lanes: Words<D>, shift: u32) -> Words<D> {
        let simd = self.dot.simd();
        simd.wrapping_dyn_shl_u32s(lanes, simd.splat_u32s(shift))
    }

    /// `scales` times the integer in these fields.
    #[inline(always)]
    fn times(
        self,
        scales: Floats<D>,
        [low, high]: [Field; 2],
        meaning: Meaning,
        vector: usize,
    ) -> Floats<D> {
        let simd = self.dot.simd();
        let lower = self.read::<false>(low, ones(low.width), vector);
        let upper = self.read::<false>(high, ones(high.width), vector);
        let bits = simd.or_u32s(lower, self.shifted_left(upper, low.width));
        let (bits, zero, scales) = match meaning {
            Meaning::ZeroPoint(zero) => (bits, zero, scales),
            Meaning::Negated => (bits, 0, simd.neg_f32s(scales)),
            Meaning::Signed => (simd.xor_u32s(bits, simd.splat_u32s(128)), 128, scales),
            Meaning::Table(_) => unreachable!("only codes have a table"),
        };
        let integers = simd.sub_u32s(bits, simd.splat_u32s(zero.into()));
        simd.mul_f32s(scales, self.dot.to_floats(integers))
    }

    #[inline(always)]
    fn halves(self, offset: usize, vector: usize) -> Floats<D> {
        // SAFETY: the block has this f16 for each lane, side by side.
        unsafe { self.dot.simd().load_f16s(self.unit(offset, vector)) }
    }

    /// The values of a [`Scale::Exponent`].
    #[inline(always)]
    fn powers(self, offset: usize, vector: usize) -> Floats<D> {
        let simd = self.dot.simd();
        // SAFETY: the block has this byte for each lane, side by side.
        let exponents = unsafe { widen::<D, u8>(self.unit(offset, vector)) };
        // The two least give subnormals. For the others, the normal bits are the greater.
        let (one, two) = (simd.splat_u32s(1), simd.splat_u32s(2));
        let normal = simd.sub_u32s(simd.max_u32s(exponents, one), one);
        let subnormal = simd.min_u32s(simd.add_u32s(exponents, one), two);
        let bits = simd.max_u32s(
            self.shifted_left(normal, 23),
            self.shifted_left(subnormal, 21),
        );
        simd.transmute_f32s_u32s(bits)
    }
}

impl<D: Dot, const FORMAT: usize> Group<D> for PackedGroup<D, FORMAT> {
    const STEPS: usize = Self::LAYOUT.group / WORD;
    const CHAIN: usize = Self::ARITHMETIC.chain;

    #[inline(always)]
    fn has_min(self) -> bool {
        const { Self::ARITHMETIC.has_min }
    }

    #[inline(always)]
    fn codes(self, step: usize, vector: usize) -> Words<D> {
        let (simd, zero) = (self.dot.simd(), const { Self::ARITHMETIC.zero as u8 });
        let [low, high] = Self::CODES[self.group * Self::STEPS + step];
        let [low_mask, high_mask] = const {
            let [low, high] = Self::CODES[0];
            [ones(low.width) * EACH_BYTE, ones(high.width) * EACH_BYTE]
        };
        let lower = self.read::<true>(low, low_mask, vector);
        let upper = match const { Self::LAYOUT.codes.packing } {
            // Neighbouring codes have neighbouring bits here, which a product spreads to bytes.
            Packing::Fields(_, Some(BitField { run: 1, .. })) => {
                let four = self.read::<true>(high, 0xf, vector);
                let spread = simd.mul_u32s(four, simd.splat_u32s(0x0020_4081));
                simd.and_u32s(spread, simd.splat_u32s(high_mask))
            }
            _ => self.read::<true>(high, high_mask, vector),
        };
        let bits = simd.or_u32s(lower, self.shifted_left(upper, low.width));
        match const { Self::LAYOUT.codes.meaning } {
            Meaning::Signed => simd.xor_u32s(bits, simd.splat_u32s(u32::from(zero) * EACH_BYTE)),
            Meaning::Table(table) => {
                let table = table.map(|entry| zero.wrapping_add_signed(entry));
                self.dot.lookup(table, bits)
            }
            Meaning::ZeroPoint(_) | Meaning::Negated => bits,
        }
    }

    #[inline(always)]
    fn scales(self, vector: usize) -> Floats<D> {
        let scales = match const { Self::LAYOUT.scale } {
            Scale::F16(offset) => self.halves(offset, vector),
            Scale::Exponent(offset) => self.powers(offset, vector),
        };
        match const { Self::LAYOUT.group_scales } {
            Some(it) => self.times(scales, Self::SCALES[self.group], it.meaning, vector),
            None => scales,
        }
    }

    #[inline(always)]
    fn mins(self, vector: usize) -> Floats<D> {
        let Some(offset) = (const { Self::LAYOUT.min }) else {
            return Zeroable::zeroed();
        };
        let mins = self.halves(offset, vector);
        match const { Self::LAYOUT.group_mins } {
            Some(it) => self.times(mins, Self::MINS[self.group], it.meaning, vector),
            None => mins,
        }
    }
}

#[inline(always)]
const fn ones(width: u32) -> u32 {
    (1 << width) - 1
}
