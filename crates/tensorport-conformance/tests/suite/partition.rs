//! How the runtime divides a function between a graph compiler and everything else.

use crate::graph_compiler::{Double, Fault, NPU, is_no_composite, reference};
use tensorport_core::graph::Operation;
use tensorport_core::{DType, Error, Op, Result};
use tensorport_runtime::{Device, Pass, Plan, Tensor, compile};

const NO_SOFTMAX: Double = Double {
    claims: |it| {
        !matches!(
            it,
            Operation::Compute(Op::Softmax { .. } | Op::Reduce { .. }, _)
        )
    },
    ..NPU
};

fn square(device: &Device) -> Tensor {
    let values = Vec::from_iter((0..16).map(|it| (it as f32 * 0.7).sin()));
    Tensor::from_slice(&values, [4, 4], device).unwrap()
}

/// The plan of `function`, which must give the same on `device` as it does eagerly.
fn plan_of(device: &Device, function: fn(&Tensor, &Tensor) -> Result<Vec<Tensor>>) -> Plan {
    let weight = square(device);
    let compiled = compile(move |x| function(&x[0], &weight));
    let results = compiled.call([square(device)]).unwrap();
    let expected = function(&square(&reference()), &square(&reference())).unwrap();
    assert_eq!(results.len(), expected.len());
    for (result, expected) in results.iter().zip(&expected) {
        assert_eq!(
            (result.device(), result.shape()),
            (device, expected.shape())
        );
        let (found, expected) = (result.to_vec::<f32>(), expected.to_vec::<f32>());
        for (found, expected) in found.unwrap().iter().zip(expected.unwrap()) {
            assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
        }
    }
    compiled.plan(&[square(device)]).unwrap()
}

fn counts(plan: &Plan) -> (usize, usize) {
    (plan.subgraph_count(), plan.transfer_count())
}

fn sandwich(x: &Tensor, weight: &Tensor) -> Result<Vec<Tensor>> {
    let before = x.linear(&weight.t()?, None)?.tanh()?;
    let middle = before.softmax(-1)?.t()?.softmax(-1)?;
    Ok(vec![middle.add(&before)?.matmul(weight)?])
}

#[test]
fn a_function_that_is_all_claimed_is_one_kernel() {
    let device = NPU.open();
    device.set_strict(true);
    let plan = plan_of(&device, sandwich);
    assert_eq!((plan.kernel_count(), counts(&plan)), (1, (1, 0)), "{plan}");
    assert_eq!(device.counters().subgraphs, 1);
    assert!(plan.to_string().contains("subgraph 1, which npu claimed: "));
}

#[test]
fn a_path_that_leaves_a_subgraph_does_not_come_back_to_it() {
    let plan = plan_of(&NO_SOFTMAX.open(), sandwich);
    assert_eq!(counts(&plan), (2, 2), "{plan}");
    assert!(
        plan.unclaimed().eq([("softmax: the test says so", 2)]),
        "{plan}"
    );
    let text = plan.to_string();
    assert!(text.contains("because npu declined softmax: the test says so"));
    assert!(text.contains("unclaimed by npu: 2 softmax: the test says so"));
}

#[test]
fn unclaimed_work_beside_claimed_work_does_not_split_it() {
    let plan = plan_of(&NO_SOFTMAX.open(), |x, weight| {
        let (claimed, unclaimed) = (x.matmul(weight)?, x.softmax(-1)?);
        Ok(vec![claimed.mul(&unclaimed)?, claimed.t()?, x.clone()])
    });
    assert_eq!(counts(&plan), (1, 2), "{plan}");
}

#[test]
fn a_backend_with_kernels_runs_the_rest_itself() {
    let double = Double {
        has_kernels: true,
        ..NO_SOFTMAX
    };
    let device = double.open();
    let plan = plan_of(&device, sandwich);
    assert_eq!(
        (counts(&plan), device.counters().host),
        ((2, 0), 0),
        "{plan}"
    );

    let without = compile(|x| Ok(vec![x[0].exp()?])).without(Pass::Subgraphs);
    assert_eq!(
        without.plan(&[square(&device)]).unwrap().subgraph_count(),
        0
    );
}

