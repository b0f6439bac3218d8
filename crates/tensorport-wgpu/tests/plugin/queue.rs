//! Order on the queue, and how many submissions work takes.

use crate::{EachElement, default_limits, on_device, ramp};
use tensorport_runtime::{DType, Device, DeviceOptions, Result, Tensor, compile};
use tensorport_wgpu::wgpu_30;

/// How many submissions `work` comes to, by the numbers that wgpu gives two empty ones around it.
fn submissions<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(u64, T)> {
    let (_, queue) = wgpu_30::device_and_queue(device)?;
    let number = || {
        let index = format!("{:?}", queue.submit([]));
        index
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse::<u64>()
            .unwrap()
    };
    device.sync()?;
    let before = number();
    let result = work()?;
    Ok((number() - before - 1, result))
}

fn with_and_without_breadcrumbs(test: impl Fn(Device) -> Result<()>) -> Result<()> {
    let options = [true, false].map(|on| DeviceOptions::new().with("breadcrumbs", on));
    options
        .into_iter()
        .try_for_each(|options| on_device(options, &test))
}

#[test]
fn launches_are_batched_and_keep_their_own_parameters() -> Result<()> {
    [DeviceOptions::new(), default_limits()]
        .into_iter()
        .try_for_each(|options| {
            on_device(options, |device| {
                let start = ramp(2, &device)?;
                let add_all = || (1..=1280).try_fold(start, |sum, term| sum.add(term as f32));
                let (count, sum) = submissions(&device, add_all)?;
                assert_eq!(count, 1280 / 64);
                assert_eq!(sum.to_vec::<f32>()?, [819_840., 819_841.]);
                Ok(())
            })
        })
}

#[test]
fn a_light_replay_is_one_submission_if_it_is_encoded_ahead() -> Result<()> {
    let in_parts = 300 / 64;
    let usual = if cfg!(target_vendor = "apple") {
        in_parts
    } else {
        1
    };
    let breadcrumbs = DeviceOptions::new().with("breadcrumbs", true);
    [
        (DeviceOptions::new(), usual),
        (default_limits(), usual),
        (breadcrumbs, in_parts),
    ]
    .into_iter()
    .try_for_each(|(options, expected)| {
        on_device(options, |device| {
            // Neither kind of op fuses with the other, so the plan has 300 kernels.
            let step = |x: Tensor, _| EachElement("y[i] = x[len - 1 - i];").on(&x.add(1.0)?);
            let plan =
                compile(move |mut x: Vec<Tensor>| Ok(vec![(0..150).try_fold(x.remove(0), step)?]));
            let mut x = ramp(2, &device)?;
            for call in 1..=4 {
                let (count, mut outputs) = submissions(&device, || plan.call([x.clone()]))?;
                x = outputs.remove(0);
                assert_eq!(
                    x.to_vec::<f32>()?,
                    [0., 1.].map(|start| start + 150. * call as f32)
                );
                assert!(
                    call < 3 || count == expected,
                    "call {call} took {count} submissions"
                );
            }
            Ok(())
        })
    })
}

#[test]
fn a_replay_keeps_its_place_whether_or_not_it_was_encoded_ahead() -> Result<()> {
    with_and_without_breadcrumbs(|device| {
        let reverse = |x: Tensor| EachElement("y[i] = x[len - 1 - i];").on(&x);
        let plan = compile(move |x: Vec<Tensor>| Ok(vec![reverse(x[0].mul(2.0)?)?]));
        // The first replay in each batch was encoded after the batch before, and the others were not.
        for term in [1f32, 2., 3., 4.] {
            let step = |x: Tensor, _| -> Result<_> {
                let uploaded = Tensor::from_slice(&[term], [1], &device)?;
                Ok(plan.call([x.add(uploaded)?])?.remove(0))
            };
            let result = (0..3).try_fold(ramp(2, &device)?, step)?;
            assert_eq!(result.to_vec::<f32>()?, [14. * term + 8., 14. * term]);
        }
        assert!(device.counters().replays >= 9);
        Ok(())
    })
}

