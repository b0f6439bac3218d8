//! ONNX Runtime's ops on weights in blocks of 2, 4 or 8 bits.

use super::affine::Affine;
use super::blocks::{Blocks, padded, unpack};
use crate::node::Node;
use crate::ops::{common::plus, index::from_start, view::resolve_axis};
use tensorport_runtime::{DType, QuantizedTensor, Result, Tensor};

/// The `accuracy_level` that lets a layer round its input to 8 bits.
const INT8_ACCURACY: i64 = 4;

#[derive(Clone)]
enum Weight {
    Exact(Blocks),
    Rounding(QuantizedTensor),
}

fn bits_and_block(node: &Node, default_block: usize) -> Result<(usize, usize)> {
    match (
        node.attribute_or("bits", 4)?,
        node.attribute_or("block_size", default_block)?,
    ) {
        (bits @ (2 | 4 | 8), block @ 1..) if block.is_multiple_of(8 / bits) => Ok((bits, block)),
        (bits, block) => Err(node.invalid(format!(
            "blocks of {block} codes of {bits} bits are not supported"
        ))),
    }
}

pub(super) fn matmul_nbits(node: &Node) -> Result<Tensor> {
    node.expect_attributes("K N bits block_size accuracy_level weight_prepacked=0")?;
    node.refuse_inputs(&[(4, "g_idx")])?;
    let (k, n): (usize, usize) = (node.attribute("K")?, node.attribute("N")?);
    let (bits, block) = bits_and_block(node, 0)?;
    // The scales are read to see if they fit, which a browser cannot wait for.
    let may_round = node.attribute_or("accuracy_level", 0)? == INT8_ACCURACY
        && (1..4).all(|input| node.is_constant(input) || !node.has_input(input))
        && !cfg!(target_family = "wasm");
    let weight = node.prepared(&[1, 2, 3], || {
        let (count, per_byte) = (k.div_ceil(block), 8 / bits);
        let zeros = |zeros: Tensor| match zeros.dtype() {
            DType::U8 => {
                let packed = zeros.reshape([n, count.div_ceil(per_byte)])?;
                unpack(&packed, bits)?.narrow(1, 0, count)
            }
            _ => zeros.reshape([n, count]),
        };
        let blocks = Blocks {
            codes: node.tensor(1)?.reshape([n, count, block / per_byte])?,
            bits,
            zeros: node.optional_tensor(3)?.map(zeros).transpose()?,
            scales: node.tensor(2)?.reshape([n, count])?,
        };
        let rounding = may_round.then(|| blocks.to_block_format()).transpose()?;
        Ok(rounding
            .flatten()
            .map_or(Weight::Exact(blocks), Weight::Rounding))
    })?;
    let x = node.tensor(0)?;
    let y = match &weight {
        Weight::Exact(blocks) => blocks.multiply(&x, k)?,
        Weight::Rounding(weight) => {
            padded(&x, k, weight.shape()[1])?.quantized_linear(weight, None)?
        }
    };
    plus(y, node.optional_tensor(5)?)
}

/// An index that is out of range gives zeros, as the op's definition says.
pub(super) fn gather_block_quantized(node: &Node) -> Result<Tensor> {
    node.expect_attributes("bits block_size gather_axis quantize_axis")?;
    let (data, indices, scales) = (node.tensor(0)?, node.tensor(1)?, node.tensor(2)?);
    let (bits, block) = bits_and_block(node, 128)?;
    let axis = resolve_axis(node.attribute_or("gather_axis", 0)?, data.rank())?;
    let blocked = resolve_axis(node.attribute_or("quantize_axis", 1)?, data.rank())?;
    // Only bytes arrive packed, and only they have a zero point in the middle.
    let is_packed = data.dtype() == DType::U8 && node.element_type(0)?.bits() == Some(8);
    let width = if is_packed { bits } else { 8 };
    if width < 8 && axis == data.rank() - 1 {
        return Err(node.invalid("it cannot gather along the axis that is packed"));
    }
    let size = data.size(axis)? as i64;
    let wrapped = from_start(&indices, &data.dim(axis)?)?;
    let rows = wrapped.clamp(0, size - 1)?;
    let groups = if axis == blocked {
        rows.floor_divide(block as u64)?
    } else {
        rows.clone()
    };
    let scale = scales.index_select(axis, &groups)?;
    let zero = match node.optional_tensor(3)? {
        Some(zeros) if width < 8 => Some(
            unpack(&zeros.index_select(axis, &groups)?, width)?.narrow(-1, 0, scales.size(-1)?)?,
        ),
        Some(zeros) => Some(zeros.index_select(axis, &groups)?),
        None if is_packed => Some(Tensor::full([], 1 << (bits - 1), DType::U8, node.device())?),
        None => None,
    };
    let codes = unpack(&data.index_select(axis, &rows)?, width)?;
    let values = if axis == blocked {
        let zero = zero.map_or(Ok(scale.zeros_like()?), |it| it.to_dtype(scale.dtype()))?;
        codes.to_dtype(scale.dtype())?.sub(zero)?.mul(&scale)?
    } else {
        let axis = (if blocked < axis {
            blocked
        } else {
            blocked + indices.rank() - 1
        }) as i64;
        Affine {
            known: None,
            scale,
            zero,
            axis,
            block,
        }
        .dequantize(&codes, scales.dtype())?
    };
    let is_valid =
        (axis + 1..data.rank()).try_fold(rows.eq(&wrapped)?, |it, _| it.unsqueeze(-1))?;
    is_valid.where_cond(&values, 0)
}
