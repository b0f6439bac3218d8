//! The suite's own random numbers, so that a seed names the same cases on every device.

use std::ops::RangeInclusive;

/// A SplitMix64 generator, with its state.
pub(crate) struct Random(pub u64);

pub(crate) fn scramble(state: u64) -> u64 {
    let steps = [
        (30, 0xBF58_476D_1CE4_E5B9),
        (27, 0x94D0_49BB_1331_11EB),
        (31, 1),
    ];
    steps.into_iter().fold(state, |bits, (shift, factor)| {
        (bits ^ (bits >> shift)).wrapping_mul(factor)
    })
}

impl Random {
    /// A stream of its own for each `name`, so that a case run alone sees the same numbers.
    pub fn new(seed: u64, name: &str) -> Self {
        name.bytes().fold(Self(seed), |mut random, byte| {
            Self(random.bits() ^ u64::from(byte))
        })
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        scramble(self.0)
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + (self.bits() % (range.end() - range.start() + 1) as u64) as usize
    }

    pub fn flip(&mut self) -> bool {
        self.bits() & 1 == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.size(0..=choices.len() - 1)]
    }

    /// `0..count` in a random order.
    pub fn order(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        (1..count).for_each(|last| order.swap(last, self.size(0..=last)));
        order
    }
}
