//! `compile`: what it fuses, what it keeps in place, and what it refuses.

use crate::support::{allocations, floats, gpu_like, plain, tensor};
use std::sync::{Arc, Mutex};
use tensorport_runtime::plugin::Op;
use tensorport_runtime::{
    Compiled, ConvOptions, DType, Device, Error, Generator, Pass, Result, Tensor, compile, untraced,
};

fn chain() -> Compiled {
    compile(|inputs| {
        let [x, row] = &inputs[..] else {
            panic!("it takes two inputs")
        };
        Ok(vec![x.mul(row)?.add(row)?.tanh()?.mul(x)?])
    })
}

fn grid(device: &Device) -> Result<Tensor> {
    Tensor::linspace(-1.0, 1.0, 12, DType::F32, device)?.reshape([3, 4])
}

#[test]
fn an_element_wise_chain_is_one_kernel() -> Result<()> {
    let x = grid(&plain())?;
    for dtype in [DType::F32, DType::BF16] {
        let inputs = [x.to_dtype(dtype)?, x.select(0, 0)?.to_dtype(dtype)?];
        assert_eq!(chain().plan(&inputs)?.kernel_count(), 1);
        let unfused = chain().without(Pass::Fusion);
        assert_eq!(unfused.plan(&inputs)?.kernel_count(), 4);
        assert_eq!(
            chain().call(inputs.clone())?[0].to_bytes()?,
            unfused.call(inputs)?[0].to_bytes()?
        );
    }
    let explained = chain().plan(&[x.clone(), x])?.to_string();
    assert_eq!(
        explained,
        "kernels: 1, transfers: 0, peak memory: 48 bytes\n   1  ndarray  map(mul add tanh mul) -> [3, 4] f32, fusing 4 ops"
    );
    Ok(())
}

#[test]
fn dead_repeated_and_constant_work_goes_away() -> Result<()> {
    let x = grid(&plain())?;
    let weight = x.clone();
    let function = compile(move |inputs| {
        let product = || inputs[0].matmul(&weight.exp()?.t()?);
        inputs[0].sum(0)?;
        Ok(vec![product()?, product()?])
    });
    let count = |function: Compiled| {
        function
            .plan(std::slice::from_ref(&x))
            .map(|plan| plan.kernel_count())
    };
    assert_eq!(
        count(function.clone().without(Pass::DeadCode))?,
        count(function.clone())? + 1
    );

    let twice = compile(|inputs| Ok(vec![inputs[0].sum(0)?, inputs[0].sum(0)?]));
    assert_eq!(
        (count(twice.clone())?, count(twice.without(Pass::Repeats))?),
        (1, 2)
    );
    assert!(!function.plan(&[x])?.to_string().contains("exp"));
    Ok(())
}

#[test]
fn scratch_buffers_are_shared_and_a_warm_call_allocates_nothing_new() -> Result<()> {
    let device = gpu_like(|_| true);
    let layers = compile(|inputs| {
        (0..9)
            .try_fold(inputs[0].clone(), |x, _| x.matmul(&inputs[0]))
            .map(|x| vec![x])
    });
    let inputs = [Tensor::eye(4, DType::F32, &device)?];
    assert_eq!(layers.plan(&inputs)?.peak_memory(), 3 * 64);
    assert_eq!(
        layers
            .clone()
            .without(Pass::BufferReuse)
            .plan(&inputs)?
            .peak_memory(),
        9 * 64
    );
    for _ in 0..3 {
        layers.call(inputs.clone())?;
    }
    let (allocated, replays) = (allocations(&device), device.counters().replays);
    assert_eq!(floats(&layers.call(inputs.clone())?[0]), floats(&inputs[0]));
    assert_eq!(
        (
            allocations(&device),
            device.counters().replays,
            layers.traces()
        ),
        (allocated, replays + 1, 1)
    );
    Ok(())
}

