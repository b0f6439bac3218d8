//! The plugin on the adapter that is present. Without one, each test says that it is skipped.

mod adapters;
mod failures;
mod futures;
mod limits;
mod queue;
mod sharing;

use std::process::{Command, Output};
use tensorport_conformance::{Suite, conformance_test, open_or_skip};
use tensorport_ndarray as _;
use tensorport_runtime::plugin::{Backend, Request};
use tensorport_runtime::{
    CustomOffer, CustomOp, DType, Device, DeviceOptions, Result, Tensor, TensorFact,
};
use tensorport_wgpu::wgpu_30::WgslKernel;

conformance_test!(conforms, "wgpu");

/// Every kernel is compiled again for these limits, so the rarer dtypes are left to `conforms`.
#[test]
fn conforms_within_default_limits() -> Result<()> {
    let Some(device) = open_or_skip("wgpu", &default_limits()) else {
        return Ok(());
    };
    let report = Suite::from_env()?.quick(true).run(&device)?;
    assert_eq!(report.failed, 0, "{report}");
    Ok(())
}

fn default_limits() -> DeviceOptions {
    DeviceOptions::new().with("limits", "webgpu")
}

/// Runs a test on a device of its own, which may not fall back to the host.
fn on_device(options: DeviceOptions, test: impl FnOnce(Device) -> Result<()>) -> Result<()> {
    let device = open_or_skip("wgpu", &options).inspect(|device| device.set_strict(true));
    device.map_or(Ok(()), test)
}

/// 0, 1, 2 and so on, as f32.
fn ramp(len: usize, device: &Device) -> Result<Tensor> {
    Tensor::arange(0, len as i64, 1, DType::F32, device)
}

/// Runs one of this program's tests through `command`, which starts the program, and expects it
/// to pass.
fn pass_in_child(command: &mut Command, test: &str) -> Output {
    let output = command
        .args([test, "--exact", "--nocapture"])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("1 passed"),
        "{output:?}"
    );
    output
}

fn this_program() -> Command {
    Command::new(std::env::current_exe().unwrap())
}

/// A custom op that runs a WGSL statement on each element `x[i]`, to set `y[i]`.
struct EachElement(&'static str);

impl CustomOp for EachElement {
    fn name(&self) -> String {
        self.0.into()
    }

    fn output_facts(&self, inputs: &[TensorFact]) -> Result<Vec<TensorFact>> {
        Ok(vec![inputs[0].clone()])
    }

    /// Unlike any statement's result, so that a test sees which of the two ran.
    fn decompose(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![
            Tensor::full(inputs[0].shape(), -1.0, DType::F32, inputs[0].device())?
                .to_dtype(inputs[0].dtype())?,
        ])
    }

    fn kernel(&self, backend: &dyn Backend, request: &Request) -> Result<CustomOffer> {
        let text = format!(
            "@group(0) @binding(0) var<storage, read> x: array<f32>;
             @group(0) @binding(1) var<storage, read_write> y: array<f32>;
             @group(1) @binding(0) var<uniform> len: u32;
             @compute @workgroup_size(1)
             fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x; {} }}",
            self.0
        );
        let len = request.outputs[0].layout.numel() as u32;
        WgslKernel::new(text, [len, 1, 1])
            .with_parameters([len])
            .offer(backend, request)
    }
}

impl EachElement {
    fn on(self, input: &Tensor) -> Result<Tensor> {
        Ok(Tensor::custom(self, std::slice::from_ref(input))?.remove(0))
    }
}
