//! A model's result is right at every size, whichever sizes it has seen before.

use crate::text::{counting, cpu, file, graph, initializer, load, numbers, scalar};
use tensorport_runtime::{DType, Result, Tensor};

/// Runs `text`, whose input is `x:f32[n]`, at each of `0..=9` in several orders. It gives the most
/// traces that an order needed.
fn check(text: &str, expected: impl Fn(i64) -> Vec<i64>) -> Result<usize> {
    let orders = [
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9],
        [9, 8, 7, 6, 5, 4, 3, 2, 1, 0],
        [4, 1, 9, 0, 5, 2, 8, 3, 7, 6],
    ];
    let mut traces = 0;
    for order in orders {
        let model = load(&format!("x:f32[n] -> y; {text}"), &[])?;
        for n in order {
            let outputs = model.run([("x", counting(&[n]))])?;
            let expected = Vec::from_iter(expected(n as i64).into_iter().map(|it| it as f64));
            assert_eq!(
                numbers(outputs.get(0)?),
                expected,
                "{text} at {n} in {order:?}"
            );
        }
        traces = traces.max(model.traces());
    }
    Ok(traces)
}

#[test]
fn a_slice_is_clamped_at_every_size() -> Result<()> {
    let bounds = [i64::MIN, -4, -1, 0, 3, i64::MAX];
    for (start, end) in bounds
        .iter()
        .flat_map(|&start| bounds.map(|end| (start, end)))
    {
        for step in [1, -1, 2] {
            let expected = |n: i64| {
                let place = |at: i64| if at < 0 { at + n } else { at };
                let (start, end) = (place(start), place(end));
                match step {
                    _ if n == 0 => Vec::new(),
                    -1 if end == i64::MAX => (0..=start.clamp(0, n - 1)).rev().collect(),
                    -1 => (end.clamp(-1, n - 1) + 1..=start.clamp(0, n - 1))
                        .rev()
                        .collect(),
                    _ => (start.clamp(0, n)..end.clamp(0, n))
                        .step_by(step as usize)
                        .collect(),
                }
            };
            let text = format!("y = Slice x [{start}] [{end}] [0] [{step}]");
            let traces = check(&text, expected)?;
            assert!(traces <= 5, "{text} took {traces} traces");
        }
    }
    Ok(())
}