#[test]
fn results_outlive_later_calls_from_any_thread() -> Result<()> {
    let device = gpu_like(|_| true);
    let function = compile(|inputs| Ok(vec![inputs[0].add(1.0)?.sum(1)?.mul(2.0)?]));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (device, function) = (&device, &function);
            scope.spawn(move || {
                let value = |call: usize| (thread * 100 + call) as f32;
                let call = |call| {
                    function
                        .call([tensor(&[value(call); 2], &[1, 2], device)])
                        .unwrap()
                        .remove(0)
                };
                for (call, result) in Vec::from_iter((0..30).map(call)).iter().enumerate() {
                    assert_eq!(floats(result), [4.0 * (value(call) + 1.0)]);
                }
            });
        }
    });
    assert!(device.counters().replays > 0);
    Ok(())
}

#[test]
fn a_cache_is_updated_in_place_only_when_it_is_handed_over() -> Result<()> {
    let step = compile(|mut inputs| {
        let cache = inputs.remove(0).index_copy(0, &inputs[0], &inputs[1])?;
        Ok(vec![cache.sum(..)?, cache])
    });
    for device in [plain(), gpu_like(|_| true)] {
        let call = |cache, at: i64| {
            step.call([
                cache,
                tensor(&[at], &[1], &device),
                tensor(&[2f32], &[1], &device),
            ])
        };
        let mut cache = Tensor::zeros([4096], DType::F32, &device)?;
        for at in 0..6 {
            cache = call(cache, at)?.remove(1);
        }
        assert!(device.memory().peak < 2 * 4 * 4096, "{:?}", device.memory());
        assert_eq!(floats(&call(cache.clone(), 9)?[0]), [14.]);
        assert_eq!(floats(&cache.sum(..)?), [12.]);
    }
    Ok(())
}

#[test]
fn an_update_spares_what_is_still_needed() -> Result<()> {
    let device = plain();
    let constant = tensor(&[0f32; 3], &[3], &device);
    let captured = constant.clone();
    let function = compile(move |inputs| {
        let doubled = inputs[0].mul(2.0)?;
        let shifted = doubled
            .clone()
            .slice_assign(&[1..], &doubled.narrow(0, 0, 2)?)?;
        Ok(vec![
            shifted,
            doubled,
            captured
                .clone()
                .slice_assign(&[..1], &inputs[0].narrow(0, 2, 1)?)?,
        ])
    });
    let results = function.call([tensor(&[1f32, 2., 3.], &[3], &device)])?;
    assert_eq!(
        Vec::from_iter(results.iter().map(floats)),
        [[2., 2., 4.], [2., 4., 6.], [3., 0., 0.]]
    );
    assert_eq!(floats(&constant), [0.; 3]);
    Ok(())
}

#[test]
fn declined_ops_run_on_the_host_and_no_value_crosses_twice() -> Result<()> {
    let device = gpu_like(|request| request.op != Op::MatMul);
    let function = compile(|inputs| {
        let x = inputs[0].add(1.0)?;
        Ok(vec![x.matmul(&x)?.matmul(&x)?.neg()?])
    });
    let inputs = [tensor(&[0f32, 1., 2., 3.], &[2, 2], &device)];
    let plan = function.plan(&inputs)?;
    assert_eq!(
        (plan.kernel_count(), plan.transfer_count()),
        (4, 2),
        "{plan}"
    );
    assert!(plan.to_string().contains("ndarray  matmul -> [2, 2] f32, because double:0 declined matmul of f32: the test says so"), "{plan}");
    let result = function.call(inputs.clone())?.remove(0);
    assert_eq!(
        (device.counters().host, device.counters().downloads),
        (2, 1)
    );
    assert_eq!(
        (result.device(), floats(&result)),
        (&device, vec![-37., -54., -81., -118.])
    );

    device.set_strict(true);
    assert!(matches!(
        function.call(inputs),
        Err(Error::Unsupported { .. })
    ));
    Ok(())
}

