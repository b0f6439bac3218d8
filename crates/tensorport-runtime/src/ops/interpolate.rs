//! PyTorch's ways of resizing images, one axis at a time.

use super::{Coordinates, Filter, ResizeOptions};
use crate::op_error::{THIS_OP, invalid_shape};
use crate::tensor::DTypes;
use crate::{Result, Tensor};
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
        self.resize_images(sizes.as_ref(), mode)
    }

    /// Averages `[n, channels, space..]` over windows chosen so that its spatial axes have `sizes`.
    pub fn adaptive_avg_pool(&self, sizes: impl AsRef<[usize]>) -> Result<Self> {
        self.resize_images(sizes.as_ref(), Interpolation::Area)
    }

    fn resize_images(&self, sizes: &[usize], mode: Interpolation) -> Result<Self> {
        self.expect_images(sizes.len())?;
        if sizes.contains(&0) {
            return Err(invalid_shape(sizes, "no new size may be 0"));
        }
        let blends = !matches!(mode, Interpolation::Nearest | Interpolation::NearestExact);
        self.expect(if blends { DTypes::Floats } else { DTypes::All })?;
        let count = element_count(THIS_OP, &[&self.layout.shape()[..2], sizes].concat())?;
        if count == 0 {
            let shape = [&self.shape()[..2], sizes].concat();
            return Self::zeros(shape, self.dtype(), self.device());
        }
        // A result that has no room must fail before the first axes are done, and not after.
        if count > LARGE_RESULT {
            drop(self.device().allocate(self.dtype(), count)?);
        }
        let mut resized = self.clone();
        for (axis, &to) in (2..).zip(sizes) {
            resized = resized.interpolate_axis(axis, to, mode)?;
        }
        resized.to_dtype(self.dtype())
    }

    fn interpolate_axis(&self, axis: usize, to: usize, mode: Interpolation) -> Result<Self> {
        let from = self.size_at(axis);
        let filtered = |filter, align_corners| {
            let coordinates = match align_corners {
                true => Coordinates::AlignCorners,
                false => Coordinates::HalfPixel,
            };
            self.filtered(axis, to, &ResizeOptions::new(filter, coordinates))
        };
        // PyTorch multiplies in f32, whose rounding can pick the neighbour of the exact sample.
        let nearest = |offset: f64| {
            let scale = from as f32 / to as f32;
            self.picked(axis, to, &|output| {
                ((output as f64 + offset) as f32 * scale) as usize
            })
        };
        match mode {
            _ if from == to => Ok(self.clone()),
            Interpolation::Nearest if to == 2 * from => self.picked(axis, to, &|output| output / 2),
            Interpolation::Nearest => nearest(0.0),
            Interpolation::NearestExact => nearest(0.5),
            Interpolation::Linear { align_corners } => filtered(Filter::Linear, align_corners),
            Interpolation::Cubic { align_corners } => {
                filtered(Filter::Cubic { a: -0.75 }, align_corners)
            }
            Interpolation::Area => self.area_means(axis, to),
        }
    }

    /// The mean of the samples that each of `to` outputs covers, in f32 for halves.
    fn area_means(&self, axis: usize, to: usize) -> Result<Self> {
        let from = self.size_at(axis);
        // `layout()` ties a trace to all its sizes, so it is asked only if the answer will be used.
        if from > 1 && self.layout.strides()[axis] == 0 && self.layout().strides()[axis] == 0 {
            // One sample stands for a broadcast axis, whose taps could be any number.
            return self.narrow(axis, 0, 1)?.area_means(axis, to);
        } else if from.is_multiple_of(to) {
            let windows = self.unfold(axis, from / to, from / to)?;
            return windows
                .mean_as(&[self.rank()], self.dtype().compute_dtype())?
                .squeeze(-1);
        }
        let (positions, weights) = self.taps(axis, to, from.div_ceil(to) + 1, &|output, tap| {
            let scaled = |edge: usize| edge as u128 * from as u128;
            let start = (scaled(output) / to as u128) as usize;
            let count = scaled(output + 1).div_ceil(to as u128) as usize - start;
            (
                start + tap,
                if tap < count { 1.0 / count as f64 } else { 0.0 },
            )
        })?;
        self.index_select(axis, &positions)?
            .weighted_sum(axis, &weights)
    }
}
