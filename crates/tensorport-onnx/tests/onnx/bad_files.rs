//! Files that are damaged, lie, or pass a limit, and odd ones that are valid.

use crate::text::{counting, cpu, file, graph, initializer, load, numbers};
use tensorport_onnx::file::proto::*;
use tensorport_onnx::{Error, Model};
use tensorport_runtime::{DType, Result, Tensor};

#[track_caller]
pub fn assert_refused(loaded: Result<Model, Error>, cause: &str) {
    match loaded {
        Err(error @ Error::File { .. }) => assert!(error.to_string().contains(cause), "{error}"),
        other => panic!("expected `{cause}`, found {other:?}"),
    }
}

/// A graph whose output is the initialiser `w`.
pub fn holding(tensor: TensorProto) -> GraphProto {
    GraphProto {
        initializer: vec![TensorProto {
            name: "w".into(),
            ..tensor
        }],
        ..graph("-> w", &[])
    }
}

fn open(graph: GraphProto) -> Result<Model, Error> {
    Model::from_bytes(file(graph, 21), &cpu())
}

pub fn constant_of(model: Result<Model, Error>) -> Result<Tensor> {
    Ok(model?.run([] as [(&str, Tensor); 0])?.get(0)?.clone())
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 90387606\n";
    assert_refused(Model::from_bytes(pointer, &cpu()), "Git LFS pointer");
    assert_refused(Model::from_bytes([], &cpu()), "empty");
    assert_refused(
        Model::from_bytes(b"<!doctype html>", &cpu()),
        "not an ONNX model",
    );
    assert_refused(
        Model::open("absent.onnx", &cpu()),
        "absent.onnx: cannot be read",
    );
    assert_refused(Model::open(".", &cpu()), "not a regular file");
    let whole = file(holding(initializer("", &counting(&[100]))), 21);
    for len in [2, 3, 20, whole.len() / 2, whole.len() - 4, whole.len() - 1] {
        let error = Model::from_bytes(&whole[..len], &cpu())
            .unwrap_err()
            .to_string();
        assert!(error.contains("truncated"), "{len}: {error}");
    }
}

#[test]
fn every_unsupported_op_is_named_at_once() {
    let branch = graph("-> z; z = Inner x", &[]);
    let text = "x c -> y; a = Outer x; b = Outer a; d = my.domain.Op b
                y = If c then_branch=@0 else_branch=@0";
    let error = open(graph(text, &[branch])).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the model has unsupported ops: Inner (ai.onnx, version 21), \
         Outer (ai.onnx, version 21), Op (my.domain, version 1)"
    );
    // `Reshape` took its shape as an attribute until opset 5, and a later opset may change any op.
    for opset in [4, 1000] {
        let model = file(graph("x -> y; y = Reshape x [1]", &[]), opset);
        let error = Model::from_bytes(model, &cpu()).unwrap_err().to_string();
        assert!(
            error.ends_with(&format!("Reshape (ai.onnx, version {opset})")),
            "{error}"
        );
    }
}

#[test]
fn nodes_may_come_in_any_order() -> Result<()> {
    let branch = graph("-> z; z = Identity twice", &[]);
    let text = "x -> y; y = If true then_branch=@0 else_branch=@0
                twice = Concat once once axis=0; once = Identity x";
    let outputs = load(text, &[branch])?.run([("x", counting(&[2]))])?;
    assert_eq!(numbers(outputs.get(0)?), [0.0, 1.0, 0.0, 1.0]);
    Ok(())
}

#[test]
fn cycles_and_unknown_or_repeated_names_are_refused() {
    let branch = [graph("-> z; z = Identity y", &[])];
    for (text, cause) in [
        (
            "x -> y; y = Identity a; a = Identity y",
            "cycle through Identity node",
        ),
        ("x -> y; y = Identity y", "cycle"),
        (
            "x -> y; y = If x then_branch=@0 else_branch=@0",
            "cycle through If node `y`",
        ),
        (
            "x -> y; y = Identity a",
            "Identity node `y`: nothing defines the value `a`",
        ),
        ("x -> y", "nothing defines the value `y`"),
        (
            "x -> y; y = Identity x; y = Identity x",
            "`y` is defined twice",
        ),
    ] {
        assert_refused(open(graph(text, &branch)), cause);
    }
}

