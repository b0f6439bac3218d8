//! Resizing with Burn's samples, and its gradients.

use super::taps::Taps;
use super::{position_dtype, sizes, table_size};
use burn_backend::ops::{InterpolateMode, InterpolateOptions};
use std::f64::consts::PI;
use tensorport_runtime::{Error, Interpolation, Result, Tensor};

const OP: &str = "interpolate";

pub(crate) fn interpolate(x: &Tensor, to: [usize; 2], how: &InterpolateOptions) -> Result<Tensor> {
    let (from, align_corners) = (checked_size(x, to)?, how.align_corners);
    match how.mode {
        InterpolateMode::Nearest => nearest(&nearest(x, 2, to[0])?, 3, to[1]),
        InterpolateMode::Bilinear => x.interpolate(to, Interpolation::Linear { align_corners }),
        InterpolateMode::Bicubic => x.interpolate(to, Interpolation::Cubic { align_corners }),
        InterpolateMode::Lanczos3 => Taps::apply(|axis| samples(from[axis], to[axis], how), x),
    }
}

/// Adaptive average pooling.
pub(crate) fn area(x: &Tensor, to: [usize; 2]) -> Result<Tensor> {
    checked_size(x, to)?;
    x.adaptive_avg_pool(to)
}

/// Burn's kernels and gradients scale in whole numbers, where the runtime rounds as PyTorch does.
fn nearest(x: &Tensor, axis: usize, to: usize) -> Result<Tensor> {
    let from = x.size(axis)?;
    if from == to {
        return Ok(x.clone());
    }
    let outputs = Tensor::arange(
        0,
        to as u64,
        1,
        position_dtype(from.saturating_mul(to)),
        x.device(),
    )?;
    x.index_select(axis, &outputs.mul(from as u64)?.div(to as u64)?)
}

pub(crate) fn interpolation_gradient(
    x: &Tensor,
    grad: &Tensor,
    how: &InterpolateOptions,
) -> Result<Tensor> {
    gradient(x, grad, &|from, to| samples(from, to, how))
}

/// The gradient of adaptive average pooling.
pub(crate) fn area_gradient(x: &Tensor, grad: &Tensor) -> Result<Tensor> {
    gradient(x, grad, &|from, to| {
        Taps::new(from, to, |output| {
            let covered = output * from / to..((output + 1) * from).div_ceil(to);
            covered
                .clone()
                .map(|input| (input, 1.0 / covered.len() as f64))
                .collect()
        })
    })
}

fn gradient(
    x: &Tensor,
    grad: &Tensor,
    taps: &dyn Fn(usize, usize) -> Result<Taps>,
) -> Result<Tensor> {
    let [_, _, to @ ..] = sizes::<4>(OP, grad)?;
    let from = checked_size(x, to)?;
    Taps::apply(
        |axis| taps(from[axis], to[axis]).map(Taps::transposed),
        grad,
    )
}

/// The rows and columns of `images`, if they can be resized to `to`.
fn checked_size(images: &Tensor, to: [usize; 2]) -> Result<[usize; 2]> {
    let [_, _, from @ ..] = sizes::<4>(OP, images)?;
    for size in from.into_iter().chain(to) {
        if table_size(OP, size)? == 0 {
            return Err(Error::shape_mismatch(
                OP,
                images.shape(),
                &to,
                "no image may be empty",
            ));
        }
    }
    Ok(from)
}

fn samples(from: usize, to: usize, how: &InterpolateOptions) -> Result<Taps> {
    let last = (from - 1) as f64;
    Taps::new(from, to, |output| {
        let centre = match how.align_corners {
            true => output as f64 * last / (to - 1).max(1) as f64,
            false => (output as f64 + 0.5) * from as f64 / to as f64 - 0.5,
        };
        let near = |radius: i32| (1 - radius..=radius).map(|step| centre.floor() + f64::from(step));
        let tap = |at: f64, weight: fn(f64) -> f64| {
            (at.clamp(0.0, last) as usize, weight((at - centre).abs()))
        };
        match how.mode {
            InterpolateMode::Nearest => vec![(output * from / to, 1.0)],
            InterpolateMode::Bilinear => near(1).map(|at| tap(at, |away| 1.0 - away)).collect(),
            InterpolateMode::Bicubic => near(2).map(|at| tap(at, cubic)).collect(),
            // It leaves out what lies beyond an edge, where the others repeat the edge.
            InterpolateMode::Lanczos3 => {
                let inside = near(3).filter(|at| (0.0..=last).contains(at));
                let taps: Vec<_> = inside.map(|at| tap(at, lanczos)).collect();
                let total: f64 = taps.iter().map(|tap| tap.1).sum();
                taps.into_iter()
                    .map(|(at, weight)| (at, weight / total))
                    .collect()
            }
        }
    })
}

/// Cubic convolution with a = -0.75, highest power first: within one pixel, and within two.
const CUBIC: [[f64; 4]; 2] = [[1.25, -2.25, 0.0, 1.0], [-0.75, 3.75, -6.0, 3.0]];

fn cubic(away: f64) -> f64 {
    CUBIC[usize::from(away > 1.0)]
        .iter()
        .fold(0.0, |sum, term| sum * away + term)
}

fn lanczos(away: f64) -> f64 {
    let sinc = |x: f64| {
        if x == 0.0 {
            1.0
        } else {
            (PI * x).sin() / (PI * x)
        }
    };
    sinc(away) * sinc(away / 3.0)
}
