//! Absurd calls, exhausted memory, and very long programs.

use crate::{chaos, devices};
use tensorport::{DType, Device, DeviceOptions, Error, Result, Tensor, compile};

#[test]
fn random_calls_give_a_result_or_an_error() -> Result<()> {
    for device in devices() {
        // A GPU compiles a kernel for most calls.
        let rounds = if device.info().synchronous { 3000 } else { 60 };
        let other = Device::open_with("cpu", &DeviceOptions::new())?;
        let successes: usize = chaos::successes([device.clone(), other], rounds)
            .iter()
            .sum();
        assert!(
            successes > 5 * rounds,
            "only {successes} calls succeeded on {device}"
        );
    }
    Ok(())
}

#[test]
fn a_device_works_after_its_memory_ran_out() -> Result<()> {
    for device in devices() {
        let ones = |len: usize| Tensor::ones([len], DType::F32, &device);
        assert!(
            matches!(ones(1 << 60), Err(Error::OutOfMemory { .. })),
            "on {device}"
        );

        device.set_memory_limit(Some(1 << 20));
        let mut held = Vec::new();
        let error = loop {
            match ones(1 << 14) {
                Ok(tensor) => held.push(tensor),
                Err(error) => break error,
            }
        };
        assert!(
            matches!(error, Error::OutOfMemory { .. }) && held.len() == 16,
            "{error}"
        );
        // All that was held is now cached, in pieces too small for this.
        held.clear();
        assert_eq!(
            ones(1 << 17)?.sum(..)?.item(),
            Ok(131_072f32),
            "on {device}"
        );
        let memory = device.memory();
        assert!(memory.live == 0 && memory.cached <= 1 << 20 && memory.peak == 1 << 20);
    }
    Ok(())
}

/// Runs `body` on a stack that no recursion over its ops would fit in.
fn on_a_small_stack(body: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    std::thread::Builder::new()
        .stack_size(256 << 10)
        .spawn(body)
        .unwrap()
        .join()
        .unwrap()
}

fn zero() -> Result<Tensor> {
    Tensor::zeros([], DType::I32, &Device::open("cpu")?)
}

#[test]
fn a_chain_of_a_million_ops_overflows_no_stack() -> Result<()> {
    on_a_small_stack(|| {
        let last = (0..1_000_000).try_fold(zero()?, |x, _| x.add(1))?;
        assert_eq!(last.item(), Ok(1_000_000));
        Ok(())
    })
}

#[test]
fn a_graph_of_100_000_nodes_overflows_no_stack() -> Result<()> {
    on_a_small_stack(|| {
        let deep = compile(|x| Ok(vec![(0..100_000).try_fold(x[0].clone(), |x, _| x.add(1))?]));
        assert_eq!(deep.call([zero()?])?[0].item(), Ok(100_000));

        let wide = compile(|x| {
            let branch = |term| x[0].add(term)?.reshape([1])?.max(0);
            let branches = (0..33_334).map(branch).collect::<Result<Vec<_>>>()?;
            Ok(vec![
                branches
                    .iter()
                    .try_fold(x[0].clone(), |total, it| total.add(it))?,
            ])
        });
        assert_eq!(wide.call([zero()?])?[0].item(), Ok(33_333 * 33_334 / 2));
        Ok(())
    })
}
