//! Graphs: one trace for many sizes, saving and loading, and graphs that lie.

use crate::support::{allocations, floats, gpu_like, plain, tensor};
use std::collections::BTreeMap;
use tensorport_runtime::{
    AttentionOptions, Attribute, Attributes, Bindings, Compiled, ConvOptions, CustomOp, DType,
    Device, Error, Generator, Graph, GraphBuilder, Module, PadMode, PoolOptions, Result, Tensor,
    TensorFact, compile,
};

type Function = fn(&Tensor) -> Result<Tensor>;

fn random(shape: &[usize], device: &Device) -> Result<Tensor> {
    Generator::new(1).randn(shape, DType::F32, device)
}

fn over_batch_and_seq(function: Function) -> Result<Compiled> {
    compile(move |x| Ok(vec![function(&x[0])?])).with_input_facts(["batch,seq,4,f32"])
}

/// How often `function` is traced for many sizes, at each of which it must do what it does eagerly.
#[track_caller]
fn traces_of(function: Function, sizes: &[[usize; 2]]) -> usize {
    let (device, compiled) = (plain(), over_batch_and_seq(function).unwrap());
    for &[batch, seq] in sizes {
        let x = random(&[batch, seq, 4], &device).unwrap();
        match (compiled.call([x.clone()]), function(&x)) {
            (Ok(found), Ok(expected)) => {
                assert_eq!(found[0].shape(), expected.shape(), "at {batch} × {seq}");
                let mut pairs = floats(&found[0]).into_iter().zip(floats(&expected));
                assert!(
                    pairs.all(|(a, b)| (a - b).abs() < 1e-4),
                    "at {batch} × {seq}"
                );
            }
            (found, expected) => {
                let [found, expected] = [found.err(), expected.err()]
                    .map(|error| error.as_ref().map(std::mem::discriminant));
                assert_eq!(found, expected, "at {batch} × {seq}");
            }
        }
    }
    compiled.traces()
}

const SIZES: [[usize; 2]; 6] = [[2, 3], [1, 1], [4, 4], [3, 1], [1, 7], [5, 2]];

#[test]
fn one_trace_serves_every_size_whichever_comes_first() {
    let functions: &[Function] = &[
        |x| x.mul(x.select(1, -1)?.unsqueeze(1)?)?.tanh(),
        |x| {
            x.linear(&Tensor::full([3, 4], 0.5, DType::F32, x.device())?, None)?
                .gelu()
        },
        |x| x.matmul(&x.t()?)?.softmax(1)?.matmul(x),
        |x| x.layer_norm(None, None, 1e-5)?.sum([0, 1])?.add(x.max(1)?),
        |x| x.transpose(0, 1)?.reshape([-1, 2])?.flip(0)?.mean(1),
        |x| Tensor::cat(&[x, &x.neg()?, &x.slice(1, 1.., 1)?], 1)?.pad(&[(1, 2), (0, 1)], 7),
        |x| Tensor::stack(&x.chunk(2, -1)?, 0)?.cumsum(2)?.flatten(1, 2),
        |x| {
            x.sort(1, true)?
                .0
                .add(x.argmax_keepdim(1)?.to_dtype(DType::F32)?)
        },
        |x| {
            x.zeros_like()?
                .slice_scatter(&x.narrow(2, 0, 2)?, 2, 1.., 2)
        },
        |x| {
            let positions = Tensor::arange_symbolic(&x.dim(1)?, DType::I32, x.device())?.flip(0)?;
            x.index_select(1, &positions)?.index_add(1, &positions, x)
        },
        |x| {
            let heads = x.reshape_symbolic(&[x.dim(0)?, x.dim(1)?, 2.into(), 2.into()])?;
            let (heads, one) = (
                heads.transpose(1, 2)?,
                Tensor::ones([1], DType::F32, x.device())?,
            );
            let causal = AttentionOptions::new().causal(true);
            heads.rope(&one, &one)?.attention(&heads, &heads, &causal)
        },
        |x| {
            let filter = Tensor::ones([2, 1, 3], DType::F32, x.device())?;
            let images = x
                .reshape([-1, 1, 4])?
                .conv1d(&filter, None, &ConvOptions::new())?;
            images
                .group_norm(2, None, None, 1e-2)?
                .max_pool1d(&PoolOptions::new(2))
        },
        |x| x.slice(1, .., 2),
        |x| {
            x.pad_with(&[(2, 1), (0, 0)], PadMode::Replicate)?
                .pad_with(&[(3, 2), (0, 0)], PadMode::Reflect)?
                .pad_with(&[(1, 4), (0, 0)], PadMode::Circular)
        },
        |x| x.pad(&[(1, 1), (0, 0)], 0)?.unfold(1, 3, 2),
        |x| {
            let filter = Tensor::ones([2, 4, 3], DType::F32, x.device())?;
            let halved = x
                .t()?
                .conv1d(&filter, None, &ConvOptions::new().stride(2).padding(1))?;
            let pool = PoolOptions::new(2).stride(3).padding(1).ceil_mode(true);
            halved.avg_pool1d(&pool)
        },
    ];
    for (at, &function) in functions.iter().enumerate() {
        for first in 0..3 {
            let sizes = [&SIZES[first..], &SIZES[..first]].concat();
            assert_eq!(
                traces_of(function, &sizes),
                1,
                "function {at}, from {:?}",
                sizes[0]
            );
        }
    }
}

