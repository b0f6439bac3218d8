//! A model that knows nothing of tensorport.

use crate::support::{assert_close, device, ours, values};
use burn::module::Module;
use burn::nn::conv::{Conv1d, Conv1dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{BatchNorm, BatchNormConfig, Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::{Device, Distribution, Int, Tensor};

const TOKENS: usize = 6;
const WIDTH: usize = 16;

/// Learns to name the greatest of three tokens.
#[derive(Module, Debug)]
pub struct Greatest {
    embedding: Embedding,
    encoder: TransformerEncoder,
    conv: Conv1d,
    norm: BatchNorm,
    head: Linear,
}

impl Greatest {
    fn new(device: &Device) -> Self {
        Self {
            embedding: EmbeddingConfig::new(TOKENS, WIDTH).init(device),
            encoder: TransformerEncoderConfig::new(WIDTH, WIDTH, 2, 1).init(device),
            conv: Conv1dConfig::new(WIDTH, WIDTH, 1).init(device),
            norm: BatchNormConfig::new(WIDTH).init(device),
            head: LinearConfig::new(WIDTH, TOKENS).init(device),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<2> {
        let x = TransformerEncoderInput::new(self.embedding.forward(tokens));
        let x = self.conv.forward(self.encoder.forward(x).transpose());
        self.head
            .forward(self.norm.forward(x).max_dim(2).flatten(1, 2))
    }
}

fn batch(count: usize, device: &Device) -> (Tensor<2, Int>, Tensor<1, Int>) {
    let any = Distribution::Uniform(0.0, TOKENS as f64);
    let tokens = Tensor::<2, Int>::random([count, 3], any, device);
    (tokens.clone(), tokens.max_dim(1).flatten(0, 1))
}

/// Trains the model, and checks that it has learnt. The best guess is right 42 times in 100.
pub fn train(device: &Device) -> Greatest {
    device.seed(1);
    let training = device.clone().autodiff();
    let (mut model, mut optimizer) = (Greatest::new(&training), AdamConfig::new().init());
    let criterion = CrossEntropyLossConfig::new().init(&training);
    for _ in 0..40 {
        let (tokens, labels) = batch(32, &training);
        let loss = criterion.forward(model.forward(tokens), labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(0.02, model, gradients);
    }
    let (model, (tokens, labels)) = (model.valid(), batch(100, device));
    let guesses = model.forward(tokens).argmax(1).flatten(0, 1);
    let right: i32 = guesses.equal(labels).int().sum().into_scalar();
    assert!(right >= 90, "{right} of 100 are right");
    model
}

#[test]
fn a_model_trains_in_this_process_and_moves_to_another_device() {
    let ours = ours();
    let first = tensorport_burn_remote::device(&ours).unwrap();
    let (model, (tokens, _)) = (train(&first), batch(2, &first));
    assert!(ours.memory().live > 0);

    let expected = values(model.forward(tokens.clone()));
    let second = device();
    assert_ne!(first, second);
    assert_eq!(first, tensorport_burn_remote::device(&ours).unwrap());
    let moved = model.to_device(&second).forward(tokens.to_device(&second));
    assert_eq!(moved.device(), second);
    assert_close(moved, &expected);
}
