//! Direct depthwise convolution: each filter reads one channel, so there is no GEMM to gain from.
//!
//! An item is one filter on one image. Its thread copies the channel, padded, into scratch memory,
//! where each tap is one fixed distance from its window's start. It computes the window at every
//! position with unit-stride vector loads, and keeps those that the stride selects.

use super::{operands::operands, window::Geometry};
use crate::cpu::Cpu;
use crate::memory::{Ptr, Scratch};
use crate::simd::{Float, Isa, with_level};
use crate::transfer::{Staged, clear, transfer};
use tensorport_core::op::Window;
use tensorport_core::{DType, Kernel, Launch, Request, Result};

/// The vectors that are summed side by side.
const CHAINS: usize = 8;
/// The most elements in them.
const SLACK: usize = CHAINS * 16;

pub struct Depthwise {
    cpu: Cpu,
    geometry: Geometry,
    /// The rows and columns of a padded channel.
    padded: (usize, usize),
    /// Each tap's distance from the start of its window.
    taps: Vec<usize>,
    /// The positions up to the start of the last window.
    starts: usize,
}

impl Depthwise {
    pub fn new(cpu: &Cpu, request: &Request, windows: &[Window]) -> Option<Self> {
        let (weight, geometry) = (&request.inputs[1], Geometry::new(request, windows));
        let [_, down, across] = geometry.windows;
        let wastes_little =
            |window: &Window| window.stride <= 2 && window.padding < window.extent();
        let suits = weight.layout.shape()[1] == 1
            && weight.layout.shape()[0] <= 2 * request.inputs[0].layout.shape()[1]
            && weight.layout.is_contiguous()
            && weight.dtype.compute_dtype() == DType::F32
            && windows.len() <= 2
            && windows
                .iter()
                .all(|window| wastes_little(window) && window.dilation <= 8);
        suits.then(|| {
            let padded = (
                geometry.input[1] + 2 * down.padding,
                geometry.input[2] + 2 * across.padding,
            );
            let tap = |tap| {
                tap / across.size * down.dilation * padded.1 + tap % across.size * across.dilation
            };
            let taps = (0..down.size * across.size).map(tap).collect();
            let last = (geometry.output[1] - 1) * down.stride * padded.1
                + (geometry.output[2] - 1) * across.stride;
            Self {
                cpu: cpu.clone(),
                geometry,
                padded,
                taps,
                starts: last + 1,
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
        let ([_, down, across], (rows, pitch)) = (geometry.windows, self.padded);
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
                let channel = Scratch::new(DType::F32, rows * pitch + SLACK)?;
                let sums = Scratch::new(DType::F32, self.starts + SLACK)?;
                let (channel, sums) = (channel.ptr, sums.ptr);
                clear(level, channel.pitched(0), (1, rows * pitch + SLACK));
                for item in items {
                    let (image, filter) = (item / filters, item % filters);
                    let source = image as isize * strides[0]
                        + (filter / (filters / shape[1])) as isize * strides[1];
                    let source = firsts[0]
                        .offset(source)
                        .strided(geometry.strides[1], geometry.strides[2]);
                    let inside = channel.pitched(pitch).at(down.padding, across.padding);
                    transfer(
                        level,
                        inside,
                        source,
                        (geometry.input[1], geometry.input[2]),
                    );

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

                    let kept = sums.strided((down.stride * pitch) as isize, across.stride as isize);
                    let out = firsts[inputs.len()]
                        .skip(item * size.0 * size.1)
                        .pitched(size.1);
                    transfer(level, out, kept, size);
                }
                Ok(())
            })
    }
}
