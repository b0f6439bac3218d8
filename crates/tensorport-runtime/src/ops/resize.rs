//! Resampling an axis: each output is a weighted sum of a few inputs, which are its taps.

use super::creation::{float_table, table};
use super::map_reduce;
use crate::size::resized;
use crate::tensor::DTypes;
use crate::{Axis, Error, ReduceOp, Result, Scalar, Tensor};

/// How [`Tensor::resize`] finds a value between samples.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Filter {
    /// The sample that the position rounds to. It takes any dtype.
    Nearest(Rounding),
    /// Linear interpolation.
    Linear,
    /// Keys' cubic convolution.
    Cubic {
        /// Its coefficient: -0.75 in PyTorch, and -0.5 in Pillow and TensorFlow.
        a: f64,
    },
}

/// Which way a position between two samples goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// To the one before it.
    Floor,
    /// To the one after it.
    Ceil,
    /// To the nearer, and from halfway to the one before.
    HalfDown,
    /// To the nearer, and from halfway to the one after.
    HalfUp,
}

/// Where output `i` lies in the input, as in ONNX's `coordinate_transformation_mode`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Coordinates {
    /// `(i + 0.5) / scale - 0.5`, which keeps the image's edges in place.
    HalfPixel,
    /// The same, but the centre stays in place if the new size is not exactly `scale` times the old.
    HalfPixelSymmetric,
    /// `(i + 0.5) / scale`, which TensorFlow uses for the nearest sample.
    HalfPixelUnshifted,
    /// `i / scale`.
    Asymmetric,
    /// The first and the last samples stay in place.
    AlignCorners,
    /// The outputs span a part of the input, in which 0 is the first sample and 1 the last.
    Crop {
        /// Where the first output lies.
        start: f64,
        /// Where the last output lies.
        end: f64,
        /// The value of outputs that lie outside the input.
        fill: f64,
    },
}

/// The settings of [`Tensor::resize`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResizeOptions {
    filter: Filter,
    coordinates: Coordinates,
    scale: Option<f64>,
    antialias: bool,
    exclude_outside: bool,
}

impl ResizeOptions {
    /// This filter, at these coordinates.
    pub fn new(filter: Filter, coordinates: Coordinates) -> Self {
        Self {
            filter,
            coordinates,
            scale: None,
            antialias: false,
            exclude_outside: false,
        }
    }

    /// The scale in the coordinates, which is otherwise the new size over the old.
    pub fn scale(self, scale: f64) -> Self {
        Self {
            scale: Some(scale),
            ..self
        }
    }

    /// Whether shrinking widens the filter, so that every sample counts.
    pub fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// Whether taps beyond the edge are left out, rather than read as the edge.
    pub fn exclude_outside(self, exclude_outside: bool) -> Self {
        Self {
            exclude_outside,
            ..self
        }
    }

