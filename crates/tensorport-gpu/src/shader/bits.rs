//! One representation for a value of any dtype, in any language.

use cubecl::prelude::*;
use tensorport_core::DType;

pub(crate) const SIGN: u32 = 0x8000_0000;
pub(crate) const ONES: u32 = u32::MAX;

/// A value whose dtype is known while compiling. The device's compiler removes what is unused.
///
/// A float is its bits, a half's among them. A narrow integer is extended to a word, by its sign
/// if it has one. `high` is 0 unless the dtype has 64 bits.
#[derive(CubeType, CubeTypeMut, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(crate) struct Bits {
    pub low: u32,
    pub high: u32,
}

impl DerefExpand for BitsExpand {
    type Target = Self;

    fn __expand_deref_method(&self, scope: &Scope) -> Self {
        let [low, high] = [self.low, self.high].map(|word| word.__expand_deref_method(scope));
        Self { low, high }
    }
}

/// Whether a dtype takes both words.
pub(crate) fn is_pair(dtype: DType) -> bool {
    dtype.bytes_for(1) == 8
}

#[cube]
pub(crate) fn word(low: u32) -> Bits {
    Bits { low, high: 0u32 }
}

#[cube]
pub(crate) fn truth(condition: bool) -> Bits {
    word(select(condition, 1u32, 0u32))
}

#[cube]
pub(crate) fn choose(condition: bool, then: Bits, otherwise: Bits) -> Bits {
    Bits {
        low: select(condition, then.low, otherwise.low),
        high: select(condition, then.high, otherwise.high),
    }
}

/// The words of a value that is known while compiling.
pub(crate) fn words_of(value: tensorport_core::Scalar) -> [u32; 2] {
    match value.dtype() {
        DType::I8 | DType::I16 => [value.get::<i32>() as u32, 0],
        _ => [value.to_bits() as u32, (value.to_bits() >> 32) as u32],
    }
}

#[cube]
pub(crate) fn constant(#[comptime] value: tensorport_core::Scalar) -> Bits {
    let words = comptime![words_of(value)];
    Bits {
        low: comptime![words[0]],
        high: comptime![words[1]],
    }
}

/// Shifts right, keeping the sign, by less than 32.
#[cube]
pub(crate) fn shift_signed(bits: u32, count: u32) -> u32 {
    u32::reinterpret(i32::reinterpret(bits) >> i32::cast_from(count))
}

/// The value whose bits are the low ones of `bits`, for a dtype of 32 bits at most.
#[cube]
pub(crate) fn wrap(bits: u32, #[comptime] dtype: DType) -> Bits {
    let spare = comptime![32 - 8 * dtype.bytes_for(1) as u32];
    if comptime![spare == 0] {
        word(bits)
    } else if comptime![dtype.is_integer() && dtype.is_signed()] {
        word(shift_signed(bits << spare, spare))
    } else {
        word(bits & comptime![ONES >> spare])
    }
}

/// `count` copies of a value.
#[cube]
pub(crate) fn repeated(value: Bits, #[comptime] count: usize) -> Sequence<Bits> {
    let mut values = Sequence::<Bits>::new();
    #[unroll]
    for _copy in 0..count {
        values.push(value);
    }
    values
}
