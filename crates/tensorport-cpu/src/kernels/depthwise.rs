//! Direct depthwise convolution: each filter reads one channel, so there is no GEMM to gain from.
//!
//! An item is one filter on one image. Its thread copies the channel, padded, into scratch memory,
//! as a plane for each phase of the strides. There the windows start side by side, and each tap is
//! one fixed distance from its window's start, so all loads are whole vectors.

use super::{operands::operands, window::Geometry};
use crate::block::activate;
use crate::cpu::Cpu;
use crate::matrix::Size;
use crate::memory::{Ptr, Scratch};
use crate::simd::{Float, Isa, prefetch_bytes, prefetch_for_writing, with_level};
use crate::transfer::{Staged, clear, transfer};
use tensorport_core::op::{Activation, Window};
use tensorport_core::{DType, Kernel, Launch, Request, Result};

/// The vectors that are summed side by side.
const CHAINS: usize = 8;
/// The most elements in them.
const SLACK: usize = CHAINS * 16;
/// This much of a channel is prefetched. By then the processor has found the stream.
const PREFETCHED_BYTES: usize = 1024;

pub struct Depthwise {
    cpu: Cpu,
    geometry: Geometry,
    activation: Option<Activation>,
    /// The rows and columns of one phase of a padded channel.
    plane: Size,
    phases: Vec<Phase>,
    /// Each tap's distance from the start of its window.
    taps: Vec<usize>,
    /// The positions up to the start of the last window.
    starts: usize,
}

/// The pixels of a channel that lie in one plane.
struct Phase {
    /// Where the first is in the channel, and in scratch memory.
    from: isize,
    to: usize,
    size: Size,
}

impl Depthwise {
    pub fn new(
        cpu: &Cpu,
        request: &Request,
        windows: &[Window],
        activation: Option<Activation>,
    ) -> Option<Self> {
        let (weight, geometry) = (&request.inputs[1], Geometry::new(request, windows));
        let [_, down, across] = geometry.windows;
        let wastes_little =
            |window: &Window| window.stride <= 4 && window.padding < window.extent();
        let suits = weight.layout.shape()[1] == 1
            && weight.layout.shape()[0] <= 2 * request.inputs[0].layout.shape()[1]
            && weight.layout.is_contiguous()
            && weight.dtype.compute_dtype() == DType::F32
            && windows.len() <= 2
            && windows
                .iter()
                .all(|window| wastes_little(window) && window.dilation <= 8);
        suits.then(|| {
            let [_, height, width] = geometry.input;
            let rows = (height + 2 * down.padding).div_ceil(down.stride);
            let pitch = (width + 2 * across.padding).div_ceil(across.stride);
            // Where a pixel of the padded channel goes.
            let place = |y: usize, x: usize| {
                let phase = y % down.stride * across.stride + x % across.stride;
                (phase * rows + y / down.stride) * pitch + x / across.stride
            };
            let tap = |tap| {
                place(
                    tap / across.size * down.dilation,
                    tap % across.size * across.dilation,
                )
            };
            let firsts = (0..down.stride.min(height))
                .flat_map(|y| (0..across.stride.min(width)).map(move |x| (y, x)));
            let phases = firsts.map(|(y, x)| Phase {
                from: y as isize * geometry.strides[1] + x as isize * geometry.strides[2],
                to: place(y + down.padding, x + across.padding),
                size: (
                    (height - y).div_ceil(down.stride),
                    (width - x).div_ceil(across.stride),
                ),
            });
            Self {
                cpu: cpu.clone(),
                activation,
                plane: (rows, pitch),
                phases: phases.collect(),
                taps: (0..down.size * across.size).map(tap).collect(),
                starts: (geometry.output[1] - 1) * pitch + geometry.output[2],
                geometry,
            }
        })
    }

