//! What happens to ops that a device declines, and to users' own.

use crate::support::{GpuLike, floats, gpu_like, plain, tensor};
use std::any::Any;
use tensorport_runtime::plugin::op::{BinaryOp, Program, Step};
use tensorport_runtime::plugin::{Backend, Op, Request};
use tensorport_runtime::{
    CustomOffer, CustomOp, DType, Error, Result, Tensor, TensorFact, compile,
};

#[test]
fn a_fixed_function_device_gets_single_dense_steps_and_never_the_host() -> Result<()> {
    let device = gpu_like(|request| {
        let is_narrow = request.operands().any(|operand| operand.dtype.is_half());
        let is_dense = request.operands().all(|operand| operand.layout.is_dense());
        match &request.op {
            Op::Copy => true,
            Op::Map(program) => program.is_single_step() && is_dense,
            _ => is_dense && !is_narrow,
        }
    });
    device.set_strict(true);
    let layer = |device| -> Result<Vec<f32>> {
        let x = tensor(&[1f32, -2., 3., 0.5, 4., -1.], &[2, 3], device).to_dtype(DType::BF16)?;
        x.t()?
            .matmul(&x.gelu()?)?
            .softmax(0)?
            .to_dtype(DType::F32)?
            .to_vec()
    };
    let reference = plain();
    assert_eq!(layer(&device)?, layer(&reference)?);
    let counters = device.counters();
    assert!(
        counters.simplified > 0 && counters.decomposed > 0 && counters.host == 0,
        "{counters:?}"
    );
    Ok(())
}

#[test]
fn the_host_is_the_last_resort_and_is_counted_or_refused() -> Result<()> {
    let device = gpu_like(|request| !matches!(request.op, Op::MatMul | Op::Scatter { .. }));
    let x = tensor(&[1f32, 2., 3., 4.], &[2, 2], &device);
    let product = x.matmul(&x)?;
    assert_eq!(
        (product.device(), floats(&product)),
        (&device, vec![7., 10., 15., 22.])
    );
    let added = product.index_add(0, &tensor(&[1i64, 1], &[2], &device), &x)?;
    assert_eq!(floats(&added), [7., 10., 19., 28.]);
    let counters = device.counters();
    assert_eq!(
        (
            counters.host,
            counters.host_reasons["matmul of f32: the test says so"]
        ),
        (2, 1)
    );

    device.set_strict(true);
    let refused = x.matmul(&x).unwrap_err();
    assert!(matches!(refused, Error::Unsupported { .. }));
    assert_eq!(
        refused.to_string(),
        "double:0 cannot run matmul of f32: the test says so; strict mode forbids running it on the host"
    );
    Ok(())
}

/// `a + b` by definition. Its kernel for one backend subtracts, so that a test can tell which ran.
struct Marked {
    shape: &'static [usize],
}

impl CustomOp for Marked {
    fn name(&self) -> String {
        "test::marked".into()
    }

    fn output_facts(&self, inputs: &[TensorFact]) -> Result<Vec<TensorFact>> {
        Ok(vec![TensorFact::new(
            self.shape.iter().copied(),
            inputs[0].dtype(),
        )])
    }

    fn decompose(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].add(&inputs[1])?])
    }

    fn kernel(&self, backend: &dyn Backend, request: &Request) -> Result<CustomOffer> {
        if !(backend as &dyn Any).is::<GpuLike>() {
            return Ok(CustomOffer::decline("it knows one backend"));
        }
        let steps = [
            Step::Input(0),
            Step::Input(1),
            Step::Binary(BinaryOp::Sub, 0, 1),
        ];
        let op = Op::Map(Program::new(steps.map(|step| (step, DType::F32)).into())?);
        let offer = backend.prepare(&Request::new(
            op,
            request.inputs.clone(),
            request.outputs.clone(),
        ))?;
        // SAFETY: it is this backend's kernel for the same operands.
        Ok(unsafe { CustomOffer::new(offer) })
    }
}

#[test]
fn a_custom_op_uses_its_kernel_where_it_has_one() -> Result<()> {
    let compiled = compile(|inputs| Tensor::custom(Marked { shape: &[2] }, &inputs));
    for (device, expected) in [(plain(), [6., 9.]), (gpu_like(|_| true), [4., 5.])] {
        let inputs = [
            tensor(&[5f32, 7.], &[2], &device),
            tensor(&[1f32, 2.], &[2], &device),
        ];
        assert_eq!(
            floats(&Tensor::custom(Marked { shape: &[2] }, &inputs)?[0]),
            expected
        );
        assert_eq!(floats(&compiled.call(inputs)?[0]), expected);
    }
    Ok(())
}

#[test]
fn a_decomposition_must_give_what_its_op_declared() {
    let x = tensor(&[1f32, 2.], &[2], &plain());
    let error = Tensor::custom(Marked { shape: &[3] }, &[x.clone(), x]).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("`test::marked` gave [Tensor(2,f32 on ndarray)]"),
        "{error}"
    );
}