#[test]
fn arithmetic_on_sizes_is_right_on_both_sides_of_each_guard() -> Result<()> {
    type Case = (&'static str, fn(i64) -> i64, usize);
    let cases: [Case; 12] = [
        ("y = Mul n n", |n| n * n, 2),
        ("y = Sub 4 n", |n| 4 - n, 10),
        ("y = Min n 4", |n| n.min(4), 3),
        ("m = Neg n; y = Max m -3", |n| (-n).max(-3), 5),
        ("y = Div n 4", |n| n / 4, 2),
        ("m = Sub n 5; y = Div m 2", |n| (n - 5) / 2, 10),
        ("m = Sub n 5; y = Mod m 3", |n| (n - 5).rem_euclid(3), 10),
        ("m = Mul n 6; y = Div m 3", |n| 2 * n, 2),
        (
            "c = Equal n 3; y = Where c 7 n",
            |n| if n == 3 { 7 } else { n },
            4,
        ),
        ("c = Equal n -1; y = Where c 1 n", |n| n, 2),
        ("y = Cast n to=9", |n| (n > 0).into(), 2),
        (
            "f = Cast n to=1; g = Mul f 1.5; h = Floor g; y = Cast h to=7",
            |n| n * 3 / 2,
            10,
        ),
    ];
    for (text, expected, most) in cases {
        let traces = check(&format!("s = Shape x; n = Gather s 0; {text}"), |n| {
            vec![expected(n)]
        })?;
        assert!(traces <= most, "{text} took {traces} traces");
    }
    Ok(())
}

#[test]
fn tensors_are_made_from_sizes_in_one_trace() -> Result<()> {
    type Case = (&'static str, fn(i64) -> Vec<i64>);
    let cases: [Case; 8] = [
        ("m = Add n n; y = Range n m 1", |n| (n..2 * n).collect()),
        ("y = Range n 0 -1", |n| (1..=n).rev().collect()),
        ("f = Cast n to=1; y = Range 0.0 f 1.0", |n| (0..n).collect()),
        ("y = ConstantOfShape s value=[3]", |n| vec![3; n as usize]),
        ("y = Expand n s", |n| vec![n; n as usize]),
        ("f = Cast n to=1; y = Sub x f", |n| (-n..0).collect()),
        ("y = Tile x s", |n| (0..n * n).map(|at| at % n).collect()),
        ("z = Concat x x axis=0; a y = Split z num_outputs=2", |n| {
            (0..n).collect()
        }),
    ];
    for (text, expected) in cases {
        // An empty input has a trace of its own.
        assert_eq!(
            check(&format!("s = Shape x; n = Size x; {text}"), expected)?,
            2,
            "{text}"
        );
    }
    Ok(())
}

#[test]
fn a_cache_grows_with_no_new_trace_though_its_mask_has_another_name() -> Result<()> {
    let model = load(
        "new:f32[batch,seq,4] past:f32[batch,past,4] mask:f32[batch,past+one] -> present y
         present = Concat past new axis=1
         sizes = Shape mask
         shape = Concat sizes [-1,2] axis=0
         heads = Reshape present shape
         weights = Unsqueeze mask [2,3]
         y = Mul heads weights",
        &[],
    )?;
    let sizes = [
        (1, 3, 0),
        (1, 1, 3),
        (1, 1, 4),
        (2, 5, 1),
        (3, 2, 0),
        (2, 1, 7),
    ];
    for (batch, seq, past) in sizes {
        let mask = Tensor::full([batch, past + seq], 2, DType::F32, &cpu())?;
        let (new, old) = (counting(&[batch, seq, 4]), counting(&[batch, past, 4]));
        let expected = Tensor::cat(&[&old, &new], 1)?.mul(2)?;
        let outputs = model.run([("new", new), ("past", old), ("mask", mask)])?;
        assert_eq!(outputs.get("y")?.shape(), [batch, past + seq, 2, 2]);
        assert_eq!(numbers(outputs.get("y")?), numbers(&expected));
    }
    assert_eq!(model.traces(), 2);
    Ok(())
}

#[test]
fn axes_of_one_name_may_differ_and_may_broadcast() -> Result<()> {
    let sizes = [(1, 1), (4, 1), (1, 3), (5, 5), (2, 1), (1, 6)];
    for inputs in [
        "a:f32[n] b:f32[n]",
        "a:f32[n] b:f32[m]",
        "a:f32[?] b:f32",
        "a b",
    ] {
        for first in 0..sizes.len() {
            let text = "-> y z; c = Add a b; y = Shape c; s = Shape b; z = Expand a s";
            let model = load(&format!("{inputs} {text}"), &[])?;
            for &(a, b) in sizes.iter().cycle().skip(first).take(sizes.len()) {
                let outputs = model.run([("a", counting(&[a])), ("b", counting(&[b]))])?;
                assert_eq!(outputs.get("y")?.to_vec::<i64>()?, [a.max(b) as i64]);
                let expected = counting(&[a]).broadcast_to([a.max(b)])?;
                assert_eq!(numbers(outputs.get("z")?), numbers(&expected));
            }
            assert!(
                model
                    .run([("a", counting(&[2])), ("b", counting(&[3]))])
                    .is_err()
            );
        }
    }
    Ok(())
}

#[test]
fn strided_windows_need_at_most_a_trace_for_each_remainder() -> Result<()> {
    for (node, traces) in [
        ("Conv x w strides=[2] pads=[1,1]", 1),
        ("Conv x w strides=[3] auto_pad=SAME_UPPER", 3),
        ("MaxPool x kernel_shape=[3] strides=[2] ceil_mode=1", 1),
        (
            "MaxPool x kernel_shape=[3] strides=[2] pads=[0,2] ceil_mode=1",
            2,
        ),
    ] {
        let text = format!("x:f32[1,1,n] w:f32[1,1,3] -> y; y = {node}");
        let model = load(&text, &[])?;
        for n in 3..16 {
            let inputs = [("x", counting(&[1, 1, n])), ("w", counting(&[1, 1, 3]))];
            let (found, fresh) = (model.run(inputs.clone())?, load(&text, &[])?.run(inputs)?);
            assert_eq!(numbers(found.get(0)?), numbers(fresh.get(0)?), "{node}");
        }
        assert_eq!(model.traces(), traces, "{node}");
    }
    Ok(())
}

#[test]
fn an_op_that_reads_its_sizes_soon_needs_no_new_trace() -> Result<()> {
    let weights = |gates: usize| {
        let ramp = |name, shape: [usize; 3]| {
            let count = shape.iter().product::<usize>();
            let lines = format!("{name}0 = Range 0.0 {count}.0 1.0; {name}1 = Sin {name}0");
            format!("{lines}; {name} = Reshape {name}1 {shape:?}").replace(", ", ",")
        };
        let [w, r] = [("w", 3), ("r", 4)].map(|it| ramp(it.0, [2, 4 * gates, it.1]));
        format!("{w}; {r}; s = Sin x")
    };
    let both = "hidden_size=4 direction=bidirectional";
    for nodes in [
        format!("{}; a z c = LSTM s w r {both}", weights(4)),
        format!("{}; a z = GRU s w r _ lengths {both}", weights(3)),
        format!("{}; a z = RNN s w r {both} clip=0.5", weights(1)),
        "z = Sin x; a = Resize z _ [1.5,1.0,1.0] mode=linear".into(),
    ] {
        let text = format!("x:f32[n,2,3] lengths:i32[2] -> y z; {nodes}; y = Neg a");
        let (model, mut traces) = (load(&text, &[])?, Vec::new());
        for n in [3, 4, 5, 1, 32, 47, 100] {
            let lengths = Tensor::from_slice(&[n as i32, n as i32 / 3], [2], &cpu())?;
            let inputs = [("x", counting(&[n, 2, 3])), ("lengths", lengths)];
            let (found, fresh) = (model.run(inputs.clone())?, load(&text, &[])?.run(inputs)?);
            for at in 0..2 {
                let (found, fresh) = (found.get(at)?, fresh.get(at)?);
                assert_eq!(found.shape(), fresh.shape(), "{nodes}");
                let error = found.sub(fresh)?.abs()?.max(..)?.item::<f32>()?;
                assert!(error < 1e-4, "{error} at {n} in {nodes}");
            }
            traces.push(model.traces());
        }
        assert_eq!(traces[2], traces[6], "{nodes}");
    }
    Ok(())
}

#[test]
fn a_first_batch_of_one_is_expanded_with_no_guard() -> Result<()> {
    let model = load("x:f32[batch,1] -> y; y = Expand x [1,3]", &[])?;
    for batch in 1..4 {
        assert_eq!(
            model.run([("x", counting(&[batch, 1]))])?.get(0)?.shape(),
            [batch, 3]
        );
    }
    assert_eq!(model.traces(), 1);
    Ok(())
}

#[test]
fn noise_of_any_size_is_drawn_anew_with_no_new_trace() -> Result<()> {
    let model = load("x:f32[n] -> y; y = RandomNormalLike x", &[])?;
    let noise = |n| -> Result<_> { Ok(numbers(model.run([("x", counting(&[n]))])?.get(0)?)) };
    let (first, second) = (noise(3)?, noise(5)?);
    assert_eq!((first.len(), second.len(), model.traces()), (3, 5, 1));
    assert_ne!(first, second[..3]);
    Ok(())
}

#[test]
fn a_range_of_a_computed_length_soon_needs_no_new_trace() -> Result<()> {
    let model = load(
        "k:i64[] -> y; r = Range 0 k 1; f = Cast r to=1; y = Relu f",
        &[],
    )?;
    for k in 20..30 {
        let outputs = model.run([("k", scalar(k as i64))])?;
        assert_eq!(numbers(outputs.get(0)?), numbers(&counting(&[k])));
    }
    assert_eq!(model.traces(), 3);
    Ok(())
}

#[test]
fn sizes_cross_a_graph_break_as_symbols() -> Result<()> {
    let model = load(
        "x:f32[n] k:i64[1] -> y
         s = Shape x
         twice = Concat x x axis=0
         all = Slice twice [0] k
         head = Slice all [0] s
         y = Neg head",
        &[],
    )?;
    for n in 2..9 {
        let k = Tensor::from_slice(&[n as i64 + 1], [1], &cpu())?;
        let inputs = [("x", counting(&[n])), ("k", k)];
        assert_eq!(
            numbers(model.run(inputs.clone())?.get(0)?),
            numbers(&counting(&[n]).neg()?)
        );
        assert_eq!(model.segments(inputs)?.len(), 2);
    }
    // One finds the break, one is before it, and the sizes after it are numbers until they change.
    assert_eq!(model.traces(), 4);
    Ok(())
}

#[test]
fn the_host_computes_what_the_device_does() -> Result<()> {
    let ints =
        [[7i64, -7, 0, i64::MAX], [2, 3, -5, 2]].map(|it| Tensor::from_slice(&it, [4], &cpu()));
    let [a, b] = ints;
    let (a, b) = (a?, b?.reshape([4, 1])?);
    let binary = "Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual";
    let others = [
        "Abs a",
        "Neg a",
        "Cast a to=6",
        "Cast a to=9",
        "Mod a b fmod=1",
        "Gather b [-1,0]",
        "Concat b b axis=1",
        "Transpose b",
        "Tile b [2,3]",
        "ReduceMax a keepdims=0",
    ];
    let calls = binary.split(' ').map(|op| format!("{op} a b"));
    for call in calls.chain(others.map(String::from)) {
        for dtype in [DType::I64, DType::I32, DType::F32, DType::F16] {
            let inputs = [("a", a.to_dtype(dtype)?), ("b", b.to_dtype(dtype)?)];
            let device = load(&format!("a b -> y; y = {call}"), &[])?.run(inputs.clone())?;
            let mut graph = graph(&format!("-> y; y = {call}"), &[]);
            graph
                .initializer
                .extend(inputs.map(|it| initializer(it.0, &it.1)));
            let host = tensorport_onnx::Model::from_bytes(file(graph, 21), &cpu())?;
            let host = host.run(Vec::<(&str, Tensor)>::new())?;
            assert_eq!(host.get(0)?.fact(), device.get(0)?.fact(), "{call}");
            let text = |it: &Tensor| format!("{:?}", numbers(it));
            assert_eq!(
                text(host.get(0)?),
                text(device.get(0)?),
                "{call} in {dtype}"
            );
        }
    }
    Ok(())
}
