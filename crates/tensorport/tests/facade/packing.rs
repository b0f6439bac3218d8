//! Packed weights take the place of the originals, and no reader can tell.

use crate::devices;
use std::sync::Barrier;
use tensorport::{
    Compiled, ConvOptions, DType, Device, DeviceClass, DeviceOptions, Generator, Pass,
};
use tensorport::{Result, Tensor, compile};

const LAYERS: usize = 16;
const WIDTH: usize = 320;
const WEIGHT_BYTES: usize = LAYERS * WIDTH * WIDTH * 4;

fn cpu() -> Result<Device> {
    Device::open_with("cpu", &DeviceOptions::new())
}

fn seeded(seed: usize, shape: &[usize], device: &Device) -> Result<Tensor> {
    Generator::new(seed as u64)
        .rand(shape, DType::F32, device)?
        .sub(0.5)?
        .mul(0.2)
}

/// A stack of linear layers, and their weights.
fn network(device: &Device) -> Result<(Compiled, Vec<Tensor>)> {
    let weights = (0..LAYERS).map(|seed| seeded(seed, &[WIDTH, WIDTH], device));
    let weights: Vec<_> = weights.collect::<Result<_>>()?;
    let captured = weights.clone();
    device.trim();
    let stack = move |x: Vec<Tensor>| {
        Ok(vec![
            captured
                .iter()
                .try_fold(x[0].clone(), |x, weight| x.linear(weight, None))?,
        ])
    };
    Ok((compile(stack), weights))
}

fn call(function: &Compiled, x: &Tensor) -> Result<Vec<u8>> {
    function.call([x.clone()])?[0].to_bytes()
}

fn packed_steps(function: &Compiled, x: &Tensor) -> Result<usize> {
    Ok(function
        .plan(std::slice::from_ref(x))?
        .to_string()
        .matches("packed weights")
        .count())
}

#[test]
fn prompts_and_single_steps_read_one_packed_copy_with_or_without_a_cap() -> Result<()> {
    let most = WEIGHT_BYTES * 115 / 100;
    let reference = cpu()?;
    let (unpacked, _) = network(&reference)?;
    for limit in [None, Some(most)] {
        let device = cpu()?;
        let (function, _weights) = network(&device)?;
        device.set_memory_limit(limit);
        for rows in [9, 1, 20, 2, 3, 4, 5, 1] {
            let x = seeded(rows, &[rows, WIDTH], &device)?;
            let expected = call(
                &unpacked.clone().without(Pass::Packing),
                &x.to_device(&reference)?,
            );
            assert_eq!(call(&function, &x)?, expected?, "{rows} rows");
            assert_eq!(packed_steps(&function, &x)?, LAYERS, "{rows} rows");
        }
        let memory = device.memory();
        assert!(
            memory.peak.max(memory.live + memory.cached) <= most,
            "{memory:?}"
        );
    }
    Ok(())
}

#[test]
fn weights_stay_plain_when_a_cap_leaves_no_room_to_pack_one() -> Result<()> {
    let device = cpu()?;
    let ((function, _), x) = (network(&device)?, seeded(0, &[8, WIDTH], &device)?);
    device.set_memory_limit(Some(device.memory().live + (64 << 10)));
    let capped = call(&function, &x)?;
    assert_eq!(packed_steps(&function, &x)?, 0);
    device.set_memory_limit(None);
    assert_eq!(
        (call(&function, &x)?, packed_steps(&function, &x)?),
        (capped, LAYERS)
    );
    Ok(())
}

#[test]
fn a_weight_that_was_read_is_packed_again_once_such_reads_end() -> Result<()> {
    let device = cpu()?;
    let ((function, weights), x) = (network(&device)?, seeded(0, &[8, WIDTH], &device)?);
    let expected = call(&function, &x)?;
    for _ in 0..20 {
        weights[0].sum(..)?;
        assert_eq!(call(&function, &x)?, expected);
        assert_eq!(packed_steps(&function, &x)?, LAYERS - 1);
    }
    (0..20).try_for_each(|_| call(&function, &x).map(drop))?;
    assert_eq!(
        (call(&function, &x)?, packed_steps(&function, &x)?),
        (expected, LAYERS)
    );
    Ok(())
}

#[test]
fn a_tied_table_stays_plain_and_the_plan_says_why() -> Result<()> {
    let device = cpu()?;
    let table = seeded(0, &[64, 64], &device)?;
    let function =
        compile(move |ids| Ok(vec![table.index_select(0, &ids[0])?.linear(&table, None)?]));
    let plan = function.plan(&[Tensor::arange(0, 16, 1, DType::I32, &device)?])?;
    let reason = "with weights unpacked because another kernel reads them in another way";
    assert!(plan.to_string().contains(reason), "{plan}");
    Ok(())
}

#[test]
fn a_weight_is_packed_whatever_its_strides_and_its_share_of_the_function() -> Result<()> {
    let device = cpu()?;
    let stored = seeded(0, &[512, 1536], &device)?.to_dtype(DType::BF16)?;
    let x = seeded(1, &[8, 512], &device)?.to_dtype(DType::BF16)?;
    let views: [fn(Tensor) -> Result<Tensor>; 4] = [
        Ok,
        |all| all.narrow(1, 512, 512),
        |all| all.slice(1, .., 3),
        |all| all.reshape([1536, 512])?.narrow(0, 512, 512),
    ];
    for view in views {
        let weight = view(stored.copy()?)?;
        let expected = x.matmul(&weight)?.to_bytes()?;
        let function = compile(move |x| Ok(vec![x[0].matmul(&weight)?]));
        assert_eq!(packed_steps(&function, &x)?, 1);
        assert_eq!(call(&function, &x)?, expected);

        // Another trace shares the copy.
        let before = device.memory().live;
        assert_eq!(packed_steps(&function, &x.narrow(0, 0, 7)?)?, 1);
        assert_eq!(device.memory().live, before);
    }
    Ok(())
}

