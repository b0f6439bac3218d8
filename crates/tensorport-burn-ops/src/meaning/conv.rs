//! Convolutions with Burn's options.

use tensorport_runtime::{ConvOptions, Result, Tensor};

type Convolve = fn(&Tensor, &Tensor, Option<&Tensor>, &ConvOptions) -> Result<Tensor>;

/// A convolution whose padding may differ before and after each axis.
pub fn plain<const N: usize>(
    convolve: Convolve,
    [x, weight]: &[Tensor; 2],
    bias: Option<&Tensor>,
    [stride, dilation]: [[usize; N]; 2],
    padding: [(usize, usize); N],
    groups: usize,
) -> Result<Tensor> {
    let ours = ConvOptions::new()
        .stride(stride)
        .dilation(dilation)
        .padding(padding.map(|(before, after)| before.min(after)))
        .groups(groups);
    let excess =
        padding.map(|(before, after)| (before.saturating_sub(after), after.saturating_sub(before)));
    convolve(&x.pad(&excess, 0)?, weight, bias, &ours)
}

/// A transposed convolution.
pub fn transposed<const N: usize>(
    convolve: Convolve,
    [x, weight]: &[Tensor; 2],
    bias: Option<&Tensor>,
    [stride, dilation, padding, padding_out]: [[usize; N]; 4],
    groups: usize,
) -> Result<Tensor> {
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
pub fn add_bias(output: &Tensor, bias: &Tensor) -> Result<Tensor> {
    let mut shape = vec![1; output.rank() - 1];
    shape[0] = output.size(1)?;
    output.add(bias.reshape(shape)?)
}
