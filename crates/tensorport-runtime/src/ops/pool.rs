//! Pooling over one to three spatial axes.

use super::conv::windows;
use crate::args::{Numbers, Setting};
use crate::lower::run;
use crate::op_error::{invalid_argument, invalid_shape};
use crate::size::window_count;
use crate::tensor::DTypes;
use crate::{Dim, Dims, PerAxis, Result, Tensor};
use tensorport_core::Op;
use tensorport_core::op::{PoolOp, Window};

/// Kernels walk through a window's padding too, so only a large input may have a wider window.
const WIDEST_WINDOW: usize = 1 << 24;

/// The settings of a pooling. Each takes one number for all spatial axes, or one for each.
///
/// ```
/// # use tensorport_ndarray as _;
/// use tensorport_runtime::{Device, PoolOptions, Tensor};
///
/// let x = Tensor::from_slice(&[1f32, 5., 2., 3.], [1, 1, 4], &Device::auto()?)?;
/// assert_eq!(x.max_pool1d(&PoolOptions::new(2).stride(1))?.to_vec::<f32>()?, [5., 5., 3.]);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolOptions {
    window: Setting,
    stride: Setting,
    padding: Setting,
    dilation: Setting,
    ceil_mode: bool,
    count_include_pad: bool,
}

impl PoolOptions {
    /// Windows of this size, side by side, with no padding.
    pub fn new(window: impl PerAxis) -> Self {
        let (window, [padding, dilation]) = (Setting::new(window), [0, 1].map(Setting::new));
        Self {
            stride: window.clone(),
            window,
            padding,
            dilation,
            ceil_mode: false,
            count_include_pad: true,
        }
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl PerAxis) -> Self {
        Self {
            stride: Setting::new(stride),
            ..self
        }
    }

    /// The padding on each side of the input, at most half a window.
    pub fn padding(self, padding: impl PerAxis) -> Self {
        Self {
            padding: Setting::new(padding),
            ..self
        }
    }

    /// The distance between a window's taps.
    pub fn dilation(self, dilation: impl PerAxis) -> Self {
        Self {
            dilation: Setting::new(dilation),
            ..self
        }
    }

    /// Whether a last window that only partly fits counts, provided that it starts before the
    /// input ends.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether an average counts the padding as zeros, as it does unless this turns it off.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self {
            count_include_pad,
            ..self
        }
    }
}

macro_rules! poolings {
    ($($max:ident, $average:ident: $axes:literal, $shape:literal;)*) => {
        #[tensorport_macros::tensor_ops]
        impl Tensor {$(
            #[doc = concat!("The largest number in each window of `", $shape, "`, or NaN if any is.")]
            pub fn $max(&self, options: &PoolOptions) -> Result<Self> {
                self.expect(DTypes::Numbers)?;
                self.pool($axes, PoolOp::Max, options)
            }

            #[doc = concat!("The mean of each window of the floats `", $shape, "`.")]
            pub fn $average(&self, options: &PoolOptions) -> Result<Self> {
                self.expect(DTypes::Floats)?;
                let op = PoolOp::Average { count_include_pad: options.count_include_pad };
                self.pool($axes, op, options)
            }
        )*}
    };
}

poolings! {
    max_pool1d, avg_pool1d: 1, "[n, channels, length]";
    max_pool2d, avg_pool2d: 2, "[n, channels, height, width]";
    max_pool3d, avg_pool3d: 3, "[n, channels, depth, height, width]";
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    fn pool(&self, axes: usize, op: PoolOp, options: &PoolOptions) -> Result<Self> {
        self.expect_images(axes)?;
        let sizes = options.window.expand("the window", axes, 1)?;
        let windows = windows(
            &sizes,
            [&options.stride, &options.padding, &options.dilation],
        )?;
        let mut dims = Dims::from(&self.dims()[..2]);
        let counts = window_counts(self.layout.shape(), &windows, options.ceil_mode)?;
        for ((axis, window), count) in (2..).zip(&windows).zip(counts) {
            let symbolic = pooled_size(&self.dim_at(axis), window, options.ceil_mode);
            dims.push(symbolic.unwrap_or_else(|| {
                self.size_at(axis);
                count.into()
            }));
        }
        run(&Op::Pool { op, windows }, &[self], &[], &dims, self.dtype())
    }
}

/// How many windows there are along an axis of `size`, if any.
fn pooled_size(size: &Dim, window: &Window, ceil_mode: bool) -> Option<Dim> {
    let overhang = if ceil_mode { window.stride - 1 } else { 0 };
    // How near the end of the padding a window may start. It must start before the input ends.
    let margin = window
        .extent()
        .saturating_sub(overhang)
        .max(window.padding + 1);
    window_count(
        &(size + &(2 * window.padding).into()),
        margin,
        window.stride,
    )
}

/// How many windows there are along each spatial axis of `shape`, or an error if they do not suit it.
pub(crate) fn window_counts(
    shape: &[usize],
    windows: &[Window],
    ceil_mode: bool,
) -> Result<Numbers> {
    let mut counts = Numbers::new();
    for (window, &size) in windows.iter().zip(&shape[2..]) {
        if window.padding > window.size / 2 {
            let reason = format!(
                "padding {} is over half a window of {}",
                window.padding, window.size
            );
            return Err(invalid_argument(reason));
        }
        let count = pooled_size(&size.into(), window, ceil_mode).and_then(|it| it.fixed());
        let too_wide = || invalid_shape(shape, "the window is wider than the padded input");
        counts.push(count.ok_or_else(too_wide)?);
    }
    let reach = windows
        .iter()
        .map(Window::extent)
        .fold(1, usize::saturating_mul);
    let image: usize = shape[2..].iter().product();
    // Twice an axis lets every window cover all of it.
    if reach > WIDEST_WINDOW.max(image.saturating_mul(1 << windows.len())) {
        let reason = format!("a window over {reach} elements is nearly all padding");
        return Err(invalid_shape(shape, reason));
    }
    Ok(counts)
}
