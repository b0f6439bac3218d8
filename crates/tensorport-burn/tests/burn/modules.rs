//! Burn's own modules, and how they reach the runtime.

use crate::support::{Tensor, assert_close, device, noise, normal};
use burn_autodiff::Autodiff;
use burn_core::module::AutodiffModule;
use burn_nn::conv::Conv2dConfig;
use burn_nn::{BatchNorm, BatchNormConfig, LayerNormConfig, LinearConfig};
use burn_tensor::{activation, module};
use tensorport_burn::{Device, Tensorport, compile};

type Layer<'a> = &'a dyn Fn(Tensor<4>) -> Tensor<4>;

#[test]
fn activations_layers_and_top_k_are_one_kernel_each() {
    // The CPU plugin has a kernel for each of these.
    let cpu: Device = tensorport::Device::open_with("cpu", &Default::default())
        .unwrap()
        .into();
    let conv = Conv2dConfig::new([4, 4], [3, 3]).init(&cpu);
    let (norm, linear) = (
        LayerNormConfig::new(8).init(&cpu),
        LinearConfig::new(8, 8).init(&cpu),
    );
    let attend =
        |x: Tensor<4>| module::attention(x.clone(), x.clone(), x, None, None, Default::default());
    let layers: [(&str, Layer); 11] = [
        ("relu", &activation::relu),
        ("gelu", &activation::gelu),
        ("sigmoid", &activation::sigmoid),
        ("softmax", &|x| activation::softmax(x, 3)),
        ("log_softmax", &|x| activation::log_softmax(x, 3)),
        ("layer_norm", &|x| norm.forward(x)),
        ("linear", &|x| linear.forward(x)),
        ("attention", &attend),
        ("conv2d", &|x| conv.forward(x)),
        ("max_pool2d", &|x| {
            module::max_pool2d(x, [2; 2], [2; 2], [0; 2], [1; 2], false)
        }),
        ("topk", &|x| x.topk(2, 3)),
    ];
    let x = normal([2, 4, 8, 8], &cpu);
    let kernels = |(name, layer): (_, Layer)| {
        // The first call draws the parameters.
        layer(x.clone());
        let before = cpu.as_ref().counters().native;
        layer(x.clone());
        (name, cpu.as_ref().counters().native - before)
    };
    assert_eq!(layers.map(kernels), layers.map(|(name, _)| (name, 1)));
}

#[test]
fn a_compiled_batch_norm_uses_the_statistics_of_its_training() {
    let x = noise([4, 3, 5, 5]) * 3 + 2;
    let config = BatchNormConfig::new(3).with_momentum(1.0);
    let norm = config.init::<Autodiff<Tensorport>>(&device());
    let trained = norm
        .forward(burn_tensor::Tensor::from_inner(x.clone()))
        .inner();
    let forward = |norm: &BatchNorm<Tensorport>, x: Tensor<4>| norm.forward(x);
    assert_close(compile(norm.valid(), forward).call(x).unwrap(), trained);
}