#[test]
fn a_bad_index_spoils_only_its_own_results_of_its_own_call() -> Result<()> {
    let device = gpu_like(|_| true);
    let function = compile(|inputs| {
        Ok(vec![
            inputs[0].index_select(0, &inputs[1])?.neg()?,
            inputs[0].neg()?,
        ])
    });
    let call = |at: i32| {
        function.call([
            tensor(&[1f32, 2.], &[2], &device),
            tensor(&[at], &[1], &device),
        ])
    };
    for _ in 0..3 {
        let (bad, good) = (call(5)?, call(1)?);
        assert!(matches!(
            bad[0].to_vec::<f32>(),
            Err(Error::IndexOutOfRange { .. })
        ));
        assert_eq!(
            (floats(&bad[1]), floats(&good[0])),
            (vec![-1., -2.], vec![-2.])
        );
        let inherited = function.call([bad[0].clone(), tensor(&[0i32], &[1], &device)])?;
        assert!(matches!(
            inherited[1].to_vec::<f32>(),
            Err(Error::IndexOutOfRange { .. })
        ));
    }
    Ok(())
}

#[test]
fn many_unchecked_inputs_cost_launches_once_and_still_report_a_bad_index() -> Result<()> {
    let device = gpu_like(|_| true);
    let step = compile(|caches| {
        let total = Tensor::cat(&caches, 0)?.sum_keepdim(0)?;
        let update = |cache: Tensor| cache.copy_from(&total.mul(0.0)?);
        caches
            .into_iter()
            .map(update)
            .chain([Ok(total.clone())])
            .collect()
    });
    let picked =
        |at: i32| tensor(&[1f32], &[1], &device).index_select(0, &tensor(&[at], &[1], &device));

    let mut caches: Vec<_> = (0..30).map(|_| picked(0)).collect::<Result<_>>()?;
    for call in 0..4 {
        let (before, kernels) = (device.counters().native, step.plan(&caches)?.kernel_count());
        caches = step.call(caches)?;
        assert_eq!(
            floats(&caches.pop().unwrap()),
            [if call == 0 { 30. } else { 0. }]
        );
        let extra = (device.counters().native - before) as usize - kernels;
        assert!(
            extra <= if call == 0 { 30 } else { 1 },
            "call {call}: {extra} more launches"
        );
    }
    let one_bad = (0..30)
        .map(|at| picked(i32::from(at == 7)))
        .collect::<Result<Vec<_>>>()?;
    assert!(matches!(
        step.call(one_bad)?[30].to_vec::<f32>(),
        Err(Error::IndexOutOfRange { .. })
    ));
    Ok(())
}

#[test]
fn plans_share_the_constants_that_each_trace_works_out() -> Result<()> {
    let device = plain();
    let weight = Tensor::ones([64, 64], DType::BF16, &device)?;
    let function = compile(move |inputs| {
        let wide = weight.to_dtype(DType::F32)?.t()?.contiguous()?;
        // This one depends on the trace, so sharing it would be wrong.
        let rows = Tensor::full(
            [],
            inputs[0].size(0)? as f64,
            DType::F32,
            inputs[0].device(),
        )?;
        Ok(vec![inputs[0].matmul(&wide)?.mul(rows)?.max(..)?])
    });
    for rows in 1..=20 {
        let result = function.call([Tensor::ones([rows, 64], DType::F32, &device)?])?;
        assert_eq!(floats(&result[0]), [64.0 * rows as f32]);
    }
    assert!(
        device.memory().live < 2 * 64 * 64 * 4,
        "{:?}",
        device.memory()
    );
    Ok(())
}

#[test]
fn a_weight_that_lowering_rearranges_is_copied_once() -> Result<()> {
    let (device, bytes) = (plain(), 64 * 64 * 4 * 4);
    let weight = Tensor::linspace(-1.0, 1.0, bytes / 4, DType::F32, &device)?;
    let weight = weight.reshape([64, 64, 4])?;
    let upsample =
        move |x: &Tensor| x.conv_transpose1d(&weight, None, &ConvOptions::new().stride(2));
    let traced = upsample.clone();
    let function = compile(move |x| Ok(vec![traced(&x[0])?])).with_input_facts(["1,64,n,f32"])?;
    let input = |len: usize| Tensor::ones([1, 64, len], DType::F32, &device);
    for len in 2..5 {
        function.plan(&[input(len)?])?;
    }
    assert_eq!(function.traces(), 1);
    let peak = device.memory().peak;
    assert!((2 * bytes..3 * bytes).contains(&peak), "{peak}");
    for len in 2..5 {
        let result = function.call([input(len)?])?;
        assert_eq!(floats(&result[0]), floats(&upsample(&input(len)?)?));
    }
    Ok(())
}