#[test]
fn a_size_that_is_read_as_a_number_gets_a_trace_of_its_own() {
    let sizes = [[2, 3], [5, 3], [2, 1], [7, 1], [2, 4]];
    let by_length: &[Function] = &[
        |x| x.mul(x.size(1)? as f64),
        |x| x.mean(1),
        |x| x.squeeze(1),
        |x| Tensor::cat(&x.unbind(1)?, 1),
    ];
    for (at, &function) in by_length.iter().enumerate() {
        assert_eq!(traces_of(function, &sizes), 3, "function {at}");
    }
    assert_eq!(
        traces_of(|x| if x.shape()[0] > 2 { x.neg() } else { x.exp() }, &sizes),
        5
    );
}

#[test]
fn sizes_that_a_graph_does_not_suit_give_what_the_function_gives() {
    let functions: &[Function] = &[
        |x| x.add(Tensor::ones([3, 1], DType::F32, x.device())?),
        |x| x.narrow(1, 1, 2),
        |x| x.t()?.max_pool1d(&PoolOptions::new(3).stride(2)),
        |x| x.unfold(1, 3, 2),
        |x| x.pad_with(&[(2, 0), (0, 0)], PadMode::Reflect),
        |x| x.pad_with(&[(0, 3), (0, 0)], PadMode::Circular),
        |x| x.slice(1, 2.., 2)?.max(1),
        |x| x.select(1, -3),
        |x| x.reshape([-1, 8]),
        |x| x.reshape([6, 4]),
        |x| x.slice(1, 1.., 1)?.max(1),
        |x| x.topk(2, 1, true).map(|it| it.0),
        |x| x.matmul(&x.select(2, 0)?.t()?.pad(&[(1, 0), (0, 0)], 0)?),
        |x| Tensor::cat(&[x, &x.transpose(0, 1)?], 2),
        // An error that is caught, or whose op has no reader, still depends on sizes.
        |x| x.slice(1, ..3, 1).or_else(|_| x.neg()),
        |x| {
            if x.select(1, 2).is_ok() {
                x.exp()
            } else {
                x.neg()
            }
        },
        |x| x.narrow(1, 1, 2).and_then(|_| x.neg()),
        // The strides of these views tell whether `seq` is 1, which their dims do not.
        |x| x.mul(x.select(0, 0)?.broadcast_to([3, 4])?.layout().strides()[0] as f64),
        |x| {
            x.select(0, 0)?
                .broadcast_to([1, 1, 3, 4])?
                .adaptive_avg_pool([1, 2])
        },
    ];
    for &function in functions {
        for first in [[2, 3], [3, 3], [1, 1], [0, 3]] {
            traces_of(function, &[&[first, [2, 0]], &SIZES[..]].concat());
        }
    }
}