    /// Where `output` lies in the input, on an axis that goes from `from` samples to `to`.
    fn position(&self, from: usize, to: usize, scale: f64, output: usize) -> f64 {
        let (from, to, output) = (from as f64, to as f64, output as f64);
        // Other libraries scale in f32, whose rounding can pick the neighbour of the exact sample.
        let rounded = |value: f64| match self.filter {
            Filter::Nearest(_) => f64::from(value as f32),
            _ => value,
        };
        let unscaled = |at: f64| rounded(at / rounded(scale));
        rounded(match self.coordinates {
            Coordinates::HalfPixel => unscaled(output + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => {
                (from - to / scale) / 2.0 + unscaled(output + 0.5) - 0.5
            }
            Coordinates::HalfPixelUnshifted => unscaled(output + 0.5),
            Coordinates::Asymmetric => unscaled(output),
            Coordinates::AlignCorners => output * (from - 1.0) / (to - 1.0).max(1.0),
            Coordinates::Crop { start, end, .. } => {
                let along = if to > 1.0 { output / (to - 1.0) } else { 0.5 };
                (start * (1.0 - along) + end * along) * (from - 1.0)
            }
        })
    }
}

impl Rounding {
    fn apply(self, position: f64) -> f64 {
        match self {
            Self::Floor => position.floor(),
            Self::Ceil => position.ceil(),
            Self::HalfDown => (position - 0.5).ceil(),
            Self::HalfUp => (position + 0.5).floor(),
        }
    }
}

fn cubic(a: f64, distance: f64) -> f64 {
    match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
        _ => 0.0,
    }
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// Resamples `axis` to `size` elements, in any of the ways that ONNX's `Resize` has.
    /// [`interpolate`](Self::interpolate) has PyTorch's modes, for all of an image's axes at once.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[0f32, 2.], [2], &device)?;
    /// let options = ResizeOptions::new(Filter::Linear, Coordinates::Asymmetric);
    /// assert_eq!(x.resize(0, 4, &options)?.to_vec::<f32>()?, [0., 1., 2., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn resize(&self, axis: impl Axis, size: usize, options: &ResizeOptions) -> Result<Self> {
        let axis = self.axis("resize", axis)?;
        if !matches!(options.filter, Filter::Nearest(_)) {
            self.expect("resize", DTypes::Floats)?;
        }
        if options
            .scale
            .is_some_and(|scale| scale <= 0.0 || !scale.is_finite())
        {
            return Err(Error::invalid_argument(
                "resize",
                "the scale must be a positive number",
            ));
        }
        if size == 0 {
            return self.narrow(axis, 0, 0);
        } else if self.size_at(axis) == 0 {
            return Err(Error::invalid_shape(
                "resize",
                self.shape(),
                format!("axis {axis} is empty"),
            ));
        }
        self.filtered(axis, size, options)?.to_dtype(self.dtype())
    }

    /// Halves come back in f32 when they are blended, so that several axes round them only once.
    pub(super) fn filtered(&self, axis: usize, to: usize, options: &ResizeOptions) -> Result<Self> {
        let from = self.size_at(axis);
        let scale = options.scale.unwrap_or(to as f64 / from as f64);
        let position = |output| options.position(from, to, scale, output);
        let is_inside = |at: f64| (0.0..=(from - 1) as f64).contains(&at);
        let crops = matches!(options.coordinates, Coordinates::Crop { .. });
        if from == to && scale == 1.0 && !crops {
            return Ok(self.clone());
        }
        let blended = |radius: f64, kernel: &dyn Fn(f64) -> f64| {
            let shrink = if options.antialias {
                scale.min(1.0)
            } else {
                1.0
            };
            let reach = (radius / shrink).ceil();
            let (positions, weights) =
                self.taps(axis, to, (2.0 * reach) as usize, &|output, tap| {
                    let at = position(output);
                    let sample = at.floor() - reach + 1.0 + tap as f64;
                    let counts = !options.exclude_outside || is_inside(sample);
                    let weight = if counts {
                        kernel((sample - at).abs() * shrink)
                    } else {
                        0.0
                    };
                    (sample as usize, weight)
                })?;
            let weights = match shrink < 1.0 || options.exclude_outside {
                true => weights.div(weights.sum_keepdim(0)?)?,
                false => weights,
            };
            self.index_select(axis, &positions)?
                .weighted_sum(axis, &weights)
        };
        let result = match options.filter {
            Filter::Nearest(rounding) => self.picked(axis, to, &|output| {
                rounding.apply(position(output)) as usize
            }),
            Filter::Linear => blended(1.0, &|distance| (1.0 - distance).max(0.0)),
            Filter::Cubic { a } => blended(2.0, &|distance| cubic(a, distance)),
        }?;
        let Coordinates::Crop { fill, .. } = options.coordinates else {
            return Ok(result);
        };
        let upright = resized(&vec![1; self.rank()], axis, to);
        let outside = table(&upright, self.device(), |output| {
            !is_inside(position(output))
        })?;
        result.masked_fill(&outside, Scalar::from(fill).cast(result.dtype()))
    }

    /// The sample of `axis` that each of `to` outputs names, or the last if that is beyond it.
    pub(super) fn picked(
        &self,
        axis: usize,
        to: usize,
        sample: &dyn Fn(usize) -> usize,
    ) -> Result<Self> {
        let last = self.size_at(axis) - 1;
        let positions = table(&[to], self.device(), |output| {
            sample(output).min(last) as i64
        })?;
        self.index_select(axis, &positions)
    }

    /// The positions `[width, to]` on `axis` that `tap(output, number)` gives, and its weights,
    /// which broadcast over the later axes.
    pub(super) fn taps(
        &self,
        axis: usize,
        to: usize,
        width: usize,
        tap: &dyn Fn(usize, usize) -> (usize, f64),
    ) -> Result<(Self, Self)> {
        let (last, device) = (self.size_at(axis) - 1, self.device());
        let tap = |at: usize| tap(at % to, at / to);
        let shape = [&[width, to], &vec![1; self.rank() - axis - 1][..]].concat();
        Ok((
            table(&[width, to], device, |at| tap(at).0.min(last) as i64)?,
            float_table(&shape, self.dtype(), device, |at| tap(at).1)?,
        ))
    }

    /// The sum over `axis` of these taps times `weights`, in the weights' dtype.
    pub(super) fn weighted_sum(&self, axis: usize, weights: &Self) -> Result<Self> {
        // A tap of no weight must not bring in a neighbour's NaN.
        let args = [self.into(), weights.into()];
        map_reduce(ReduceOp::Sum, &[axis], &args, weights.dtype(), |x| {
            x[1].ne(0).select(x[0] * x[1], 0)
        })?
        .squeeze(axis)
    }
}
