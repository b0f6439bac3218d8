//! Part of an image with a few channels side by side, so that a vector runs through channels.
//!
//! A kernel then reads any window with whole, aligned vectors, however small the image is.

use crate::matrix::Size;
use crate::memory::{Ptr, Scratch};
use crate::simd::Level;
use crate::transfer::{fill, transfer};
use std::ops::Range;
use tensorport_core::{DType, Result};

/// The channels in a pixel, which fill a cache line.
pub const CHANNELS: usize = 16;

/// Up to [`CHANNELS`] channels of an image, where they lie.
#[derive(Clone, Copy)]
pub struct Planes {
    pub start: Ptr,
    pub count: usize,
    pub size: Size,
    /// From one channel to the next, one row, and one column.
    pub strides: [isize; 3],
}

/// A rectangle of pixels in scratch memory, each of which is [`CHANNELS`] f32s.
pub struct Patch {
    scratch: Scratch,
    level: Level,
}

impl Patch {
    pub fn new(level: Level, pixels: usize) -> Result<Self> {
        let scratch = Scratch::new(DType::F32, pixels.saturating_mul(CHANNELS))?;
        Ok(Self { scratch, level })
    }

    pub fn start(&self) -> Ptr {
        self.scratch.ptr
    }

    /// Takes `size` pixels from `corner` on, and `padding` for those and for the channels that
    /// `from` lacks.
    ///
    /// # Safety
    /// `from` is written, and the patch has room for `size`.
    pub unsafe fn load(&self, from: Planes, corner: [isize; 2], size: Size, padding: f32) {
        let inside = |first: isize, len: usize, total: usize| {
            let reaching = |at: isize| (at - first).clamp(0, len as isize) as usize;
            reaching(0)..reaching(total as isize)
        };
        let (rows, cols) = (
            inside(corner[0], size.0, from.size.0),
            inside(corner[1], size.1, from.size.1),
        );
        let (all, width) = (self.start().pitched(size.1 * CHANNELS), size.1);
        let pad = |rows: Range<usize>, cols: Range<usize>| {
            let (to, size) = (
                all.at(rows.start, cols.start * CHANNELS),
                (rows.len(), cols.len() * CHANNELS),
            );
            if size.0 * size.1 > 0 {
                // SAFETY: these pixels are within the patch.
                unsafe { fill(self.level, to, padding.into(), size) };
            }
        };
        if from.count < CHANNELS || rows.is_empty() || cols.is_empty() {
            pad(0..size.0, 0..width);
        } else {
            pad(0..rows.start, 0..width);
            pad(rows.end..size.0, 0..width);
            pad(rows.clone(), 0..cols.start);
            pad(rows.clone(), cols.end..width);
        }
        let [channel, down, across] = from.strides;
        for (row, len) in from.runs(rows, cols.len(), width) {
            let (y, x) = (corner[0] + row as isize, corner[1] + cols.start as isize);
            let source = from
                .start
                .offset(y * down + x * across)
                .strided(across, channel);
            let to = all.at(row, cols.start * CHANNELS).start.pitched(CHANNELS);
            // SAFETY: `inside` keeps the run within both the image and the patch.
            unsafe { transfer(self.level, to, source, (len, from.count)) };
        }
    }

    /// Gives its first pixels to all of `to`.
    ///
    /// # Safety
    /// It holds that many, written, in rows of `width`. `to` is this thread's alone.
    pub unsafe fn store(&self, to: Planes, width: usize) {
        let [channel, down, across] = to.strides;
        for (row, len) in to.runs(0..to.size.0, to.size.1, width) {
            let target = to
                .start
                .offset(row as isize * down)
                .strided(channel, across);
            let from = self
                .start()
                .skip(row * width * CHANNELS)
                .strided(1, CHANNELS as isize);
            // SAFETY: the run is within both the image and the patch.
            unsafe { transfer(self.level, target, from, (to.count, len)) };
        }
    }
}

impl Planes {
    /// The first row and the pixels of each run that is evenly spaced both here and in a patch of
    /// this `width`, among `cols` pixels of each of `rows`.
    fn runs(
        self,
        rows: Range<usize>,
        cols: usize,
        width: usize,
    ) -> impl Iterator<Item = (usize, usize)> {
        let is_flat = cols == width && self.strides[1] == width as isize * self.strides[2];
        let height = if is_flat { rows.len().max(1) } else { 1 };
        rows.step_by(height)
            .map(move |row| (row, height * cols))
            .filter(|run| run.1 > 0)
    }
}
