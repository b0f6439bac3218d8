//! Sampling images at positions that a tensor holds: a gather of every tap, and a weighted sum.

use super::map;
use crate::op_error::shape_mismatch;
use crate::tensor::DTypes;
use crate::{DType, Result, Tensor};

/// How [`Tensor::grid_sample`] finds a value between samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridMode {
    /// The nearest sample, and from halfway the even one. It takes any dtype but `bool`.
    Nearest,
    /// Linear, bilinear or trilinear.
    Linear,
    /// Cubic convolution with a = -0.75.
    Cubic,
}

/// What [`Tensor::grid_sample`] finds outside an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    Zeros,
    /// The nearest edge.
    Border,
    /// The image, mirrored at -1 and 1 again and again.
    Reflection,
}

/// One spatial axis of an image, and how it is sampled.
struct Sampler {
    size: usize,
    mode: GridMode,
    padding: GridPadding,
    align_corners: bool,
}

impl Sampler {
    /// How far apart -1 and 1 are, in samples, and how far -1 lies before the first.
    fn span_and_margin(&self) -> (f64, f64) {
        match self.align_corners {
            true => (self.size as f64 - 1.0, 0.0),
            false => (self.size as f64, 0.5),
        }
    }

    /// For coordinates `[n, 1, points]`, the positions and the weights `[n, taps, points]`.
    fn taps(&self, coordinates: &Tensor, index: DType) -> Result<(Tensor, Tensor)> {
        let (dtype, device) = (coordinates.dtype(), coordinates.device());
        let ((span, margin), last) = (self.span_and_margin(), self.size as f64 - 1.0);
        let mut at = coordinates.add(1)?.mul(span / 2.0)?.sub(margin)?;
        if self.padding != GridPadding::Reflection {
            // Further out nothing changes, and an infinity would have no fraction.
            at = at.clamp(-3, last + 3.0)?;
        }
        let (samples, mut weights) = match self.mode {
            GridMode::Nearest => (self.reflected(&at)?.round()?, at.ones_like()?),
            GridMode::Linear | GridMode::Cubic => {
                let reach = if self.mode == GridMode::Cubic { 2 } else { 1 };
                let steps = Tensor::arange(1 - reach, 1 + reach, 1, dtype, device)?;
                let samples = at.floor()?.add(steps.unsqueeze(1)?)?;
                let distance = samples.sub(&at)?.abs()?;
                let weights = match self.mode {
                    GridMode::Cubic => map(&[(&distance).into()], dtype, |x| {
                        let near = (x[0] * 1.25 - 2.25) * x[0] * x[0] + 1.0;
                        let far = (x[0] - 1.0) * (x[0] - 2.0) * (x[0] - 2.0) * -0.75;
                        x[0].le(1).select(near, far)
                    })?,
                    _ => distance.rsub(1)?,
                };
                (self.reflected(&samples)?, weights)
            }
        };
        if self.padding == GridPadding::Zeros {
            weights = samples
                .ge(0)?
                .logical_and(samples.le(last)?)?
                .where_cond(&weights, 0)?;
        }
        Ok((
            samples.to_dtype(index)?.clamp(0, self.size as i64 - 1)?,
            weights,
        ))
    }

    /// Positions, mirrored into the image if the padding asks for that.
    fn reflected(&self, at: &Tensor) -> Result<Tensor> {
        if self.padding != GridPadding::Reflection {
            return Ok(at.clone());
        }
        let (span, margin) = self.span_and_margin();
        let args = [at.into(), at.number(margin), at.number(span.max(1.0))];
        map(&args, at.dtype(), |x| {
            let turned = (x[0] + x[1]).abs() % (x[2] + x[2]);
            turned.min(x[2] + x[2] - turned) - x[1]
        })
    }
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// Samples `[n, channels, space..]` at the floats `grid [n, points.., axes]`, to give
    /// `[n, channels, points..]`. A point names the last spatial axis first, as `(x, y)`.
    ///
    /// Its coordinates run from -1 to 1: between the centres of the corner pixels with
    /// `align_corners`, and else between the image's edges.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let image = Tensor::from_slice(&[1f32, 2., 3., 4.], [1, 1, 2, 2], &device)?;
    /// let grid = Tensor::from_slice(&[0f32, 0., 1., -1.], [1, 1, 2, 2], &device)?;
    /// let sampled = image.grid_sample(&grid, GridMode::Linear, GridPadding::Zeros, true)?;
    /// assert_eq!(sampled.to_vec::<f32>()?, [2.5, 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn grid_sample(
        &self,
        grid: &Self,
        mode: GridMode,
        padding: GridPadding,
        align_corners: bool,
    ) -> Result<Self> {
        let (rank, device) = (self.rank(), self.device());
        let axes = rank.saturating_sub(2).max(1);
        self.expect_images(axes)?;
        self.expect(if mode == GridMode::Nearest {
            DTypes::Numbers
        } else {
            DTypes::Floats
        })?;
        grid.expect(DTypes::Floats)?;
        self.expect_same_device(grid)?;
        if grid.rank() != rank
            || grid.size_at(rank - 1) != axes
            || grid.layout.shape()[0] != self.layout.shape()[0]
        {
            let rule =
                "the grid needs the same rank and batch, and a coordinate for each spatial axis";
            return Err(shape_mismatch(self.shape(), grid.shape(), rule));
        }

        let plane: usize = (2..rank).map(|axis| self.size_at(axis)).product();
        let index = if i32::try_from(plane).is_ok() {
            DType::I32
        } else {
            DType::I64
        };
        let wide = grid.dtype().compute_dtype();
        let points = grid.to_dtype(wide)?.merged(1..rank - 1)?.t()?;
        let mut positions = Self::zeros([1, 1, 1], index, device)?;
        let mut weights = Self::ones([1, 1, 1], wide, device)?;
        for axis in 0..axes {
            let size = self.size_at(2 + axis);
            let sampler = Sampler {
                size,
                mode,
                padding,
                align_corners,
            };
            let (own, shares) = sampler.taps(&points.narrow(1, axes - 1 - axis, 1)?, index)?;
            // Each tap so far pairs with each tap of this axis.
            positions = positions
                .mul(size as i64)?
                .unsqueeze(2)?
                .add(own.unsqueeze(1)?)?
                .merged(1..3)?;
            weights = weights
                .unsqueeze(2)?
                .mul(shares.unsqueeze(1)?)?
                .merged(1..3)?;
        }

        let (images, taps) = (&self.dims()[..2], &positions.dims()[1..]);
        let spread = [images, &[taps.iter().product()]].concat();
        let spread = positions.merged(1..3)?.unsqueeze(1)?.expanded(&spread)?;
        let values = self.merged(2..rank)?.gather(2, &spread)?;
        let weights = weights
            .unsqueeze(1)?
            .to_dtype(self.dtype().compute_dtype())?;
        let sums = values
            .reshaped(&[images, taps].concat())?
            .weighted_sum(2, &weights)?;
        sums.to_dtype(self.dtype())?
            .reshaped(&[images, &grid.dims()[1..rank - 1]].concat())
    }
}