    /// # Safety
    /// `channel` holds a padded channel and `sums` the starts, each with the slack after it.
    #[inline(always)]
    unsafe fn correlate<I: Isa>(
        &self,
        simd: I,
        channel: Ptr,
        weights: &[f32],
        bias: f32,
        sums: Ptr,
    ) {
        for start in (0..self.starts).step_by(CHAINS * I::F32_LANES) {
            let mut chains = [simd.splat_f32s(bias); CHAINS];
            // SAFETY: the last window ends within the channel, and the slack holds the chains.
            unsafe {
                for (&tap, &weight) in self.taps.iter().zip(weights) {
                    let (first, weight) = (
                        channel.cast::<f32>().add(start + tap),
                        simd.splat_f32s(weight),
                    );
                    for (index, chain) in chains.iter_mut().enumerate() {
                        let values = f32::load(simd, first.add(index * I::F32_LANES));
                        *chain = simd.fma_f32s(weight, values, *chain);
                    }
                }
                sums.cast::<f32>()
                    .add(start)
                    .cast::<[I::f32s; CHAINS]>()
                    .write_unaligned(chains);
            }
        }
    }
}

impl Kernel for Depthwise {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, inputs) = (operands(launch)?, &launch.request().inputs);
        let (level, geometry, taps) = (self.cpu.level, &self.geometry, self.taps.len());
        let ([_, down, across], (rows, pitch)) = (geometry.windows, self.plane);
        let padded = down.stride * across.stride * rows * pitch + SLACK;
        let [row_step, step] = [1, 2].map(|axis| {
            geometry.strides[axis].wrapping_mul(geometry.windows[axis].stride as isize)
        });
        let (shape, strides) = (inputs[0].layout.shape(), inputs[0].layout.strides());
        let (filters, size) = (
            inputs[1].layout.shape()[0],
            (geometry.output[1], geometry.output[2]),
        );
        let cycles = self.starts.saturating_mul(taps + 8) / 8 + 200;
        // SAFETY: each item is one filter on one image, and has its own plane of the output.
        self.cpu
            .threads
            .run(shape[0] * filters, cycles, &|items| unsafe {
                let channel = Scratch::new(DType::F32, padded)?;
                let sums = Scratch::new(DType::F32, self.starts + SLACK)?;
                let (channel, sums) = (channel.ptr, sums.ptr);
                clear(level, channel.pitched(0), (1, padded));
                for item in items {
                    let (image, filter) = (item / filters, item % filters);
                    let source = image as isize * strides[0]
                        + (filter / (filters / shape[1])) as isize * strides[1];
                    let out = firsts[inputs.len()].skip(item * size.0 * size.1);
                    let bytes = |len: usize| out.dtype.bytes_for(len).min(PREFETCHED_BYTES);
                    prefetch_for_writing(out.cast::<u8>(), bytes(size.0 * size.1));
                    let next = firsts[0].offset(source + strides[1]).cast::<u8>();
                    prefetch_bytes(next, bytes(geometry.input[1] * geometry.input[2]));
                    for phase in &self.phases {
                        let from = firsts[0]
                            .offset(source + phase.from)
                            .strided(row_step, step);
                        transfer(
                            level,
                            channel.skip(phase.to).pitched(pitch),
                            from,
                            phase.size,
                        );
                    }

                    let floats = |first: Ptr, len| {
                        Staged::load(level, first.pitched(0), DType::F32, (1, len))
                    };
                    let weights = floats(firsts[1].skip(filter * taps), taps)?;
                    let weights = weights.matrix.start.slice(taps);
                    let bias = match inputs
                        .get(2)
                        .map(|bias| filter as isize * bias.layout.strides()[0])
                    {
                        Some(at) => *floats(firsts[2].offset(at), 1)?.matrix.start.cast::<f32>(),
                        None => 0.0,
                    };
                    with_level!(level, simd => self.correlate(simd, channel, weights, bias, sums));
                    if let Some(activation) = self.activation {
                        activate(level, activation, sums, self.starts);
                    }
                    transfer(level, out.pitched(size.1), sums.pitched(pitch), size);
                }
                Ok(())
            })
    }
}
