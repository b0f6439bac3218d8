//! Matrix products of integers.

use super::affine::{
    EXACT_TERMS, Quantized, centred, is_single, requantize, squeezed, zero_or_default,
};
use super::blocks::Blocks;
use crate::node::Node;
use crate::ops::common::plus;
use crate::ops::linalg::{oriented, scaled};
use crate::value::invalid;
use tensorport_runtime::{DType, Result, Tensor, guard};

/// `(a - a_zero) · (b - b_zero)` as i32. A vector of zero points has one for each row of `a`, or for
/// each column of `b`.
fn product([a, b]: [&Tensor; 2], [a_zero, b_zero]: [Option<Tensor>; 2]) -> Result<Tensor> {
    if let Some(other) = [a, b]
        .iter()
        .find(|it| !matches!(it.dtype(), DType::U8 | DType::I8))
    {
        return Err(invalid(format!(
            "it multiplies u8s or i8s, not {}",
            other.dtype()
        )));
    }
    let (a_zero, b_zero) = (zero_or_default(a_zero, a)?, zero_or_default(b_zero, b)?);
    if b.rank() == 2 && a_zero.rank() <= 1 && b_zero.rank() <= 1 {
        return a.integer_linear(&a_zero, &b.t()?, &b_zero);
    }
    // A batch is multiplied in floats, so few terms at a time that they are exact.
    let (a, b) = (centred(a, &per_row(a_zero)?)?, centred(b, &b_zero)?);
    let (k, inner, mut start, mut sums) = (a.dim(-1)?, b.rank().saturating_sub(2), 0, None);
    while !guard::le(&k, (start + EXACT_TERMS) as i64)? {
        let part =
            a.narrow(-1, start, EXACT_TERMS)?
                .matmul(&b.narrow(inner, start, EXACT_TERMS)?)?;
        sums = Some(plus(part.to_dtype(DType::I32)?, sums)?);
        start += EXACT_TERMS;
    }
    let rest = a
        .slice(-1, start.., 1)?
        .matmul(&b.slice(inner, start.., 1)?)?;
    plus(rest.to_dtype(DType::I32)?, sums)
}

fn per_row(parameter: Tensor) -> Result<Tensor> {
    match parameter.rank() {
        1 if !is_single(&parameter) => parameter.unsqueeze(1),
        _ => squeezed(parameter),
    }
}

/// What one unit of the integers' product stands for, as f32.
fn unit([a_scale, b_scale]: [&Tensor; 2]) -> Result<Tensor> {
    per_row(a_scale.to_dtype(DType::F32)?)?.mul(squeezed(b_scale.to_dtype(DType::F32)?)?)
}

/// The product of what two matrices stand for, as f32. The arguments are the inputs that hold their
/// codes, their scales and their zero points.
pub(in crate::ops) fn scaled_product(
    node: &Node,
    codes: [usize; 2],
    scales: [usize; 2],
    zeros: [usize; 2],
) -> Result<Tensor> {
    let zeros = [
        node.optional_tensor(zeros[0])?,
        node.optional_tensor(zeros[1])?,
    ];
    let sums = product([&node.tensor(codes[0])?, &node.tensor(codes[1])?], zeros)?;
    let unit = unit([&node.tensor(scales[0])?, &node.tensor(scales[1])?])?;
    sums.to_dtype(DType::F32)?.mul(unit)
}

pub(super) fn matmul_integer(node: &Node) -> Result<Tensor> {
    let zeros = [node.optional_tensor(2)?, node.optional_tensor(3)?];
    product([&node.tensor(0)?, &node.tensor(1)?], zeros)
}

pub(super) fn qlinear_matmul(node: &Node) -> Result<Tensor> {
    requantize(node, &scaled_product(node, [0, 3], [1, 4], [2, 5])?, 6)
}

pub(super) fn matmul_integer_to_float(node: &Node) -> Result<Tensor> {
    let y = scaled_product(node, [0, 1], [2, 3], [4, 5])?;
    plus(y.to_dtype(node.dtype(2)?)?, node.optional_tensor(6)?)
}

