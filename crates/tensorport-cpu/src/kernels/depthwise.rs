//! Direct depthwise convolution, and max pooling over small windows. Each output reads one channel,
//! so there is no GEMM to gain from.
//!
//! An item is a band of rows of 16 channels. Its thread transposes them to a [`Patch`], computes a
//! column of eight pixels at a time with vectors that run through the channels, and transposes the
//! results back. Rows of padding are in the patch, and columns of it are skipped.

use super::channels_last::{CHANNELS, Patch, Planes};
use super::operands::operands;
use super::window::{Geometry, LARGE_IMAGE};
use crate::block::activate;
use crate::matrix::Size;
use crate::memory::Ptr;
use crate::simd::{Float, Isa, prefetch_for_writing, with_level};
use crate::{axes::chunks, cpu::Cpu, threads::share};
use std::ops::Range;
use tensorport_core::op::{Activation, PoolOp, Window};
use tensorport_core::{DType, Kernel, Launch, Request, Result};

/// The pixels that are computed side by side.
const CHAINS: usize = 8;
/// The input pixels in a band, unless one column of chains needs more.
const BAND_PIXELS: usize = 256;
/// With fewer channels, most lanes would be idle.
const FEWEST_CHANNELS: usize = 4;
/// A larger window is pooled faster along one axis and then the other.
const MOST_POOLED_TAPS: usize = 25;

pub struct Depthwise {
    cpu: Cpu,
    /// Whether it takes each window's largest value, and so has no weights.
    is_pool: bool,
    activation: Option<Activation>,
    /// Down and across. A single line stands upright, since chains run down.
    windows: [Window; 2],
    input: Size,
    strides: [isize; 2],
    output: Size,
    /// For each column of the output, the columns of the window that are inside the input.
    taps: Vec<Range<usize>>,
    bands: usize,
}

impl Depthwise {
    pub fn conv(
        cpu: &Cpu,
        request: &Request,
        windows: &[Window],
        activation: Option<Activation>,
    ) -> Option<Self> {
        let weight = &request.inputs[1].layout;
        if weight.shape()[1] != 1 || !weight.is_contiguous() {
            return None;
        }
        Some(Self {
            is_pool: false,
            activation,
            ..Self::new(cpu, request, windows)?
        })
    }

    pub fn pool(cpu: &Cpu, request: &Request, op: PoolOp, windows: &[Window]) -> Option<Self> {
        let taps = windows
            .iter()
            .map(|it| it.size)
            .fold(1, usize::saturating_mul);
        (op == PoolOp::Max && taps <= MOST_POOLED_TAPS).then(|| Self::new(cpu, request, windows))?
    }

    fn new(cpu: &Cpu, request: &Request, windows: &[Window]) -> Option<Self> {
        let (input, geometry) = (&request.inputs[0], Geometry::new(request, windows));
        let wastes_little =
            |it: &Window| it.stride <= 4 && it.dilation <= 8 && it.padding < it.extent();
        let suits = input.layout.shape()[1] >= FEWEST_CHANNELS
            && input.dtype.is_float()
            && input.dtype.compute_dtype() == DType::F32
            && windows.len() <= 2
            && windows.iter().all(wastes_little);
        let [y, x] = if geometry.is_line() { [2, 1] } else { [1, 2] };
        let (down, across) = (geometry.windows[y], geometry.windows[x]);
        let (input, output) = (
            (geometry.input[y], geometry.input[x]),
            (geometry.output[y], geometry.output[x]),
        );
        let taps = |col: usize| {
            let reaching = |at: usize| {
                let distance = at.saturating_sub(col * across.stride);
                distance.div_ceil(across.dilation).min(across.size)
            };
            reaching(across.padding)..reaching(across.padding + input.1)
        };
        // A patch holds whole rows of padding, which must not far outnumber those of an image.
        let fits = input.1 == 1 || down.extent() <= input.0.saturating_mul(4).saturating_add(16);
        (suits && fits).then(|| {
            let strips = (BAND_PIXELS / (CHAINS * down.stride * input.1)).max(1);
            Self {
                cpu: cpu.clone(),
                is_pool: true,
                activation: None,
                windows: [down, across],
                input,
                strides: [geometry.strides[y], geometry.strides[x]],
                output,
                taps: (0..output.1).map(taps).collect(),
                bands: output.0.div_ceil(CHAINS * strips),
            }
        })
    }

