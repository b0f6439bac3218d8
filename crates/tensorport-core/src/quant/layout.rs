//! Where the numbers of a block lie, and how they give its weights.

use half::f16;

/// One block of a [format](super::BlockFormat). Weight `i`, in group `g = i / group`, is
///
/// ```text
/// (scale × group_scales[g]) × codes[i] + min × group_mins[g]
/// ```
///
/// in f32, with no fused multiply-add. An absent group scale is 1, an absent `min` is 0, and an
/// absent group minimum is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockLayout {
    /// How many weights a block holds.
    pub len: usize,
    /// Its size.
    pub bytes: usize,
    /// How many neighbouring weights share a scale.
    pub group: usize,
    /// The integer of each weight.
    pub codes: Integers,
    /// The scale of the whole block.
    pub scale: Scale,
    /// The integer scale of each group.
    pub group_scales: Option<Integers>,
    /// The offset of an f16 that is added to each weight.
    pub min: Option<usize>,
    /// The integer by which each group multiplies that.
    pub group_mins: Option<Integers>,
}

/// A block's scale, with its offset in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scale {
    /// A little-endian f16.
    F16(usize),
    /// A byte `e` that stands for `2^(e - 128)`: half of an E8M0, since the codes are doubled.
    Exponent(usize),
}

/// Small integers that are packed into a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Integers {
    /// Where their bits lie.
    pub packing: Packing,
    /// What the bits stand for.
    pub meaning: Meaning,
}

/// Where the bits of each integer lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// Its low bits are in one field, and any higher ones in another.
    Fields(BitField, Option<BitField>),
    /// Each is the upper four bits of a byte.
    HighNibbles {
        /// Where the bytes start.
        offset: usize,
    },
    /// Eight 6-bit integers in the 12 bytes from `offset`, which Q4_K's scales and minima share.
    SixBit {
        /// Where the 12 bytes start.
        offset: usize,
        /// Whether these are the second eight.
        second: bool,
    },
}

/// What an integer's bits, read as an unsigned number, stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Meaning {
    /// That number, less this zero point.
    ZeroPoint(u8),
    /// Its negative.
    Negated,
    /// A byte in two's complement.
    Signed,
    /// The entry of this table.
    Table(&'static [i8; 16]),
}

/// Values of `width` bits each. Every `run` bytes hold `run` values in their lowest bits, the
/// next `run` in the bits above those, and so on, so that one shift and one mask unpack a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BitField {
    /// Its first byte in the block.
    pub offset: usize,
    /// 1, 2, 4 or 8.
    pub width: usize,
    /// How many neighbouring values lie in neighbouring bytes.
    pub run: usize,
}

/// Some bits of one byte of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bits {
    /// The byte's offset.
    pub byte: usize,
    /// The lowest bit.
    pub shift: usize,
    /// How many bits. With none, they read as 0.
    pub width: usize,
}

impl Bits {
    const NONE: Self = Self::new(0, 0, 0);

    #[inline(always)]
    const fn new(byte: usize, shift: usize, width: usize) -> Self {
        Self { byte, shift, width }
    }

    /// As many ones as it is wide.
    #[inline(always)]
    pub const fn mask(self) -> u8 {
        ((1u32 << self.width) - 1) as u8
    }

    #[inline(always)]
    fn read(self, block: &[u8]) -> u8 {
        (block[self.byte] >> self.shift) & self.mask()
    }
}

impl BitField {
    /// Where value `i` lies.
    #[inline(always)]
    pub const fn locate(self, i: usize) -> Bits {
        let (nth_run, runs_per_byte) = (i / self.run, 8 / self.width);
        let byte = self.offset + nth_run / runs_per_byte * self.run + i % self.run;
        Bits::new(byte, nth_run % runs_per_byte * self.width, self.width)
    }
}

impl Packing {
    /// The low bits of integer `i`, and the bits that go above them.
    #[inline(always)]
    pub const fn locate(self, i: usize) -> [Bits; 2] {
        match self {
            Self::Fields(low, None) => [low.locate(i), Bits::NONE],
            Self::Fields(low, Some(high)) => [low.locate(i), high.locate(i)],
            Self::HighNibbles { offset } => [Bits::new(offset + i, 4, 4), Bits::NONE],
            Self::SixBit { offset, second } => {
                let half = 4 * second as usize;
                let byte = offset + half + i % 4;
                match i < 4 {
                    true => [Bits::new(byte, 0, 6), Bits::NONE],
                    false => [Bits::new(offset + 4 + i, half, 4), Bits::new(byte, 6, 2)],
                }
            }
        }
    }
}

impl Integers {
    /// The value of integer `i` in `block`.
    #[inline(always)]
    pub fn read(self, block: &[u8], i: usize) -> i32 {
        let [low, high] = self.packing.locate(i);
        let bits = i32::from(low.read(block)) | i32::from(high.read(block)) << low.width;
        match self.meaning {
            Meaning::ZeroPoint(zero) => bits - i32::from(zero),
            Meaning::Negated => -bits,
            Meaning::Signed => (bits as i8).into(),
            Meaning::Table(table) => table[bits as usize].into(),
        }
    }

    /// The same as a float. A negated 0 is -0, so that adding a negated minimum gives the bits
    /// that subtracting the minimum does.
    #[inline(always)]
    pub fn read_f32(self, block: &[u8], i: usize) -> f32 {
        let value = self.read(block, i) as f32;
        match self.meaning {
            Meaning::Negated => value.copysign(-1.0),
            _ => value,
        }
    }
}

impl Scale {
    /// Its value in `block`.
    #[inline(always)]
    pub fn read(self, block: &[u8]) -> f32 {
        match self {
            Self::F16(at) => f16::from_le_bytes([block[at], block[at + 1]]).to_f32(),
            Self::Exponent(at) => f32::from_bits(match u32::from(block[at]) {
                subnormal @ 0..2 => 0x0020_0000 << subnormal,
                exponent => (exponent - 1) << 23,
            }),
        }
    }
}

impl BlockLayout {
    /// Expands whole blocks, as many as both slices have room for. This defines the format.
    #[inline(always)]
    pub fn dequantize(&self, blocks: &[u8], weights: &mut [f32]) {
        let blocks = blocks.chunks_exact(self.bytes);
        for (block, weights) in blocks.zip(weights.chunks_exact_mut(self.len)) {
            for (g, group) in weights.chunks_exact_mut(self.group).enumerate() {
                let factor = |it: Option<Integers>| it.map_or(1.0, |it| it.read_f32(block, g));
                let scale = self.scale.read(block) * factor(self.group_scales);
                let min = self.min.map(|at| Scale::F16(at).read(block));
                let min = min.map(|min| min * factor(self.group_mins));
                for (i, weight) in (g * self.group..).zip(group) {
                    let scaled = scale * self.codes.read_f32(block, i);
                    *weight = min.map_or(scaled, |min| scaled + min);
                }
            }
        }
    }
}
