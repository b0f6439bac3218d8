//! The plain reference plugin, and the example that plugin authors copy.
//!
//! It runs the six primitives, one element at a time, and declines the rest. The runtime builds
//! every other op from them, so every model runs on it.

mod kernels;
mod memory;
#[cfg(feature = "ndarray-0-17")]
pub mod ndarray_0_17;

use std::sync::Arc;
use tensorport_core::{
    Backend, Buffer, DType, DeviceClass, DeviceInfo, DeviceOptions, Kernel, Launch, Offer, Op,
    Plugin, Request, Result, register_plugin,
};

/// The plugin `ndarray`. Linking this crate registers it.
#[derive(Clone, Copy, Debug)]
pub struct NdarrayPlugin;

register_plugin!(NdarrayPlugin);

impl Plugin for NdarrayPlugin {
    fn name(&self) -> &'static str {
        "ndarray"
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        let mut info = DeviceInfo::new("plain loops on one core", DeviceClass::Cpu);
        info.synchronous = true;
        info.emulated_dtypes = vec![DType::F16, DType::BF16];
        Ok(vec![info])
    }

    fn open(&self, _index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&[])?;
        Ok(Arc::new(NdarrayBackend))
    }

    fn rank(&self) -> i32 {
        -100
    }

    fn is_host(&self) -> bool {
        true
    }
}

struct NdarrayBackend;

// SAFETY: its kernels check every access.
unsafe impl Backend for NdarrayBackend {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        memory::alloc(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        memory::write(buffer)?.bytes[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        let start = buffer.dtype().bytes_for(start);
        bytes.copy_from_slice(&memory::read(buffer)?.bytes[start..][..bytes.len()]);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        Ok(match request.op.clone() {
            Op::Map(program) => offer(move |launch| kernels::map(launch, &program)),
            Op::Copy => offer(kernels::copy),
            Op::Reduce { op, .. } => offer(move |launch| kernels::reduce(launch, op)),
            Op::MatMul => offer(kernels::matmul),
            Op::Gather { axis } => offer(move |launch| kernels::gather(launch, axis)),
            Op::Scatter { axis, combine, .. } => {
                offer(move |launch| kernels::scatter(launch, axis, combine))
            }
            _ => Offer::decline("it runs only the primitives"),
        })
    }
}

/// Makes a kernel of a function.
fn offer(run: impl Fn(&Launch<'_>) -> Result<()> + Send + Sync + 'static) -> Offer {
    struct Function<F>(F);

    impl<F: Fn(&Launch<'_>) -> Result<()> + Send + Sync + 'static> Kernel for Function<F> {
        unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
            self.0(launch)
        }
    }

    Offer::kernel(Function(run))
}
