//! The rhs of a convolution's implicit GEMM.

use super::window::Geometry;
use crate::gemm::{ImplicitRhs, Panels, Tiling};
use crate::memory::Ptr;
use crate::transfer::{clear, transfer};
use std::ops::Range;

/// The matrix with a row for each tap of each channel, and a column for each output pixel.
pub struct Im2col {
    pub geometry: Geometry,
    pub channel_stride: isize,
}

impl ImplicitRhs for Im2col {
    unsafe fn pack(
        &self,
        tiling @ Tiling { level, lanes, .. }: Tiling,
        source: Ptr,
        rows: Range<usize>,
        cols: Range<usize>,
        scratch: Ptr,
    ) -> Panels {
        let Self {
            ref geometry,
            channel_stride,
        } = *self;
        let taps: usize = geometry.windows.iter().map(|window| window.size).product();
        let padded = cols.len().next_multiple_of(lanes);
        // An odd number of vectors a row spreads the rows over the cache's sets.
        let pitch = ((padded / lanes) | 1) * lanes;
        let (window, width) = (geometry.windows[2], geometry.output[2]);
        let step = (window.stride as isize).wrapping_mul(geometry.strides[2]);
        // SAFETY: every write is within `rows` and `padded`, and `inside` keeps reads in the image.
        unsafe {
            // One copy serves a tap, along one line of pixels, for all of the block's channels.
            for row in rows.clone().take(taps) {
                let (tap, channels) = (row % taps, (rows.end - row).div_ceil(taps));
                let source = source.offset((row / taps) as isize * channel_stride);
                let target = scratch
                    .skip((row - rows.start) * pitch)
                    .pitched(taps * pitch);
                let inside = geometry.outputs_inside(tap % window.size);
                let mut written = 0;
                let mut clear_to = |start: usize, end: usize| {
                    if written < start {
                        clear(level, target.at(0, written), (channels, start - written));
                    }
                    written = end;
                };
                for line in cols.start / width..cols.end.div_ceil(width) {
                    let start = cols.start.max(line * width + inside.start);
                    let end = cols.end.min(line * width + inside.end);
                    let Some(offset) = geometry
                        .line(line, tap / window.size)
                        .filter(|_| start < end)
                    else {
                        continue;
                    };
                    let x = (start - line * width) * window.stride
                        + tap % window.size * window.dilation
                        - window.padding;
                    let from = source.offset(offset + x as isize * geometry.strides[2]);
                    clear_to(start - cols.start, end - cols.start);
                    let to = target.at(0, start - cols.start);
                    transfer(
                        level,
                        to,
                        from.strided(channel_stride, step),
                        (channels, end - start),
                    );
                }
                clear_to(padded, padded);
            }
        }
        tiling.unpacked(scratch.pitched(pitch))
    }
}
