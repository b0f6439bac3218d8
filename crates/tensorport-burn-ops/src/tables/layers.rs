//! Activations, and the layers of neural networks.

/// A setting for the rows and for the columns.
pub type Pair = [usize; 2];

/// The methods of `ActivationOps`.
#[macro_export]
macro_rules! activation_ops {
    () => {
        ops! {
            relu(x) = x.relu();
            leaky_relu(x, slope: Scalar) = x.leaky_relu(slope.elem());
            gelu(x) = x.gelu();
            sigmoid(x) = x.sigmoid();
            log_sigmoid(x) = x.log_sigmoid();
            softmax(x, dim: usize) = x.softmax(dim);
            log_softmax(x, dim: usize) = x.log_softmax(dim);
        }
    };
}

/// Defines each convolution and its transpose, for so many spatial axes.
#[macro_export]
macro_rules! convolutions {
    ($($plain:ident, $transposed:ident: $N:literal;)*) => {$(
        fn $plain(x: Primitive, weight: Primitive, bias: Option<Primitive>, how: ConvOptions<$N>) -> Primitive {
            apply_optional([x, weight], bias, |operands, bias| {
                conv::plain(Tensor::$plain, &operands, bias, [how.stride, how.dilation], conv_padding(&how), how.groups)
            })
        }

        fn $transposed(x: Primitive, weight: Primitive, bias: Option<Primitive>, how: ConvTransposeOptions<$N>) -> Primitive {
            let steps = [how.stride, how.dilation, how.padding, how.padding_out];
            apply_optional([x, weight], bias, |operands, bias| {
                conv::transposed(Tensor::$transposed, &operands, bias, steps, how.groups)
            })
        }
    )*};
}

/// The methods of `ModuleOps`.
#[macro_export]
macro_rules! module_ops {
    () => {
        convolutions! {
            conv1d, conv_transpose1d: 1;
            conv2d, conv_transpose2d: 2;
            conv3d, conv_transpose3d: 3;
        }

        ops! {
            linear_weight_backward(x, grad) = x.flatten(0, -2)?.t()?.matmul(&grad.flatten(0, -2)?);

            max_pool2d(x, size: Pair, stride: Pair, padding: Pair, dilation: Pair, ceil: bool) =
                pool::Pooling::new(&x, [size, stride, padding, dilation], overhang(ceil))?.max(&x);
            avg_pool2d(x, size: Pair, stride: Pair, padding: Pair, count_padding: bool, ceil: bool) =
                pool::Pooling::new(&x, [size, stride, padding, [1; 2]], overhang(ceil))?.average(&x, count_padding);
            avg_pool2d_backward(x, grad, size: Pair, stride: Pair, padding: Pair, count_padding: bool, ceil: bool) =
                pool::Pooling::new(&x, [size, stride, padding, [1; 2]], overhang(ceil))?.average_gradient(&grad, count_padding);
            adaptive_avg_pool2d(x, sizes: Pair) = resize::area(&x, &sizes);
            adaptive_avg_pool2d_backward(x, grad) = resize::area_gradient(&x, &grad);
            interpolate(x, sizes: Pair, how: InterpolateOptions) =
                resize::interpolate(&x, sizes, filter(&how.mode), how.align_corners);
            interpolate_backward(x, grad, _sizes: Pair, how: InterpolateOptions) =
                resize::interpolation_gradient(&x, &grad, filter(&how.mode), how.align_corners);

            ctc_loss(x, targets, x_lengths, target_lengths, blank: usize) =
                ctc::Paths::new([&x, &targets, &x_lengths, &target_lengths], blank)?.loss();
            ctc_loss_backward(x, targets, x_lengths, target_lengths, grad, blank: usize) =
                ctc::Paths::new([&x, &targets, &x_lengths, &target_lengths], blank)?.gradient(&grad);
        }

        fn has_ctc_loss_backward() -> bool {
            true
        }

        fn linear(x: Primitive, weight: Primitive, bias: Option<Primitive>) -> Primitive {
            apply_optional([x, weight], bias, |[x, weight], bias| x.linear(&weight.t()?, bias))
        }

        fn layer_norm(x: Primitive, gain: Primitive, bias: Option<Primitive>, eps: f64) -> Primitive {
            apply_optional([x, gain], bias, |[x, gain], bias| x.layer_norm(Some(&gain), bias, eps))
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
            apply_list([query, key, value].into_iter().chain(hidden).chain(bias).collect(), |x| {
                let (hidden, bias) = (x[masks.clone()].first(), x.get(masks.end));
                attention::attend([&x[0], &x[1], &x[2]], hidden, bias, options.is_causal, options.scale)
            })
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
            let x_grad = apply([x, grad, positions], |[x, grad, at]| pool::Pooling::max_gradient(&x, &grad, &at));
            MaxPool2dBackward { x_grad }
        }

        fn deform_conv2d(
            x: Primitive,
            offset: Primitive,
            weight: Primitive,
            mask: Option<Primitive>,
            bias: Option<Primitive>,
            how: DeformConvOptions<2>,
        ) -> Primitive {
            let (steps, groups) = ([how.stride, how.padding, how.dilation], [how.weight_groups, how.offset_groups]);
            let output = apply_optional([x, offset, weight], mask, |[x, offset, weight], mask| {
                deform::Deformation::new(&x, &offset, &weight, mask, steps, groups)?.convolve()
            });
            match bias {
                Some(bias) => apply([output, bias], |[output, bias]| conv::add_bias(&output, &bias)),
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
            how: DeformConvOptions<2>,
        ) -> DeformConv2dBackward<Self> {
            let (steps, groups) = ([how.stride, how.padding, how.dilation], [how.weight_groups, how.offset_groups]);
            let bias_grad = bias.map(|_| apply([grad.clone()], |[grad]| grad.sum([0, 2, 3])));
            let count = 3 + usize::from(mask.is_some());
            let mut grads = apply_many([grad, x, offset, weight].into_iter().chain(mask).collect(), count, |x| {
                deform::Deformation::new(&x[1], &x[2], &x[3], x.get(4), steps, groups)?.gradients(&x[0])
            });
            DeformConv2dBackward {
                x_grad: grads.remove(0),
                offset_grad: grads.remove(0),
                weight_grad: grads.remove(0),
                mask_grad: grads.pop(),
                bias_grad,
            }
        }
    };
}

/// The Fourier transforms of real signals.
#[macro_export]
macro_rules! fft_ops {
    () => {
        fn rfft(signal: Primitive, dim: usize, n: Option<usize>) -> (Primitive, Primitive) {
            apply_pair(signal, |signal| fft::forward(signal, dim, n))
        }

        ops! {
            irfft(real, imaginary, dim: usize, n: Option<usize>) = fft::inverse(&real, &imaginary, dim, n);
        }
    };
}
