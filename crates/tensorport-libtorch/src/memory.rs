//! Buffers as flat LibTorch tensors.

use crate::TchResult;
use crate::support::has_f64;
use std::sync::{Mutex, PoisonError};
use tch::{Device, Kind, Tensor};
use tensorport_core::{DType, Layout};

/// The LibTorch dtype that holds the bits of an element of `dtype`. One that LibTorch lacks is held
/// in the signed integer of its width.
pub(crate) fn carrier(dtype: DType, device: Device) -> Kind {
    match (dtype, dtype.bytes_for(1)) {
        (DType::Bool, _) => Kind::Bool,
        (DType::U8, _) => Kind::Uint8,
        (DType::F16, _) => Kind::Half,
        (DType::BF16, _) => Kind::BFloat16,
        (DType::F32, _) => Kind::Float,
        (DType::F64, _) if has_f64(device) => Kind::Double,
        (_, 1) => Kind::Int8,
        (_, 2) => Kind::Int16,
        (_, 4) => Kind::Int,
        _ => Kind::Int64,
    }
}

/// The handle inside each of this plugin's buffers. tch's tensors are not `Sync`, so each use takes
/// a view of its own under the lock.
pub(crate) struct Memory(Mutex<Tensor>);

impl Memory {
    pub(crate) fn new(dtype: DType, len: usize, device: Device) -> TchResult<Self> {
        let len = i64::try_from(len).unwrap_or(i64::MAX);
        Ok(Self(Mutex::new(Tensor::f_empty(
            [len],
            (carrier(dtype, device), device),
        )?)))
    }

    fn view(&self, of: impl FnOnce(&Tensor) -> TchResult) -> TchResult {
        of(&self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The elements of `layout`, with size 1 on each broadcast axis. LibTorch has no negative
    /// strides, so each flipped axis is in the order in which it is stored.
    pub(crate) fn unflipped(&self, layout: &Layout) -> TchResult {
        let axes = layout.shape().iter().zip(layout.strides());
        let (shape, strides): (Vec<_>, Vec<_>) = axes
            .map(|(&size, &stride)| match stride {
                0 => (1, 1),
                _ => (size as i64, stride.abs() as i64),
            })
            .unzip();
        self.view(|flat| flat.f_as_strided(shape, strides, layout.span().start as i64))
    }

    fn bytes(&self, start: usize, len: usize) -> TchResult {
        self.view(|flat| flat.f_view_dtype(Kind::Uint8))?
            .f_narrow(0, start as i64, len as i64)
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> TchResult<()> {
        let shape = [bytes.len() as i64];
        // SAFETY: the tensor covers exactly `bytes`, is only read, and is dropped in this call,
        // after a copy that has finished reading it when it returns.
        let source =
            unsafe { Tensor::f_from_blob(bytes.as_ptr(), &shape, &[1], Kind::Uint8, Device::Cpu) };
        self.bytes(0, bytes.len())?.f_copy_(&source?)
    }

    pub(crate) fn read(&self, first_byte: usize, bytes: &mut [u8]) -> TchResult<()> {
        self.bytes(first_byte, bytes.len())?
            .f_copy_data_u8(bytes, bytes.len())
    }
}