#[test]
fn a_constant_that_was_updated_between_traces_is_not_shared() -> Result<()> {
    let device = plain();
    let state = Arc::new(Mutex::new(Some(tensor(&[1f32], &[1], &device))));
    let seen = state.clone();
    let function = compile(move |inputs| {
        Ok(vec![
            inputs[0].add(seen.lock().unwrap().as_ref().unwrap().neg()?)?,
        ])
    });
    for len in 1..4 {
        let result = function.call([Tensor::zeros([len], DType::F32, &device)?])?;
        assert_eq!(floats(&result[0]), vec![-(len as f32); len]);
        let mut state = state.lock().unwrap();
        *state = Some(state.take().unwrap().copy_from(&tensor(
            &[len as f32 + 1.0],
            &[1],
            &device,
        ))?);
    }
    Ok(())
}

#[test]
fn idle_recordings_give_way_when_memory_runs_out() -> Result<()> {
    let device = gpu_like(|_| true);
    let function = compile(|inputs| Ok(vec![inputs[0].exp()?.cumsum(0)?.max(0)?]));
    let call = || {
        Ok::<_, Error>(floats(
            &function.call([Tensor::zeros([64], DType::F32, &device)?])?[0],
        ))
    };
    assert_eq!([call()?, call()?], [[64.], [64.]]);
    let recorded = device.memory().live;
    assert!(device.counters().replays == 1 && recorded >= 512);

    device.set_memory_limit(Some(1 << 16));
    let constants = device.memory().live;
    assert!(constants <= recorded - 512);
    assert_eq!((call()?, device.memory().live), (vec![64.], recorded));
    Tensor::zeros([(1 << 16) - constants], DType::U8, &device)?;
    assert_eq!(call()?, [64.]);
    Ok(())
}

#[test]
fn random_draws_are_new_at_each_call_and_equal_the_eager_ones() -> Result<()> {
    let device = gpu_like(|_| true);
    let noisy = |generator: Generator| {
        move |inputs: Vec<Tensor>| {
            generator.rand([4], DType::F32, inputs[0].device())?;
            let fixed = untraced(|| Generator::new(1).rand([4], DType::F32, inputs[0].device()))?;
            Ok(vec![
                inputs[0]
                    .add(generator.randn([4], DType::F32, inputs[0].device())?)?
                    .add(fixed)?
                    .cumsum(0)?,
            ])
        }
    };
    let (eager, compiled) = (noisy(Generator::new(7)), compile(noisy(Generator::new(7))));
    let (x, mut earlier) = (Tensor::zeros([4], DType::F32, &device)?, Vec::new());
    for _ in 0..4 {
        let drawn = floats(&compiled.call([x.clone()])?[0]);
        assert_eq!(drawn, floats(&eager(vec![x.clone()])?[0]));
        assert!(!earlier.contains(&drawn));
        earlier.push(drawn);
    }
    Ok(())
}

#[test]
fn declared_facts_name_the_input_and_the_dimension() -> Result<()> {
    let device = plain();
    let function = chain().with_input_facts(["batch,width,f32", "width,f32"])?;
    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, &device);
    assert_eq!(
        function.call([zeros(&[2, 5])?, zeros(&[5])?])?[0].shape(),
        [2, 5]
    );
    let error = function.call([zeros(&[2, 5])?, zeros(&[1])?]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "input 1: expected width,f32, found 1,f32: dimension 0 is 1, not width = 5"
    );
    assert_eq!(
        function.call([zeros(&[2, 5])?]).unwrap_err().to_string(),
        "call: the function takes 2 inputs, not 1"
    );
    Ok(())
}