#[test]
fn a_packed_weight_can_be_updated_and_exported() -> Result<()> {
    let device = cpu()?;
    let ((function, mut weights), x) = (network(&device)?, seeded(0, &[8, WIDTH], &device)?);
    let expected = call(&function, &x)?;
    let exported = weights[1].export_buffer()?;
    for _ in 0..20 {
        assert_eq!(call(&function, &x)?, expected);
    }
    assert_eq!(
        weights[1].export_buffer()?.buffer().id(),
        exported.buffer().id()
    );

    drop(function);
    let one = Tensor::ones([], DType::F32, &device)?;
    let update = |weight: Tensor| weight.slice_assign(&[..1], &one)?.to_bytes();
    assert_eq!(
        update(weights.remove(0))?,
        update(seeded(0, &[WIDTH, WIDTH], &device)?)?
    );
    Ok(())
}

#[test]
fn threads_share_one_copy_and_may_read_it_meanwhile() -> Result<()> {
    let device = cpu()?;
    let ((function, weights), x) = (network(&device)?, seeded(0, &[8, WIDTH], &device)?);
    let (expected, first) = {
        let reference = cpu()?;
        let (function, weights) = network(&reference)?;
        (
            call(&function, &x.to_device(&reference)?)?,
            weights[0].to_bytes()?,
        )
    };
    let together = |work: &(dyn Fn(usize) + Sync)| {
        let start = &Barrier::new(4);
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    start.wait();
                    work(thread);
                });
            }
        });
    };
    together(&|_| assert_eq!(call(&function, &x).unwrap(), expected));
    assert!(
        device.memory().peak <= WEIGHT_BYTES * 115 / 100,
        "{:?}",
        device.memory()
    );
    together(&|thread| {
        for round in 0..60 {
            assert_eq!(call(&function, &x).unwrap(), expected);
            if thread == 0 && round % 10 == 0 {
                assert_eq!(weights[0].to_bytes().unwrap(), first);
            }
        }
    });
    Ok(())
}

/// Calls `layer` until it is replayed, reads the weight, and does both again once it is packed anew.
fn assert_survives(
    weight: Tensor,
    x: &Tensor,
    layer: fn(&Tensor, &Tensor) -> Result<Tensor>,
    is_packed: bool,
) -> Result<()> {
    let place = format!("{} on {}", weight.fact(), x.device());
    let (before, captured) = (weight.to_bytes()?, weight.clone());
    let function = compile(move |x| Ok(vec![layer(&x[0], &captured)?.max(-1)?]));
    let expected = call(&function.clone().without(Pass::Packing), x)?;
    for _ in 0..2 {
        for _ in 0..20 {
            assert_eq!(call(&function, x)?, expected, "{place}");
        }
        assert_eq!(
            packed_steps(&function, x)?,
            usize::from(is_packed),
            "{place}"
        );
        assert_eq!(weight.to_bytes()?, before, "{place}");
    }
    Ok(())
}

#[test]
fn a_matrix_comes_back_from_its_panels() -> Result<()> {
    for level in ["portable", "auto"] {
        let options = DeviceOptions::new();
        let options = if level == "auto" {
            options
        } else {
            options.with("simd", level)
        };
        let device = Device::open_with("cpu", &options)?;
        for [n, k] in [[64, 64], [131, 37], [23, 50]] {
            let (x, weight) = (seeded(0, &[14, k], &device)?, |shape: [usize; 2]| {
                seeded(1, &shape, &device)
            });
            assert_survives(
                weight([n, k])?,
                &x,
                |x, weight| x.linear(weight, None),
                true,
            )?;
            assert_survives(weight([k, n])?, &x, Tensor::matmul, true)?;
            assert_survives(weight([n, k])?.flip(0)?.t()?, &x, Tensor::matmul, true)?;
        }
    }
    Ok(())
}

#[test]
fn filters_come_back_from_their_form_on_a_gpu() -> Result<()> {
    let plain: fn(&Tensor, &Tensor) -> _ = |x, weight| x.conv2d(weight, None, &ConvOptions::new());
    let transposed: fn(&Tensor, &Tensor) -> _ =
        |x, weight| x.conv_transpose2d(weight, None, &ConvOptions::new());
    for device in devices() {
        let is_gpu = device.info().class != DeviceClass::Cpu;
        let half = |shape: &[usize]| seeded(0, shape, &device)?.to_dtype(DType::BF16);
        for (channels, shape, layer) in [
            (16, [24, 16, 3, 3], plain),
            (19, [17, 19, 3, 2], plain),
            (3, [16, 3, 7, 7], plain),
            (11, [11, 18, 2, 3], transposed),
        ] {
            assert_survives(half(&shape)?, &half(&[1, channels, 8, 8])?, layer, is_gpu)?;
        }
    }
    Ok(())
}
