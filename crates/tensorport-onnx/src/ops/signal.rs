//! Fourier transforms, their windows, and mel filters. A last axis of 1 is real, and one of 2 complex.

use super::common::{dims_of, expect_dims, positions, wrong_shape};
use super::view::resolve_axis;
use crate::node::Node;
use crate::op::{Op, one};
use std::f64::consts::TAU;
use tensorport_runtime::{DType, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("BlackmanWindow", |node| {
        cosine_window(node, [0.42, 0.5, 0.08])
    }),
    one("DFT", dft).reads_sizes(),
    one("HammingWindow", |node| {
        cosine_window(node, [25.0 / 46.0, 21.0 / 46.0, 0.0])
    }),
    one("HammingWindow", |node| {
        cosine_window(
            node,
            [
                node.attribute_or("alpha", 0.54)?,
                node.attribute_or("beta", 0.46)?,
                0.0,
            ],
        )
    })
    .since(29),
    one("HannWindow", |node| cosine_window(node, [0.5, 0.5, 0.0])),
    one("MelWeightMatrix", mel_weight_matrix),
    one("STFT", stft).reads_sizes(),
];

fn size(node: &Node, input: usize) -> Result<usize> {
    let size = node.int(input)?;
    size.try_into()
        .map_err(|_| node.invalid(format!("input {input} is {size}, which is no size")))
}

fn optional_size(node: &Node, input: usize) -> Result<Option<usize>> {
    node.has_input(input).then(|| size(node, input)).transpose()
}

fn complex(x: &Tensor) -> Result<Tensor> {
    if x.size(-1)? == 1 {
        x.pad(&[(0, 1)], 0)
    } else {
        Ok(x.clone())
    }
}

fn forward(x: &Tensor, length: Option<usize>, axis: usize, one_sided: bool) -> Result<Tensor> {
    match one_sided {
        true if x.size(-1)? != 1 => Err(wrong_shape(
            x,
            "only real signals have a one-sided transform",
        )),
        true => x.squeeze(-1)?.rfft(length, axis),
        false => complex(x)?.fft(length, axis),
    }
}

fn dft(node: &Node) -> Result<Tensor> {
    let (x, length) = (node.tensor(0)?, optional_size(node, 1)?);
    let axis = match node.opset() {
        ..20 => node.attribute_or("axis", 1)?,
        _ if node.has_input(2) => node.int(2)?,
        _ => -2,
    };
    let axis = resolve_axis(axis, x.rank())?;
    match (
        node.attribute_or("inverse", false)?,
        node.attribute_or("onesided", false)?,
    ) {
        (false, one_sided) => forward(&x, length, axis, one_sided),
        (true, false) => complex(&x)?.ifft(length, axis),
        (true, true) => complex(&x)?.irfft(length, axis)?.unsqueeze(-1),
    }
}

fn stft(node: &Node) -> Result<Tensor> {
    let (mut signal, window) = (node.tensor(0)?, node.optional_tensor(2)?);
    // PyTorch's exporters leave out the last axis of a real signal.
    if signal.rank() == 2 {
        signal = signal.unsqueeze(2)?;
    }
    dims_of::<3>(&signal)?;
    let length = match (optional_size(node, 3)?, &window) {
        (Some(length), _) => length,
        (None, Some(window)) => window.size(0)?,
        (None, None) => signal.size(1)?,
    };
    let mut frames = signal.unfold(1, length, size(node, 1)?)?;
    if let Some(window) = window {
        expect_dims(&window, &[length.into()])?;
        frames = frames.mul(window)?;
    }
    forward(&frames.t()?, None, 2, node.attribute_or("onesided", true)?)
}

/// `a - b cos(t) + c cos(2t)`, over one turn.
fn cosine_window(node: &Node, [a, b, c]: [f64; 3]) -> Result<Tensor> {
    let (size, dtype) = (
        size(node, 0)?,
        node.attribute_or("output_datatype", DType::F32)?,
    );
    let period = size as f64 - f64::from(!node.attribute_or("periodic", true)?);
    let working = if dtype == DType::F64 {
        dtype
    } else {
        DType::F32
    };
    let angles = positions(node, &size.into(), 0)?
        .to_dtype(working)?
        .mul(TAU / period)?;
    let window = angles
        .cos()?
        .mul(b)?
        .rsub(a)?
        .add(angles.mul(2)?.cos()?.mul(c)?)?;
    window.to_dtype(dtype)
}

/// Triangular filters `[bins, filters]`, whose corners lie on whole bins.
fn mel_weight_matrix(node: &Node) -> Result<Tensor> {
    let (filters, length, rate) = (size(node, 0)?, size(node, 1)?, node.float(2)?);
    let dtype = node.attribute_or("output_datatype", DType::F32)?;
    let working = if dtype == DType::F64 {
        dtype
    } else {
        DType::F32
    };
    // The device refuses sizes that have no room before the host lists anything.
    let zeros = Tensor::zeros([length / 2 + 1, filters], working, node.device())?;
    let [low, high] = [node.float(3)?, node.float(4)?].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |at: usize| {
        let hertz = 700.0 * (low + (high - low) * at as f64 / (filters + 2) as f64).exp_m1();
        ((length + 1) as f64 * hertz / rate).floor() as i64
    };
    let corners = Vec::from_iter((0..filters + 2).map(corner));
    if corners
        .iter()
        .any(|&bin| !(0..=length as i64 / 2).contains(&bin))
    {
        return Err(node.invalid("the edges must lie between 0 and half the sample rate"));
    }
    let corners = Tensor::from_slice(&corners, [filters + 2], node.device())?.to_dtype(working)?;
    let (start, peak, end) = (
        corners.narrow(0, 0, filters)?,
        corners.narrow(0, 1, filters)?,
        corners.narrow(0, 2, filters)?,
    );
    let bins = positions(node, &zeros.dim(0)?, 1)?.to_dtype(working)?;
    let foot = bins.lt(&peak)?.where_cond(start, end)?;
    let slopes = bins.sub(&foot)?.div(peak.sub(&foot)?)?;
    let is_under = slopes.gt(0)?.logical_and(slopes.lt(1)?)?;
    is_under
        .where_cond(slopes, zeros)?
        .masked_fill(&bins.eq(peak)?, 1)?
        .to_dtype(dtype)
}
