//! Lanczos resizing, and the gradients of every resizing.

use super::sizes;
use super::taps::Taps;
use burn_backend::ops::{InterpolateMode, InterpolateOptions};
use std::f64::consts::PI;
use tensorport_runtime::{Error, Interpolation, Result, Tensor};

pub(crate) fn interpolate(x: &Tensor, to: [usize; 2], how: &InterpolateOptions) -> Result<Tensor> {
    let align_corners = how.align_corners;
    let mode = match how.mode {
        InterpolateMode::Nearest => Interpolation::Nearest,
        InterpolateMode::Bilinear => Interpolation::Linear { align_corners },
        InterpolateMode::Bicubic => Interpolation::Cubic { align_corners },
        InterpolateMode::Lanczos3 => {
            let from = image_size(x)?;
            return Taps::apply([0, 1].map(|axis| samples(from[axis], to[axis], how)), x);
        }
    };
    x.interpolate(to, mode)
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
            covered.clone().map(|input| (input, 1.0 / covered.len() as f64)).collect()
        })
    })
}

fn gradient(x: &Tensor, grad: &Tensor, taps: &dyn Fn(usize, usize) -> Taps) -> Result<Tensor> {
    let (from, to) = (image_size(x)?, image_size(grad)?);
    Taps::apply([0, 1].map(|axis| taps(from[axis], to[axis]).transposed()), grad)
}

fn image_size(images: &Tensor) -> Result<[usize; 2]> {
    match sizes("interpolate", images)? {
        [_, _, rows, columns] if rows * columns > 0 => Ok([rows, columns]),
        _ => Err(Error::invalid_shape("interpolate", images.shape(), "its images are empty")),
    }
}

fn samples(from: usize, to: usize, how: &InterpolateOptions) -> Taps {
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
                taps.into_iter().map(|(at, weight)| (at, weight / total)).collect()
            }
        }
    })
}

/// Cubic convolution with a = -0.75, highest power first: within one pixel, and within two.
pub(super) const CUBIC: [[f64; 4]; 2] = [[1.25, -2.25, 0.0, 1.0], [-0.75, 3.75, -6.0, 3.0]];

fn cubic(away: f64) -> f64 {
    CUBIC[usize::from(away > 1.0)].iter().fold(0.0, |sum, term| sum * away + term)
}

fn lanczos(away: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    sinc(away) * sinc(away / 3.0)
}
