//! Small networks, each of which must be one subgraph and agree with the `cpu` plugin.

use crate::{CPU, open};
use tensorport_conformance::open_or_skip;
use tensorport_runtime::{
    AttentionOptions, Compiled, ConvOptions, Device, DeviceOptions, Error, PoolOptions, Result,
    Tensor, compile,
};

type Network = fn(&[Tensor], &mut dyn FnMut(&[usize]) -> Result<Tensor>) -> Result<Tensor>;

/// The network with weights that are the same on every device.
fn build(network: Network, device: &Device) -> Compiled {
    let device = device.clone();
    compile(move |inputs| {
        let mut seed = 0.0;
        let mut weight = |shape: &[usize]| {
            seed += 1.0;
            waves(shape, seed, &device)?.mul(0.2)
        };
        Ok(vec![network(&inputs, &mut weight)?])
    })
}

pub fn waves(shape: &[usize], seed: f32, device: &Device) -> Result<Tensor> {
    let values = (0..shape.iter().product()).map(|it: usize| (it as f32 * 0.37 + seed).sin());
    Tensor::from_slice(&Vec::from_iter(values), shape, device)
}

fn expect_one_subgraph(network: Network, inputs: impl Fn(&Device) -> Result<Vec<Tensor>>) {
    let Some(device) = open() else { return };
    let run = |device: &Device| -> Result<_> {
        let (function, inputs) = (build(network, device), inputs(device)?);
        let plan = function.plan(&inputs)?;
        Ok((plan, function.call(inputs)?[0].to_vec::<f32>()?))
    };
    let (plan, found) = run(&device).unwrap();
    assert_eq!(
        (plan.kernel_count(), plan.subgraph_count()),
        (1, 1),
        "{plan}"
    );
    let (_, expected) = run(&Device::open("cpu").unwrap()).unwrap();
    assert_eq!(found.len(), expected.len());
    // bf16, which OpenVINO would choose on some processors, is a hundred times further off.
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() < 2e-5, "{found} is not {expected}");
    }
}

#[test]
fn an_encoder_is_one_subgraph() {
    let encoder: Network = |inputs, weight| {
        let x = weight(&[50, 32])?.index_select(0, &inputs[0])?;
        let heads = x.linear(&weight(&[96, 32])?, Some(&weight(&[96])?))?;
        let heads = heads.reshape([2, 7, 12, 8])?.transpose(1, 2)?;
        let [query, key, value] = [0, 4, 8].map(|first| heads.narrow(1, first, 4));
        let seen = AttentionOptions::new().lengths(&inputs[1]);
        let mixed = query?.attention(&key?, &value?, &seen)?;
        let x = mixed.transpose(1, 2)?.reshape([2, 7, 32])?.add(&x)?;
        let x = x.layer_norm(Some(&weight(&[32])?), Some(&weight(&[32])?), 1e-5)?;
        x.matmul(&weight(&[32, 64])?)?.gelu()?.mean(1)
    };
    expect_one_subgraph(encoder, |device| {
        let ids = Vec::from_iter((0..14i64).map(|it| it * 3));
        let lengths = Tensor::from_slice(&[7i32, 4], [2], device)?;
        Ok(vec![Tensor::from_slice(&ids, [2, 7], device)?, lengths])
    });
}

#[test]
fn a_residual_network_is_one_subgraph() {
    let resnet: Network = |inputs, weight| {
        let same = ConvOptions::new().padding(1);
        let x = inputs[0].conv2d(&weight(&[16, 3, 3, 3])?, Some(&weight(&[16])?), &same)?;
        let x = x
            .relu()?
            .max_pool2d(&PoolOptions::new(3).stride(2).padding(1))?;
        let y = x.conv2d(&weight(&[16, 16, 3, 3])?, None, &same)?;
        y.add(&x)?
            .relu()?
            .mean([2, 3])?
            .linear(&weight(&[10, 16])?, None)
    };
    expect_one_subgraph(resnet, |device| {
        Ok(vec![waves(&[2, 3, 12, 12], 0.0, device)?])
    });
}

#[test]
fn an_index_beyond_32_bits_is_out_of_range() {
    let Some(device) = open() else { return };
    let rows = build(|x, weight| weight(&[4, 2])?.index_select(0, &x[0]), &device);
    for index in [4, -1, (1i64 << 32) + 1] {
        let result = rows.call([Tensor::from_slice(&[index], [1], &device).unwrap()]);
        assert!(
            matches!(result, Err(Error::IndexOutOfRange { .. })),
            "{result:?}"
        );
    }
}

