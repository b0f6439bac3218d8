//! Seeded random tensors. The bits come from Threefry-2x32, written as a map, so every plugin has
//! it and gives the same ones.

use super::generate;
use crate::args::{Arg, fit_scalar};
use crate::formula::{Args, Expr, Formula};
use crate::lower::Lowering;
use crate::op_error::invalid_argument;
use crate::size::to_dims;
use crate::tensor::{DTypes, current_recorder, is_recording};
use crate::trace::Tracer;
use crate::{DType, Device, Dim, Generator, Result, Scalar, Tensor};
use std::f64::consts::{PI, TAU};

#[tensorport_macros::tensor_ops]
impl Generator {
    /// Floats that are uniform in `0.0..1.0`.
    pub fn rand(
        &self,
        shape: impl AsRef<[usize]>,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.rand_symbolic(&to_dims(shape.as_ref()), dtype, device)
    }

    /// [`rand`](Self::rand), with dims that may have symbols.
    pub fn rand_symbolic(&self, dims: &[Dim], dtype: DType, device: &Device) -> Result<Tensor> {
        DTypes::Floats.check(dtype)?;
        self.draw(dims, dtype, device, &[], |x| {
            let [high, low] = threefry(x);
            // No more bits than the dtype holds, so that rounding cannot give 1.
            match x.result_dtype() {
                DType::F64 => {
                    fraction(high, 32, DType::F64) + fraction(low, 21, DType::F64) * 0.5f64.powi(32)
                }
                DType::F16 => fraction(high, 11, DType::F32),
                DType::BF16 => fraction(high, 8, DType::F32),
                _ => fraction(high, 24, DType::F32),
            }
        })
    }

    /// Floats from the standard normal distribution.
    pub fn randn(
        &self,
        shape: impl AsRef<[usize]>,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.randn_symbolic(&to_dims(shape.as_ref()), dtype, device)
    }

    /// [`randn`](Self::randn), with dims that may have symbols.
    pub fn randn_symbolic(&self, dims: &[Dim], dtype: DType, device: &Device) -> Result<Tensor> {
        DTypes::Floats.check(dtype)?;
        self.draw(dims, dtype, device, &[], |x| {
            let dtype = x.result_dtype().compute_dtype();
            let bits = if dtype == DType::F64 { 32 } else { 24 };
            let [radius, angle] = threefry(x).map(|word| fraction(word, bits, dtype));
            // Box–Muller. Graphics drivers promise an accurate cosine only between -π and π.
            ((-radius).log1p() * -2.0).sqrt() * (angle * TAU - PI).cos()
        })
    }

    /// Whole numbers that are uniform in `low..high`, all of which `dtype` must hold exactly.
    pub fn randint(
        &self,
        low: i64,
        high: i64,
        shape: impl AsRef<[usize]>,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        if low >= high {
            return Err(invalid_argument(format!("{low}..{high} is empty")));
        }
        for end in [low, high - 1] {
            fit_scalar(end.into(), dtype)?;
            // Where a float holds both a number and its neighbour, it holds all that are smaller.
            let is_held = |number: i64| Scalar::from(number).cast(dtype).get::<i64>() == number;
            if dtype.is_float() && !(is_held(end) && is_held(end - end.signum())) {
                let reason = format!("{dtype} cannot hold every whole number in {low}..{high}");
                return Err(invalid_argument(reason));
            }
        }
        let range = high.abs_diff(low);
        let formula: Formula = match range >> 32 {
            // The top of a 96-bit product, which spares the devices that emulate u64 a division.
            0 => |x| {
                let [high, low] = threefry(x).map(|word| word.cast(DType::U64) * x[3]);
                ((high + (low >> 32)) >> 32).cast(DType::I64) + x[2]
            },
            _ => |x| {
                let [high, low] = threefry(x).map(|word| word.cast(DType::U64));
                (((high << 32) | low) % x[3]).cast(DType::I64) + x[2]
            },
        };
        self.draw(
            &to_dims(shape.as_ref()),
            dtype,
            device,
            &[Arg::Scalar(low.into()), Arg::Scalar(range.into())],
            formula,
        )
    }

    /// Runs a formula whose arguments are the two words of a fresh key, and then `more`.
    fn draw(
        &self,
        dims: &[Dim],
        dtype: DType,
        device: &Device,
        more: &[Arg<'_>],
        formula: Formula,
    ) -> Result<Tensor> {
        let run =
            |key: [Arg<'_>; 2]| generate(dims, dtype, device, &[&key, more].concat(), formula);
        if !is_recording() {
            return run(self.next_key().map(|word| Arg::Scalar(word.into())));
        }
        let key = self.key(device)?;
        run([(&key.select(0, 0)?).into(), (&key.select(0, 1)?).into()])
    }

    /// The next key as a tensor. In a plan, it is drawn anew at each call.
    pub(crate) fn key(&self, device: &Device) -> Result<Tensor> {
        match (current_recorder::<Tracer>(), current_recorder::<Lowering>()) {
            (Some(tracer), _) => tracer.random_key(self, device),
            (_, Some(lowering)) => lowering.random_key(self, device),
            _ => Tensor::from_slice(&self.next_key(), [2], device),
        }
    }
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// [`Generator::rand`], from the [device's generator](Device::manual_seed).
    pub fn rand(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Self> {
        device.generator().rand(shape, dtype, device)
    }

    /// [`Generator::randn`], from the [device's generator](Device::manual_seed).
    pub fn randn(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Self> {
        device.generator().randn(shape, dtype, device)
    }

    /// [`Generator::randint`], from the [device's generator](Device::manual_seed).
    pub fn randint(
        low: i64,
        high: i64,
        shape: impl AsRef<[usize]>,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        device.generator().randint(low, high, shape, dtype, device)
    }
}

/// The top `bits` of a word, as a fraction of 1.
fn fraction(word: Expr<'_>, bits: u32, dtype: DType) -> Expr<'_> {
    (word >> (32 - bits)).cast(dtype) * 0.5f64.powi(bits as i32)
}

/// Twenty rounds of Threefry-2x32, keyed by the first two arguments, on the element's position.
fn threefry<'a>(x: &Args<'a>) -> [Expr<'a>; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let key = [x[0], x[1], x[0] ^ x[1] ^ 0x1BD1_1BDA];
    let position = x.position();
    let mut left = position.cast(DType::U32) + key[0];
    let mut right = if position.dtype == DType::U32 {
        key[1]
    } else {
        (position >> 32).cast(DType::U32) + key[1]
    };
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            left = left + right;
            right = ((right << rotation) | (right >> (32 - rotation))) ^ left;
        }
        left = left + key[group % 3];
        right = right + key[(group + 1) % 3] + group as u32;
    }
    [left, right]
}
