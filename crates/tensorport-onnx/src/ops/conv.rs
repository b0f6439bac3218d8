//! Convolutions, and their adjoint of patches, `Col2Im`.

use super::common::{choice, dims_of, expect_dims, filled, positions, product, wrong_shape};
use super::window::{AutoPad, Window, Windows, checked, list, with_margins};
use crate::node::Node;
use crate::op::{Op, many, one};
use tensorport_runtime::{ConvOptions, Dim, Result, Tensor, guard};

pub(super) const OPS: &[Op] = &[
    many("CausalConvWithState", causal_conv_with_state),
    one("Col2Im", col2im),
    one("Conv", |node| {
        conv(
            node,
            &node.tensor(0)?,
            &node.tensor(1)?,
            node.optional_tensor(2)?.as_ref(),
        )
    }),
    one("ConvTranspose", conv_transpose),
];

/// The sizes of the weight's window, with which `kernel_shape` must agree.
pub(super) fn kernel(node: &Node, weight: &Tensor) -> Result<Vec<i64>> {
    let sizes = Vec::from_iter(weight.shape().iter().skip(2).map(|&size| size as i64));
    match node.optional_attribute::<Vec<i64>>("kernel_shape")? {
        Some(stated) if stated != sizes => {
            Err(wrong_shape(weight, format!("`kernel_shape` is {stated:?}")))
        }
        _ => Ok(sizes),
    }
}

/// The padding that both ends of an axis have, which a kernel adds for nothing.
fn shared(window: &Window) -> i64 {
    window.pads[0].min(window.pads[1]).max(0)
}

fn options(node: &Node, windows: &Windows) -> Result<ConvOptions> {
    let options = ConvOptions::new()
        .groups(node.attribute_or("group", 1)?)
        .padding(windows.each(shared));
    Ok(options
        .stride(windows.each(|it| it.stride))
        .dilation(windows.each(|it| it.dilation)))
}

pub(super) fn conv(
    node: &Node,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let windows = Windows::new(node, x, kernel(node, weight)?)?;
    let x = with_margins(
        x,
        windows
            .0
            .iter()
            .map(|it| it.pads.map(|pad| pad - shared(it))),
        0,
    )?;
    let convolve = windows.pick(node, [Tensor::conv1d, Tensor::conv2d, Tensor::conv3d])?;
    convolve(&x, weight, bias, &options(node, &windows)?)
}

/// A vector, shaped to broadcast along the channels of `x`.
pub(super) fn per_channel(vector: &Tensor, x: &Tensor) -> Result<Tensor> {
    expect_dims(vector, &[x.dim(1)?])?;
    (2..x.rank()).try_fold(vector.clone(), |it, _| it.unsqueeze(-1))
}

/// The windows' pads become what is cut from each end of the full result, which may be negative.
fn conv_transpose(node: &Node) -> Result<Tensor> {
    let (x, weight, bias) = (node.tensor(0)?, node.tensor(1)?, node.optional_tensor(2)?);
    let (mut windows, auto_pad) = (
        Windows::explicit(node, &x, kernel(node, &weight)?)?,
        AutoPad::of(node)?,
    );
    let axes = windows.0.len();
    let extra = list(node, "output_padding", axes, 0)?;
    // Some exporters state the batch and the channels too.
    let wanted = node.optional_attribute::<Vec<i64>>("output_shape")?;
    let wanted = wanted
        .map(|all| {
            checked(
                node,
                "output_shape",
                all[all.len().saturating_sub(axes)..].into(),
                axes,
                1,
            )
        })
        .transpose()?;
    for (axis, window) in windows.0.iter_mut().enumerate() {
        let surplus = match &wanted {
            Some(wanted) => Some(window.reach(x.size(2 + axis)? as i64) - wanted[axis]),
            None => auto_pad.is_same().then(|| window.extent() - window.stride),
        };
        match surplus.map(|it| it.saturating_add(extra[axis])) {
            Some(total @ 0..) => window.pads = auto_pad.split(total),
            Some(total) if wanted.is_some() => window.pads = [0, total],
            _ => {}
        }
        window.pads[1] -= extra[axis];
    }
    let convolve = windows.pick(
        node,
        [
            Tensor::conv_transpose1d,
            Tensor::conv_transpose2d,
            Tensor::conv_transpose3d,
        ],
    )?;
    let grows = windows.0.iter().any(|it| it.pads[1] < 0);
    let y = convolve(
        &x,
        &weight,
        bias.as_ref().filter(|_| !grows),
        &options(node, &windows)?,
    )?;
    let y = with_margins(
        &y,
        windows
            .0
            .iter()
            .map(|it| it.pads.map(|pad| shared(it) - pad)),
        0,
    )?;
    match bias.filter(|_| grows) {
        Some(bias) => y.add(per_channel(&bias, &y)?),
        None => Ok(y),
    }
}

fn causal_conv_with_state(node: &Node) -> Result<Vec<Tensor>> {
    let (x, weight) = (node.tensor(0)?, node.tensor(1)?);
    let ([batch, channels, length], dilation) =
        (dims_of(&x)?, node.attribute_or("dilation", 1usize)?);
    let history = Dim::from(weight.size(2)?.saturating_sub(1).saturating_mul(dilation));
    let state = [batch, channels, history.clone()];
    let past = node
        .optional_tensor(3)?
        .map_or_else(|| filled(&x, &state, 0), Ok)?;
    expect_dims(&past, &state)?;
    let is_silu = choice(
        node,
        "activation",
        &[("none", false), ("silu", true), ("swish", true)],
    )?;
    if guard::eq(&length, 0)? {
        return Ok(vec![x, past]);
    }
    let joined = Tensor::cat(&[&past, &x], 2)?;
    let options = ConvOptions::new().groups(x.size(1)?).dilation(dilation);
    let y = joined.conv1d(&weight, node.optional_tensor(2)?.as_ref(), &options)?;
    Ok(vec![
        if is_silu { y.silu()? } else { y },
        joined.narrow_symbolic(2, &length, &history)?,
    ])
}

/// Adds each element of each patch to the position that it would have been read from.
fn col2im(node: &Node) -> Result<Tensor> {
    let (columns, space) = (node.tensor(0)?, node.dims(1)?);
    let plane = product(&space);
    let places = positions(node, &plane, 0)?
        .reshape_symbolic(&[&[1.into(), 1.into()], &space[..]].concat())?;
    let (windows, axes) = (Windows::new(node, &places, node.ints(2)?)?, space.len());
    // What falls in the padding goes to one more position, which is then cut off.
    let places = windows.unfolded(&places, false, places.numel() as i64)?;
    let places = places.flatten(2 + axes, -1)?.flatten(0, 1 + axes)?.t()?;
    let (taps, count) = (places.size(0)?, places.size(1)?);
    let (batch, channels) = (columns.dim(0)?, columns.size(1)? / taps);
    expect_dims(
        &columns,
        &[batch.clone(), (channels * taps).into(), count.into()],
    )?;
    let images = [batch, channels.into()];
    let patches = columns.reshape_symbolic(&[&images[..], &[(taps * count).into()]].concat())?;
    let zeros = filled(&columns, &[&images[..], &[&plane + &1.into()]].concat(), 0)?;
    let sums = zeros.index_add(2, &places.flatten(0, 1)?, &patches)?;
    sums.narrow_symbolic(2, &0.into(), &plane)?
        .reshape_symbolic(&[&images[..], &space].concat())
}
