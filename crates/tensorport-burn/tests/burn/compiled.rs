//! Forward passes through `compile`, and training.

use crate::support::{Tensor, assert_close, device, noise, private_device};
use burn_autodiff::Autodiff;
use burn_core::module::AutodiffModule;
use burn_nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use burn_nn::{Linear, LinearConfig};
use burn_optim::{GradientsParams, Optimizer, SgdConfig};
use burn_tensor::Bool;
use tensorport::Error;
use tensorport_burn::{Tensorport, compile};

fn encode(
    encoder: &TransformerEncoder<Tensorport>,
    input: (Tensor<3>, Tensor<2, Bool>),
) -> Tensor<3> {
    encoder.forward(TransformerEncoderInput::new(input.0).mask_pad(input.1))
}

fn apply(layer: &Linear<Tensorport>, x: Tensor<2>) -> Tensor<2> {
    layer.forward(x)
}

#[test]
fn a_compiled_encoder_agrees_with_the_eager_one_at_each_shape() {
    let encoder = TransformerEncoderConfig::new(16, 32, 2, 2).init(&device());
    let input = |tokens| (noise([2, tokens, 16]), noise([2, tokens]).greater_elem(0.5));
    let expected = [5, 7, 5].map(|tokens| (tokens, encode(&encoder, input(tokens))));
    let compiled = compile(encoder, encode);
    for (tokens, expected) in expected {
        assert_close(compiled.call(input(tokens)).unwrap(), expected);
    }
}

#[test]
fn lazy_parameters_are_drawn_once() {
    let compiled = compile(LinearConfig::new(4, 3).init(&device()), apply);
    let first = compiled.call(noise([2, 4])).unwrap();
    assert_close(compiled.call(noise([2, 4])).unwrap(), first.clone());
    assert_close(
        compiled.call(noise([2, 4]).narrow(0, 0, 1)).unwrap(),
        first.narrow(0, 0, 1),
    );
    assert_eq!(compiled.plan(noise([2, 4])).unwrap().kernel_count(), 1);
    assert_eq!(compiled.profile(noise([2, 4])).unwrap().kernels().len(), 1);
}

#[test]
fn a_compiled_call_gives_a_failure_as_an_error() {
    let small = private_device();
    small.as_ref().set_memory_limit(Some(1 << 16));
    let compiled = compile(LinearConfig::new(1, 512).init(&small), apply);
    assert!(matches!(
        compiled.call(Tensor::ones([512, 1], &small)),
        Err(Error::OutOfMemory { .. })
    ));
}

#[test]
fn a_layer_learns_a_linear_map() {
    let (x, truth) = (noise([32, 3]), noise([3, 2]));
    let target = x.clone().matmul(truth) + 0.5;
    let tracked = burn_tensor::Tensor::<Autodiff<Tensorport>, 2>::from_inner;
    let mut layer = LinearConfig::new(3, 2).init::<Autodiff<Tensorport>>(&device());
    let mut optimizer = SgdConfig::new().init();
    for _ in 0..200 {
        let loss = (layer.forward(tracked(x.clone())) - tracked(target.clone()))
            .square()
            .mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &layer);
        layer = optimizer.step(0.8, layer, gradients);
    }
    assert_close(compile(layer.valid(), apply).call(x).unwrap(), target);
}
