//! Convolution and its transpose, over one to three spatial axes.

use crate::args::Setting;
use crate::lower::run;
use crate::op_error::{invalid_argument, invalid_shape, shape_mismatch};
use crate::size::window_count;
use crate::tensor::{DTypes, Inputs};
use crate::{Dim, Dims, PerAxis, Result, Tensor};
use tensorport_core::Op;
use tensorport_core::op::Window;

/// The settings of a convolution. Each takes one number for all spatial axes, or one for each.
///
/// ```
/// # use tensorport_ndarray as _;
/// use tensorport_runtime::{ConvOptions, DType, Device, Tensor};
///
/// let device = Device::auto()?;
/// let images = Tensor::ones([1, 3, 8, 8], DType::F32, &device)?;
/// let weight = Tensor::ones([4, 3, 3, 3], DType::F32, &device)?;
/// let options = ConvOptions::new().stride([2, 1]).padding(1);
/// assert_eq!(images.conv2d(&weight, None, &options)?.shape(), [1, 4, 4, 8]);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConvOptions {
    stride: Setting,
    padding: Setting,
    dilation: Setting,
    output_padding: Setting,
    groups: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        let [stride, padding, dilation, output_padding] = [1, 0, 1, 0].map(Setting::new);
        Self {
            stride,
            padding,
            dilation,
            output_padding,
            groups: 1,
        }
    }
}

impl ConvOptions {
    /// Stride 1, no padding, no dilation and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl PerAxis) -> Self {
        Self {
            stride: Setting::new(stride),
            ..self
        }
    }

    /// The zeros added on each side of the input, or for a transpose, cut from each side of the output.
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

    /// What a transpose adds to the end of each axis. It must be below the stride or the dilation.
    pub fn output_padding(self, output_padding: impl PerAxis) -> Self {
        Self {
            output_padding: Setting::new(output_padding),
            ..self
        }
    }

    /// Into how many independent parts the channels are cut.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

/// Checks the settings of windows of `sizes`.
pub(super) fn windows(
    sizes: &[usize],
    [stride, padding, dilation]: [&Setting; 3],
) -> Result<Vec<Window>> {
    let axes = sizes.len();
    let sizes = Setting::new(sizes).expand("the window", axes, 1)?;
    let (stride, padding) = (
        stride.expand("stride", axes, 1)?,
        padding.expand("padding", axes, 0)?,
    );
    let dilation = dilation.expand("dilation", axes, 1)?;
    let window = |axis: usize| Window {
        size: sizes[axis],
        stride: stride[axis],
        dilation: dilation[axis],
        padding: padding[axis],
    };
    Ok((0..axes).map(window).collect())
}

/// The size of a convolution's output, or with its `output_padding`, of a transpose's. It is `None`
/// if there is no output, or no polynomial for it.
fn output_size(size: &Dim, window: &Window, output_padding: Option<usize>) -> Option<Dim> {
    let padding = Dim::from(2 * window.padding);
    let Some(extra) = output_padding else {
        return window_count(&(size + &padding), window.extent(), window.stride);
    };
    let starts = &size.checked_sub(&1.into())? * &window.stride.into();
    let reach = Dim::from(window.extent().saturating_add(extra) - 1);
    Some(&(&starts + &reach).checked_sub(&padding)? + &1.into())
}

macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident: $axes:literal, $transposed:literal;)*) => {
        #[tensorport_macros::tensor_ops]
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, weight: &Self, bias: Option<&Self>, options: &ConvOptions) -> Result<Self> {
                self.convolve($axes, $transposed, weight, bias, options)
            }
        )*}
    };
}

convolutions! {
    /// Convolves `[n, in, length]` with `weight [out, in / groups, taps]`.
    conv1d: 1, false;
    /// Convolves `[n, in, height, width]` with `weight [out, in / groups, rows, columns]`.
    conv2d: 2, false;
    /// Convolves `[n, in, depth, height, width]` with `weight [out, in / groups, layers, rows, columns]`.
    conv3d: 3, false;
    /// The transpose of [`conv1d`](Self::conv1d), with `weight [in, out / groups, taps]`.
    conv_transpose1d: 1, true;
    /// The transpose of [`conv2d`](Self::conv2d), with `weight [in, out / groups, rows, columns]`.
    conv_transpose2d: 2, true;
    /// The transpose of [`conv3d`](Self::conv3d), with `weight [in, out / groups, layers, rows, columns]`.
    conv_transpose3d: 3, true;
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// An error unless this is `[n, channels, space..]` with `axes` spatial axes, none empty.
    pub(super) fn expect_images(&self, axes: usize) -> Result<()> {
        if self.rank() != axes + 2 || self.layout.shape()[2..].contains(&0) {
            let reason = format!(
                "it needs a batch axis, a channel axis and {axes} more, none of those empty"
            );
            return Err(invalid_shape(self.shape(), reason));
        }
        Ok(())
    }

    fn convolve(
        &self,
        axes: usize,
        transposed: bool,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        self.expect_like(weight)?;
        self.expect_images(axes)?;
        weight.expect_images(axes)?;
        let mismatch = |rule| shape_mismatch(self.shape(), weight.shape(), rule);
        let (groups, [whole, per_group]) = (options.groups, [weight.shape()[0], weight.shape()[1]]);
        let (inward, outward) = match transposed {
            false => (per_group.saturating_mul(groups), whole),
            true => (whole, per_group.saturating_mul(groups)),
        };
        if groups == 0 || !whole.is_multiple_of(groups) || inward != self.size_at(1) {
            return Err(mismatch(
                "the channels must match the weight's, and divide into the groups",
            ));
        }

        let windows = windows(
            &weight.shape()[2..],
            [&options.stride, &options.padding, &options.dilation],
        )?;
        let extra = options.output_padding.expand("output_padding", axes, 0)?;
        let mut shape = Dims::from(&[self.dim_at(0), outward.into()][..]);
        for ((axis, window), extra) in (2..).zip(&windows).zip(extra) {
            if extra > 0 && (!transposed || extra >= window.stride.max(window.dilation)) {
                let reason = "output_padding is for a transpose, and must be below its stride or its dilation";
                return Err(invalid_argument(reason));
            }
            let output = |size: Dim| output_size(&size, window, transposed.then_some(extra));
            output(self.layout.shape()[axis].into()).ok_or_else(|| match transposed {
                false => mismatch("the window is wider than the padded input"),
                true => mismatch("the padding leaves no output"),
            })?;
            shape.extend(output(self.dim_at(axis)).or_else(|| output(self.size_at(axis).into())));
        }

        let inputs = [Some(self), Some(weight), self.parameter(bias, outward)?];
        let op = match transposed {
            false => Op::Conv {
                windows,
                groups,
                bias: bias.is_some(),
                residual: false,
                activation: None,
            },
            true => Op::ConvTranspose {
                windows,
                groups,
                bias: bias.is_some(),
            },
        };
        run(
            &op,
            &Inputs::from_iter(inputs.into_iter().flatten()),
            &[],
            &shape,
            self.dtype(),
        )
    }
}
