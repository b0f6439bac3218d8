//! Convolution and pooling.

use super::array::Array;
use crate::TchResult;
use tch::Tensor;
use tensorport_core::op::{PoolOp, Window};

/// The windows as the lists that LibTorch takes.
struct Lists {
    size: Vec<i64>,
    stride: Vec<i64>,
    padding: Vec<i64>,
    dilation: Vec<i64>,
}

impl Lists {
    fn new(windows: &[Window]) -> Self {
        let list =
            |field: fn(&Window) -> usize| windows.iter().map(|it| field(it) as i64).collect();
        Self {
            size: list(|window| window.size),
            stride: list(|window| window.stride),
            padding: list(|window| window.padding),
            dilation: list(|window| window.dilation),
        }
    }
}

pub(super) fn conv(inputs: &[Array<'_>], windows: &[Window], groups: usize) -> TchResult {
    convolve(inputs, windows, groups, None)
}

pub(super) fn conv_transpose(
    inputs: &[Array<'_>],
    windows: &[Window],
    groups: usize,
    shape: &[i64],
) -> TchResult {
    let input = inputs[0].layout.shape();
    let output_padding = |(axis, window): (usize, &Window)| {
        let reach = (input[axis] - 1) * window.stride + window.extent();
        shape[axis] + 2 * window.padding as i64 - reach as i64
    };
    convolve(
        inputs,
        windows,
        groups,
        Some((2..).zip(windows).map(output_padding).collect()),
    )
}

/// It is transposed if it has an `output_padding`.
fn convolve(
    inputs: &[Array<'_>],
    windows: &[Window],
    groups: usize,
    output_padding: Option<Vec<i64>>,
) -> TchResult {
    let Lists {
        stride,
        padding,
        dilation,
        ..
    } = Lists::new(windows);
    let dense = |input: &Array<'_>| input.wide()?.f_contiguous();
    // Only this form of the call can refuse TF32, which is cuDNN's default.
    let (benchmark, deterministic, use_cudnn, allow_tf32) = (false, true, true, false);
    dense(&inputs[0])?.f_internal_convolution(
        &dense(&inputs[1])?,
        inputs.get(2).map(dense).transpose()?,
        stride,
        padding,
        dilation,
        output_padding.is_some(),
        output_padding.unwrap_or_else(|| vec![0; windows.len()]),
        groups as i64,
        benchmark,
        deterministic,
        use_cudnn,
        allow_tf32,
    )
}

pub(super) fn pool(x: &Array<'_>, op: PoolOp, windows: &[Window], shape: &[i64]) -> TchResult {
    let pooled = match windows {
        &[only] => {
            let point = Window {
                size: 1,
                stride: 1,
                dilation: 1,
                padding: 0,
            };
            pool_rounding_up(&x.wide()?.f_unsqueeze(2)?, op, &[point, only])?.f_squeeze_dim(2)?
        }
        _ => pool_rounding_up(&x.wide()?, op, windows)?,
    };
    // A window that overhangs the padding is dropped again, unless the output has room for it.
    (0..).zip(shape).try_fold(pooled, |pooled, (axis, &size)| {
        pooled.f_narrow(axis, 0, size)
    })
}

fn pool_rounding_up(x: &Tensor, op: PoolOp, windows: &[Window]) -> TchResult {
    let Lists {
        size,
        stride,
        padding,
        dilation,
    } = Lists::new(windows);
    match (op, windows.len()) {
        (PoolOp::Max, 2) => x.f_max_pool2d(size, stride, padding, dilation, true),
        (PoolOp::Max, _) => x.f_max_pool3d(size, stride, padding, dilation, true),
        (PoolOp::Average { count_include_pad }, 2) => {
            x.f_avg_pool2d(size, stride, padding, true, count_include_pad, None)
        }
        (PoolOp::Average { count_include_pad }, _) => {
            x.f_avg_pool3d(size, stride, padding, true, count_include_pad, None)
        }
    }
}