fn layer() -> Result<Graph> {
    GraphBuilder::build(&Bindings::new().with("n", 2), |graph| {
        let (x, weight) = (
            graph.input("x", "n,2,f32")?,
            graph.parameter("weight", "2,2,f32")?,
        );
        let y = x.linear(&weight.exp()?.log()?, None)?;
        Ok(vec![
            Tensor::cat(&[y, Tensor::ones([1, 2], DType::F32, graph.device())?], 0)?.t()?,
        ])
    })
}

fn weights(device: &Device) -> BTreeMap<String, Tensor> {
    BTreeMap::from([(
        "weight".into(),
        tensor(&[0f32, 0., 0., 0.], &[2, 2], device),
    )])
}

#[test]
fn a_built_graph_prints_goes_through_serde_and_runs_on_any_device() -> Result<()> {
    let graph = layer()?;
    let text = "%0: n,2,f32 = input x\n\
        %1: 2,2,f32 = parameter weight\n\
        %2: 2,2,f32 = map(exp) %1\n\
        %3: 2,2,f32 = map(log) %2\n\
        %4: n,2,f32 = linear %0 %3\n\
        %5: 1,2,f32 = map 1\n\
        %6: n+1,2,f32 = concat[0] %4 %5\n\
        %7: 2,n+1,f32 = permute[1, 0] %6\n\
        return %7";
    assert_eq!(graph.to_string(), text);
    let loaded: Graph = serde_json::from_str(&serde_json::to_string(&graph).unwrap()).unwrap();
    assert_eq!(loaded, graph);

    let (host, gpu) = (plain(), gpu_like(|_| true));
    let function = Module::new(loaded, &weights(&host), &gpu)?.compile();
    for (rows, device) in [(0, &gpu), (1, &gpu), (3, &host)] {
        let x = [Tensor::ones([rows, 2], DType::F32, device)?];
        let plan = function.plan(&x)?;
        assert!(!plan.to_string().contains("exp"), "{plan}");
        assert_eq!(
            (plan.transfer_count(), plan.wait_count()),
            (usize::from(rows == 3), 0)
        );
        let y = function.call(x)?.remove(0);
        assert_eq!(
            (y.device(), floats(&y)),
            (&gpu, [vec![0.; rows], vec![1.]].concat().repeat(2))
        );
    }
    let error = function
        .call([Tensor::ones([2, 3], DType::F32, &gpu)?])
        .unwrap_err();
    assert!(
        error.to_string().starts_with("input 0: expected n,2,f32"),
        "{error}"
    );
    Ok(())
}

#[test]
fn a_builder_refuses_what_would_not_hold_for_every_size_and_value() {
    let refusal = |body: Function| {
        let examples = Bindings::new().with("n", 2);
        let graph = GraphBuilder::build(&examples, |it| Ok(vec![body(&it.input("x", "n,f32")?)?]));
        graph.unwrap_err().to_string()
    };
    assert_eq!(
        refusal(|x| x.mul(x.numel() as f64)),
        "graph: it would hold only where `n` is 2"
    );
    assert!(refusal(|x| Tensor::from_slice(&[1f32], [1], x.device())).contains("a parameter"));

    let error = Module::new(layer().unwrap(), &BTreeMap::new(), &plain()).unwrap_err();
    assert_eq!(error.to_string(), "graph: `weight` has no value");
}

