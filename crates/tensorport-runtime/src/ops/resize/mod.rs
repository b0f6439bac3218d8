//! Resampling an axis: each output is a weighted sum of a few inputs, which are its taps.

mod options;

pub use options::{Coordinates, Filter, ResizeOptions, Rounding};

use super::creation::{float_table, table};
use super::{map, map_reduce};
use crate::formula::Expr;
use crate::op_error::{invalid_argument, invalid_shape};
use crate::size::{resized, spliced};
use crate::tensor::DTypes;
use crate::{Axis, ReduceOp, Result, Scalar, Tensor};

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
        let axis = self.axis(axis)?;
        if !matches!(options.filter, Filter::Nearest(_)) {
            self.expect(DTypes::Floats)?;
        }
        if options
            .scale
            .is_some_and(|scale| scale <= 0.0 || !scale.is_finite())
        {
            return Err(invalid_argument("the scale must be a positive number"));
        }
        if size == 0 {
            return self.narrow(axis, 0, 0);
        } else if self.size_at(axis) == 0 {
            return Err(invalid_shape(self.shape(), format!("axis {axis} is empty")));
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
        let from = self.size_at(axis);
        let sample = |output| sample(output).min(from - 1);
        let positions = table(&[to], self.device(), |output| sample(output) as i64)?;
        let repeats = to / from;
        if to.is_multiple_of(from) && (0..to).all(|output| sample(output) == output / repeats) {
            // A copy is several times faster than a gather.
            let dims = spliced(&self.dims(), axis + 1..axis + 1, &[repeats.into()]);
            return self
                .unsqueeze(axis + 1)?
                .expanded(&dims)?
                .merged(axis..axis + 2);
        }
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
        fn term<'a>(tap: Expr<'a>, weight: Expr<'a>) -> Expr<'a> {
            weight.ne(0).select(tap * weight, 0)
        }
        let dtype = weights.dtype();
        if self.size_at(axis) != 2 {
            let args = [self.into(), weights.into()];
            return map_reduce(ReduceOp::Sum, &[axis], &args, dtype, |x| term(x[0], x[1]))?
                .squeeze(axis);
        }
        // Two terms are too few to pay for a reduction.
        let (taps, weights) = (
            self.unbind(axis)?,
            weights.unbind(axis as isize - self.rank() as isize)?,
        );
        let args = [&taps[0], &weights[0], &taps[1], &weights[1]].map(Into::into);
        map(&args, dtype, |x| term(x[0], x[1]) + term(x[2], x[3]))
    }
}
