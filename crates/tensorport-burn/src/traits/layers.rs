//! Activations, and the layers of neural networks.

use super::macros::ops;
use crate::dtype::ours;
use crate::meaning::ctc::Paths;
use crate::meaning::deform::Deformation;
use crate::meaning::pool::Pooling;
use crate::meaning::{attention, conv, fft, resize};
use crate::primitive::{apply, apply_list, apply_many, apply_optional};
use crate::{Primitive, Tensorport};
use burn_backend::ops::attention::attention_fallback;
use burn_backend::ops::{
    ActivationOps, AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConv2dBackward,
    DeformConvOptions, InterpolateOptions, MaxPool2dBackward, MaxPool2dWithIndices, ModuleOps,
};
use burn_backend::{Scalar, get_device_settings};
use tensorport_runtime::Tensor;

/// A setting for the rows and for the columns.
type Pair = [usize; 2];

impl ActivationOps<Self> for Tensorport {
    ops! {
        relu(x) = x.relu();
        leaky_relu(x, slope: Scalar) = x.leaky_relu(slope.elem());
        gelu(x) = x.gelu();
        sigmoid(x) = x.sigmoid();
        log_sigmoid(x) = x.log_sigmoid();
        softmax(x, dim: usize) = x.softmax(dim);
        log_softmax(x, dim: usize) = x.log_softmax(dim);
    }
}

macro_rules! convolutions {
    ($($name:ident: $Options:ty = $with:path;)*) => {$(
        fn $name(x: Primitive, weight: Primitive, bias: Option<Primitive>, options: $Options) -> Primitive {
            apply_optional([x, weight], bias, |[x, weight], bias| {
                $with(Tensor::$name, &x, &weight, bias, &options)
            })
        }
    )*};
}

impl ModuleOps<Self> for Tensorport {
    convolutions! {
        conv1d: ConvOptions<1> = conv::plain;
        conv2d: ConvOptions<2> = conv::plain;
        conv3d: ConvOptions<3> = conv::plain;
        conv_transpose1d: ConvTransposeOptions<1> = conv::transposed;
        conv_transpose2d: ConvTransposeOptions<2> = conv::transposed;
        conv_transpose3d: ConvTransposeOptions<3> = conv::transposed;
    }

    ops! {
        linear_weight_backward(x, grad) = x.flatten(0, -2)?.t()?.matmul(&grad.flatten(0, -2)?);

        max_pool2d(x, size: Pair, stride: Pair, padding: Pair, dilation: Pair, ceil: bool) =
            Pooling::new(&x, [size, stride, padding, dilation], ceil)?.max(&x);
        avg_pool2d(x, size: Pair, stride: Pair, padding: Pair, count_padding: bool, ceil: bool) =
            Pooling::new(&x, [size, stride, padding, [1; 2]], ceil)?.average(&x, count_padding);
        avg_pool2d_backward(x, grad, size: Pair, stride: Pair, padding: Pair, count_padding: bool, ceil: bool) =
            Pooling::new(&x, [size, stride, padding, [1; 2]], ceil)?.average_gradient(&grad, count_padding);
        adaptive_avg_pool2d(x, sizes: Pair) = resize::area(&x, sizes);
        adaptive_avg_pool2d_backward(x, grad) = resize::area_gradient(&x, &grad);
        interpolate(x, sizes: Pair, options: InterpolateOptions) = resize::interpolate(&x, sizes, &options);
        interpolate_backward(x, grad, _sizes: Pair, options: InterpolateOptions) =
            resize::interpolation_gradient(&x, &grad, &options);

        irfft(real, imaginary, dim: usize, n: Option<usize>) = fft::inverse(&real, &imaginary, dim, n);

        ctc_loss(x, targets, x_lengths, target_lengths, blank: usize) =
            Paths::new([&x, &targets, &x_lengths, &target_lengths], blank)?.loss();
        ctc_loss_backward(x, targets, x_lengths, target_lengths, grad, blank: usize) =
            Paths::new([&x, &targets, &x_lengths, &target_lengths], blank)?.gradient(&grad);
    }