#[test]
fn a_value_goes_to_a_device_once_and_comes_back_for_free() -> Result<()> {
    let (host, first, second) = (plain(), gpu_like(|_| true), gpu_like(|_| true));
    let function = compile(move |x| {
        let there = x[0].to_device(&first)?;
        let again = x[0].to_device(&first)?.neg()?.to_device(x[0].device())?;
        Ok(vec![
            there.to_device(x[0].device())?.add(again)?,
            there.to_device(&second)?,
        ])
    });
    let x = [tensor(&[1f32, 2.], &[2], &host)];
    let plan = function.plan(&x)?;
    // The second GPU gets the host's copy, so only the negated values are waited for.
    assert_eq!((plan.transfer_count(), plan.wait_count()), (3, 1), "{plan}");
    assert_eq!(
        Vec::from_iter(function.call(x)?.iter().map(floats)),
        [[0., 0.], [1., 2.]]
    );
    Ok(())
}

#[test]
fn what_the_host_uploaded_goes_to_another_gpu_with_no_wait() -> Result<()> {
    let [first, second, third] = [(); 3].map(|()| gpu_like(|_| true));
    let (there, beyond) = (second.clone(), third.clone());
    let function = compile(move |x| {
        let copy = x[0].neg()?.to_device(&there)?;
        Ok(vec![copy.neg()?, copy.to_device(&beyond)?])
    });
    let x = [tensor(&[1f32, 2.], &[2], &first)];
    let plan = function.plan(&x)?;
    assert_eq!((plan.transfer_count(), plan.wait_count()), (2, 1), "{plan}");
    let results = function.call(x)?;
    assert_eq!([&first, &second].map(|it| it.counters().downloads), [1, 0]);
    assert_eq!(results[1].device(), &third);
    assert_eq!(
        Vec::from_iter(results.iter().map(floats)),
        [[1., 2.], [-1., -2.]]
    );
    Ok(())
}

#[test]
fn a_graph_refuses_the_sizes_that_an_eager_op_refuses() -> Result<()> {
    let call = |body: Function, size: usize| {
        let examples = Bindings::new().with("n", 2);
        let graph = GraphBuilder::build(&examples, |it| Ok(vec![body(&it.input("x", "n,f32")?)?]))?;
        let function = Module::new(graph, &BTreeMap::new(), &plain())?.compile();
        let x = tensor(&[1f32], &[1], &plain()).broadcast_to([size])?;
        function.plan(std::slice::from_ref(&x))?;
        Ok::<_, Error>(floats(&function.call([x])?[0].to_dtype(DType::F32)?))
    };
    assert_eq!(call(|x| x.max(0), 3)?, [1.]);
    assert!(matches!(
        call(|x| x.max(0), 0),
        Err(Error::InvalidArgument { .. })
    ));
    assert!(matches!(
        call(|x| x.min(0), 0),
        Err(Error::InvalidArgument { .. })
    ));
    assert_eq!(call(|x| x.logsumexp(0), 0)?, [f32::NEG_INFINITY]);

    let positions: Function = |x| Tensor::arange_symbolic(&x.dim(0)?, DType::I32, x.device());
    assert_eq!(call(positions, 3)?, [0., 1., 2.]);
    assert!(matches!(
        call(positions, (1 << 31) + 1),
        Err(Error::InvalidArgument { .. })
    ));
    Ok(())
}

#[test]
fn precompiling_traces_once_and_stops_at_a_function_that_reads_its_sizes() -> Result<()> {
    let device = gpu_like(|_| true);
    let one = tensor(&[1f32], &[1], &device);
    let examples = || (1..50).map(|size| vec![one.broadcast_to([size]).unwrap()]);
    let doubled = compile(|x| Ok(vec![x[0].mul(2)?])).with_input_facts(["n,f32"])?;
    let scaled =
        compile(|x| Ok(vec![x[0].mul(x[0].numel() as f64)?])).with_input_facts(["n,f32"])?;
    let launched = device.counters().native;
    doubled.precompile(examples())?;
    scaled.precompile(examples())?;
    assert_eq!((doubled.traces(), scaled.traces()), (1, 2));
    assert_eq!(device.counters().native, launched);
    assert_eq!(
        floats(&doubled.call([one.broadcast_to([2])?])?[0]),
        [2., 2.]
    );
    Ok(())
}