    /// The rows that so many of the output read, with their padding.
    fn rows_under(&self, rows: usize) -> usize {
        (rows - 1) * self.windows[0].stride + self.windows[0].extent()
    }

    /// Fills `results` with the pixels of `out`, and prefetches that.
    ///
    /// # Safety
    /// `pixels` holds the rows under `out`. Unless it pools, `weights` has a pixel for each tap,
    /// and `bias` has one.
    #[inline(always)]
    #[allow(
        clippy::needless_range_loop,
        reason = "constant ranges keep the sums in registers"
    )]
    unsafe fn slide<I: Isa, const POOLS: bool>(
        &self,
        simd: I,
        [pixels, weights, bias, results]: [*mut f32; 4],
        out: Planes,
    ) {
        let ([down, across], width) = (self.windows, self.output.1);
        let pitch = self.input.1 * CHANNELS;
        for rows in chunks(out.size.0, CHAINS) {
            // A short strip computes its last row again.
            let chains: [_; CHAINS] = std::array::from_fn(|at| (rows.start + at).min(rows.end - 1));
            let starts = chains.map(|row| pixels.wrapping_add(row * down.stride * pitch));
            for (col, taps) in self.taps.iter().enumerate() {
                // Each two columns give a cache line of each channel.
                let line = out.start.skip(rows.start * width + col / 2 * CHANNELS);
                if col / 2 * CHANNELS < rows.len() * width {
                    for channel in col % 2 * CHAINS..out.count.min((col % 2 + 1) * CHAINS) {
                        prefetch_for_writing(
                            line.offset(channel as isize * out.strides[0]).cast::<u8>(),
                            1,
                        );
                    }
                }
                for lane in (0..CHANNELS).step_by(I::F32_LANES) {
                    // SAFETY: `taps` keeps each read within its row, and each lane is within its pixel.
                    unsafe {
                        let first = match POOLS {
                            true => simd.splat_f32s(f32::NEG_INFINITY),
                            false => f32::load(simd, bias.add(lane)),
                        };
                        let mut sums = [first; CHAINS];
                        for x in taps.clone() {
                            let column = col * across.stride + x * across.dilation - across.padding;
                            for y in 0..down.size {
                                let at = y * down.dilation * pitch + column * CHANNELS + lane;
                                let weight = match POOLS {
                                    true => first,
                                    false => f32::load(
                                        simd,
                                        weights.add((y * across.size + x) * CHANNELS + lane),
                                    ),
                                };
                                for chain in 0..CHAINS {
                                    let (sum, value) =
                                        (sums[chain], f32::load(simd, starts[chain].add(at)));
                                    sums[chain] = match POOLS {
                                        true => larger(simd, sum, value),
                                        false => simd.fma_f32s(weight, value, sum),
                                    };
                                }
                            }
                        }
                        for chain in 0..CHAINS {
                            let to = results.add((chains[chain] * width + col) * CHANNELS + lane);
                            to.cast::<I::f32s>().write_unaligned(sums[chain]);
                        }
                    }
                }
            }
        }
    }
}

/// NaN if either is.
#[inline(always)]
fn larger<I: Isa>(simd: I, a: I::f32s, b: I::f32s) -> I::f32s {
    let larger = simd.select_f32s(simd.greater_than_f32s(b, a), b, a);
    simd.select_f32s(simd.equal_f32s(b, b), larger, b)
}

