//! Weights of 2, 4 or 8 bits, with a scale for each block of a row, that multiply floats.

use super::affine::Quantized;
use crate::ops::view::resolve_axis;
use crate::value::invalid;
use tensorport_runtime::{BlockFormat, DType, QuantizedTensor, Result, Tensor, f16};

/// The weights in a block of Q4_0, Q4_1 or Q8_0.
const RUN: usize = 32;

/// The operands of [`Tensor::weight_only_linear`].
#[derive(Clone)]
pub(super) struct Blocks {
    /// `[n, blocks, bytes]`.
    pub codes: Tensor,
    pub bits: usize,
    /// With none, the middle code stands for 0.
    pub zeros: Option<Tensor>,
    /// `[n, blocks]`.
    pub scales: Tensor,
}

impl Blocks {
    /// A matrix of codes of so many bits, whose axis `inner` is summed over. There is none if its
    /// scales lie another way.
    pub fn of(weight: &Quantized, bits: usize, inner: usize) -> Result<Option<Self>> {
        let Quantized { codes, affine } = weight;
        let (k, n) = (codes.size(inner)?, codes.size(1 - inner)?);
        let is_blocked = affine.block > 0 && resolve_axis(affine.axis, 2)? == inner;
        if k == 0 || bits > 8 || !(is_blocked || weight.has_bytes_along(Some(1 - inner))) {
            return Ok(None);
        }
        let block = if is_blocked && affine.block < k {
            affine.block
        } else {
            k.next_multiple_of(8 / bits)
        };
        let (blocks, bits) = (
            k.div_ceil(block),
            if block.is_multiple_of(8 / bits) {
                bits
            } else {
                8
            },
        );
        let rows = |it: &Tensor| match it.rank() {
            2 => it.movedim(inner, 1)?.contiguous(),
            _ => it.reshape([-1, 1]),
        };
        // Signed codes and their zero points move up alike, and wrap around as bytes.
        let unsigned = |it: &Tensor| match it.dtype() {
            DType::I8 => it.bitcast(DType::U8)?.add(1 << (bits - 1)),
            _ => Ok(it.clone()),
        };
        let codes = unsigned(&rows(codes)?)?.pad(&[(0, blocks * block - k)], 0)?;
        Ok(Some(Self {
            codes: pack(&codes.reshape([n, blocks, block * bits / 8, 8 / bits])?, 3)?,
            bits,
            zeros: Some(unsigned(&rows(&weight.zero()?)?)?),
            scales: rows(&affine.scale)?,
        }))
    }

    /// `x · weightsᵀ`, where the weights' rows have `k` before their padding.
    pub fn multiply(&self, x: &Tensor, k: usize) -> Result<Tensor> {
        let middle = || Tensor::full([], 1 << (self.bits - 1), DType::U8, x.device());
        let zeros = self.zeros.clone().map_or_else(middle, Ok)?;
        let len = self.codes.size(1)? * self.codes.size(2)? * 8 / self.bits;
        padded(x, k, len)?.weight_only_linear(&self.codes, self.bits, &zeros, &self.scales)
    }

    /// The same weights in a block format, if one has their codes and f16 has room for their scales.
    /// Rounding a scale to f16 loses a tenth of what that format's rounding of x does.
    pub fn to_block_format(&self) -> Result<Option<QuantizedTensor>> {
        let (n, blocks) = (self.codes.size(0)?, self.codes.size(1)?);
        let block = self.codes.size(2)? * 8 / self.bits;
        let format = match (self.bits, &self.zeros) {
            (4, None) => BlockFormat::Q4_0,
            (4, Some(_)) => BlockFormat::Q4_1,
            (8, None) => BlockFormat::Q8_0,
            _ => return Ok(None),
        };
        let scales = self.scales.to_dtype(DType::F32)?;
        if !block.is_multiple_of(RUN) || !fits_f16(&scales)? {
            return Ok(None);
        }
        let runs = [n, blocks, block / RUN];
        let bytes_of = |numbers: &Tensor| {
            let bits = numbers.to_dtype(DType::F16)?.bitcast(DType::U16)?;
            let halves = [bits.bitwise_and(0xff)?, bits.bitwise_right_shift(8)?];
            let bytes = Tensor::stack(&halves, 2)?.to_dtype(DType::U8)?;
            bytes.unsqueeze(2)?.broadcast_to([&runs[..], &[2]].concat())
        };
        let mut fields = vec![bytes_of(&scales)?];
        if let Some(zeros) = &self.zeros {
            fields.push(bytes_of(&scales.mul(zeros.to_dtype(DType::F32)?)?.neg()?)?);
        }
        fields.push(match self.bits {
            8 => self
                .codes
                .bitwise_xor(0x80)?
                .reshape([&runs[..], &[RUN]].concat())?,
            // The low nibbles hold the first half of a run.
            _ => pack(
                &unpack(&self.codes, 4)?.reshape([&runs[..], &[2, RUN / 2]].concat())?,
                3,
            )?,
        });
        QuantizedTensor::new(Tensor::cat(&fields, 3)?.flatten(1, 3)?, format).map(Some)
    }
}

/// `x`, whose rows must have `k` values, with zeros up to `len`.
pub(super) fn padded(x: &Tensor, k: usize, len: usize) -> Result<Tensor> {
    match x.size(-1)? {
        found if found == k => x.pad(&[(0, len - k)], 0),
        found => Err(invalid(format!(
            "the weight takes {k} values, but a row has {found}"
        ))),
    }
}

/// Whether each row's largest scale is 0 or a normal f16, even when a zero point multiplies it.
fn fits_f16(scales: &Tensor) -> Result<bool> {
    let largest = scales.abs()?.max(1)?;
    let (least, most) = (f16::MIN_POSITIVE.to_f32(), f16::MAX.to_f32() / 16.0);
    let is_normal = largest.clamp(least, most)?.eq(&largest)?;
    is_normal.logical_or(&largest.eq(0)?)?.all(..)?.item()
}

/// Splits each byte into its codes along the last axis, the lowest bits first.
pub(super) fn unpack(bytes: &Tensor, bits: usize) -> Result<Tensor> {
    if bits == 8 {
        return Ok(bytes.clone());
    }
    let plane = |shift: u8| {
        bytes
            .bitwise_right_shift(shift)?
            .bitwise_and((1 << bits) - 1)
    };
    let planes: Vec<_> = (0..8).step_by(bits).map(plane).collect::<Result<_>>()?;
    Tensor::stack(&planes, -1)?.flatten(-2, -1)
}

/// Joins the 1, 2 or 4 codes along `axis` into a byte, the first in its lowest bits.
fn pack(codes: &Tensor, axis: usize) -> Result<Tensor> {
    let count = codes.size(axis)?;
    (1..count).try_fold(codes.select(axis, 0)?, |bytes, at| {
        bytes.bitwise_or(
            codes
                .select(axis, at)?
                .bitwise_left_shift((at * 8 / count) as u8)?,
        )
    })
}
