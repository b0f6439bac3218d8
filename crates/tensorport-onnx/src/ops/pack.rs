//! Packing small codes into words: codes are the digits of a group, whose bits are those of words.

use super::common::wrong_shape;
use crate::node::Node;
use crate::op::{Op, one};
use tensorport_runtime::{DType, Result, Tensor};

pub(super) const OPS: &[Op] = &[one("Pack", pack), one("Unpack", unpack)];

/// Numbers of `digits` digits in base `radix`, the lowest digit first.
#[derive(Clone, Copy)]
struct Base {
    radix: i64,
    digits: usize,
}

impl Base {
    fn binary(digits: usize) -> Self {
        Self { radix: 2, digits }
    }

    /// The node's groups, as codes and as bits.
    fn of_groups(node: &Node) -> Result<[Self; 2]> {
        let setting = |name| node.optional_attribute::<i64>(name);
        let (radix, digits) =
            match (setting("bits")?, setting("radix")?, setting("group_size")?) {
                (Some(bits @ 1..=8), None, None) => (1i64 << bits, 1),
                (None, Some(radix @ 2..=256), Some(digits @ 1..64)) => (radix, digits as u32),
                _ => return Err(node.invalid(
                    "it needs `bits` from 1 to 8, or else `radix` from 2 to 256 and `group_size`",
                )),
            };
        let count = radix
            .checked_pow(digits)
            .ok_or_else(|| node.invalid("a group must fit in an i64"))?;
        Ok([
            Self {
                radix,
                digits: digits as usize,
            },
            Self::binary((count - 1).ilog2() as usize + 1),
        ])
    }

    fn place_values(self, like: &Tensor) -> Result<Tensor> {
        let values = Vec::from_iter((0..self.digits as u32).map(|place| self.radix.pow(place)));
        Tensor::from_slice(&values, [self.digits], like.device())
    }

    /// The numbers that the digits on the last axis spell. The last number's missing digits are 0.
    fn join(self, digits: &Tensor) -> Result<Tensor> {
        let (mut dims, count) = (digits.dims(), digits.size(-1)?);
        let whole = digits.pad(&[(0, count.next_multiple_of(self.digits) - count)], 0)?;
        dims.pop();
        dims.extend([count.div_ceil(self.digits).into(), self.digits.into()]);
        whole
            .reshape_symbolic(&dims)?
            .mul(self.place_values(digits)?)?
            .sum(-1)
    }

    /// The digits of the numbers on the last axis.
    fn split(self, numbers: &Tensor) -> Result<Tensor> {
        numbers
            .unsqueeze(-1)?
            .div(self.place_values(numbers)?)?
            .fmod(self.radix)?
            .flatten(-2, -1)
    }
}

fn words(node: &Node, dtype: DType) -> Result<Base> {
    match dtype {
        DType::U8 | DType::U32 => Ok(Base::binary(dtype.bytes_for(8))),
        _ => Err(node.invalid(format!("words are u8 or u32, not {dtype}"))),
    }
}

fn pack(node: &Node) -> Result<Tensor> {
    let ([codes, bits], axis) = (Base::of_groups(node)?, node.attribute_or("axis", -1i64)?);
    let dtype = node.attribute_or("output_type", DType::U8)?;
    let groups = codes.join(&node.tensor(0)?.movedim(axis, -1)?.to_dtype(DType::I64)?)?;
    words(node, dtype)?
        .join(&bits.split(&groups)?)?
        .to_dtype(dtype)?
        .movedim(-1, axis)
}

fn unpack(node: &Node) -> Result<Tensor> {
    let ([codes, bits], axis) = (Base::of_groups(node)?, node.attribute_or("axis", -1i64)?);
    let (x, count) = (node.tensor(0)?.movedim(axis, -1)?, node.int(1)?);
    let words = words(node, x.dtype())?;
    let used = usize::try_from(count)
        .ok()
        .and_then(|it| it.div_ceil(codes.digits).checked_mul(bits.digits));
    let length = x.size(-1)?;
    let Some(used) = used.filter(|it| it.div_ceil(words.digits) == length) else {
        return Err(wrong_shape(
            &node.tensor(0)?,
            format!("it does not hold exactly {count} codes"),
        ));
    };
    let groups = bits.join(&words.split(&x.to_dtype(DType::I64)?)?.narrow(-1, 0, used)?)?;
    codes
        .split(&groups)?
        .narrow(-1, 0, count as usize)?
        .to_dtype(DType::U8)?
        .movedim(-1, axis)
}