/// A square matrix of which each element is one over the side, and so is its own square.
fn idempotent(side: usize, device: &Device) -> Result<Tensor> {
    Tensor::full([side, side], 1.0 / side as f64, DType::F32, device)?.contiguous()
}

#[test]
fn heavy_launches_are_submitted_apart_whether_or_not_they_are_replayed() -> Result<()> {
    // There is room for two products, with their loads and stores.
    on_device(
        DeviceOptions::new().with("max-work", 4 * 64 * 64 * 64),
        |device| {
            let x = idempotent(64, &device)?;
            let chain = |x: &Tensor| (0..20).try_fold(x.clone(), |power, _| power.matmul(x));
            let plan = compile(move |x: Vec<Tensor>| Ok(vec![chain(&x[0])?]));
            for call in 0..4 {
                let (count, power) = submissions(&device, || match call {
                    0 => chain(&x),
                    _ => Ok(plan.call([x.clone()])?.remove(0)),
                })?;
                assert!(
                    (9..=11).contains(&count),
                    "call {call} took {count} submissions"
                );
                assert_eq!(power.to_vec::<f32>()?, x.to_vec::<f32>()?);
            }
            assert!(device.counters().replays > 0);
            Ok(())
        },
    )
}

#[test]
fn one_heavy_launch_is_cut_up() -> Result<()> {
    // There is room for one of the product's 16 tiles.
    on_device(
        DeviceOptions::new().with("max-work", 256 * 64 * 64 * 3 / 2),
        |device| {
            let x = idempotent(256, &device)?;
            let (count, square) = submissions(&device, || x.matmul(&x))?;
            assert_eq!(count, 15);
            assert_eq!(square.to_vec::<f32>()?, x.to_vec::<f32>()?);
            Ok(())
        },
    )
}

#[test]
fn a_write_does_not_overtake_launches_that_read_its_buffer() -> Result<()> {
    on_device(DeviceOptions::new(), |device| {
        for len in [3, 5000] {
            // Each upload gets the buffer that the one before gave back to the pool.
            let doubled = |value| Tensor::from_slice(&vec![value; len], [len], &device)?.mul(2.0);
            let results = [doubled(1f32)?, doubled(2.)?, doubled(3.)?];
            for (result, expected) in results.iter().zip([2f32, 4., 6.]) {
                assert!(result.to_vec::<f32>()? == vec![expected; len]);
            }
        }
        Ok(())
    })
}

#[test]
fn transfers_need_not_be_whole_words_or_one_piece() -> Result<()> {
    with_and_without_breadcrumbs(|device| {
        for len in [1, 7, 4096, 4099, 52_000_003] {
            let bytes = &Vec::from_iter(0..251u8).repeat(len / 251 + 1)[..len];
            let tail = Tensor::from_slice(bytes, [len], &device)?.slice(0, len / 3.., 1)?;
            assert!(tail.to_bytes()? == bytes[len / 3..], "{len} bytes differ");
        }
        Ok(())
    })
}

#[test]
fn threads_that_spin_do_not_upset_each_other() -> Result<()> {
    on_device(DeviceOptions::new().with("spin", true), |device| {
        let x = ramp(3, &device)?;
        let work = || -> Result<()> {
            for term in (0..150u8).map(f32::from) {
                assert_eq!(x.add(term)?.to_vec::<f32>()?, [term, term + 1., term + 2.]);
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(work));
            threads.into_iter().try_for_each(|it| it.join().unwrap())
        })
    })
}

#[test]
fn threads_share_the_queue() -> Result<()> {
    with_and_without_breadcrumbs(|device| {
        let shared = ramp(3, &device)?;
        let work = |thread: usize| -> Result<()> {
            for round in 0..40 {
                let term = (thread * 100 + round) as f32;
                let sum = shared.add(Tensor::from_slice(&[term], [1], &device)?)?;
                let values: Vec<f32> = match round % 2 {
                    0 => sum.to_vec()?,
                    _ => pollster::block_on(sum.to_vec_async())?,
                };
                assert_eq!(values, [term, term + 1., term + 2.]);
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..16)
                .map(|thread| scope.spawn(move || work(thread)))
                .collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap())
        })
    })
}