pub(super) fn dynamic_quantize_matmul(node: &Node) -> Result<Tensor> {
    let (x, weight) = (node.tensor(0)?, Quantized::at(node, 1, -1)?);
    let (zero, scales) = (weight.zero()?, squeezed(weight.affine.scale)?);
    let y = if weight.codes.rank() == 2 && zero.rank() <= 1 && scales.rank() <= 1 {
        x.dynamic_quantized_linear(&weight.codes.t()?, &zero, &scales, None)?
    } else {
        let (codes, step, x_zero) = x.dynamic_quantize()?;
        let sums = product([&codes, &weight.codes], [Some(x_zero), Some(zero)])?;
        sums.to_dtype(DType::F32)?.mul(unit([&step, &scales])?)?
    };
    plus(y, node.optional_tensor(4)?)
}

/// The integer sums of `Gemm`'s two matrices, and their unit.
fn gemm_sums(node: &Node, a: &Quantized, b: &Quantized) -> Result<(Tensor, Tensor)> {
    let codes = [
        &oriented(node, &a.codes, "transA")?,
        &oriented(node, &b.codes, "transB")?,
    ];
    let sums = product(codes, [a.affine.zero.clone(), b.affine.zero.clone()])?;
    Ok((sums, unit([&a.affine.scale, &b.affine.scale])?))
}

pub(super) fn qgemm(node: &Node) -> Result<Tensor> {
    let (sums, unit) = gemm_sums(
        node,
        &Quantized::at(node, 0, 0)?,
        &Quantized::at(node, 3, 1)?,
    )?;
    let y = plus(sums, node.optional_tensor(6)?)?.to_dtype(DType::F32)?;
    let y = y.mul(scaled(&unit, node.attribute_or("alpha", 1.0)?)?)?;
    if node.has_input(7) {
        requantize(node, &y, 7)
    } else {
        Ok(y)
    }
}

/// The right operand of a `MatMul` or a `Gemm`, in the form that suits the left one.
#[derive(Clone)]
enum Weight {
    Bytes(Quantized),
    /// With the length of its rows.
    Blocks(Blocks, usize),
    Floats(Tensor),
}

/// A `MatMul` or a `Gemm` with a quantised right operand, and maybe a quantised left one.
pub(super) fn qdq_gemm(node: &Node) -> Result<Tensor> {
    let x = node
        .has_input(1)
        .then(|| Quantized::described(node, 0, "x_"))
        .transpose()?;
    let bytes = x.as_ref().filter(|x| x.has_bytes_along(None));
    let inner = usize::from(node.attribute_or("transB", false)?);
    let weight = node.prepared(&[3, 4, 5], || {
        let (weight, bits) = (
            Quantized::described(node, 3, "w_")?,
            node.element_type(3)?.bits(),
        );
        let is_matrix = weight.codes.rank() == 2;
        if is_matrix && bytes.is_some() && weight.has_bytes_along(Some(1 - inner)) {
            return Ok(Weight::Bytes(weight));
        }
        if let Some(bits) = bits.filter(|_| is_matrix && node.is_constant(3))
            && let Some(blocks) = Blocks::of(&weight, bits, inner)?
        {
            return Ok(Weight::Blocks(blocks, weight.codes.size(inner)?));
        }
        weight.floats().map(Weight::Floats)
    })?;
    let floats = || {
        let floats = x
            .as_ref()
            .map_or_else(|| node.tensor(0), Quantized::floats)?;
        oriented(node, &floats, "transA")
    };
    let y = match (&weight, bytes) {
        (Weight::Bytes(weight), Some(x)) => {
            let (sums, unit) = gemm_sums(node, x, weight)?;
            sums.to_dtype(DType::F32)?
                .mul(unit)?
                .to_dtype(x.affine.scale.dtype())?
        }
        (Weight::Bytes(weight), None) => {
            floats()?.matmul(&oriented(node, &weight.floats()?, "transB")?)?
        }
        (Weight::Blocks(blocks, k), _) => blocks.multiply(&floats()?, *k)?,
        (Weight::Floats(weight), _) => floats()?.matmul(&oriented(node, weight, "transB")?)?,
    };
    let y = scaled(&y, node.attribute_or("alpha", 1.0)?)?;
    let beta = node.attribute_or("beta", 1.0)?;
    let bias = node.optional_tensor(6)?.filter(|_| beta != 0.0);
    plus(y, bias.map(|it| scaled(&it, beta)).transpose()?)
}