#[test]
fn precompiled_plans_outlast_any_number_of_others() -> Result<()> {
    let device = gpu_like(|_| true);
    let ones = |size: usize| Tensor::ones([size], DType::F32, &device).map(|it| vec![it]);
    // Each new plan of this function needs a trace.
    let scaled = compile(|x| Ok(vec![x[0].mul(x[0].numel() as f64)?]));
    scaled.precompile([ones(1)?])?;
    for size in 2..100 {
        scaled.call(ones(size)?)?;
    }
    assert_eq!(floats(&scaled.call(ones(1)?)?[0]), [1.]);
    assert_eq!(scaled.traces(), 99);
    Ok(())
}

#[test]
fn a_slightly_longer_input_finds_its_temporaries_in_the_pool() -> Result<()> {
    let device = gpu_like(|_| true);
    let function = compile(|x| Ok(vec![x[0].matmul(&x[0].t()?)?.sum(..)?]));
    let column = Tensor::ones([128, 1], DType::F32, &device)?;
    let call = |rows| function.call([column.narrow(0, 0, rows)?]).map(drop);
    (90..=91).try_for_each(call)?;
    let before = allocations(&device);
    (92..=128).try_for_each(call)?;
    assert_eq!(allocations(&device), before);
    Ok(())
}

#[test]
fn a_plan_says_when_a_clone_made_it_copy_a_state() -> Result<()> {
    let step = compile(|mut x| Ok(vec![x.remove(0).slice_assign(&[..1], &x[0])?]));
    let (state, one) = (tensor(&[0f32; 4], &[4], &plain()), |it: &Tensor| {
        it.narrow(0, 0, 1)?.add(1)
    });
    let inputs = [state.clone(), one(&state)?];
    assert!(
        step.plan(&inputs)?
            .to_string()
            .contains("inputs [0] are updated in place")
    );
    step.call(inputs.clone())?;
    assert!(
        step.plan(&inputs)?
            .to_string()
            .contains("inputs [0] were copied in 1 calls")
    );
    Ok(())
}

struct Scale(f32);

impl CustomOp for Scale {
    fn name(&self) -> String {
        "scale".into()
    }

    fn attributes(&self) -> Attributes {
        [("by".into(), Attribute::Scalar(self.0.into()))].into()
    }

    fn output_facts(&self, inputs: &[TensorFact]) -> Result<Vec<TensorFact>> {
        Ok(inputs.into())
    }

    fn decompose(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].mul(self.0)?])
    }
}

#[test]
fn a_traced_module_is_saved_with_its_parameters_and_its_custom_ops_attributes() -> Result<()> {
    let (device, bias) = (plain(), tensor(&[1f32], &[1], &plain()));
    let x = [tensor(&[2f32], &[1], bias.device())];
    let function = compile(move |x| Tensor::custom(Scale(3.0), &[x[0].add(&bias)?]));
    let traced = function.module(&x)?;
    let graph = serde_json::from_value(serde_json::to_value(traced.graph()).unwrap()).unwrap();
    let module = Module::new(graph, traced.parameters(), &device)?;
    let other = module
        .clone()
        .with_custom_op(Scale(4.0))
        .compile()
        .call(x.clone());
    assert!(other.unwrap_err().to_string().contains("with_custom_op"));
    assert_eq!(
        floats(&module.with_custom_op(Scale(3.0)).compile().call(x)?[0]),
        [9.]
    );
    Ok(())
}

