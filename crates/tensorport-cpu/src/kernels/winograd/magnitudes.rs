//! Whether the inputs of each tile are alike enough in size to be transformed together.
//!
//! An input outside an output's window cancels only up to rounding. It leaves an error in
//! proportion to itself, however small the inputs in that window are.

use super::blocking::{Block, Blocking, Cover};
use super::points::TILE;
use crate::kernels::channels_last::{CHANNELS, Patch};
use crate::matrix::Size;
use crate::simd::{Float, Isa, Level, with_level};
use tensorport_core::Result;

/// How many times a tile's largest input may exceed that of one of its windows. The transforms
/// multiply an input's rounding error by up to about 2⁵, so this leaves 14 of an f32's 24 bits.
const MOST_RATIO: f32 = 32.0;

/// The largest magnitude so far in each lane of each pixel of a patch.
pub struct Magnitudes {
    lanes: Patch,
    pixels: usize,
    level: Level,
    is_written: bool,
}

impl Magnitudes {
    pub fn new(level: Level, (rows, cols): Size) -> Result<Self> {
        Ok(Self {
            lanes: Patch::new(level, rows * cols)?,
            pixels: rows * cols,
            level,
            is_written: false,
        })
    }

    /// Takes in some more channels.
    ///
    /// # Safety
    /// `patch` holds as many pixels, written.
    pub unsafe fn include(&mut self, patch: &Patch) {
        let (from, to) = (patch.start().cast(), self.lanes.start().cast());
        let so_far = if self.is_written { to } else { from };
        let len = self.pixels * CHANNELS;
        // SAFETY: both patches have `len` elements, and `so_far` is one that is written.
        unsafe { with_level!(self.level, simd => larger(simd, [from, so_far], to, len)) };
        self.is_written = true;
    }

    /// The pixels of the block's sums whose windows hold only zeros, in tiles that hold more.
    /// `None` if any other window is too small for its tile.
    pub fn empty_windows(
        &self,
        plan: &Blocking,
        block: &Block,
        [from, to]: [Cover; 2],
    ) -> Option<Vec<usize>> {
        assert!(self.is_written);
        let ([_, down, across], pitch) = (plan.geometry.windows, from.pixels.1);
        let (dilation, mut pixels) = (across.dilation, vec![0; self.pixels]);
        let (lanes, unwritten) = (self.lanes.start().cast(), &mut pixels[..]);
        // SAFETY: `include` has written every pixel.
        unsafe { with_level!(self.level, simd => of_pixels(simd, lanes, unwritten)) };
        let pixels = &pixels[..];
        let under = |(rows, cols): Size| {
            with_level!(self.level, _simd => {
                sliding_max(&sliding_max(pixels, cols, dilation), rows, pitch)
            })
        };
        let windows = under((down.size, across.size));
        let tiles = under((plan.points.0, (plan.parts - 1) * TILE + plan.points.1));

        let (mut empty, width) = (Vec::new(), block.cols.len());
        for row in 0..block.rows.len() {
            let (windows, tiles) = (&windows[row * pitch..], &tiles[row / TILE * TILE * pitch..]);
            for unit in (0..width).step_by(TILE * dilation) {
                for (first, &tile) in (unit..unit + dilation).zip(&tiles[unit..]) {
                    let cols = (0..TILE).map(|at| first + at * dilation);
                    for col in cols.filter(|&col| col < width) {
                        let window = f32::from_bits(windows[col]);
                        if f32::from_bits(tile) > MOST_RATIO * window {
                            if window != 0.0 {
                                return None;
                            }
                            empty.push(row * to.pixels.1 + col);
                        }
                    }
                }
            }
        }
        Some(empty)
    }
}

/// # Safety
/// All three have `len` elements, which fill whole vectors, and those of `from` are written.
#[inline(always)]
unsafe fn larger<I: Isa>(simd: I, from: [*mut f32; 2], to: *mut f32, len: usize) {
    for at in (0..len).step_by(I::F32_LANES) {
        // SAFETY: the vector is within `len`.
        unsafe {
            let a = simd.abs_f32s(f32::load(simd, from[0].add(at)));
            let b = simd.abs_f32s(f32::load(simd, from[1].add(at)));
            let to = to.add(at).cast::<I::f32s>();
            to.write_unaligned(simd.max_f32s(a, b));
        }
    }
}

/// Gives each pixel the bits of its largest lane, which are in the same order as the magnitudes.
///
/// # Safety
/// `lanes` holds as many pixels, written.
#[inline(always)]
unsafe fn of_pixels<I: Isa>(simd: I, lanes: *mut f32, pixels: &mut [u32]) {
    for (at, pixel) in pixels.iter_mut().enumerate() {
        let mut largest = simd.splat_f32s(0.0);
        for lane in (0..CHANNELS).step_by(I::F32_LANES) {
            // SAFETY: the vector is within its pixel.
            let more = unsafe { f32::load(simd, lanes.add(at * CHANNELS + lane)) };
            largest = simd.max_f32s(largest, more);
        }
        *pixel = simd.reduce_max_f32s(largest).to_bits();
    }
}

/// The largest of `taps` values that are `step` apart, from each position that has so many.
#[inline(always)]
fn sliding_max(values: &[u32], taps: usize, step: usize) -> Vec<u32> {
    let mut largest = values[..values.len() - (taps - 1) * step].to_vec();
    for tap in 1..taps {
        for (largest, &value) in largest.iter_mut().zip(&values[tap * step..]) {
            *largest = value.max(*largest);
        }
    }
    largest
}
