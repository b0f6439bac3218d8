//! Tensors made on the device, from nothing.

use super::generate;
use crate::args::{Arg, fit_scalar};
use crate::formula::index_dtype;
use crate::op_error::{THIS_OP, invalid_argument};
use crate::size::Size;
use crate::tensor::{DTypes, host_vec};
use crate::{DType, Device, Element, Result, Scalar, Tensor};
use tensorport_core::element_count;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// A tensor whose every element is `value`.
    pub fn full(
        shape: impl AsRef<[usize]>,
        value: impl Into<Scalar>,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        fill(shape.as_ref(), value.into(), dtype, device)
    }

    /// A tensor of zeros.
    pub fn zeros(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Self> {
        Self::full(shape, 0, dtype, device)
    }

    /// A tensor of ones.
    pub fn ones(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Self> {
        Self::full(shape, 1, dtype, device)
    }

    /// `value` in this tensor's shape and dtype, on its device.
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Self> {
        fill(&self.dims(), value.into(), self.dtype(), self.device())
    }

    /// Zeros in this tensor's shape and dtype, on its device.
    pub fn zeros_like(&self) -> Result<Self> {
        self.full_like(0)
    }

    /// Ones in this tensor's shape and dtype, on its device.
    pub fn ones_like(&self) -> Result<Self> {
        self.full_like(1)
    }

    /// `start`, `start + step`, … up to `end`, which is left out. With an integer `dtype`, a value
    /// that it cannot hold is an error.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let odd = Tensor::arange(1, 8, 2, DType::I32, &device)?;
    /// assert_eq!(odd.to_vec::<i32>()?, [1, 3, 5, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn arange<T: Into<Scalar>>(
        start: T,
        end: T,
        step: T,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        DTypes::Numbers.check(dtype)?;
        let [start, end, step] = [start, end, step].map(Into::into);
        let count = arange_count(start, end, step).ok_or_else(|| {
            invalid_argument(format!("steps of {step} do not lead from {start} to {end}"))
        })?;
        let working = dtype.compute_dtype();
        if dtype.is_integer() && count > 0 {
            let last = exact(step)
                .saturating_mul((count - 1) as i128)
                .saturating_add(exact(start));
            if exact(Scalar::from(last as i64).cast(dtype)) != last {
                return Err(invalid_argument(format!("{dtype} cannot hold {last}")));
            }
        }
        // A step may be negative in an unsigned type, where it wraps to the same effect.
        let step = if dtype.is_float() {
            step
        } else {
            fit_scalar(step, DType::I64)?
        };
        let args = [
            Arg::Scalar(fit_scalar(start, working)?),
            Arg::number(step, working),
        ];
        generate(&[count], dtype, device, &args, |x| {
            x[0] + x.position().cast(x[0].dtype) * x[1]
        })
    }

    /// `steps` evenly spaced floats from `start` to `end`, both included.
    pub fn linspace(
        start: f64,
        end: f64,
        steps: usize,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        DTypes::Floats.check(dtype)?;
        let last = steps.saturating_sub(1) as f64;
        // Half a step fits the dtype even when the ends are its two extremes.
        let args = [start, end, (end / 2.0 - start / 2.0) / last.max(1.0), last];
        generate(
            &[steps],
            dtype,
            device,
            &args.map(|it| Arg::number(it, dtype.compute_dtype())),
            |x| {
                // Each half counts from its own end, so that both ends are exact.
                let at = x.position().cast(x[0].dtype);
                let (before, after) = (at + at, x[3] - at + (x[3] - at));
                before
                    .le(x[3])
                    .select(x[0] + before * x[2], x[1] - after * x[2])
            },
        )
    }

    /// The identity matrix with `size` rows.
    pub fn eye(size: usize, dtype: DType, device: &Device) -> Result<Self> {
        let period = Arg::number(
            size.saturating_add(1) as u64,
            index_dtype(size.saturating_mul(size)),
        );
        generate(&[size, size], dtype, device, &[period], |x| {
            (x.position() % x[0]).eq(0)
        })
    }

    /// `0, 1, …, count - 1`.
    pub(crate) fn iota(count: usize, dtype: DType, device: &Device) -> Result<Self> {
        generate(&[count], dtype, device, &[], |x| x.position())
    }
}

fn arange_count(start: Scalar, end: Scalar, step: Scalar) -> Option<usize> {
    if [start, end, step]
        .iter()
        .any(|value| value.dtype().is_float())
    {
        let steps = (end.get::<f64>() - start.get::<f64>()) / step.get::<f64>();
        return (steps >= 0.0 && steps.is_finite()).then(|| steps.ceil() as usize);
    }
    let distance = u128::try_from((exact(end) - exact(start)) * exact(step).signum()).ok()?;
    (exact(step) != 0).then(|| {
        distance
            .div_ceil(exact(step).unsigned_abs())
            .try_into()
            .ok()
    })?
}

fn exact(whole: Scalar) -> i128 {
    match whole.dtype() {
        dtype if dtype.is_float() => whole.get::<f64>() as i128,
        dtype if dtype.is_signed() => i128::from(whole.get::<i64>()),
        _ => i128::from(whole.get::<u64>()),
    }
}

fn fill(dims: &[impl Size], value: Scalar, dtype: DType, device: &Device) -> Result<Tensor> {
    let value = fit_scalar(value, dtype)?;
    generate(dims, dtype, device, &[Arg::Scalar(value)], |x| x.stored(0))
}

/// A tensor whose elements the host works out from their row-major positions.
pub(super) fn table<T: Element>(
    shape: &[usize],
    device: &Device,
    entry: impl Fn(usize) -> T,
) -> Result<Tensor> {
    let count = element_count(THIS_OP, shape)?;
    // The host should not fill a table that the device has no room for.
    drop(device.allocate(T::DTYPE, count)?);
    let mut entries = host_vec::<T>(count, |_| Ok(()))?;
    entries
        .iter_mut()
        .enumerate()
        .for_each(|(at, slot)| *slot = entry(at));
    Tensor::from_slice(&entries, shape, device)
}

/// A [`table`] in the dtype that the floats `dtype` are computed in.
pub(super) fn float_table(
    shape: &[usize],
    dtype: DType,
    device: &Device,
    entry: impl Fn(usize) -> f64,
) -> Result<Tensor> {
    match dtype {
        DType::F64 => table(shape, device, entry),
        _ => table(shape, device, |at| entry(at) as f32),
    }
}
