//! Convolutions of integers: im2col, and then an integer GEMM whose rows are the filters.

use super::affine::{EXACT_TERMS, Quantized, centred, requantize, squeezed, zero_or_default};
use crate::node::Node;
use crate::ops::common::{expect_rank, plus, wrong_shape};
use crate::ops::conv::{conv, kernel};
use crate::ops::{pad::padded, window::Windows};
use tensorport_runtime::{DType, Result, SymInt, Tensor};

/// One number, or one for each filter, shaped to broadcast along the axis that has `later` after it.
fn per_filter(values: &Tensor, later: usize) -> Result<Tensor> {
    (0..later).try_fold(values.reshape([-1])?, |it, _| it.unsqueeze(-1))
}

/// The convolution of `x - x_zero` by `weight - zero`, as i32.
fn sums(
    node: &Node,
    [x, weight]: [&Tensor; 2],
    [x_zero, zero]: [Option<Tensor>; 2],
) -> Result<Tensor> {
    expect_rank(weight, 3)?;
    let (x_zero, zero) = (
        zero_or_default(x_zero, x)?.reshape([0usize; 0])?,
        zero_or_default(zero, weight)?,
    );
    let (groups, filters) = (node.attribute_or("group", 1usize)?, weight.size(0)?);
    if groups == 0
        || !filters.is_multiple_of(groups)
        || weight.size(1)?.checked_mul(groups) != Some(x.size(1)?)
    {
        return Err(wrong_shape(
            x,
            "its channels must match the weight's, and divide into the groups",
        ));
    }
    let matrix = weight.flatten(1, -1)?;
    // A GEMM for each small group would be far slower than the float kernels.
    if groups > 1 && matrix.size(1)? <= EXACT_TERMS {
        let weight = centred(weight, &per_filter(&zero, weight.rank() - 1)?)?;
        return conv(node, &centred(x, &x_zero)?, &weight, None)?
            .round()?
            .to_dtype(DType::I32);
    }

    let (mut windows, mut x) = (Windows::new(node, x, kernel(node, weight)?)?, x.clone());
    for (axis, window) in (2..).zip(&mut windows.0) {
        x = padded(
            &x,
            axis,
            &std::mem::take(&mut window.pads).map(SymInt::from),
            &x_zero,
        )?;
    }
    // `[channels, taps.., batch, counts..]`, whose rows of pixels are copied whole.
    let rank = x.rank();
    let order = Vec::from_iter(
        [1].into_iter()
            .chain(rank..2 * rank - 2)
            .chain([0])
            .chain(2..rank),
    );
    let patches = windows.unfolded(&x, false, 0)?.permute(order)?;
    let dims = [&[filters.into()], &patches.dims()[rank - 1..]].concat();
    let columns = patches
        .contiguous()?
        .flatten(rank - 1, -1)?
        .flatten(0, rank - 2)?;
    let (zero, size) = (
        zero.broadcast_to([filters])?,
        [filters / groups, matrix.size(1)?],
    );
    let group = |at: usize| {
        let own = |it: &Tensor, size: usize| it.narrow(0, at * size, size);
        own(&matrix, size[0])?.integer_linear(
            &own(&zero, size[0])?,
            &own(&columns, size[1])?.t()?,
            &x_zero,
        )
    };
    let y = match groups {
        1 => group(0)?,
        _ => Tensor::cat(&(0..groups).map(group).collect::<Result<Vec<_>>>()?, 0)?,
    };
    y.reshape_symbolic(&dims)?.transpose(0, 1)
}

/// The integer sums, and what one unit of them stands for.
fn scaled_sums(node: &Node, x: &Quantized, weight: &Quantized) -> Result<(Tensor, Tensor)> {
    let zeros = [x, weight].map(|it| it.affine.zero.clone());
    let sums = sums(node, [&x.codes, &weight.codes], zeros)?;
    let scales = per_filter(&weight.affine.scale.to_dtype(DType::F32)?, sums.rank() - 2)?;
    Ok((
        sums,
        scales.mul(squeezed(x.affine.scale.to_dtype(DType::F32)?)?)?,
    ))
}

fn with_bias(y: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let bias = bias.map(|it| per_filter(&it, y.rank() - 2)).transpose()?;
    plus(y, bias)
}

pub(super) fn conv_integer(node: &Node) -> Result<Tensor> {
    let zeros = [node.optional_tensor(2)?, node.optional_tensor(3)?];
    sums(node, [&node.tensor(0)?, &node.tensor(1)?], zeros)
}

pub(super) fn qlinear_conv(node: &Node) -> Result<Tensor> {
    let (sums, unit) = scaled_sums(
        node,
        &Quantized::at(node, 0, 1)?,
        &Quantized::at(node, 3, 0)?,
    )?;
    let y = with_bias(sums, node.optional_tensor(8)?)?.to_dtype(DType::F32)?;
    requantize(node, &y.mul(unit)?, 6)
}

#[derive(Clone)]
enum Weight {
    Bytes(Box<Quantized>),
    Floats(Tensor),
}

/// A `Conv` with a quantised weight. Unless x is bytes too, the weight is expanded, once.
pub(super) fn qdq_conv(node: &Node) -> Result<Tensor> {
    let x = node
        .has_input(1)
        .then(|| Quantized::described(node, 0, "x_"))
        .transpose()?;
    let bytes = x.as_ref().filter(|x| x.has_bytes_along(None));
    let weight = node.prepared(&[3, 4, 5], || {
        let weight = Quantized::described(node, 3, "w_")?;
        let is_integer = bytes.is_some() && weight.has_bytes_along(Some(0));
        Ok(if is_integer {
            Weight::Bytes(weight.into())
        } else {
            Weight::Floats(weight.floats()?)
        })
    })?;
    let bias = node.optional_tensor(6)?;
    let weight = match (weight, bytes) {
        (Weight::Bytes(weight), Some(x)) => {
            let (sums, unit) = scaled_sums(node, x, &weight)?;
            return with_bias(
                sums.to_dtype(DType::F32)?
                    .mul(unit)?
                    .to_dtype(x.affine.scale.dtype())?,
                bias,
            );
        }
        (Weight::Bytes(weight), None) => weight.floats()?,
        (Weight::Floats(weight), _) => weight,
    };
    let x = x
        .as_ref()
        .map_or_else(|| node.tensor(0), Quantized::floats)?;
    conv(node, &x, &weight, bias.as_ref())
}
