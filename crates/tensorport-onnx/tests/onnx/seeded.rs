//! Models with seeded weights, each on a device of its own, whose memory it then has to itself.

use crate::text::{cpu, file, graph, initializer};
use std::cell::Cell;
use tensorport_onnx::Model;
use tensorport_runtime::{DType, Device, Result, Tensor};

/// Floats from -1 to 1, which differ at each call.
pub fn noise(shape: impl AsRef<[usize]>) -> Tensor {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(1) });
    let next = |_| {
        STATE.set(
            STATE
                .get()
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1),
        );
        (STATE.get() >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    let values = Vec::from_iter((0..shape.as_ref().iter().product::<usize>()).map(next));
    Tensor::from_slice(&values, shape, &cpu()).unwrap()
}

/// Any bytes.
pub fn codes(shape: impl AsRef<[usize]>, dtype: DType) -> Tensor {
    let signed = noise(shape).mul(128.9).unwrap().to_dtype(DType::I8);
    signed.unwrap().bitcast(dtype).unwrap()
}

/// Scales from 0.01 to 0.03.
pub fn steps(shape: impl AsRef<[usize]>) -> Tensor {
    noise(shape).mul(0.01).unwrap().add(0.02).unwrap()
}

/// `error` is a share of the largest value.
#[track_caller]
pub fn assert_near(found: &Tensor, expected: &Tensor, error: f32) {
    assert_eq!(found.shape(), expected.shape());
    let [found, expected] = [found, expected].map(|it| it.to_vec::<f32>().unwrap());
    let bound = error * expected.iter().fold(0.0, |most, it| it.abs().max(most));
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= bound,
            "element {at} is {found}, not {expected}"
        );
    }
}

pub struct Case {
    pub model: Model,
    device: Device,
}

impl Case {
    pub fn new(text: &str, constants: &[(&str, &Tensor)]) -> Result<Self> {
        let (mut graph, shared) = (graph(text, &[]), cpu());
        (graph.initializer).extend(constants.iter().map(|(name, it)| initializer(name, it)));
        let (name, info) = (shared.name().clone(), shared.info().clone());
        let device = Device::from_backend(name, info, shared.backend().clone());
        let model = Model::from_bytes(file(graph, 21), &device)?;
        Ok(Self { model, device })
    }

    fn feed(&self, inputs: &[&Tensor]) -> Result<Vec<(&str, Tensor)>> {
        let named = self.model.inputs().iter().zip(inputs);
        named
            .map(|(port, it)| Ok((port.name(), it.to_device(&self.device)?)))
            .collect()
    }

    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let outputs = self.model.run(self.feed(inputs)?)?;
        let fetch = |port: &tensorport_onnx::Port| outputs.get(port.name())?.to_device(&cpu());
        self.model.outputs().iter().map(fetch).collect()
    }

    /// The printed plan of a model that is one segment.
    pub fn plan(&self, inputs: &[&Tensor]) -> Result<String> {
        let [(function, inputs)] = &self.model.segments(self.feed(inputs)?)?[..] else {
            panic!("the model is not one segment");
        };
        Ok(function.plan(inputs)?.to_string())
    }

    pub fn live_bytes(&self) -> usize {
        self.device.memory().live
    }
}
