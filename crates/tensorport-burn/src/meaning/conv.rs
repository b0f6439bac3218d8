//! Convolutions with Burn's options.

use burn_backend::ops as burn;
use tensorport_runtime::{ConvOptions, Result, Tensor};

type Convolve = fn(&Tensor, &Tensor, Option<&Tensor>, &ConvOptions) -> Result<Tensor>;

pub(crate) fn plain<const N: usize>(
    convolve: Convolve,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: &burn::ConvOptions<N>,
) -> Result<Tensor> {
    let ours = ConvOptions::new()
        .stride(options.stride)
        .dilation(options.dilation);
    convolve(
        x,
        weight,
        bias,
        &ours.padding(options.padding).groups(options.groups),
    )
}

pub(crate) fn transposed<const N: usize>(
    convolve: Convolve,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: &burn::ConvTransposeOptions<N>,
) -> Result<Tensor> {
    let burn::ConvTransposeOptions {
        stride,
        padding,
        padding_out,
        dilation,
        groups,
    } = *options;
    let ours = ConvOptions::new()
        .stride(stride)
        .dilation(dilation)
        .groups(groups);
    if (0..N).all(|axis| padding_out[axis] < stride[axis].max(dilation[axis])) {
        return convolve(
            x,
            weight,
            bias,
            &ours.padding(padding).output_padding(padding_out),
        );
    }
    // Burn allows any output padding.
    let mut output = convolve(x, weight, None, &ours)?.pad(&padding_out.map(|end| (0, end)), 0)?;
    for (axis, cut) in (2..).zip(padding) {
        output = output.slice(axis, cut..output.size(axis)?.saturating_sub(cut), 1)?;
    }
    bias.map_or(Ok(output.clone()), |bias| add_bias(&output, bias))
}

/// Adds a value to each channel of `[n, channels, ..]`.
pub(crate) fn add_bias(output: &Tensor, bias: &Tensor) -> Result<Tensor> {
    let mut shape = vec![1; output.rank() - 1];
    shape[0] = output.size(1)?;
    output.add(bias.reshape(shape)?)
}
