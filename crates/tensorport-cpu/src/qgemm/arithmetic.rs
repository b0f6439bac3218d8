//! How a format's codes are fitted to a level's dot product, so that no sum overflows.

use super::panels::WORD;
use crate::simd::dot::Dot;
use tensorport_core::quant::{BlockLayout, Meaning};

/// What the microkernel needs to know of a format, at some level.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    /// How many weights share a scale: a run, or half of one.
    pub group: usize,
    /// What decoding adds to each code, to suit the instruction.
    pub zero: i32,
    /// How many steps a sum can take before it must be widened. With 1, codes are i8s and
    /// `zero` is 0.
    pub chain: usize,
    pub has_min: bool,
}

impl Arithmetic {
    pub const fn of<D: Dot>(layout: BlockLayout) -> Self {
        let [low, high] = layout.codes.packing.locate(0);
        let all_ones = (1 << (low.width + high.width)) - 1;
        let (least, most) = match layout.codes.meaning {
            Meaning::ZeroPoint(zero) => (-(zero as i32), all_ones - zero as i32),
            Meaning::Table(table) => bounds(table),
            _ => (-128, 127),
        };
        // Each step adds two products to an i16.
        let room = (i16::MAX as i32 / (2 * 127 * (most - least))) as usize;
        let (steps, is_wide) = (layout.group / WORD, room < 2);
        let zero = if is_wide && !D::UNSIGNED { 0 } else { -least };
        let chain = match room {
            _ if !D::SUMS_PAIRS || room >= steps => steps,
            _ if is_wide => 1,
            _ => 1 << room.ilog2(),
        };
        Self {
            group: layout.group,
            zero,
            chain,
            has_min: layout.min.is_some(),
        }
    }
}

const fn bounds(table: &[i8; 16]) -> (i32, i32) {
    let (mut least, mut most, mut at) = (0, 0, 0);
    while at < table.len() {
        let entry = table[at] as i32;
        least = if entry < least { entry } else { least };
        most = if entry > most { entry } else { most };
        at += 1;
    }
    (least, most)
}
