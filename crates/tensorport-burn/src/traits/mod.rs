//! Burn's traits, as tables of our ops.

mod ops;
mod quantized;

use crate::types::{self, execution_error};
use crate::{Device, Primitive, Tensorport};
use burn_backend::{Backend, BackendTypes, DType, DTypeUsage, DTypeUsageSet, ExecutionError};
use quantized::QuantizedPrimitive;
use tensorport_burn_ops::numbering;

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
            _ => types::ours(dtype).and_then(types::burns) == Ok(dtype),
        };
        if is_ours {
            DTypeUsage::general()
        } else {
            DTypeUsageSet::empty()
        }
    }

    fn device_count(type_id: u16) -> usize {
        if type_id == 0 { numbering::count() } else { 0 }
    }
}