#[test]
fn arithmetic_on_i64_is_claimed_only_where_it_gives_indices() {
    let Some(device) = open() else { return };
    let table = Tensor::from_slice(&[30f32, 10., 20.], [3], &device).unwrap();
    let sorted = compile(move |x| {
        // The sort parts the sum from its last reader, so it leaves one subgraph for another.
        let next = x[0].add(1)?;
        let all = table.index_select(0, &next)?.sort(0, false)?.0;
        Ok(vec![all.index_select(0, &next)?])
    });
    let x = [Tensor::from_slice(&[1i64, -1, 0], [3], &device).unwrap()];
    let plan = sorted.plan(&x).unwrap();
    assert_eq!(
        (plan.subgraph_count(), plan.unclaimed().count()),
        (2, 1),
        "{plan}"
    );
    assert_eq!(
        sorted.call(x).unwrap()[0].to_vec::<f32>().unwrap(),
        [30., 10., 20.]
    );

    let large = Tensor::from_slice(&[1i64 << 40], [1], &device).unwrap();
    let sum = compile(|x| Ok(vec![x[0].add(1)?])).call([large]).unwrap();
    assert_eq!(sum[0].item::<i64>().unwrap(), (1 << 40) + 1);
}

#[test]
fn a_gather_reads_the_right_row_in_16_bits() {
    let device = match Device::open_with(CPU, &DeviceOptions::new().with("precision", "bf16")) {
        Err(error @ Error::Unavailable { .. }) => return eprintln!("SKIPPED: {error}"),
        device => device.unwrap(),
    };
    for size in [250, 1002] {
        let parities = Vec::from_iter((0..size).map(|it| (it % 2) as f32));
        let table = Tensor::from_slice(&parities, [size], &device).unwrap();
        let rows = compile(move |x| Ok(vec![table.index_select(0, &x[0].add(1)?)?]));
        let ids = Tensor::from_slice(&[size as i64 - 2, size as i64 - 3], [2], &device).unwrap();
        assert_eq!(
            rows.call([ids]).unwrap()[0].to_vec::<f32>().unwrap(),
            [1., 0.]
        );
    }
}

#[test]
fn a_whole_quotient_is_exact() {
    let Some(device) = open() else { return };
    let floors = compile(|x| Ok(vec![x[0].div(&x[1])?.floor()?, x[0].div(41)?.floor()?]));
    let counts = Vec::from_iter((1..=1000u16).map(f32::from));
    let x = Tensor::from_slice(&counts, [1000], &device).unwrap();
    let results = floors.call([x.mul(41).unwrap(), x]).unwrap();
    assert_eq!(results[0].to_vec::<f32>().unwrap(), [41.0; 1000]);
    assert_eq!(results[1].to_vec::<f32>().unwrap(), counts);
}

#[test]
fn what_it_declines_runs_on_the_host_between_subgraphs() {
    let Some(device) = open() else { return };
    let function = compile(|x| Ok(vec![x[0].neg()?.sort(-1, false)?.0.mul(2)?]));
    let x = Tensor::from_slice(&[1f32, 3., 2.], [3], &device).unwrap();
    let plan = function.plan(std::slice::from_ref(&x)).unwrap();
    assert_eq!(
        (plan.subgraph_count(), plan.transfer_count()),
        (2, 2),
        "{plan}"
    );
    assert_eq!(
        function.call([x]).unwrap()[0].to_vec::<f32>().unwrap(),
        [-6., -4., -2.]
    );
}

#[test]
fn results_that_equal_an_input_or_each_other_are_all_written() {
    let Some(device) = open() else { return };
    let function = compile(|x| {
        let (x, twice) = (&x[0], x[0].mul(2)?);
        let again = twice.flip(0)?.flip(0)?.copy()?;
        Ok(vec![
            x.copy()?,
            x.mul(1)?,
            x.add(0)?,
            twice.mul(1)?,
            twice.copy()?,
            again,
            twice,
        ])
    });
    let x = Tensor::from_slice(&[1f32, 3.], [2], &device).unwrap();
    for (at, result) in function.call([x]).unwrap().iter().enumerate() {
        let expected = if at < 3 { [1., 3.] } else { [2., 6.] };
        assert_eq!(result.to_vec::<f32>().unwrap(), expected, "{at}");
    }
}

#[test]
fn threads_call_one_subgraph_at_once() {
    let Some(device) = open() else { return };
    let twice = compile(|x| Ok(vec![x[0].add(&x[0])?]));
    let work = |number: f32| {
        let x = Tensor::from_slice(&[number; 4096], [4096], &device).unwrap();
        for _ in 0..50 {
            let result = twice.call([x.clone()]).unwrap()[0].to_vec::<f32>();
            assert_eq!(result.unwrap(), [2.0 * number; 4096]);
        }
    };
    std::thread::scope(|scope| {
        for number in [1.0, 2.0, 3.0, 4.0] {
            scope.spawn(move || work(number));
        }
    });
}

#[test]
fn a_mistaken_option_is_refused() {
    let Some(_) = open_or_skip(CPU, &DeviceOptions::new().with("threads", 1)) else {
        return;
    };
    for (key, value) in [("precision", "i8"), ("threads", "0"), ("typo", "1")] {
        let result = Device::open_with(CPU, &DeviceOptions::new().with(key, value));
        assert!(matches!(result, Err(Error::Parse { .. })), "{result:?}");
    }
}
