//! An application's own WGSL, as the kernel of a custom op.

use super::{buffer::bindable_bytes, device::driver_of};
use crate::custom::PreparedWgsl;
use crate::pipeline::PARAMETER_WINDOW;
use std::ops::Range;
use tensorport_core::{Backend, DType, Error, Offer, Request, Result};
use tensorport_gpu::{Capabilities, Driver};
use tensorport_runtime::CustomOffer;

/// A compute shader for [`CustomOp::kernel`](tensorport_runtime::CustomOp::kernel) to offer. It is
/// batched and replayed like any other op.
///
/// The text has one entry point. In group 0 it finds the op's inputs (`var<storage, read>`) and
/// then its outputs (`var<storage, read_write>`), each contiguous, and it must write every element
/// of the outputs.
///
/// ```
/// use tensorport_runtime::plugin::{Backend, Request};
/// use tensorport_runtime::{CustomOffer, Result};
/// use tensorport_wgpu::wgpu_30::WgslKernel;
///
/// const DOUBLE: &str = "
///     @group(0) @binding(0) var<storage, read> x: array<f32>;
///     @group(0) @binding(1) var<storage, read_write> y: array<f32>;
///     @group(1) @binding(0) var<uniform> count: u32;
///     @compute @workgroup_size(64)
///     fn main(@builtin(global_invocation_id) id: vec3u) {
///         if id.x < count { y[id.x] = 2 * x[id.x]; }
///     }";
///
/// fn kernel(backend: &dyn Backend, request: &Request) -> Result<CustomOffer> {
///     let count = request.outputs[0].layout.numel() as u32;
///     let kernel = WgslKernel::new(DOUBLE, [count.div_ceil(64), 1, 1]).with_parameters([count]);
///     kernel.offer(backend, request)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct WgslKernel {
    text: String,
    workgroups: [u32; 3],
    parameters: Vec<u32>,
}

impl WgslKernel {
    /// A kernel that runs in this many workgroups along each axis.
    pub fn new(text: impl Into<String>, workgroups: [u32; 3]) -> Self {
        Self {
            text: text.into(),
            workgroups,
            parameters: Vec::new(),
        }
    }

    /// Up to 1,024 words for a `var<uniform>` at `@group(1) @binding(0)`. Sizes belong here and not
    /// in the text, so that a new size compiles nothing.
    pub fn with_parameters(self, words: impl Into<Vec<u32>>) -> Self {
        Self {
            parameters: words.into(),
            ..self
        }
    }

    /// Compiles the kernel for a request; a fault in its text is an error.
    ///
    /// It declines on other backends, beyond the device's limits, and for a `bool` output. It also
    /// declines an input that cannot be bound as it lies, and the runtime then asks again with a
    /// contiguous copy.
    pub fn offer(self, backend: &dyn Backend, request: &Request) -> Result<CustomOffer> {
        if size_of_val(&*self.parameters) as u64 > PARAMETER_WINDOW {
            let reason = format!("{} parameters are more than 1,024", self.parameters.len());
            return Err(Error::invalid_argument("WGSL kernel", reason));
        }
        let Some(driver) = driver_of(backend) else {
            return Ok(CustomOffer::decline("WGSL runs only on wgpu devices"));
        };
        let operands = match self.bindings(request, &driver.capabilities()) {
            Ok(operands) => operands,
            Err(reason) => return Ok(CustomOffer::decline(reason)),
        };
        let Self {
            text,
            workgroups,
            parameters,
        } = self;
        let writes = (0..operands.len())
            .map(|index| index >= request.inputs.len())
            .collect();
        let queue = driver.queue.clone();
        let compiled = driver
            .custom_kernels
            .get_or_compile(&queue, (text, writes))?;
        let kernel = PreparedWgsl {
            queue,
            compiled,
            operands,
            workgroups,
            parameters,
        };
        // SAFETY: on any buffers, wgpu checks the bindings and keeps the shader inside them.
        Ok(unsafe { CustomOffer::new(Offer::kernel(kernel)) })
    }

    /// The bytes to bind of each operand, or why the device cannot run the kernel.
    fn bindings(
        &self,
        request: &Request,
        limits: &Capabilities,
    ) -> Result<Vec<Range<u64>>, &'static str> {
        if self
            .workgroups
            .iter()
            .zip(limits.max_groups)
            .any(|(&count, most)| count > most)
        {
            return Err("it has more workgroups than the device allows");
        }
        if request
            .outputs
            .iter()
            .any(|output| output.dtype == DType::Bool)
        {
            return Err("it could write a byte that is no `bool`");
        }
        if request.operands().count() > limits.max_bindings as usize {
            return Err("it has more operands than the device can bind");
        }
        let bytes = request.operands().map(|operand| {
            bindable_bytes(operand.dtype, &operand.layout, limits.binding_alignment)
                .filter(|bytes| bytes.end - bytes.start <= limits.max_binding_bytes)
                .ok_or("an operand is strided, unaligned or larger than one binding")
        });
        bytes.collect()
    }
}