#[test]
fn subgraphs_nest_up_to_the_limit() -> Result<()> {
    let nested = |depth| {
        let leaf = graph("-> z; z = Identity x", &[]);
        let wrap = |inner, head| {
            let text = format!("{head}; z = If c then_branch=@0 else_branch=@1");
            graph(&text, &[inner, leaf.clone()])
        };
        let inner = (1..depth).fold(leaf.clone(), |inner, _| wrap(inner, "-> z"));
        open(wrap(inner, "x c -> z"))
    };
    let yes = Tensor::ones([], DType::Bool, &cpu())?;
    let outputs = nested(30)?.run([("x", counting(&[2])), ("c", yes)])?;
    assert_eq!(numbers(outputs.get(0)?), [0.0, 1.0]);
    assert_refused(nested(31), "deeper than the limit of 30");
    assert_refused(nested(60), "deeper than the limit of 30");
    Ok(())
}

#[test]
fn a_size_that_the_data_does_not_have_is_refused() {
    for (dims, cause) in [
        (vec![5], "tensor `w`: f32[5] needs 20 bytes, but it has 16"),
        (vec![3], "needs 12 bytes"),
        (vec![1 << 50], "but it has 16"),
        (vec![-4], "impossible"),
        (vec![1 << 62, 1 << 62, 0], "impossible"),
    ] {
        let tensor = TensorProto {
            dims,
            ..initializer("", &counting(&[4]))
        };
        assert_refused(open(holding(tensor)), cause);
    }
}

#[test]
fn typed_fields_and_packed_integers_are_read() -> Result<()> {
    let of = |data_type, count| TensorProto {
        data_type,
        dims: vec![count],
        ..Default::default()
    };
    let narrow = |data_type, count, int32_data: &[i32]| TensorProto {
        int32_data: int32_data.into(),
        ..of(data_type, count)
    };
    let cases: [(_, &[f64]); 8] = [
        (narrow(3, 2, &[-3, 4]), &[-3.0, 4.0]),
        (narrow(5, 1, &[-300]), &[-300.0]),
        (narrow(10, 1, &[0xc100]), &[-2.5]),
        (narrow(22, 3, &[0x7f, 0x08]), &[-1.0, 7.0, -8.0]),
        (narrow(21, 2, &[0x7f]), &[15.0, 7.0]),
        (narrow(26, 4, &[0b1110_0100]), &[0.0, 1.0, -2.0, -1.0]),
        (
            TensorProto {
                uint64_data: vec![4_000_000_000],
                ..of(12, 1)
            },
            &[4e9],
        ),
        (
            TensorProto {
                double_data: vec![0.1],
                ..of(11, 1)
            },
            &[0.1],
        ),
    ];
    for (tensor, expected) in cases {
        assert_eq!(numbers(&constant_of(open(holding(tensor)))?), expected);
    }
    Ok(())
}

#[test]
fn a_sparse_initializer_is_made_dense() -> Result<()> {
    let sparse = |indices: &[i64], shape: &[usize], dims: &[i64]| {
        let values = Tensor::from_slice(&[5f32, 7.0], [2], &cpu()).unwrap();
        let indices = Tensor::from_slice(indices, shape, &cpu()).unwrap();
        let tensor = SparseTensorProto {
            values: Some(initializer("w", &values)),
            indices: Some(initializer("", &indices)),
            dims: dims.into(),
        };
        open(GraphProto {
            sparse_initializer: vec![tensor],
            ..graph("-> w", &[])
        })
    };
    for model in [
        sparse(&[1, 2], &[2], &[2, 2]),
        sparse(&[0, 1, 1, 0], &[2, 2], &[2, 2]),
    ] {
        assert_eq!(numbers(&constant_of(model)?), [0.0, 5.0, 7.0, 0.0]);
    }
    assert_refused(sparse(&[1, 4], &[2], &[2, 2]), "index 4 is out of range");
    assert_refused(sparse(&[1], &[1], &[2, 2]), "does not index");
    assert_refused(sparse(&[1, 2], &[2], &[1 << 40]), "limit of 1 GiB");
    Ok(())
}
