//! Scaling and cropping to the very pixels that Pillow gives.
//!
//! A general resize differs from Pillow's by a level here and there, which shows in the logits, and
//! would scale the whole of a long, thin image only for most of it to be cropped.

use serde::Deserialize;
use std::f64::consts::PI;
use std::ops::Range;

/// The binary places of a weight.
const PLACES: u32 = 22;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Filter {
    Nearest,
    Box,
    Bilinear,
    Hamming,
    Bicubic,
    Lanczos,
}

impl Filter {
    fn support(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bilinear | Self::Hamming => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        let sinc = |x: f64| {
            if x == 0.0 {
                1.0
            } else {
                (x * PI).sin() / (x * PI)
            }
        };
        match (self, offset.abs()) {
            (Self::Box, x) if x < 0.5 || offset == 0.5 => 1.0,
            (Self::Bilinear, x) if x < 1.0 => 1.0 - x,
            (Self::Hamming, 0.0) => 1.0,
            // Pillow has these two constants in f32.
            (Self::Hamming, x) if x < 1.0 => {
                sinc(x) * (f64::from(0.54f32) + f64::from(0.46f32) * (x * PI).cos())
            }
            (Self::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) if x < 2.0 => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
            (Self::Lanczos, x) if x < 3.0 => sinc(x) * sinc(x / 3.0),
            _ => 0.0,
        }
    }
}

/// One axis of an image, scaled and then cut or padded at both ends.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    size: usize,
    /// A whole number, as is `cut`. A long, thin image can take them past a 32-bit `usize`.
    scaled: f64,
    /// The scaled pixels before the first that is kept.
    cut: f64,
    kept: usize,
    /// The padding before it.
    margin: usize,
}

impl Axis {
    pub(super) fn centred(size: usize, scaled: f64, crop: usize) -> Self {
        let kept = crop.min(scaled as usize);
        let cut = ((scaled - kept as f64) / 2.0).round_ties_even();
        Self {
            size,
            scaled,
            cut,
            kept,
            margin: (crop - kept) / 2,
        }
    }

    /// Those of each kept pixel, made one at a time, since together they can outgrow the image.
    fn taps(self, filter: Filter) -> impl Iterator<Item = Taps> {
        let step = self.size as f64 / self.scaled;
        let mut nearest = if filter == Filter::Nearest {
            self.first_centre(step)
        } else {
            0.0
        };
        (0..self.kept).map(move |index| match filter {
            Filter::Nearest => {
                let source = (nearest as usize).min(self.size - 1);
                nearest += step;
                Taps {
                    sources: source..source + 1,
                    weights: vec![1 << PLACES],
                }
            }
            _ => Taps::new(
                self.size,
                (self.cut + index as f64 + 0.5) * step,
                step,
                filter,
            ),
        })
    }

    /// Pillow finds the nearest pixel by adding up steps, and their rounding settles ties. Steps
    /// beyond the size of any image that it could make are taken at once.
    fn first_centre(self, step: f64) -> f64 {
        let added = (self.cut as u32).min(1 << 24);
        (0..added).fold((self.cut - f64::from(added) + 0.5) * step, |centre, _| {
            centre + step
        })
    }
}

/// One channel of an image, after scaling and cropping.
pub(super) struct Resized {
    axes: [Axis; 2],
    /// Whether `lines` are columns, and not rows.
    is_transposed: bool,
    lines: Vec<Vec<u8>>,
}

impl Resized {
    /// `level` takes a row and a column, and `axes` are in that order.
    pub(super) fn new(level: impl Fn(usize, usize) -> u8, axes: [Axis; 2], filter: Filter) -> Self {
        let [rows, columns] = axes;
        // Each pass rounds, so their order shows. Pillow shrinks a very tall image's height first.
        let is_transposed =
            rows.size > columns.size.saturating_mul(100) && rows.scaled < rows.size as f64;
        let lines = match is_transposed {
            true => separable(|x, y| level(y, x), [columns, rows], filter),
            false => separable(level, axes, filter),
        };
        Self {
            axes,
            is_transposed,
            lines,
        }
    }

    /// A pixel of the crop, unless it is padding.
    pub(super) fn get(&self, y: usize, x: usize) -> Option<u8> {
        let (y, x) = (
            y.checked_sub(self.axes[0].margin)?,
            x.checked_sub(self.axes[1].margin)?,
        );
        let (line, at) = if self.is_transposed { (x, y) } else { (y, x) };
        self.lines.get(line)?.get(at).copied()
    }
}

/// Resamples along the rows that the crop needs, and then across them. It gives rows.
fn separable(
    level: impl Fn(usize, usize) -> u8,
    [rows, columns]: [Axis; 2],
    filter: Filter,
) -> Vec<Vec<u8>> {
    let sources = rows.taps(filter).map(|taps| taps.sources);
    let needed = sources
        .reduce(|first, last| first.start..last.end)
        .unwrap_or_default();
    let column = |taps: Taps| Vec::from_iter(needed.clone().map(|y| taps.blend(|x| level(y, x))));
    let narrowed: Vec<_> = columns.taps(filter).map(column).collect();
    let row = |taps: Taps| {
        Vec::from_iter(
            narrowed
                .iter()
                .map(|column| taps.blend(|y| column[y - needed.start])),
        )
    };
    rows.taps(filter).map(row).collect()
}

/// The source pixels along one axis that make one scaled pixel, and their weights.
struct Taps {
    sources: Range<usize>,
    weights: Vec<i32>,
}

impl Taps {
    fn new(size: usize, centre: f64, step: f64, filter: Filter) -> Self {
        // When shrinking, the filter widens, so that every source pixel counts.
        let widening = step.max(1.0);
        let edge = |sign: f64| (centre + sign * filter.support() * widening + 0.5) as usize;
        let sources = edge(-1.0)..edge(1.0).min(size);
        let weight = |at: usize| filter.weight((at as f64 - centre + 0.5) * widening.recip());
        let weights = sources.clone().map(weight);
        let total: f64 = weights.clone().sum();
        let fixed = |weight: f64| (weight / total * f64::from(1 << PLACES)).round() as i32;
        Self {
            weights: weights.map(fixed).collect(),
            sources,
        }
    }

    fn blend(&self, source: impl Fn(usize) -> u8) -> u8 {
        let terms = self.sources.clone().zip(&self.weights);
        let sum: i64 = terms
            .map(|(at, &weight)| i64::from(source(at)) * i64::from(weight))
            .sum();
        ((sum + (1 << (PLACES - 1))) >> PLACES).clamp(0, 255) as u8
    }
}