#[test]
fn placeholders_cannot_be_read_or_kept() -> Result<()> {
    let x = grid(&plain())?;
    let failure = |function: Compiled| function.call([x.clone()]).unwrap_err().to_string();
    let reading = compile(|inputs| inputs[0].to_vec::<f32>().map(|_| inputs));
    assert!(failure(reading).starts_with("to_vec: a traced tensor has no values yet"));
    assert!(
        failure(compile(|inputs| Ok(vec![inputs[0].nonzero()?])))
            .contains(": the result's shape depends on values")
    );

    let kept = Arc::new(Mutex::new(Vec::new()));
    let stash = kept.clone();
    let keeping = compile(move |inputs| {
        stash.lock().unwrap().push(inputs[0].clone());
        Ok(inputs)
    });
    assert_eq!(floats(&keeping.call([x.clone()])?[0]), floats(&x));
    let stale = kept.lock().unwrap().remove(0);
    assert!(
        stale
            .neg()
            .unwrap_err()
            .to_string()
            .contains("a trace that has ended")
    );
    assert!(
        failure(compile(move |inputs| Ok(vec![inputs[0].add(&stale)?])))
            .contains("from another trace")
    );
    Ok(())
}

#[test]
fn a_nested_function_joins_the_outer_plan() -> Result<()> {
    let inner = chain();
    let outer = compile(move |inputs| Ok(vec![inner.call(inputs)?[0].neg()?]));
    let x = grid(&plain())?;
    let inputs = [x.clone(), x];
    assert_eq!(outer.plan(&inputs)?.kernel_count(), 1);
    assert_eq!(
        floats(&outer.call(inputs.clone())?[0]),
        floats(&chain().call(inputs)?[0].neg()?)
    );
    Ok(())
}

#[test]
fn an_imported_buffer_is_read_afresh_at_each_call() -> Result<()> {
    let device = plain();
    let exported = tensor(&[1f32], &[1], &device).export_buffer()?;
    // SAFETY: the buffer is this device's, and is written only between calls.
    let imported = unsafe {
        Tensor::from_buffer(
            exported.buffer().clone(),
            exported.tensor().layout().clone(),
            &device,
        )?
    };
    let function = compile(move |_| Ok(vec![imported.mul(10.0)?]));
    assert_eq!(floats(&function.call([])?[0]), [10.]);
    // SAFETY: nothing else uses the buffer now.
    unsafe {
        device
            .backend()
            .write(exported.buffer(), &2f32.to_ne_bytes())?
    };
    assert_eq!(floats(&function.call([])?[0]), [20.]);
    Ok(())
}

#[test]
fn plans_are_bounded() -> Result<()> {
    let device = plain();
    let function = compile(|inputs| Ok(vec![inputs[0].neg()?]));
    for len in (1..=100).chain([100, 1]) {
        function.call([Tensor::zeros([len], DType::F32, &device)?])?;
    }
    assert_eq!(function.traces(), 101);
    Ok(())
}

#[test]
fn a_profile_times_every_kernel() -> Result<()> {
    let x = grid(&plain())?;
    let profile = compile(|inputs| {
        Ok(vec![
            inputs[0].matmul(&inputs[0].t()?)?.exp()?.sum(0)?,
            inputs[0].neg()?,
        ])
    })
    .profile([x])?;
    let names = Vec::from_iter(profile.kernels().iter().map(|kernel| kernel.name.as_str()));
    assert_eq!(
        names,
        [
            "matmul [3, 3]",
            "map(exp) [3, 3]",
            "reduce(sum) [3]",
            "map(neg) [3, 4]"
        ]
    );
    assert_eq!(profile.to_string().lines().count(), 6);
    let trace: serde_json::Value = serde_json::from_str(&profile.chrome_trace()).unwrap();
    assert_eq!(
        (
            &trace["traceEvents"][1]["name"],
            &trace["traceEvents"][1]["ph"]
        ),
        (&"map(exp) [3, 3]".into(), &"X".into())
    );
    Ok(())
}
