//! The block formats, each with its layout.

use super::layout::Meaning::{Negated, Signed, Table, ZeroPoint};
use super::layout::{BitField, BlockLayout, Integers, Meaning, Packing, Scale};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// How a row of weights is cut into blocks of small integers with scales. It prints and parses as
/// GGUF's name for it.
///
/// ```
/// use tensorport_core::BlockFormat;
///
/// let format: BlockFormat = "Q4_K".parse()?;
/// assert_eq!(format.row_bytes(512), Some(288));
/// assert_eq!(format.row_bytes(100), None);
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(non_camel_case_types, reason = "these are the names that GGUF uses")]
#[non_exhaustive]
pub enum BlockFormat {
    /// 32 weights of 4 bits, with a scale.
    Q4_0,
    /// 32 weights of 4 bits, with a scale and a minimum.
    Q4_1,
    /// 32 weights of 5 bits, with a scale.
    Q5_0,
    /// 32 weights of 5 bits, with a scale and a minimum.
    Q5_1,
    /// 32 weights of 8 bits, with a scale.
    Q8_0,
    /// 256 weights of 2 bits. Each 16 have a scale and a minimum of 4 bits.
    Q2_K,
    /// 256 weights of 3 bits. Each 16 have a scale of 6 bits.
    Q3_K,
    /// 256 weights of 4 bits. Each 32 have a scale and a minimum of 6 bits.
    Q4_K,
    /// 256 weights of 5 bits. Each 32 have a scale and a minimum of 6 bits.
    Q5_K,
    /// 256 weights of 6 bits. Each 16 have a scale of 8 bits.
    Q6_K,
    /// 32 weights of 4 bits that pick from a non-linear table, with a scale.
    IQ4_NL,
    /// 256 weights that pick from the same table. Each 32 have a scale of 6 bits.
    IQ4_XS,
    /// 32 floats of 4 bits (E2M1), with a power of two as their scale.
    MXFP4,
}

const NON_LINEAR: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];
const DOUBLED_E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

impl BlockFormat {
    /// Every format.
    pub const ALL: &'static [Self] = {
        use BlockFormat::*;
        &[
            Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4,
        ]
    };

    /// Where a block's numbers lie.
    #[inline(always)]
    pub const fn layout(self) -> BlockLayout {
        // A field is [offset, width, run].
        match self {
            Self::Q4_0 => block(32, 18, 0, one([2, 4, 16], ZeroPoint(8))),
            Self::Q4_1 => block(32, 20, 0, one([4, 4, 16], ZeroPoint(0))).with_min(2, None),
            Self::Q5_0 => block(32, 22, 0, two([6, 4, 16], [2, 1, 1], 16)),
            Self::Q5_1 => block(32, 24, 0, two([8, 4, 16], [4, 1, 1], 0)).with_min(2, None),
            Self::Q8_0 => block(32, 34, 0, one([2, 8, 32], Signed)),
            Self::Q2_K => block(256, 84, 80, one([16, 2, 32], ZeroPoint(0)))
                .with_groups(16, one([0, 4, 16], ZeroPoint(0)))
                .with_min(82, Some(high_nibbles(0))),
            Self::Q3_K => block(256, 110, 108, two([32, 2, 32], [0, 1, 32], 4))
                .with_groups(16, two([96, 4, 8], [104, 2, 4], 32)),
            Self::Q4_K => block(256, 144, 0, one([16, 4, 32], ZeroPoint(0))).with_six_bit_groups(),
            Self::Q5_K => {
                block(256, 176, 0, two([48, 4, 32], [16, 1, 32], 0)).with_six_bit_groups()
            }
            Self::Q6_K => block(256, 210, 208, two([0, 4, 64], [128, 2, 32], 32))
                .with_groups(16, one([192, 8, 16], Signed)),
            Self::IQ4_NL => block(32, 18, 0, one([2, 4, 16], Table(&NON_LINEAR))),
            Self::IQ4_XS => block(256, 136, 0, one([8, 4, 16], Table(&NON_LINEAR)))
                .with_groups(32, two([4, 4, 1], [2, 2, 1], 32)),
            Self::MXFP4 => BlockLayout {
                scale: Scale::Exponent(0),
                ..block(32, 17, 0, one([1, 4, 16], Table(&DOUBLED_E2M1)))
            },
        }
    }

    /// The bytes of a row of `len` weights, if it is whole blocks.
    pub const fn row_bytes(self, len: usize) -> Option<usize> {
        let layout = self.layout();
        rescale(len, layout.len, layout.bytes)
    }

    /// The weights in a row of so many bytes, if it is whole blocks.
    pub const fn row_len(self, bytes: usize) -> Option<usize> {
        let layout = self.layout();
        rescale(bytes, layout.bytes, layout.len)
    }
}

const fn rescale(count: usize, from: usize, to: usize) -> Option<usize> {
    match count % from {
        0 => (count / from).checked_mul(to),
        _ => None,
    }
}

const fn block(len: usize, bytes: usize, scale: usize, codes: Integers) -> BlockLayout {
    BlockLayout {
        len,
        bytes,
        group: len,
        codes,
        scale: Scale::F16(scale),
        group_scales: None,
        min: None,
        group_mins: None,
    }
}

impl BlockLayout {
    const fn with_groups(mut self, group: usize, scales: Integers) -> Self {
        (self.group, self.group_scales) = (group, Some(scales));
        self
    }

    const fn with_min(mut self, offset: usize, group_mins: Option<Integers>) -> Self {
        (self.min, self.group_mins) = (Some(offset), group_mins);
        self
    }

    const fn with_six_bit_groups(self) -> Self {
        self.with_groups(32, six_bit(false, ZeroPoint(0)))
            .with_min(2, Some(six_bit(true, Negated)))
    }
}

const fn field([offset, width, run]: [usize; 3]) -> BitField {
    BitField { offset, width, run }
}

const fn one(low: [usize; 3], meaning: Meaning) -> Integers {
    let packing = Packing::Fields(field(low), None);
    Integers { packing, meaning }
}

const fn two(low: [usize; 3], high: [usize; 3], zero: u8) -> Integers {
    Integers {
        packing: Packing::Fields(field(low), Some(field(high))),
        meaning: ZeroPoint(zero),
    }
}

const fn high_nibbles(offset: usize) -> Integers {
    Integers {
        packing: Packing::HighNibbles { offset },
        meaning: Negated,
    }
}

const fn six_bit(second: bool, meaning: Meaning) -> Integers {
    let packing = Packing::SixBit { offset: 4, second };
    Integers { packing, meaning }
}

impl fmt::Display for BlockFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl FromStr for BlockFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |it: &&Self| it.to_string().eq_ignore_ascii_case(name);
        Self::ALL.iter().find(is_named).copied().ok_or_else(|| {
            let reason = format!("{name:?} is none of {:?}", Self::ALL);
            Error::invalid_argument("block format", reason)
        })
    }
}
