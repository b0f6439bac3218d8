//! Resizing images, one axis at a time: each output is a weighted sum of a few inputs.

use super::map_reduce;
use crate::tensor::{DTypes, host_vec};
use crate::{DType, Device, Element, Error, ReduceOp, Result, Tensor};
use tensorport_core::element_count;

/// Fewer elements than this are made too quickly to be worth a trial allocation.
const LARGE_RESULT: usize = 1 << 28;

/// How [`Tensor::interpolate`] finds values between samples, with PyTorch's modes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The sample at or before the position. It takes any dtype.
    Nearest,
    /// The sample nearest to the pixel's centre. It takes any dtype.
    NearestExact,
    /// Linear, bilinear or trilinear.
    Linear {
        /// Whether the centres of the corner pixels stay in place, rather than the image's edges.
        align_corners: bool,
    },
    /// Cubic convolution with a = -0.75.
    Cubic {
        /// Whether the centres of the corner pixels stay in place, rather than the image's edges.
        align_corners: bool,
    },
    /// The mean of the samples that a pixel covers.
    Area,
}

impl Interpolation {
    /// The most taps that an output has.
    fn width(self, from: usize, to: usize) -> usize {
        match self {
            Self::Nearest | Self::NearestExact => 1,
            Self::Linear { .. } => 2,
            Self::Cubic { .. } => 4,
            Self::Area => from.div_ceil(to) + usize::from(!from.is_multiple_of(to)),
        }
    }

    /// The input position and the weight of one tap of one output.
    fn tap(self, from: usize, to: usize, output: usize, tap: usize) -> (usize, f64) {
        let scaled = |edge: usize| edge as u128 * from as u128;
        let centre = |align_corners: bool| match align_corners {
            true => output as f64 * (from - 1) as f64 / (to - 1).max(1) as f64,
            false => (output as f64 + 0.5) * from as f64 / to as f64 - 0.5,
        };
        // PyTorch scales in f32, whose rounding can pick the neighbour of the exact sample.
        let nearest = |at: f64| f64::from(at as f32 * (from as f32 / to as f32));
        let (position, weight) = match self {
            Self::Nearest if to == 2 * from => ((output / 2) as f64, 1.0),
            Self::Nearest => (nearest(output as f64), 1.0),
            Self::NearestExact => (nearest(output as f64 + 0.5), 1.0),
            Self::Linear { align_corners } => {
                let at = centre(align_corners).max(0.0);
                let position = at.floor() + tap as f64;
                (position, 1.0 - (position - at).abs())
            }
            Self::Cubic { align_corners } => {
                let at = centre(align_corners);
                let position = at.floor() - 1.0 + tap as f64;
                (position, cubic((position - at).abs()))
            }
            Self::Area => {
                let (start, end) = (
                    scaled(output) / to as u128,
                    scaled(output + 1).div_ceil(to as u128),
                );
                let position = start + tap as u128;
                (
                    position as f64,
                    if position < end {
                        1.0 / (end - start) as f64
                    } else {
                        0.0
                    },
                )
            }
        };
        ((position as usize).min(from - 1), weight)
    }
}

fn cubic(distance: f64) -> f64 {
    const A: f64 = -0.75;
    match distance <= 1.0 {
        true => ((A + 2.0) * distance - (A + 3.0)) * distance * distance + 1.0,
        false => ((distance - 5.0) * distance + 8.0) * distance * A - 4.0 * A,
    }
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// Resizes `[n, channels, space..]` so that its spatial axes have `sizes`.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2.], [1, 1, 2], &device)?;
    /// assert_eq!(x.interpolate([4], Interpolation::Nearest)?.to_vec::<f32>()?, [1., 1., 2., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn interpolate(&self, sizes: impl AsRef<[usize]>, mode: Interpolation) -> Result<Self> {
        self.resize("interpolate", sizes.as_ref(), mode)
    }

    /// Averages `[n, channels, space..]` over windows chosen so that its spatial axes have `sizes`.
    pub fn adaptive_avg_pool(&self, sizes: impl AsRef<[usize]>) -> Result<Self> {
        self.resize("adaptive_avg_pool", sizes.as_ref(), Interpolation::Area)
    }

    fn resize(&self, op: &'static str, sizes: &[usize], mode: Interpolation) -> Result<Self> {
        self.expect_images(op, sizes.len())?;
        if sizes.contains(&0) {
            return Err(Error::invalid_shape(op, sizes, "no new size may be 0"));
        }
        let blends = !matches!(mode, Interpolation::Nearest | Interpolation::NearestExact);
        self.expect(op, if blends { DTypes::Floats } else { DTypes::All })?;
        let shape = [&self.shape()[..2], sizes].concat();
        let count = element_count(op, &shape)?;
        if count == 0 {
            return Self::zeros(shape, self.dtype(), self.device());
        }
        // A result that has no room must fail before the first axes are done, and not after.
        if count > LARGE_RESULT {
            drop(self.device().allocate(self.dtype(), count)?);
        }
        let mut resized = self.clone();
        for (axis, &to) in (2..).zip(sizes) {
            resized = resized.resize_axis(op, axis, to, mode)?;
        }
        resized.to_dtype(self.dtype())
    }

    /// Halves come back in f32 when they are blended, so that they are rounded only once.
    fn resize_axis(
        &self,
        op: &'static str,
        axis: usize,
        to: usize,
        mode: Interpolation,
    ) -> Result<Self> {
        let (from, wide) = (self.shape()[axis], self.dtype().compute_dtype());
        let width = mode.width(from, to);
        if from == to {
            return Ok(self.clone());
        } else if from > 1 && self.layout().strides()[axis] == 0 {
            // One sample stands for a broadcast axis, whose taps could be any number.
            return self.narrow(axis, 0, 1)?.resize_axis(op, axis, to, mode);
        } else if mode == Interpolation::Area && from.is_multiple_of(to) {
            return self
                .unfold(axis, width, width)?
                .mean_as(op, &[self.rank()], wide)?
                .squeeze(-1);
        }
        let tap = |at: usize| mode.tap(from, to, at / width, at % width);
        let positions = table(&[to, width], self.device(), |at| tap(at).0 as i64)?;
        let taps = self.index_select(axis, &positions)?;
        if width == 1 {
            return taps.squeeze(axis + 1);
        }
        let shape = [&[to, width], &vec![1; self.rank() - axis - 1][..]].concat();
        let weights = match wide {
            DType::F64 => table(&shape, self.device(), |at| tap(at).1)?,
            _ => table(&shape, self.device(), |at| tap(at).1 as f32)?,
        };
        // A tap of no weight must not bring in a neighbour's NaN.
        let args = [(&taps).into(), (&weights).into()];
        map_reduce(ReduceOp::Sum, &[axis + 1], &args, wide, |x| {
            x[1].ne(0).select(x[0] * x[1], 0)
        })?
        .squeeze(axis + 1)
    }
}

/// A tensor whose elements the host works out from their row-major positions.
fn table<T: Element>(
    shape: &[usize],
    device: &Device,
    entry: impl Fn(usize) -> T,
) -> Result<Tensor> {
    let count = element_count("interpolate", shape)?;
    // The host should not fill a table that the device has no room for.
    drop(device.allocate(T::DTYPE, count)?);
    let mut entries = host_vec::<T>(count, |_| Ok(()))?;
    entries
        .iter_mut()
        .enumerate()
        .for_each(|(at, slot)| *slot = entry(at));
    Tensor::from_slice(&entries, shape, device)
}
