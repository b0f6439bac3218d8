//! f16 and bf16, which are bits in memory and f32 in between.

use super::{Bits, call, is_wgsl, pair, target};
use crate::Language;
use cubecl::prelude::*;
use tensorport_core::DType;

/// What turns an f16's exponent into an f32's.
const REBIAS: u32 = (127 - 15) << 23;
/// The bits, as f32, of the smallest normal f16.
const LEAST_NORMAL: u32 = REBIAS + (1 << 23);
/// The bits, as f32, of the least value that rounds to an infinite f16.
const OVERFLOW: u32 = 0x477f_f000;
const INFINITY: u32 = 0x7f80_0000;

#[cube]
pub(super) fn widen(bits: u32, #[comptime] dtype: DType) -> f32 {
    if comptime![dtype == DType::BF16] {
        f32::reinterpret(bits << 16u32)
    } else if is_wgsl().comptime() {
        let size = bits & 0x7fffu32;
        let normal = (size << 13u32) + select(size >= 0x7c00u32, 2 * REBIAS, REBIAS);
        let tiny = u32::reinterpret(f32::cast_from(size) * comptime![2f32.powi(-24)]);
        f32::reinterpret(select(size < 0x400u32, tiny, normal) | ((bits & 0x8000u32) << 16u32))
    } else {
        call::<u32, f32>("widen_f16", bits)
    }
}

/// Rounds to the nearest, and a tie to even.
#[cube]
pub(super) fn narrow(value: f32, #[comptime] dtype: DType) -> u32 {
    let device = target().comptime();
    match comptime![(dtype, device.language)] {
        (DType::BF16, Language::Cuda) => call::<f32, u32>("narrow_bf16", value),
        (DType::BF16, _) => bf16_from_bits(u32::reinterpret(value)),
        (_, Language::Wgsl) => f16_from_bits(u32::reinterpret(value)),
        _ => call::<f32, u32>("narrow_f16", value),
    }
}

/// Two f32 as the halves of a word.
#[cube]
pub(super) fn narrow_two(first: Bits, second: Bits, #[comptime] dtype: DType) -> u32 {
    let device = target().comptime();
    if device.language == Language::Cuda {
        let name = comptime![if dtype == DType::BF16 {
            "narrow_two_bf16"
        } else {
            "narrow_two_f16"
        }];
        call::<u64, u32>(
            name,
            pair::join(Bits {
                low: first.low,
                high: second.low,
            }),
        )
    } else {
        let high = narrow(f32::reinterpret(second.low), dtype);
        narrow(f32::reinterpret(first.low), dtype) | (high << 16u32)
    }
}

#[cube]
fn drop_bits(bits: u32, #[comptime] count: u32) -> u32 {
    (bits + comptime![(1u32 << (count - 1)) - 1] + ((bits >> count) & 1u32)) >> count
}

#[cube]
fn bf16_from_bits(bits: u32) -> u32 {
    select(
        (bits & 0x7fff_ffffu32) > INFINITY,
        0x7fc0u32,
        drop_bits(bits, 16u32),
    )
}

#[cube]
fn f16_from_bits(bits: u32) -> u32 {
    let size = bits & 0x7fff_ffffu32;
    let normal = drop_bits(size - REBIAS, 13u32);
    let scaled = f32::reinterpret(size.min(LEAST_NORMAL)) * 16_777_216.0f32;
    let finite = select(size < LEAST_NORMAL, u32::cast_from(scaled.round()), normal);
    let beyond = select(size > INFINITY, 0x7e00u32, 0x7c00u32);
    select(size >= OVERFLOW, beyond, finite) | ((bits >> 16u32) & 0x8000u32)
}
