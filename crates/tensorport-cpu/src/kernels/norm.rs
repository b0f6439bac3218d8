//! Layer norm and RMS norm.
//!
//! Threads share [`Rows`]. One pass over a row finds its mean and variance, by the shifted-data
//! algorithm, and a second reads it from the cache and normalises it.

use super::operands::first_element;
use super::rows::{Rows, emit};
use crate::simd::{Isa, with_level};
use crate::{block::floats::moments, cpu::Cpu, transfer::Staged};
use tensorport_core::{DType, Kernel, Launch, Request, Result};

pub struct Norm {
    rows: Rows,
    centered: bool,
    /// Which inputs these are.
    weight: Option<usize>,
    bias: Option<usize>,
}

impl Norm {
    pub fn new(cpu: Cpu, request: &Request, centered: bool, weight: bool, bias: bool) -> Self {
        let walked = [
            (0, &request.inputs[0]),
            (request.inputs.len(), &request.outputs[0]),
        ];
        let (weight, bias) = (weight.then_some(1), bias.then_some(1 + usize::from(weight)));
        Self {
            rows: Rows::new(cpu, walked.into_iter(), 1),
            centered,
            weight,
            bias,
        }
    }
}

impl Kernel for Norm {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (level, len, centered) = (self.rows.level(), self.rows.len(), self.centered);
        let epsilon = launch.scalars()[0].get::<f64>();
        // SAFETY: the weight, the bias and every row hold `len` elements, staged as f32.
        unsafe {
            let stage = |input: usize| {
                let operand = &launch.request().inputs[input];
                let first = first_element(launch.inputs()[input], operand)?;
                let row = first.strided(0, operand.layout.strides()[0]);
                Staged::load(level, row, DType::F32, (1, len))
            };
            let staged = [
                self.weight.map(stage).transpose()?,
                self.bias.map(stage).transpose()?,
            ];
            let affine = staged
                .each_ref()
                .map(|row| Some(row.as_ref()?.matrix.start.slice(len)));
            self.rows.map(launch, DType::F32, &|[x], out| {
                with_level!(level, simd => {
                    normalize(simd, x.slice(len), out.cast(), centered, epsilon, affine)
                });
            })
        }
    }
}

/// # Safety
/// `out` has room for as many elements as `x`, apart from the slices, which are equally long.
#[inline(always)]
unsafe fn normalize<I: Isa>(
    simd: I,
    x: &[f32],
    out: *mut f32,
    centered: bool,
    epsilon: f64,
    affine: [Option<&[f32]>; 2],
) {
    let share = (x.len() as f64).recip();
    // The mean is `center + drift`. One far from the center cancels most of the squares, so then
    // they are summed again from there.
    let (mut center, mut drift, mut variance) = (0.0, 0.0, 0.0);
    for _ in 0..3 {
        center += drift as f32;
        let (sum, squares) = moments(simd, x, center);
        drift = if centered { sum * share } else { 0.0 };
        variance = squares * share - drift * drift;
        if drift * drift <= variance && (variance.is_finite() || !centered) {
            break;
        }
    }
    let variance = if variance < 0.0 { 0.0 } else { variance };
    let (scale, drift) = (((variance + epsilon) as f32).sqrt().recip(), drift as f32);
    let normal = move |value: f32| (value - center - drift) * scale;
    // SAFETY: `out`, the weight and the bias are as long as `x`, and `emit` stays below that.
    unsafe {
        match affine.map(|row| row.map(<[f32]>::as_ptr)) {
            [None, None] => emit(x, out, move |_, x| normal(x)),
            [Some(weight), None] => emit(x, out, move |at, x| normal(x) * *weight.add(at)),
            [None, Some(bias)] => emit(x, out, move |at, x| normal(x) + *bias.add(at)),
            [Some(weight), Some(bias)] => {
                emit(x, out, move |at, x| {
                    simd.fma(normal(x), *weight.add(at), *bias.add(at))
                });
            }
        }
    }
}
