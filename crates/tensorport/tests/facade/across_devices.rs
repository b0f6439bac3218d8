//! Values mean the same wherever they go.

use crate::devices;
use tensorport::{Activation, DType, Generator, Pass, Result, Tensor, compile};

#[test]
fn a_tensor_moves_between_any_two_devices() -> Result<()> {
    let devices = devices();
    for (from, to) in devices
        .iter()
        .flat_map(|from| devices.iter().map(move |to| (from, to)))
    {
        for &dtype in DType::ALL {
            let bytes = Vec::from_iter((0..dtype.bytes_for(12)).map(|at| (at % 7) as u8));
            let x = Tensor::from_bytes(&bytes, [3, 4], dtype, from)?;
            for view in [
                x.t()?.flip(0)?,
                x.narrow(0, 1, 2)?,
                x.select(0, 2)?.broadcast_to([2, 4])?,
                x.narrow(1, 0, 0)?,
            ] {
                let moved = view.to_device(to)?;
                assert_eq!((moved.device(), moved.fact()), (to, view.fact()));
                assert_eq!(
                    moved.to_bytes()?,
                    view.to_bytes()?,
                    "{dtype} from {from} to {to}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn a_seed_gives_the_same_bits_on_every_device() -> Result<()> {
    let mut first = None;
    for device in devices() {
        device.manual_seed(42);
        let drawn = [
            Tensor::rand([1001], DType::F32, &device)?.to_bytes()?,
            Tensor::randint(-3, 90, [77], DType::I32, &device)?.to_bytes()?,
        ];
        assert_eq!(first.get_or_insert(drawn.clone()), &drawn, "on {device}");
    }
    Ok(())
}

#[test]
fn a_dense_layer_keeps_its_meaning_when_it_is_fused() -> Result<()> {
    for device in devices() {
        let random = Generator::new(3);
        let [x, weight, bias] = [&[2, 5, 24][..], &[24, 24], &[24]]
            .map(|shape| random.randn(shape, DType::F32, &device));
        let (x, weight, bias) = (x?, weight?, bias?);
        let layer = move |inputs: Vec<Tensor>| {
            Ok(vec![
                inputs[0]
                    .matmul(&weight)?
                    .add(&bias)?
                    .activate(Activation::Silu)?
                    .add(&inputs[0])?,
            ])
        };
        let (expected, compiled) = (layer(vec![x.clone()])?.remove(0), compile(layer));
        let inputs = [x];
        if ["cpu", "wgpu"].contains(&device.name().backend()) {
            let plan = compiled.plan(&inputs)?;
            assert!(
                plan.kernel_count() == 1 && plan.to_string().contains("linear(bias silu residual)"),
                "{plan}"
            );
        }
        for function in [
            compiled.clone(),
            compiled.clone().without(Pass::Packing),
            compiled.without(Pass::Epilogue),
        ] {
            let error: f32 = function.call(inputs.clone())?[0]
                .sub(&expected)?
                .abs()?
                .max(..)?
                .item()?;
            assert!(error < 1e-4, "{error} on {device}");
        }
    }
    Ok(())
}

#[test]
fn a_device_with_a_queue_replays_a_plan_as_one() -> Result<()> {
    for device in devices() {
        let function = compile(|inputs| Ok(vec![inputs[0].matmul(&inputs[0])?.sum(0)?]));
        let call = |value: f32| function.call([Tensor::full([2, 2], value, DType::F32, &device)?]);
        let results = [call(1.0)?, call(2.0)?, call(3.0)?, call(4.0)?];
        for (result, expected) in results.iter().zip([4.0, 16.0, 36.0, 64.0]) {
            assert_eq!(result[0].to_vec::<f32>()?, [expected; 2], "on {device}");
        }
        assert_eq!(
            device.counters().replays,
            if device.info().synchronous { 0 } else { 3 },
            "on {device}"
        );
    }
    Ok(())
}
