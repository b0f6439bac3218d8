//! Quantised weights stay quantised, in traces and in plans.

use crate::support::{floats, gpu_like, plain, tensor, with_composites};
use tensorport_runtime::BlockFormat::{Q4_0, Q8_0};
use tensorport_runtime::plugin::{Op, Request};
use tensorport_runtime::{DType, Device, Generator, QuantizedTensor, Result, Tensor, compile};

const MIB: usize = 1 << 20;

/// Q8_0, whose scales are between 1/128 and 1/64.
pub fn random_weights(
    shape: &[usize],
    random: &Generator,
    device: &Device,
) -> Result<QuantizedTensor> {
    let (k, leading) = shape.split_last().unwrap();
    let blocks = random.randint(0, 256, [leading, &[k / 32, 34]].concat(), DType::U8, device)?;
    let scaled = blocks.slice_scatter(&tensor(&[0x20u8], &[], device), -1, 1..2, 1)?;
    QuantizedTensor::new(scaled.flatten(-2, -1)?, Q8_0)
}

/// Q4_0 zeros, with 2,048 in a row.
fn zeros(leading: &[usize], device: &Device) -> Result<QuantizedTensor> {
    let shape = [leading, &[64 * 18]].concat();
    QuantizedTensor::new(
        tensor(&vec![0u8; shape.iter().product()], &shape, device),
        Q4_0,
    )
}

/// What a plugin that does the least accepts.
fn is_simplest(request: &Request) -> bool {
    let is_dense = request.inputs.iter().all(|it| it.layout.is_dense());
    match &request.op {
        Op::Copy => true,
        Op::Map(program) => is_dense && program.is_single_step(),
        _ => is_dense,
    }
}

#[test]
fn a_plan_keeps_no_floats_and_works_on_slabs() -> Result<()> {
    type Layer = fn(&Tensor, &QuantizedTensor) -> Result<Tensor>;
    let twice: Layer = |x, w| {
        x.quantized_linear(w, None)?
            .add(x.neg()?.quantized_linear(w, None)?)
    };
    let routed: Layer = |x, w| {
        let experts = QuantizedTensor::new(w.bytes().reshape([8, -1, 64 * 18])?, Q4_0)?;
        x.unsqueeze(1)?
            .quantized_expert_linear(&experts, &Tensor::ones([20, 2], DType::I32, x.device())?)
    };
    // The second device stores each step of a slab, and a dense copy of the blocks.
    for (device, most) in [(plain(), 64 * MIB), (gpu_like(is_simplest), 224 * MIB)] {
        for layer in [twice, routed] {
            // As f32 it would take 512 MiB.
            let weight = zeros(&[65536], &device)?;
            let x = Tensor::ones([20, 2048], DType::F32, &device)?;
            let before = device.memory().live;
            let function = compile(move |x| Ok(vec![layer(&x[0], &weight)?]));
            let plan = function.plan(&[x])?;
            assert!(
                device.memory().live < before + 2 * MIB,
                "{:?}",
                device.memory()
            );
            assert!(
                device.memory().peak < before + 4 * MIB,
                "{:?}",
                device.memory()
            );
            assert!(plan.peak_memory() < most, "{}", plan.peak_memory());
        }
    }
    Ok(())
}

#[test]
fn a_device_with_its_own_kernel_expands_a_weight_whole_and_one_at_a_time() -> Result<()> {
    let device = with_composites(|it| matches!(it.op, Op::Dequantize(_)));
    let [first, second] = [zeros(&[2048], &device)?, zeros(&[2048], &device)?];
    let x = Tensor::ones([1, 2048], DType::F32, &device)?;
    let layers = move |x: &Tensor| {
        [&first, &second, &first]
            .into_iter()
            .try_fold(x.clone(), |x, it| x.quantized_linear(it, None))
    };
    let plan = compile(move |x| Ok(vec![layers(&x[0])?])).plan(&[x])?;
    assert_eq!(
        (plan.kernel_count(), plan.peak_memory() / MIB),
        (6, 16),
        "{plan}"
    );
    Ok(())
}

