//! Convolution as implicit GEMM: `out[filters, pixels] = weight × im2col(input)`.
//!
//! There is one GEMM for each group of each image, and threads share their blocks. The im2col
//! matrix is never stored whole: a thread writes the block that it needs straight into its rhs
//! panels.

use super::map::Map;
use super::operands::{last, operands};
use super::window::Geometry;
use crate::cpu::Cpu;
use crate::gemm::{Gemm, ImplicitRhs, Operands, Panels, Rhs, Tiling};
use crate::memory::{Ptr, Scratch};
use crate::transfer::{clear, transfer};
use std::ops::Range;
use tensorport_core::op::Window;
use tensorport_core::{Kernel, Launch, Layout, Operand, Request, Result};

pub struct Conv {
    gemm: Gemm,
    im2col: Im2col,
    groups: usize,
    /// Makes a dense copy of weights whose filters are not evenly spaced.
    densify: Option<Map>,
    /// From one filter to the next, and within one.
    weight_strides: [isize; 2],
}

impl Conv {
    pub fn new(cpu: Cpu, request: &Request, windows: &[Window], groups: usize) -> Result<Self> {
        let (input, weight) = (&request.inputs[0], &request.inputs[1].layout);
        let geometry = Geometry::new(request, windows);
        let (filters, k) = (weight.shape()[0], weight.numel() / weight.shape()[0]);
        let (densify, weight_strides) = match weight.reshape(&[filters, k])? {
            Some(view) => (None, last(view.strides(), 0)),
            None => {
                let dense = Operand::new(input.dtype, Layout::dense(weight.shape())?);
                (
                    Some(Map::copy(cpu.clone(), weight, &dense)?),
                    [k as isize, 1],
                )
            }
        };
        let sizes = [filters / groups, geometry.output.iter().product(), k];
        let gemm = Gemm::new(
            cpu,
            input.dtype,
            input.layout.shape()[0] * groups,
            sizes,
            None,
        );
        let im2col = Im2col {
            geometry,
            channel_stride: input.layout.strides()[1],
            tiling: gemm.tiling,
        };
        Ok(Self {
            gemm,
            im2col,
            groups,
            densify,
            weight_strides,
        })
    }
}

impl Kernel for Conv {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, inputs) = (operands(launch)?, &launch.request().inputs);
        let mut weight = firsts[1];
        let dense;
        if let Some(densify) = &self.densify {
            dense = Scratch::new(weight.dtype, inputs[1].layout.numel())?;
            // SAFETY: `dense` has scratch for the weights.
            unsafe { densify.run(&[weight], dense.ptr, &[])? };
            weight = dense.ptr;
        }
        let weight = weight.strided(self.weight_strides[0], self.weight_strides[1]);
        let bias = inputs
            .get(2)
            .map(|bias| firsts[2].strided(bias.layout.strides()[0], 0));
        let (filters, pixels) = self.gemm.size;
        let image_stride = inputs[0].layout.strides()[0];
        let channels = inputs[1].layout.shape()[1];
        let gemm_operands = |entry: usize| {
            let (image, group) = (entry / self.groups, entry % self.groups);
            let channel = (group * channels) as isize * self.im2col.channel_stride;
            let source = firsts[0].offset(image as isize * image_stride + channel);
            let out = firsts[inputs.len()]
                .skip(entry * filters * pixels)
                .pitched(pixels);
            let im2col = Rhs::Implicit(&self.im2col, source);
            let bias = bias.map(|bias| bias.at(group * filters, 0));
            Operands {
                bias,
                ..Operands::new(weight.at(group * filters, 0), im2col, out)
            }
        };
        // SAFETY: each entry is one group of one image, for which the GEMM was planned.
        unsafe { self.gemm.run(&gemm_operands) }
    }
}

/// The matrix with a row for each tap of each channel, and a column for each output pixel.
struct Im2col {
    geometry: Geometry,
    channel_stride: isize,
    tiling: Tiling,
}

impl ImplicitRhs for Im2col {
    unsafe fn pack(
        &self,
        source: Ptr,
        rows: Range<usize>,
        cols: Range<usize>,
        scratch: Ptr,
    ) -> Panels {
        let Self {
            ref geometry,
            channel_stride,
            tiling: tiling @ Tiling { level, lanes, .. },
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