impl Kernel for Depthwise {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, request, level) = (operands(launch)?, launch.request(), self.cpu.level);
        let (inputs, [down, across]) = (&request.inputs, self.windows);
        let (shape, strides) = (inputs[0].layout.shape(), inputs[0].layout.strides());
        let ((height, width), filters) = (self.output, request.outputs[0].layout.shape()[1]);
        // Each channel has this many filters, which follow one another.
        let (multiplier, taps) = (filters / shape[1], down.size * across.size);
        let (blocks, strips) = (
            shape[1].div_ceil(CHANNELS) * multiplier,
            height.div_ceil(CHAINS),
        );
        let tallest = height.min(strips.div_ceil(self.bands) * CHAINS);
        let task = |items: Range<usize>| {
            let pixels = Patch::new(level, self.rows_under(tallest) * self.input.1)?;
            let results = Patch::new(level, tallest * width)?;
            let (weights, bias) = (Patch::new(level, taps)?, Patch::new(level, 1)?);
            for item in items {
                let (image, item) = (item / (blocks * self.bands), item % (blocks * self.bands));
                let (block, band) = match self.input.0 * self.input.1 >= LARGE_IMAGE {
                    true => (item % blocks, item / blocks),
                    false => (item / self.bands, item % self.bands),
                };
                let band = share(strips, self.bands, band);
                let rows = band.start * CHAINS..height.min(band.end * CHAINS);
                let channel = block / multiplier * CHANNELS;
                let (filter, count) = (
                    channel * multiplier + block % multiplier,
                    CHANNELS.min(shape[1] - channel),
                );
                let source = Planes {
                    start: firsts[0]
                        .offset(image as isize * strides[0] + channel as isize * strides[1]),
                    count,
                    size: self.input,
                    strides: [strides[1], self.strides[0], self.strides[1]],
                };
                let of_filters = |first: Ptr, stride: isize, size: Size| Planes {
                    start: first.offset(filter as isize * stride),
                    count,
                    size,
                    strides: [multiplier as isize * stride, size.1 as isize, 1],
                };
                let out =
                    firsts[inputs.len()].skip((image * filters * height + rows.start) * width);
                let out = of_filters(out, (height * width) as isize, (rows.len(), width));
                let top = (rows.start * down.stride) as isize - down.padding as isize;
                let size = (self.rows_under(rows.len()), self.input.1);
                let patches = [&pixels, &weights, &bias, &results].map(|it| it.start().cast());
                // SAFETY: each patch has room for the tallest band, and these rows of these filters
                // are the item's own.
                unsafe {
                    if self.is_pool {
                        pixels.load(source, [top, 0], size, f32::NEG_INFINITY);
                        with_level!(level, simd => self.slide::<_, true>(simd, patches, out));
                    } else {
                        pixels.load(source, [top, 0], size, 0.0);
                        weights.load(
                            of_filters(firsts[1], taps as isize, (1, taps)),
                            [0, 0],
                            (1, taps),
                            0.0,
                        );
                        // With no bias, the patch takes its padding.
                        let stated = inputs.get(2).map(|it| it.layout.strides()[0]);
                        let len = usize::from(stated.is_some());
                        bias.load(
                            of_filters(firsts[2], stated.unwrap_or(0), (1, len)),
                            [0, 0],
                            (1, 1),
                            0.0,
                        );
                        with_level!(level, simd => self.slide::<_, false>(simd, patches, out));
                    }
                    if let Some(activation) = self.activation {
                        activate(
                            level,
                            activation,
                            results.start(),
                            rows.len() * width * CHANNELS,
                        );
                    }
                    results.store(out, width);
                }
            }
            Ok(())
        };
        let cycles = (tallest * width).saturating_mul(taps + 16) + 500;
        self.cpu
            .threads
            .run(shape[0] * blocks * self.bands, cycles, &task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{simd::Level, threads::Threads};
    use tensorport_core::{Layout, Op, Operand};

    #[test]
    fn a_window_far_taller_than_its_image_is_declined() -> Result<()> {
        let cpu = Cpu {
            level: Level::Portable,
            threads: Threads::new(1).into(),
        };
        let window = |size: usize| Window {
            size,
            stride: 1,
            dilation: 8,
            padding: size / 2 * 8,
        };
        let operand = |shape: &[usize]| Layout::dense(shape).map(|it| Operand::new(DType::F32, it));
        for (height, [down, across], is_taken) in [
            (1, [127, 1], false),
            (1, [1, 127], true),
            (2, [1, 127], true),
            (300, [127, 1], true),
        ] {
            let (windows, image) = ([down, across].map(window), operand(&[1, 4, height, 8000])?);
            let op = Op::Conv {
                windows: windows.into_iter().collect(),
                groups: 4,
                bias: false,
                residual: false,
                activation: None,
            };
            let inputs = vec![image.clone(), operand(&[4, 1, down, across])?];
            let kernel =
                Depthwise::conv(&cpu, &Request::new(op, inputs, vec![image]), &windows, None);
            assert_eq!(
                kernel.is_some(),
                is_taken,
                "{down} × {across} over {height} rows"
            );
        }
        Ok(())
    }
}
