//! How each dtype is stored in candle, and bytes on their way in and out.

use crate::support::has_f64;
use candle_core::{DType as CandleDType, Device, Result, Tensor, WithDType};
use half::{bf16, f16};
use std::hint::black_box;
use tensorport_core::DType;

/// The candle dtype whose low bits hold an element of `dtype`.
///
/// candle's i16 and i32 have no GPU kernels, and going without them everywhere means that the
/// CPU's tests cover what a GPU is asked to do.
pub(crate) fn carrier(dtype: DType, device: &Device) -> CandleDType {
    match (dtype, dtype.bytes_for(1)) {
        (DType::F16, _) => CandleDType::F16,
        (DType::BF16, _) => CandleDType::BF16,
        (DType::F32, _) => CandleDType::F32,
        (DType::F64, _) if has_f64(device) => CandleDType::F64,
        (_, 1) => CandleDType::U8,
        (_, 2 | 4) => CandleDType::U32,
        _ => CandleDType::I64,
    }
}

/// Asks the allocator first, because candle aborts the process when it is refused.
pub(crate) fn host_has_room(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let has_room = trial.try_reserve_exact(bytes).is_ok();
    // An allocation that nothing sees may be optimised into a success.
    black_box(&trial);
    has_room
}

fn is_widened(dtype: DType) -> bool {
    matches!(dtype, DType::U16 | DType::I16)
}

/// Elements of `dtype` as a flat tensor of its carrier.
pub(crate) fn upload(bytes: &[u8], dtype: DType, device: &Device) -> Result<Tensor> {
    let count = bytes.len() / dtype.bytes_for(1);
    if is_widened(dtype) {
        let words = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&pair| u32::from(u16::from_ne_bytes(pair)));
        return Tensor::from_vec(words.collect(), count, device);
    }
    Tensor::from_raw_buffer(bytes, carrier(dtype, device), &[count], device)
}

/// The reverse of [`upload`].
pub(crate) fn download(flat: &Tensor, dtype: DType, bytes: &mut [u8]) -> Result<()> {
    if !is_widened(dtype) {
        return copy_bytes(flat, bytes);
    }
    for (pair, word) in bytes
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(to_host::<u32>(flat)?)
    {
        *pair = (word as u16).to_ne_bytes();
    }
    Ok(())
}

/// Fills `bytes` with a flat tensor's elements as candle has them.
pub(crate) fn copy_bytes(flat: &Tensor, bytes: &mut [u8]) -> Result<()> {
    fn copy<T: WithDType + bytemuck::NoUninit>(flat: &Tensor, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(bytemuck::cast_slice(&to_host::<T>(flat)?));
        Ok(())
    }
    match flat.dtype() {
        CandleDType::U8 => copy::<u8>(flat, bytes),
        CandleDType::U32 => copy::<u32>(flat, bytes),
        CandleDType::I16 => copy::<i16>(flat, bytes),
        CandleDType::I32 => copy::<i32>(flat, bytes),
        CandleDType::I64 => copy::<i64>(flat, bytes),
        CandleDType::F16 => copy::<f16>(flat, bytes),
        CandleDType::BF16 => copy::<bf16>(flat, bytes),
        CandleDType::F32 => copy::<f32>(flat, bytes),
        CandleDType::F64 => copy::<f64>(flat, bytes),
        other => Err(candle_core::Error::UnsupportedDTypeForOp(other, "download")),
    }
}

fn to_host<T: WithDType>(flat: &Tensor) -> Result<Vec<T>> {
    // From a GPU candle fetches all of a view's storage, so the view gets its own first.
    if flat.device().is_cpu() {
        flat.to_vec1()
    } else {
        flat.force_contiguous()?.to_vec1()
    }
}
