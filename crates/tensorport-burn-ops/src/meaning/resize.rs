//! Resizing with Burn's samples, and its gradients.

use super::taps::Taps;
use super::{position_dtype, table_size};
use std::f64::consts::PI;
use tensorport_runtime::{Error, Interpolation, Result, Tensor};

const OP: &str = "interpolate";

/// How a pixel is sampled from its neighbours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    /// The pixel at or before the output's corner.
    Nearest,
    /// The pixel under the output's centre.
    NearestExact,
    /// Linear in two pixels of each axis.
    Bilinear,
    /// Cubic convolution over four.
    Bicubic,
    /// A windowed sinc over six.
    Lanczos3,
}

/// `[n, channels, rows, columns]`, with the rows and columns of `to`.
pub fn interpolate(
    x: &Tensor,
    to: [usize; 2],
    filter: Filter,
    align_corners: bool,
) -> Result<Tensor> {
    let from = checked_size(x, &to)?;
    match filter {
        Filter::Nearest | Filter::NearestExact => {
            nearest(&nearest(x, 2, to[0], filter)?, 3, to[1], filter)
        }
        Filter::Bilinear => x.interpolate(to, Interpolation::Linear { align_corners }),
        Filter::Bicubic => x.interpolate(to, Interpolation::Cubic { align_corners }),
        Filter::Lanczos3 => Taps::apply(
            |axis| samples(from[axis], to[axis], filter, align_corners),
            x,
        ),
    }
}

/// Adaptive average pooling.
pub fn area(x: &Tensor, to: &[usize]) -> Result<Tensor> {
    checked_size(x, to)?;
    x.adaptive_avg_pool(to)
}

/// Burn's kernels and gradients scale in whole numbers, where the runtime rounds as PyTorch does.
fn nearest(x: &Tensor, axis: usize, to: usize, filter: Filter) -> Result<Tensor> {
    let from = x.size(axis)?;
    if from == to {
        return Ok(x.clone());
    }
    // Each output's corner or centre, in half pixels.
    let (first, end) = (u64::from(filter == Filter::NearestExact), 2 * to as u64);
    let dtype = position_dtype(from.saturating_mul(2 * to));
    let halves = Tensor::arange(first, end, 2, dtype, x.device())?;
    x.index_select(axis, &halves.mul(from as u64)?.div(end)?)
}

/// The gradient of [`interpolate`]'s input, from its output's.
pub fn interpolation_gradient(
    x: &Tensor,
    grad: &Tensor,
    filter: Filter,
    align_corners: bool,
) -> Result<Tensor> {
    gradient(x, grad, &|from, to| {
        samples(from, to, filter, align_corners)
    })
}

/// The gradient of adaptive average pooling.
pub fn area_gradient(x: &Tensor, grad: &Tensor) -> Result<Tensor> {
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
    let to = grad.shape().get(2..).unwrap_or_default();
    let from = checked_size(x, to)?;
    Taps::apply(
        |axis| taps(from[axis], to[axis]).map(Taps::transposed),
        grad,
    )
}

/// The spatial sizes of `images`, if they can be resized to `to`.
fn checked_size<'a>(images: &'a Tensor, to: &[usize]) -> Result<&'a [usize]> {
    let mismatch = |rule| Error::shape_mismatch(OP, images.shape(), to, rule);
    let from = images
        .shape()
        .get(2..)
        .filter(|from| from.len() == to.len());
    let from = from.ok_or_else(|| mismatch("each spatial axis needs one size"))?;
    for &size in from.iter().chain(to) {
        if table_size(OP, size)? == 0 {
            return Err(mismatch("no image may be empty"));
        }
    }
    Ok(from)
}

fn samples(from: usize, to: usize, filter: Filter, align_corners: bool) -> Result<Taps> {
    let last = (from - 1) as f64;
    Taps::new(from, to, |output| {
        let centre = match align_corners {
            true => output as f64 * last / (to - 1).max(1) as f64,
            false => (output as f64 + 0.5) * from as f64 / to as f64 - 0.5,
        };
        let near = |radius: i32| (1 - radius..=radius).map(|step| centre.floor() + f64::from(step));
        let tap = |at: f64, weight: fn(f64) -> f64| {
            (at.clamp(0.0, last) as usize, weight((at - centre).abs()))
        };
        match filter {
            Filter::Nearest => vec![(output * from / to, 1.0)],
            Filter::NearestExact => vec![((2 * output + 1) * from / (2 * to), 1.0)],
            Filter::Bilinear => near(1).map(|at| tap(at, |away| 1.0 - away)).collect(),
            Filter::Bicubic => near(2).map(|at| tap(at, cubic)).collect(),
            // It leaves out what lies beyond an edge, where the others repeat the edge.
            Filter::Lanczos3 => {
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
