//! What the node cases leave out: refusals, older opsets, changing sizes and random numbers.

use crate::text::{counting, cpu, file, graph, numbers};
use tensorport_onnx::Model;
use tensorport_runtime::{DType, Result, Tensor};

fn load(nodes: &str, opset: i64) -> Model {
    Model::from_bytes(file(graph(&format!("x -> y; {nodes}"), &[]), opset), &cpu()).unwrap()
}

fn run(model: &Model, x: Tensor) -> Result<Vec<f64>> {
    Ok(numbers(model.run([("x", x)])?.get("y")?))
}

#[test]
fn bad_indices_and_attributes_are_errors() {
    for (nodes, cause) in [
        ("y = Gather x [0,-3]", "-3"),
        ("y = Gather x 2", "out of range"),
        // As a flat position, each of these tuples would be in range.
        ("y = GatherND x [0,3]", "out of range"),
        ("y = GatherND x [1,-4]", "out of range"),
        ("y = ScatterND x [0,3] 1.0", "out of range"),
        ("y = ScatterND x [0,0] 1.0 reduction=median", "\"median\""),
        ("y = Pad x [0,1,0,1] mode=mirror", "\"mirror\""),
        ("y = Pad x [0,-2,0,-2]", "negative"),
        ("y = Resize x _ [1.0,2.0] mode=lanczos", "\"lanczos\""),
        ("y = Resize x _ [1.0,-2.0]", "positive"),
        ("y = LpNormalization x p=3", "`p` is 3"),
        (
            "i = Unsqueeze x [0]; y = MaxPool i kernel_shape=[2] strides=[0]",
            "`strides`",
        ),
        ("y = Einsum x equation=ij->k", "letter of the result"),
    ] {
        let error = run(&load(nodes, 21), counting(&[2, 3])).unwrap_err();
        assert!(error.to_string().contains(cause), "{nodes}: {error}");
    }
}

#[test]
fn ops_mean_what_their_opset_says() {
    let cases: [(_, _, &[f64]); 9] = [
        ("y = Hardmax x axis=1", 11, &[0., 0., 0., 1.]),
        ("y = Hardmax x axis=1", 13, &[0., 0., 1., 1.]),
        ("y = Clip x min=0.5 max=2.0", 7, &[0.5, 1., 2., 2.]),
        ("y = Pad x pads=[0,-1,1,0,0,0] mode=edge", 7, &[2., 2., 3.]),
        (
            "y = Pad x [0,-1,3,0,0,0] mode=wrap",
            19,
            &[3., 2., 3., 2., 3.],
        ),
        ("y = Resize x [1.0,0.5,1.5]", 10, &[0., 0., 1.]),
        (
            "y = Upsample x scales=[1.0,1.0,2.0] mode=linear",
            7,
            &[0., 0.5, 1., 1., 2., 2.5, 3., 3.],
        ),
        (
            "y = AveragePool x kernel_shape=[2] pads=[1,0] count_include_pad=1",
            7,
            &[0., 0.5, 1., 2.5],
        ),
        (
            "v y = MaxPool x kernel_shape=[2] auto_pad=SAME_LOWER",
            8,
            &[0., 1., 2., 3.],
        ),
    ];
    for (nodes, opset, expected) in cases {
        let found = run(&load(nodes, opset), counting(&[1, 2, 2])).unwrap();
        assert_eq!(found, expected, "{nodes} in opset {opset}");
    }
}

#[test]
fn one_trace_serves_every_length() {
    let text = "x:f32[batch,2,length] -> y
        w = Reshape [1.0,2.0,3.0,4.0,5.0,6.0,7.0,8.0] [2,2,2]
        a = Conv x w auto_pad=SAME_UPPER
        b = ConvTranspose a w strides=[2] pads=[1,0]
        c = Pad b [0,0,1,0,0,2]
        d = InstanceNormalization c [1.0,2.0] [0.0,1.0]
        e = CumSum d 2 exclusive=1
        f = Trilu e
        g = Gather f [0,-1] axis=2
        h = Einsum g f equation=bcp,bcl->bpl
        i = LogSoftmax h
        y = ReduceMean i [0,2]";
    let load = || crate::text::load(text, &[]).unwrap();
    let model = load();
    for shape in [[2, 2, 3], [3, 2, 7], [4, 2, 5]] {
        let alone = run(&load(), counting(&shape)).unwrap();
        assert_eq!(run(&model, counting(&shape)).unwrap(), alone);
    }
    assert_eq!(model.traces(), 1);
}

#[test]
fn a_recurrent_layer_reverses_each_sequence_within_its_length() {
    let nodes = "w = Reshape [1.0] [1,1,1]; n = Cast [3,2] to=6
        y = RNN x w w _ n hidden_size=1 direction=reverse";
    let found = run(&load(nodes, 14), counting(&[3, 2, 1])).unwrap();
    let (first, second) = (4f64.tanh(), 3f64.tanh());
    let middle = (2.0 + first).tanh();
    let expected = [
        middle.tanh(),
        (1.0 + second).tanh(),
        middle,
        second,
        first,
        0.0,
    ];
    assert_eq!(found.len(), expected.len());
    assert!(
        found
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() < 1e-6),
        "{found:?}"
    );
}

#[test]
fn random_ops_draw_anew_from_their_distributions() {
    for (nodes, mean) in [
        ("y = RandomNormalLike x mean=3.0 scale=0.5 seed=1.0", 3.0),
        (
            "y = RandomUniform shape=[4000] low=1.0 high=2.0 seed=2.0",
            1.5,
        ),
        ("p = Expand 0.25 [4000]; y = Bernoulli p seed=3.0", 0.25),
        (
            "p = Reshape [0.0,-99.0,0.0] [1,3]; y = Multinomial p sample_size=4000 seed=4.0",
            1.0,
        ),
        ("p = Expand 1.0 [4000]; y = Dropout p 0.2 true seed=5", 1.0),
    ] {
        let draw = |model: &Model| run(model, counting(&[4000])).unwrap();
        let model = load(nodes, 21);
        let first = draw(&model);
        assert!(
            (first.iter().sum::<f64>() / 4000.0 - mean).abs() < 0.05,
            "{nodes}"
        );
        assert!(
            draw(&model) != first && draw(&load(nodes, 21)) == first,
            "{nodes}"
        );
    }
}

#[test]
fn an_empty_sequence_ends_in_zeros_whatever_its_first_state() -> Result<()> {
    // The numbers are ONNX Runtime's, for the sequence of two steps.
    let cases = [
        ("y z = RNN x w w _ lengths x", 1, 0.961_396),
        ("y z = GRU x w w _ lengths x", 3, 0.989_733),
        ("y z = LSTM x w w _ lengths x x", 4, 0.844_545),
        ("y h z = LSTM x w w _ lengths x x", 4, 2.308_125),
    ];
    for (node, gates, last) in cases {
        let text = format!(
            "x:f32[2,2,1] lengths:i32[2] -> z; w = Expand 1.0 [2,{gates},1]; \
             {node} hidden_size=1 direction=bidirectional"
        );
        let x = Tensor::ones([2, 2, 1], DType::F32, &cpu())?;
        let lengths = Tensor::from_slice(&[0i32, 2], [2], &cpu())?;
        let found = numbers(
            crate::text::load(&text, &[])?
                .run([("x", x), ("lengths", lengths)])?
                .get(0)?,
        );
        assert_eq!([found[0], found[2]], [0.0; 2], "{node}");
        assert!(
            (found[1] - last).abs().max((found[3] - last).abs()) < 1e-5,
            "{node}: {found:?}"
        );
    }
    Ok(())
}
