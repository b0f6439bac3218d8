//! The angles of the rotary position embedding.

mod json;

use std::f64::consts::TAU;

/// A rotary position embedding (RoPE).
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// The base of its frequencies.
    pub theta: f64,
    /// How many of a head's elements turn, from the first. It is even.
    pub size: usize,
    /// Whether a pair is two neighbours, rather than one element from each half.
    pub interleaved: bool,
    /// How the frequencies are lowered to stretch the model's context.
    pub scaling: RopeScaling,
    /// What the turned elements are multiplied by.
    pub attention_factor: f64,
}

/// How a [`Rope`]'s frequencies are lowered to stretch a model's context.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text says what its fields are")]
pub enum RopeScaling {
    /// They are left alone.
    None,
    /// All are divided by `factor`.
    Linear { factor: f64 },
    /// Each pair's is divided by its own factor. This is how GGUF stores Llama 3's scaling.
    PerPair { factors: Vec<f32> },
    /// Pairs that turn fewer than `low` times in the `trained_context` are slowed by `factor`, those
    /// that turn more than `high` times are left alone, and those between are blended by their turns.
    Llama3 {
        factor: f64,
        low: f64,
        high: f64,
        trained_context: usize,
    },
    /// YaRN, which is as [`Llama3`](Self::Llama3) but blends by a pair's index. With `truncate`, the
    /// blend starts and ends at whole indices.
    Yarn {
        factor: f64,
        low: f64,
        high: f64,
        trained_context: usize,
        truncate: bool,
    },
    /// LongRoPE: each pair's factor is its `short` one while the text fits the `trained_context`, and
    /// its `long` one, at every position, once the text is longer.
    LongRope {
        short: Vec<f32>,
        long: Vec<f32>,
        trained_context: usize,
    },
}

/// The turns between which YaRN's paper blends: β slow and β fast.
pub(crate) const YARN_TURNS: [f64; 2] = [1.0, 32.0];

/// The attention factor that YaRN's paper gives for a context stretched by `factor`.
pub(crate) fn yarn_attention_factor(factor: f64) -> f64 {
    1.0 + 0.1 * factor.max(1.0).ln()
}

impl Rope {
    /// The plain embedding, in Llama's order, over `size` elements.
    pub const fn new(theta: f64, size: usize) -> Self {
        Self::scaled(theta, size, RopeScaling::None)
    }

    pub(crate) const fn scaled(theta: f64, size: usize, scaling: RopeScaling) -> Self {
        Self {
            theta,
            size,
            interleaved: false,
            scaling,
            attention_factor: 1.0,
        }
    }

    /// Whether a text of this length has other angles than a short one.
    pub(super) fn is_long(&self, length: usize) -> bool {
        matches!(self.scaling, RopeScaling::LongRope { trained_context, .. } if length > trained_context)
    }

    /// Whether its size suits such heads, and it has a factor for each pair.
    pub(super) fn fits(&self, head_size: usize) -> bool {
        let is_whole = |factors: &[f32]| factors.len() == self.size / 2;
        let has_factors = match &self.scaling {
            RopeScaling::PerPair { factors } => is_whole(factors),
            RopeScaling::LongRope { short, long, .. } => is_whole(short) && is_whole(long),
            _ => true,
        };
        has_factors && self.size.is_multiple_of(2) && (2..=head_size).contains(&self.size)
    }

    /// For each position, the cosines of its angles and then their sines, in a text of `length`.
    ///
    /// The host works these out, because some graphics drivers get a large angle's sine wrong.
    pub(super) fn table(&self, positions: usize, length: usize) -> Vec<f32> {
        let frequencies: Vec<f32> = (0..self.size / 2)
            .map(|pair| (self.frequency(pair) / self.factor(pair, length)) as f32)
            .collect();
        let row = |position: usize| {
            let angles = frequencies
                .iter()
                .map(move |frequency| position as f32 * frequency);
            angles.clone().map(f32::cos).chain(angles.map(f32::sin))
        };
        let scaled = |value| value * self.attention_factor as f32;
        (0..positions).flat_map(row).map(scaled).collect()
    }

    /// Radians a position before any scaling, worked out in f32 as the models were trained.
    fn frequency(&self, pair: usize) -> f64 {
        let exponent = (2 * pair) as f32 / self.size as f32;
        (self.theta as f32).powf(exponent).recip().into()
    }

    /// What a pair's frequency is divided by in a text of `length`.
    pub(crate) fn factor(&self, pair: usize, length: usize) -> f64 {
        let blend = |factor: f64, kept: f64| {
            let kept = kept.clamp(0.0, 1.0);
            (kept + (1.0 - kept) / factor).recip()
        };
        match self.scaling {
            RopeScaling::None => 1.0,
            RopeScaling::Linear { factor } => factor,
            RopeScaling::PerPair { ref factors } => factors[pair].into(),
            RopeScaling::LongRope { ref long, .. } if self.is_long(length) => long[pair].into(),
            RopeScaling::LongRope { ref short, .. } => short[pair].into(),
            RopeScaling::Llama3 {
                factor,
                low,
                high,
                trained_context,
            } => {
                let turns = trained_context as f64 * self.frequency(pair) / TAU;
                blend(factor, (turns - low) / (high - low))
            }
            RopeScaling::Yarn {
                factor,
                low,
                high,
                trained_context,
                truncate,
            } => {
                let size = self.size as f64;
                let pair_that_turns = |turns: f64| {
                    size / 2.0 * (trained_context as f64 / (turns * TAU)).log(self.theta)
                };
                let (mut first, mut last) = (pair_that_turns(high), pair_that_turns(low));
                if truncate {
                    (first, last) = (first.floor(), last.ceil());
                }
                let (first, last) = (first.max(0.0), last.min(size - 1.0));
                blend(
                    factor,
                    1.0 - (pair as f64 - first) / (last - first).max(0.001),
                )
            }
        }
    }
}
