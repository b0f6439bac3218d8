//! Burn's traits, as tables of our ops. What takes more than a line or two is in `meaning`.
//!
//! An op that is not listed keeps Burn's definition in terms of the others.

mod bool;
mod float;
mod int;
mod layers;
mod macros;
mod quantized;

use crate::primitive::execution_error;
use crate::{Device, Primitive, Tensorport, dtype};
use burn_backend::ops::TransactionOps;
use burn_backend::{Backend, BackendTypes, DType, DTypeUsage, DTypeUsageSet, ExecutionError};
use quantized::QuantizedPrimitive;

impl BackendTypes for Tensorport {
    type Device = Device;
    type FloatTensorPrimitive = Primitive;
    type FloatElem = f32;
    type IntTensorPrimitive = Primitive;
    type IntElem = i32;
    type BoolTensorPrimitive = Primitive;
    type BoolElem = bool;
    type QuantizedTensorPrimitive = QuantizedPrimitive;
}

impl Backend for Tensorport {
    fn name(device: &Device) -> String {
        format!("tensorport<{device}>")
    }

    fn seed(device: &Device, seed: u64) {
        device.0.manual_seed(seed);
    }

    fn sync(device: &Device) -> Result<(), ExecutionError> {
        device.0.sync().map_err(execution_error)
    }

    fn memory_cleanup(device: &Device) {
        device.0.trim();
    }

    /// Every device takes every dtype that we have, if need be by way of the host.
    fn dtype_usage(_: &Device, dtype: DType) -> DTypeUsageSet {
        let is_ours = match dtype {
            DType::QFloat(scheme) => QuantizedPrimitive::supports(&scheme),
            _ => dtype::ours(dtype).and_then(dtype::burns) == Ok(dtype),
        };
        if is_ours {
            DTypeUsage::general()
        } else {
            DTypeUsageSet::empty()
        }
    }

    fn device_count(type_id: u16) -> usize {
        Device::count(type_id)
    }
}

impl TransactionOps<Self> for Tensorport {}