    fn has_ctc_loss_backward() -> bool {
        true
    }

    fn rfft(signal: Primitive, dim: usize, n: Option<usize>) -> (Primitive, Primitive) {
        signal.pair(|signal| fft::forward(signal, dim, n))
    }

    fn linear(x: Primitive, weight: Primitive, bias: Option<Primitive>) -> Primitive {
        apply_optional([x, weight], bias, |[x, weight], bias| {
            x.linear(&weight.t()?, bias)
        })
    }

    fn layer_norm(x: Primitive, gain: Primitive, bias: Option<Primitive>, eps: f64) -> Primitive {
        apply_optional([x, gain], bias, |[x, gain], bias| {
            x.layer_norm(Some(&gain), bias, eps)
        })
    }

    fn attention(
        query: Primitive,
        key: Primitive,
        value: Primitive,
        hidden: Option<Primitive>,
        bias: Option<Primitive>,
        options: AttentionModuleOptions,
    ) -> Primitive {
        if options.softcap.is_some() {
            return attention_fallback::<Self>(query, key, value, hidden, bias, options);
        }
        let masks = 3..3 + usize::from(hidden.is_some());
        apply_list(
            [query, key, value]
                .into_iter()
                .chain(hidden)
                .chain(bias)
                .collect(),
            |x| {
                let (hidden, bias) = (x[masks.clone()].first(), x.get(masks.end));
                attention::attend([&x[0], &x[1], &x[2]], hidden, bias, options)
            },
        )
    }

    fn max_pool2d_with_indices(
        x: Primitive,
        size: Pair,
        stride: Pair,
        padding: Pair,
        dilation: Pair,
        ceil: bool,
    ) -> MaxPool2dWithIndices<Self> {
        let int = get_device_settings::<Self>(&x.device()).int_dtype;
        let (output, indices) = x.pair(|x| {
            let pooling = Pooling::new(x, [size, stride, padding, dilation], ceil)?;
            Ok((
                pooling.max(x)?,
                pooling.positions_of_max(x)?.to_dtype(ours(int)?)?,
            ))
        });
        MaxPool2dWithIndices { output, indices }
    }

    fn max_pool2d_with_indices_backward(
        x: Primitive,
        _size: Pair,
        _stride: Pair,
        _padding: Pair,
        _dilation: Pair,
        _ceil: bool,
        grad: Primitive,
        positions: Primitive,
    ) -> MaxPool2dBackward<Self> {
        let x_grad = apply([x, grad, positions], |[x, grad, at]| {
            Pooling::max_gradient(&x, &grad, &at)
        });
        MaxPool2dBackward { x_grad }
    }

    fn deform_conv2d(
        x: Primitive,
        offset: Primitive,
        weight: Primitive,
        mask: Option<Primitive>,
        bias: Option<Primitive>,
        options: DeformConvOptions<2>,
    ) -> Primitive {
        let output = apply_optional([x, offset, weight], mask, |[x, offset, weight], mask| {
            Deformation::new(&x, &offset, &weight, mask, &options)?.convolve()
        });
        match bias {
            Some(bias) => apply([output, bias], |[output, bias]| {
                conv::add_bias(&output, &bias)
            }),
            None => output,
        }
    }

    fn deform_conv2d_backward(
        x: Primitive,
        offset: Primitive,
        weight: Primitive,
        mask: Option<Primitive>,
        bias: Option<Primitive>,
        grad: Primitive,
        options: DeformConvOptions<2>,
    ) -> DeformConv2dBackward<Self> {
        let bias_grad = bias.map(|_| apply([grad.clone()], |[grad]| grad.sum([0, 2, 3])));
        let mut grads = apply_many(
            [grad, x, offset, weight].into_iter().chain(mask).collect(),
            |x| Deformation::new(&x[1], &x[2], &x[3], x.get(4), &options)?.gradients(&x[0]),
        );
        DeformConv2dBackward {
            x_grad: grads.remove(0),
            offset_grad: grads.remove(0),
            weight_grad: grads.remove(0),
            mask_grad: grads.pop(),
            bias_grad,
        }
    }
}