#[test]
fn a_graph_with_any_number_changed_runs_or_is_an_error() -> Result<()> {
    let graph = GraphBuilder::build(&Bindings::new().with("n", 2), |graph| {
        let (x, weight) = (
            graph.input("x", "n,2,f32")?,
            graph.parameter("weight", "2,2,f32")?,
        );
        let y = x
            .linear(&weight, None)?
            .rms_norm(Some(&weight.select(0, 1)?), 1.0)?;
        let image = y
            .gather(1, &y.argsort(1, false)?)?
            .unsqueeze(2)?
            .pad(&[(1, 1)], 0)?;
        Ok(vec![
            image
                .conv1d(&weight.unsqueeze(2)?, None, &ConvOptions::new())?
                .sum(1)?,
        ])
    })?;
    let (text, device) = (serde_json::to_string(&graph).unwrap(), plain());
    let mut refused = 0;
    for (at, _) in text.match_indices(|it: char| it.is_ascii_digit()) {
        for number in ["0", "1", "3", "9"] {
            let changed = [&text[..at], number, &text[at + 1..]].concat();
            let Ok(graph) = serde_json::from_str(&changed) else {
                continue;
            };
            let module = Module::new(graph, &weights(&device), &device);
            let result = module.and_then(|it| it.compile().call([random(&[3, 2], &device)?]));
            refused += usize::from(matches!(result, Err(Error::InvalidArgument { .. })));
        }
    }
    assert!(refused > 100, "{refused}");
    let newer = serde_json::from_str::<Graph>(&text.replace(r#""version":1"#, r#""version":2"#));
    assert!(newer.unwrap_err().to_string().contains("version 2"));
    Ok(())
}

#[test]
fn a_graph_cannot_pool_as_no_tensor_method_would() -> Result<()> {
    let graph = GraphBuilder::build(&Bindings::new(), |graph| {
        Ok(vec![
            graph
                .input("x", "1,1,6,f32")?
                .max_pool1d(&PoolOptions::new(3))?,
        ])
    })?;
    let (text, device) = (serde_json::to_string(&graph).unwrap(), plain());
    let window = r#""size":3,"stride":3,"dilation":1,"padding":0"#;
    let all_padding = r#""size":2000000000,"stride":4,"dilation":1,"padding":1000000000"#;
    for (from, to) in [
        (window, all_padding),
        (r#""size":3"#, r#""size":9"#),
        ("[1,1,2]", "[1,1,1]"),
    ] {
        let graph = serde_json::from_str(&text.replace(from, to)).unwrap();
        let function = Module::new(graph, &BTreeMap::new(), &device)?.compile();
        let error = function.call([random(&[1, 1, 6], &device)?]).unwrap_err();
        assert!(error.to_string().contains("cannot give"), "{error}");
    }
    Ok(())
}

#[test]
fn an_error_names_the_op_that_was_called_and_in_a_trace_its_line() -> Result<()> {
    let at = |op: &str, line: u32| format!("{op} at {}:{line}: ", file!());
    let function = compile(|x| Ok(vec![x[0].index_select(0, &x[1])?]));
    let line = line!() - 1;
    for device in [plain(), gpu_like(|_| true)] {
        let (x, far) = (
            tensor(&[1f32], &[1], &device),
            tensor(&[5i32], &[1], &device),
        );
        let failure = |result: Result<Tensor>| {
            result
                .and_then(|it| it.neg()?.to_vec::<f32>())
                .unwrap_err()
                .to_string()
        };
        assert!(failure(x.index_select(0, &far)).starts_with("index_select: "));
        assert!(failure(x.clone().index_add(0, &far, &x)).starts_with("index_add: "));
        assert!(failure(x.flatten(0, 3)).starts_with("flatten: "));
        // The first is found as the plan runs, and the second as it is traced.
        for indices in [far, x.clone()] {
            let error = failure(
                function
                    .call([x.clone(), indices])
                    .map(|mut it| it.remove(0)),
            );
            assert!(error.starts_with(&at("index_select", line)), "{error}");
        }
    }
    Ok(())
}
