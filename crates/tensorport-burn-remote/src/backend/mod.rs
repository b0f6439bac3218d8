//! The backend on which Burn's server runs its clients' ops.

mod device;
mod ops;
mod primitive;
mod quantized;
mod types;

pub(crate) use device::Device;

use burn_backend::{
    Backend, BackendTypes, DTypeUsage, DTypeUsageSet, ExecutionError, GraphUnsupported,
};
use burn_remote::ir::{BackendIr, TensorHandle};
use primitive::Primitive;
use quantized::Quantized;
use tensorport_burn_ops::numbering;
use tensorport_runtime::DType;

#[derive(Clone, Debug, Default)]
pub(crate) struct Tensorport;

impl BackendTypes for Tensorport {
    type Device = Device;
    type FloatTensorPrimitive = Primitive;
    type IntTensorPrimitive = Primitive;
    type BoolTensorPrimitive = Primitive;
    type QuantizedTensorPrimitive = Quantized;
    type GraphPrimitive = GraphUnsupported;
}

impl Backend for Tensorport {
    fn name(device: &Device) -> String {
        format!("tensorport<{}>", device.ours())
    }

    fn seed(device: &Device, seed: u64) {
        device.ours().manual_seed(seed);
    }

    fn sync(device: &Device) -> Result<(), ExecutionError> {
        device.ours().sync().map_err(types::execution_error)
    }

    /// Each op has been launched already.
    fn flush(_: &Device) -> Result<(), ExecutionError> {
        Ok(())
    }

    fn memory_cleanup(device: &Device) {
        device.ours().trim();
    }

    /// Every device takes every dtype that we have, if need be by way of the host.
    fn dtype_usage(_: &Device, dtype: burn_backend::DType) -> DTypeUsageSet {
        if types::ours(dtype).and_then(types::burns) == Ok(dtype) {
            DTypeUsage::general()
        } else {
            DTypeUsageSet::empty()
        }
    }

    fn device_count(type_id: u16) -> usize {
        if type_id == 0 { numbering::count() } else { 0 }
    }
}

/// The tensor that a client names. Where an op was misused, only the client knows its result's shape.
fn declared(named: TensorHandle<Primitive>, dtype: DType) -> Primitive {
    Primitive(named.handle.0.or_declared(&named.shape, dtype))
}

impl BackendIr for Tensorport {
    type Handle = Primitive;

    fn float_tensor(named: TensorHandle<Primitive>) -> Primitive {
        declared(named, DType::F32)
    }

    fn int_tensor(named: TensorHandle<Primitive>) -> Primitive {
        declared(named, DType::I32)
    }

    fn bool_tensor(named: TensorHandle<Primitive>) -> Primitive {
        declared(named, DType::Bool)
    }

    fn quantized_tensor(_: TensorHandle<Primitive>) -> Quantized {
        quantized::refuse()
    }

    fn float_tensor_handle(x: Primitive) -> Primitive {
        x
    }

    fn int_tensor_handle(x: Primitive) -> Primitive {
        x
    }

    fn bool_tensor_handle(x: Primitive) -> Primitive {
        x
    }

    fn quantized_tensor_handle(x: Quantized) -> Primitive {
        match x {}
    }
}