#[test]
fn a_composite_stays_inside_if_its_decomposition_is_claimed() {
    let double = Double {
        claims: is_no_composite,
        ..NPU
    };
    let plan = plan_of(&double.open(), sandwich);
    assert_eq!(counts(&plan), (1, 0), "{plan}");
}

#[test]
fn a_view_that_is_declined_is_made_dense_outside() {
    let double = Double {
        claims: |it| !matches!(it, Operation::View(_)),
        ..NPU
    };
    assert!(plan_of(&double.open(), sandwich).subgraph_count() > 1);
}

#[test]
fn an_empty_piece_does_not_keep_a_join_out() {
    let plan = plan_of(&NPU.open(), |x, _| {
        let empty = Tensor::zeros([0, 4], DType::F32, x.device())?;
        Ok(vec![Tensor::cat(&[&empty, x, x], 0)?])
    });
    assert_eq!(counts(&plan), (1, 0), "{plan}");
}

#[test]
fn each_device_has_its_own_subgraphs() {
    let (first, second) = (NPU.open(), NPU.open());
    let (x, home) = (square(&first), first.clone());
    let function = compile(move |x| {
        let far = x[0].neg()?.to_device(&second)?.abs()?;
        Ok(vec![far.to_device(&home)?.sub(x[0].abs()?)?])
    });
    assert_eq!(
        counts(&function.plan(std::slice::from_ref(&x)).unwrap()),
        (3, 2)
    );
    assert_eq!(
        function.call([x]).unwrap()[0].to_vec::<f32>().unwrap(),
        [0.0; 16]
    );
}

#[test]
fn one_trace_gives_a_subgraph_for_each_size() {
    let device = NPU.open();
    let function = compile(|x| Ok(vec![x[0].add(1)?.sum(0)?])).with_input_facts(["n,f32"]);
    let function = function.unwrap();
    for n in [3, 5] {
        let x = Tensor::ones([n], DType::F32, &device).unwrap();
        assert_eq!(
            function.call([x]).unwrap()[0].item::<f32>().unwrap(),
            2.0 * n as f32
        );
    }
    assert_eq!((function.traces(), device.counters().subgraphs), (1, 2));
}

#[test]
fn a_bad_index_in_a_subgraph_is_reported_at_once_or_late() {
    for is_queued in [false, true] {
        let device = Double { is_queued, ..NPU }.open();
        let table = square(&device);
        let function = compile(move |x| Ok(vec![table.index_select(0, &x[0])?]));
        let row = |index: i64| {
            let index = Tensor::from_slice(&[index], [1], &device)?;
            function.call([index])?[0].to_vec::<f32>()
        };
        assert!(matches!(row(4), Err(Error::IndexOutOfRange { .. })));
        assert_eq!(row(0).unwrap()[1], 0.7f32.sin());
    }
}

#[test]
fn strict_mode_refuses_a_plan_that_needs_the_host() {
    let device = NO_SOFTMAX.open();
    device.set_strict(true);
    let result = compile(|x| Ok(vec![x[0].softmax(-1)?])).call([square(&device)]);
    assert!(
        matches!(result, Err(Error::Unsupported { .. })),
        "{result:?}"
    );
}

#[test]
fn a_compiler_that_fails_is_an_error_and_no_slow_path() {
    for (fault, cause) in [
        (Fault::FailsToCompile, "gave up"),
        (Fault::AnswersTooFew, "claims for"),
    ] {
        let fault = Some(fault);
        let x = square(&Double { fault, ..NPU }.open());
        let error = compile(|x| Ok(vec![x[0].exp()?])).plan(&[x]).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