#[test]
fn dequantizing_a_constant_is_never_folded() -> Result<()> {
    let device = plain();
    let (weight, x) = (
        zeros(&[1024], &device)?,
        Tensor::ones([2048], DType::F32, &device)?,
    );
    let traced = compile(move |x| {
        Ok(vec![
            x[0].linear(&weight.dequantize(DType::F32)?.neg()?, None)?,
        ])
    });
    let loaded = traced.module(std::slice::from_ref(&x))?.compile();
    let inner = loaded.clone();
    let before = device.memory().live;
    for function in [&traced, &loaded, &compile(move |x| inner.call(x))] {
        function.plan(std::slice::from_ref(&x))?;
        assert!(device.memory().peak < before + MIB, "{:?}", device.memory());
    }
    Ok(())
}

#[test]
fn slabs_are_joined_in_order() -> Result<()> {
    // Three rows of which each is a slab, or two are.
    const K: usize = 1 << 20;
    let device = plain();
    let block = |value| [[0, 0x3c].as_slice(), &[value; 32]].concat();
    let rows = tensor(&[1u8, 2, 3].map(block).concat(), &[3, 1, 34], &device);
    let weight = QuantizedTensor::new(rows.broadcast_to([3, K / 32, 34])?.flatten(1, 2)?, Q8_0)?;
    let x = tensor(&[1f32, -1.], &[2, 1], &device)
        .div(K as f64)?
        .broadcast_to([2, K])?;
    assert_eq!(
        floats(&x.quantized_linear(&weight, None)?),
        [1., 2., 3., -1., -2., -3.]
    );

    // Each expert is a slab, and its rows are two.
    let weights =
        tensor(&[1f32, 2., 3., 4., 5., 6.], &[2, 3, 1], &device).broadcast_to([2, 3, K])?;
    let y = x
        .unsqueeze(1)?
        .expert_linear(&weights, &tensor(&[1, 0], &[2, 1], &device))?;
    assert_eq!(floats(&y), [4., 5., 6., -1., -2., -3.]);
    Ok(())
}

#[test]
fn a_long_prompt_expands_no_more_than_twice_the_experts() -> Result<()> {
    let device = with_composites(|it| matches!(it.op, Op::Dequantize(_)));
    // Each expert is one slab.
    let experts = zeros(&[4, 1024], &device)?;
    let function = compile(move |x| Ok(vec![x[0].quantized_expert_linear(&experts, &x[1])?]));
    let expansions = |tokens| -> Result<usize> {
        let x = tensor(&vec![0f32; tokens * 2048], &[tokens, 1, 2048], &device);
        let plan = function.plan(&[x, Tensor::zeros([tokens, 2], DType::I64, &device)?])?;
        Ok(plan.to_string().matches("dequantize").count())
    };
    assert_eq!([expansions(1)?, expansions(512)?], [2, 7]);
    Ok(())
}

#[test]
fn views_and_joins_keep_whole_rows() -> Result<()> {
    let device = plain();
    let weight = random_weights(&[4, 64], &Generator::new(1), &device)?;
    let swapped = QuantizedTensor::cat(&[weight.narrow(0, 3, 1)?, weight.narrow(-2, 0, 3)?], 0)?;
    let moved = swapped.to_device(&plain())?;
    assert_eq!((moved.shape(), moved.format()), (&[4, 64][..], Q8_0));
    let expected = weight.dequantize(DType::F32)?.roll(1, 0)?;
    assert_eq!(floats(&moved.dequantize(DType::F32)?), floats(&expected));

    let (x, other) = (
        Tensor::ones([64], DType::F32, &device)?,
        zeros(&[1], &device)?,
    );
    let vast = QuantizedTensor::new(other.bytes().broadcast_to([1 << 28, 64 * 18])?, Q4_0)?;
    let errors = [
        (weight.narrow(1, 0, 32).map(drop), "last axis"),
        (
            QuantizedTensor::cat(&[&weight, &weight], -1).map(drop),
            "last axis",
        ),
        (
            QuantizedTensor::cat(&[&weight, &other], 0).map(drop),
            "Q8_0 and Q4_0",
        ),
        (
            QuantizedTensor::new(weight.bytes().clone(), Q4_0).map(drop),
            "Q4_0 blocks of 18 bytes",
        ),
        (weight.dequantize(DType::I32).map(drop), "floats"),
        (weight.rows(&x, DType::F32).map(drop), "indices"),
        (x.quantized_linear(&other, None).map(drop), "[1, 2048]"),
        (x.quantized_linear(&moved, None).map(drop), "device"),
        (vast.dequantize(DType::F32).map(drop), "slabs"),
    ];
    for (result, cause) in errors {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}
