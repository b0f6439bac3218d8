//! ONNX Runtime's quantised ops that expand their inputs, and compute in floats.

use super::affine::{Affine, Quantized, requantize};
use crate::node::Node;
use crate::ops::pool;
use crate::ops::recurrent::{self, Cell};
use crate::ops::view::resolve_axis;
use tensorport_runtime::{DType, Result, Tensor};

/// What the codes at this input stand for. Their scale and zero point follow them.
fn floats(node: &Node, codes: usize) -> Result<Tensor> {
    Quantized::at(node, codes, 1)?.floats()
}

pub(super) fn unary(node: &Node, op: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    requantize(node, &op(&floats(node, 0)?)?, 3)
}

pub(super) fn binary(node: &Node, op: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    requantize(node, &op(&floats(node, 0)?, &floats(node, 3)?)?, 6)
}

pub(super) fn leaky_relu(node: &Node) -> Result<Tensor> {
    unary(node, |x| x.leaky_relu(node.attribute_or("alpha", 0.01)?))
}

pub(super) fn softmax(node: &Node) -> Result<Tensor> {
    unary(node, |x| {
        let axis = resolve_axis(node.attribute_or("axis", -1)?, x.rank())?;
        match node.attribute::<i64>("opset")? {
            13.. => x.softmax(axis),
            _ => x
                .flatten(axis, -1)?
                .softmax(-1)?
                .reshape_symbolic(&x.dims()),
        }
    })
}

/// Pools an image whose channels may come last.
fn pooled(node: &Node, pool: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let channels = if node.attribute_or("channels_last", false)? {
        -1
    } else {
        1
    };
    unary(node, |x| {
        pool(&x.movedim(channels, 1)?)?.movedim(1, channels)
    })
}

pub(super) fn average_pool(node: &Node) -> Result<Tensor> {
    pooled(node, |x| pool::average_pool(node, x))
}

pub(super) fn global_average_pool(node: &Node) -> Result<Tensor> {
    pooled(node, |x| x.mean_keepdim(Vec::from_iter(2..x.rank())))
}

pub(super) fn concat(node: &Node) -> Result<Tensor> {
    let pieces = (2..node.input_count())
        .step_by(3)
        .map(|codes| floats(node, codes));
    let pieces: Vec<_> = pieces.collect::<Result<_>>()?;
    requantize(
        node,
        &Tensor::cat(&pieces, node.attribute::<i64>("axis")?)?,
        0,
    )
}

pub(super) fn select(node: &Node) -> Result<Tensor> {
    let y = node
        .tensor(0)?
        .where_cond(&floats(node, 1)?, &floats(node, 4)?)?;
    requantize(node, &y, 7)
}

/// An LSTM in floats. ONNX Runtime also rounds each step's inputs to 8 bits.
pub(super) fn dynamic_quantize_lstm(node: &Node) -> Result<Vec<Tensor>> {
    // The codes are `[directions, inputs, gates]`, with scales for each direction or for each gate too.
    let expanded = |codes: usize, scale: usize| {
        let Affine { scale, zero, .. } = Affine::at(node, scale, 0)?;
        let codes = node.tensor(codes)?.to_dtype(DType::F32)?;
        let spread = |it: &Tensor| {
            it.to_dtype(DType::F32)?
                .reshape([codes.size(0)? as isize, 1, -1])
        };
        let centred = zero
            .iter()
            .try_fold(codes.clone(), |it, zero| it.sub(spread(zero)?))?;
        centred.mul(spread(&scale)?)?.transpose(1, 2)
    };
    let weights = || recurrent::weights(Cell::Lstm, &expanded(1, 8)?, &expanded(2, 10)?);
    recurrent::recurrent(
        node,
        Cell::Lstm,
        &node.prepared(&[1, 2, 8, 9, 10, 11], weights)?,
    )
}
