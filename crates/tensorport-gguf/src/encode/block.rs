//! Rounding weights into blocks, whose bits go where the format's layout says.

use super::fit::{Grid, fit, inverse, span};
use tensorport_runtime::plugin::quant::{Bits, BlockLayout, Integers, Meaning, Scale};
use tensorport_runtime::{BlockFormat, f16};

/// The most groups in a block.
const GROUPS: usize = 16;

pub(super) struct BlockEncoder {
    pub(super) layout: BlockLayout,
    codes: Field,
    scales: Factors,
    mins: Option<Factors>,
}

impl BlockEncoder {
    /// The encoder of `format`, unless its codes pick from a table.
    pub(super) fn new(format: BlockFormat) -> Option<Self> {
        let layout = format.layout();
        let Scale::F16(scale) = layout.scale else {
            return None;
        };
        let mut codes = Field::new(layout.codes, layout.len)?;
        // Other programs' dot products negate a code, which -128 would not survive.
        codes.grid.lowest = codes.grid.lowest.max(-127.0);
        let factors = |offset, integers: Option<Integers>| Factors {
            offset,
            multiples: integers.and_then(|it| Field::new(it, layout.len / layout.group)),
        };
        Some(Self {
            layout,
            codes,
            scales: factors(scale, layout.group_scales),
            mins: layout.min.map(|min| factors(min, layout.group_mins)),
        })
    }

    /// Fills `block`, which holds zeros.
    pub(super) fn encode(&self, weights: &[f32], block: &mut [u8]) {
        let has_groups = self.layout.group < self.layout.len;
        let line_of = if has_groups { fit } else { span };
        let groups = weights.chunks_exact(self.layout.group).enumerate();
        let (mut scales, mut mins) = ([0.0; GROUPS], [0.0; GROUPS]);
        for (g, group) in groups.clone() {
            let line = line_of(group, self.codes.grid, self.mins.is_some());
            (scales[g], mins[g]) = (line.scale, line.min);
        }
        self.scales.write(&mut scales[..groups.len()], block);
        if let Some(factors) = &self.mins {
            factors.write(&mut mins[..groups.len()], block);
        }
        for (g, group) in groups {
            let inverse = inverse(scales[g]);
            for (i, weight) in (g * group.len()..).zip(group) {
                self.codes.write(i, (weight - mins[g]) * inverse, block);
            }
        }
    }
}

/// A block's scales or its minima: an f16, and a multiple of it for each group if there are groups.
struct Factors {
    offset: usize,
    multiples: Option<Field>,
}

impl Factors {
    /// Values that become multiples are rounded in place, so that the codes can make up for it.
    fn write(&self, values: &mut [f32], block: &mut [u8]) {
        let multiples = self.multiples.as_ref();
        let unit = multiples.map_or(values[0], |field| field.grid.scale_for(values));
        let stored = f16::from_f32(unit);
        block[self.offset..][..2].copy_from_slice(&stored.to_le_bytes());
        if let Some(field) = multiples {
            for (g, value) in values.iter_mut().enumerate() {
                *value = f32::from(stored) * field.write(g, *value * inverse(unit), block) as f32;
            }
        }
    }
}

/// One of a block's arrays of integers.
struct Field {
    places: Vec<[Bits; 2]>,
    grid: Grid,
    /// An integer's bits are `sign × integer + zero`.
    sign: i32,
    zero: i32,
}

impl Field {
    fn new(integers: Integers, len: usize) -> Option<Self> {
        let [low, high] = integers.packing.locate(0);
        let span = (1 << (low.width + high.width)) - 1;
        let (lowest, sign, zero) = match integers.meaning {
            Meaning::ZeroPoint(zero) => (-i32::from(zero), 1, zero.into()),
            Meaning::Negated => (-span, -1, 0),
            Meaning::Signed => (-128, 1, 0),
            Meaning::Table(_) => return None,
        };
        Some(Self {
            places: (0..len).map(|i| integers.packing.locate(i)).collect(),
            grid: Grid {
                lowest: lowest as f32,
                highest: (lowest + span) as f32,
            },
            sign,
            zero,
        })
    }

    /// Stores the nearest integer to `value` in place `i`, and gives it.
    fn write(&self, i: usize, value: f32, block: &mut [u8]) -> i32 {
        let integer = self.grid.round(value);
        let mut bits = self.sign * integer + self.zero;
        for place in self.places[i] {
            block[place.byte] |= (bits as u8 & place.mask()) << place.shift;
            bits >>= place.width;
        }
        integer
    }
}
