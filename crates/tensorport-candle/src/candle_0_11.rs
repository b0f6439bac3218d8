//! Tensors to and from those of candle 0.11.
//!
//! ```
//! use tensorport_candle::candle_0_11::{candle_core, from_candle, share_device, to_candle};
//!
//! let theirs = candle_core::Tensor::new(&[1f32, 2.0], &candle_core::Device::Cpu)?;
//! let ours = from_candle(&theirs, &share_device(theirs.device())?)?;
//! let doubled = to_candle(&ours.mul(2.0)?, theirs.device())?;
//! assert_eq!(doubled.to_vec1::<f32>()?, [2.0, 4.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Within one candle device, a contiguous tensor shares its memory with its conversion, unless it
//! is i16 or i32. tensorport never writes that memory again. candle's methods that write in place,
//! such as `slice_set`, would change both tensors. Between other devices the values are copied.

/// The release of candle that this module converts for.
pub use candle_core;

use crate::backend::CandleBackend;
use crate::hardware::Hardware;
use crate::memory;
use crate::plugin::describe;
use candle_core::DType as CandleDType;
use std::{any::Any, sync::Arc};
use tensorport_core::{Buffer, DType, DeviceName, Error, Layout, Plugin, Result};
use tensorport_runtime::{Device, Tensor};

/// The first row that matches is used, so a u8 comes back as a u8.
const DTYPES: [(DType, CandleDType); 10] = [
    (DType::U8, CandleDType::U8),
    (DType::Bool, CandleDType::U8),
    (DType::U32, CandleDType::U32),
    (DType::I16, CandleDType::I16),
    (DType::I32, CandleDType::I32),
    (DType::I64, CandleDType::I64),
    (DType::F16, CandleDType::F16),
    (DType::BF16, CandleDType::BF16),
    (DType::F32, CandleDType::F32),
    (DType::F64, CandleDType::F64),
];

/// A device that computes on an application's candle device.
///
/// For the CPU that is the one that `Device::open("candle")` gives. For a GPU it is a new instance
/// at each call, and if several threads use a CUDA device, it must come from `new_cuda_with_stream`.
///
/// ```
/// use tensorport_candle::candle_0_11::{candle_core, share_device};
/// use tensorport_runtime::Device;
///
/// assert_eq!(share_device(&candle_core::Device::Cpu)?, Device::open("candle")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn share_device(device: &candle_core::Device) -> Result<Device> {
    let (hardware, index) = Hardware::of(device);
    if hardware == Hardware::Cpu {
        return Device::open(hardware.name());
    }
    let backend = Arc::new(CandleBackend::new(device.clone()));
    Ok(Device::from_backend(
        DeviceName::new(hardware.name(), index)?,
        describe(device),
        backend,
    ))
}

/// candle's tensor as one on `device`, which may be any plugin's.
///
/// A variable is copied, since training overwrites it. The 4-, 6- and 8-bit floats are errors.
///
/// ```
/// use tensorport_candle::candle_0_11::{candle_core, from_candle};
/// use tensorport_runtime::Device;
///
/// # use tensorport_cpu as _;
/// let theirs = candle_core::Tensor::new(&[1u32, 2], &candle_core::Device::Cpu)?;
/// assert_eq!(from_candle(&theirs, &Device::open("cpu")?)?.to_vec::<u32>()?, [1, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn from_candle(tensor: &candle_core::Tensor, device: &Device) -> Result<Tensor> {
    let (count, source) = (
        tensor.elem_count(),
        CandleBackend::new(tensor.device().clone()),
    );
    let Some(&(dtype, _)) = DTYPES.iter().find(|(_, theirs)| *theirs == tensor.dtype()) else {
        let reason = format!("tensorport has no {}", tensor.dtype().as_str());
        return Err(Error::invalid_argument("from_candle", reason));
    };
    if count == 0 {
        return Tensor::from_bytes(&[], tensor.dims(), dtype, device);
    }
    let size = dtype.bytes_for(count);
    let failed = |error| source.error(error, size);
    // A broadcast can be far larger than its storage.
    if !tensor.is_contiguous() && !memory::host_has_room(size) {
        return Err(Error::out_of_memory("the host", size));
    }
    let flat = tensor.detach().reshape(count).map_err(failed)?;
    if !can_share(device, tensor.device(), dtype, tensor.dtype()) {
        let mut bytes = vec![0; size];
        memory::copy_bytes(&flat, &mut bytes).map_err(failed)?;
        return Tensor::from_bytes(&bytes, tensor.dims(), dtype, device);
    }
    let flat = if tensor.is_variable() {
        flat.force_contiguous().map_err(failed)?
    } else {
        flat
    };
    let layout = Layout::dense(tensor.dims())?;
    // SAFETY: the buffer is a flat tensor of the dtype's carrier on the backend's device, as `alloc`
    // makes, and any bits are a valid number. candle's lock orders its own writes with our reads.
    unsafe { Tensor::from_buffer(Buffer::new(dtype, count, flat), layout, device) }
}

/// A tensor on any plugin's device as one of candle's, on `device`.
///
/// A `bool` becomes a u8, as candle's masks are. i8, u16 and u64 are errors.
///
/// ```
/// use tensorport_candle::candle_0_11::{candle_core, to_candle};
/// use tensorport_runtime::{Device, Tensor};
///
/// let mask = Tensor::from_slice(&[true, false], [2], &Device::open("candle")?)?;
/// assert_eq!(to_candle(&mask, &candle_core::Device::Cpu)?.to_vec1::<u8>()?, [1, 0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn to_candle(tensor: &Tensor, device: &candle_core::Device) -> Result<candle_core::Tensor> {
    let (dtype, count) = (tensor.dtype(), tensor.numel());
    let Some(&(_, theirs)) = DTYPES.iter().find(|(ours, _)| *ours == dtype) else {
        let expected = "a dtype that candle has";
        return Err(Error::InvalidDType {
            op: "to_candle",
            dtype,
            expected,
        });
    };
    let converted = if count == 0 {
        candle_core::Tensor::zeros(tensor.shape(), theirs, device)
    } else if can_share(tensor.device(), device, dtype, theirs) {
        // A candle tensor cannot carry a late error, and reading no elements reports one.
        tensor.unsqueeze(0)?.narrow(0, 0, 0)?.to_bytes()?;
        let exported = tensor.contiguous()?.export_buffer()?;
        let flat: &candle_core::Tensor = exported.buffer().downcast()?;
        let elements = flat.narrow(0, exported.tensor().layout().offset(), count);
        elements.and_then(|elements| elements.reshape(tensor.shape()))
    } else {
        candle_core::Tensor::from_raw_buffer(&tensor.to_bytes()?, theirs, tensor.shape(), device)
    };
    let target = CandleBackend::new(device.clone());
    converted.map_err(|error| target.error(error, dtype.bytes_for(count)))
}

fn can_share(ours: &Device, theirs: &candle_core::Device, dtype: DType, held: CandleDType) -> bool {
    let backend = (&**ours.backend() as &dyn Any).downcast_ref::<CandleBackend>();
    backend.is_some_and(|backend| backend.device.same_device(theirs))
        && memory::carrier(dtype, theirs) == held
}
