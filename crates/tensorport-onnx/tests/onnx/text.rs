//! Models written as text.
//!
//! The first line is `inputs -> outputs`, where each is `name` or `name:f32[batch,3]`, with `seq:` or
//! `opt:` before the type for a sequence or an optional. Each later line is
//! `outputs = Op inputs attribute=value`. An input may be `_`, for none, or a literal such as `2`,
//! `0.5`, `true` or `[1,-1]`. An attribute may be a literal, or `@0` for the first subgraph.

use tensorport_onnx::Model;
use tensorport_onnx::file::ElementType;
use tensorport_onnx::file::proto::*;
use tensorport_runtime::{DType, Device, Result, Tensor};

pub fn cpu() -> Device {
    use tensorport_cpu as _;
    Device::open("cpu").unwrap()
}

/// The f32 numbers from 0, in `shape`.
pub fn counting(shape: &[usize]) -> Tensor {
    let values = Vec::from_iter((0..shape.iter().product()).map(|at: usize| at as f32));
    Tensor::from_slice(&values, shape, &cpu()).unwrap()
}

pub fn scalar<T: tensorport_runtime::Element>(value: T) -> Tensor {
    Tensor::from_slice(&[value], [], &cpu()).unwrap()
}

pub fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().to_vec().unwrap()
}

pub fn load(text: &str, subgraphs: &[GraphProto]) -> Result<Model> {
    Ok(Model::from_bytes(file(graph(text, subgraphs), 21), &cpu())?)
}

/// An op with a dot in its name has a domain, at version 1.
pub fn file(graph: GraphProto, opset: i64) -> Vec<u8> {
    let domains = graph.node.iter().map(|node| (node.domain.clone(), 1));
    let versions = std::collections::BTreeMap::from_iter(domains.chain([(String::new(), opset)]));
    let import = |(domain, version)| OperatorSetIdProto { domain, version };
    let model = ModelProto {
        ir_version: 10,
        opset_import: versions.into_iter().map(import).collect(),
        graph: Some(graph),
        ..Default::default()
    };
    model.encode_to_vec()
}

pub fn graph(text: &str, subgraphs: &[GraphProto]) -> GraphProto {
    let mut lines = text
        .split(['\n', ';'])
        .filter(|line| !line.trim().is_empty());
    let (inputs, outputs) = lines.next().unwrap().split_once("->").unwrap();
    let mut graph = GraphProto {
        input: inputs.split_whitespace().map(port).collect(),
        output: outputs.split_whitespace().map(port).collect(),
        ..Default::default()
    };
    for line in lines {
        let (outputs, call) = line.split_once(" = ").unwrap();
        let mut words = call.split_whitespace();
        let op = words.next().unwrap();
        let (domain, op_type) = op.rsplit_once('.').unwrap_or(("", op));
        let mut node = NodeProto {
            domain: domain.into(),
            op_type: op_type.into(),
            output: outputs.split_whitespace().map(String::from).collect(),
            ..Default::default()
        };
        for word in words {
            if let Some((name, value)) = word.split_once('=') {
                node.attribute.push(attribute(name, value, subgraphs));
            } else if let Some(mut tensor) = literal(word) {
                tensor.name = format!("{}.{}", node.output[0], node.input.len());
                node.input.push(tensor.name.clone());
                graph.initializer.push(tensor);
            } else {
                node.input.push(word.trim_start_matches('_').into());
            }
        }
        graph.node.push(node);
    }
    graph
}

pub fn initializer(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: ElementType::of(tensor.dtype()).0,
        raw_data: tensor.to_bytes().unwrap().into(),
        ..Default::default()
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.trim_matches(['[', ']']).split_terminator(',')
}

fn literal(word: &str) -> Option<TensorProto> {
    fn all<T: std::str::FromStr>(word: &str) -> Option<Vec<T>> {
        items(word).map(|item| item.parse().ok()).collect()
    }
    let mut tensor = TensorProto::default();
    let dtype = if let Some(ints) = all(word) {
        tensor.int64_data = ints;
        DType::I64
    } else if let Some(floats) = all(word) {
        tensor.float_data = floats;
        DType::F32
    } else {
        tensor.int32_data = all::<bool>(word)?.into_iter().map(i32::from).collect();
        DType::Bool
    };
    tensor.data_type = ElementType::of(dtype).0;
    tensor
        .dims
        .extend(word.starts_with('[').then(|| items(word).count() as i64));
    Some(tensor)
}

fn attribute(name: &str, value: &str, subgraphs: &[GraphProto]) -> AttributeProto {
    let mut attribute = AttributeProto {
        name: name.into(),
        ..Default::default()
    };
    match (literal(value), value.strip_prefix('@')) {
        (_, Some(at)) => attribute.g = Some(subgraphs[at.parse::<usize>().unwrap()].clone().into()),
        (Some(tensor), _) if name == "value" => attribute.t = Some(tensor.into()),
        (Some(list), _) if value.starts_with('[') => {
            (attribute.ints, attribute.floats) = (list.int64_data, list.float_data);
        }
        (Some(one), _) => {
            (attribute.i, attribute.f) = (
                one.int64_data.first().copied(),
                one.float_data.first().copied(),
            );
        }
        (None, _) => attribute.s = Some(value.into()),
    }
    attribute
}

fn port(word: &str) -> ValueInfoProto {
    let (name, ty) = word.split_once(':').unzip();
    ValueInfoProto {
        name: name.unwrap_or(word).into(),
        r#type: ty.map(declared),
    }
}

fn declared(text: &str) -> TypeProto {
    let container = |inner| {
        Some(
            ContainerTypeProto {
                elem_type: Some(declared(inner)),
            }
            .into(),
        )
    };
    let dim = |size: &str| DimensionProto {
        dim_value: size.parse().ok(),
        dim_param: size
            .trim_matches(|c: char| c == '?' || c.is_ascii_digit())
            .into(),
    };
    let mut ty = TypeProto::default();
    match text.split_once(':') {
        Some(("seq", inner)) => ty.sequence_type = container(inner),
        Some((_, inner)) => ty.optional_type = container(inner),
        None => {
            let (dtype, dims) = text.split_once('[').unzip();
            ty.tensor_type = Some(TensorTypeProto {
                elem_type: ElementType::of(dtype.unwrap_or(text).parse().unwrap()).0,
                shape: dims.map(|dims| TensorShapeProto {
                    dim: items(dims).map(dim).collect(),
                }),
            });
        }
    }
    ty
}
