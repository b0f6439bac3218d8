//! A small ONNX model, for the fuzzer and the browser. The numbers are those of ONNX's fields.

type Bytes = Vec<u8>;

/// `y = softmax(relu(x · [[1, 0], [0, 2]]) + 0.5)` for `x` of `[batch, 2]`, with a function and a
/// shape that is computed.
pub fn model() -> Bytes {
    let shape = [field(1, field(2, "batch")), field(1, number(1, 2))].concat();
    let fact = field(1, [number(1, 1), field(2, shape)].concat());
    let graph = [
        field(1, node("Dense", &["x", "weight"], "hidden")),
        field(1, node("Shape", &["hidden"], "shape")),
        field(1, node("Expand", &["bias", "shape"], "biases")),
        field(1, node("Add", &["hidden", "biases"], "logits")),
        field(1, node("Softmax", &["logits"], "y")),
        field(5, tensor("weight", &[2, 2], &[1.0, 0.0, 0.0, 2.0])),
        field(5, tensor("bias", &[1], &[0.5])),
        field(11, [field(1, "x"), field(2, fact)].concat()),
        field(12, field(1, "y")),
    ];
    let function = [
        field(1, "Dense"),
        field(4, "a"),
        field(4, "b"),
        field(5, "result"),
        field(7, node("MatMul", &["a", "b"], "product")),
        field(7, node("Relu", &["product"], "result")),
    ];
    let (version, opset) = (number(1, 10), field(8, number(2, 21)));
    [
        version,
        field(7, graph.concat()),
        opset,
        field(25, function.concat()),
    ]
    .concat()
}

fn node(op: &str, inputs: &[&str], output: &str) -> Bytes {
    let inputs = inputs.iter().flat_map(|name| field(1, name));
    [inputs.collect(), field(2, output), field(4, op)].concat()
}

fn tensor(name: &str, shape: &[usize], values: &[f32]) -> Bytes {
    let dims = shape.iter().flat_map(|&size| number(1, size));
    let data = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    [dims.collect(), number(2, 1), field(8, name), field(9, data)].concat()
}

fn field(tag: usize, contents: impl AsRef<[u8]>) -> Bytes {
    let contents = contents.as_ref();
    [
        varint(tag << 3 | 2),
        varint(contents.len()),
        contents.into(),
    ]
    .concat()
}

fn number(tag: usize, value: usize) -> Bytes {
    [varint(tag << 3), varint(value)].concat()
}

fn varint(value: usize) -> Bytes {
    match value {
        ..128 => vec![value as u8],
        _ => [vec![value as u8 | 128], varint(value >> 7)].concat(),
    }
}
