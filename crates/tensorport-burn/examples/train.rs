//! Trains a small convolutional network on one device, saves it, and runs it on another.
//!
//! ```sh
//! cargo run --release -p tensorport-burn --features tensorport/wgpu --example train -- \
//!     --device wgpu --then cpu
//! ```

// Burn's derive macros name the umbrella crate, of which this needs only the core.
use burn_core as burn;
use tensorport as _;

use burn::module::Module;
use burn::record::{FullPrecisionSettings, NamedMpkFileRecorder};
use burn_autodiff::Autodiff;
use burn_nn::conv::{Conv2d, Conv2dConfig};
use burn_nn::loss::CrossEntropyLossConfig;
use burn_nn::{Linear, LinearConfig};
use burn_optim::{AdamConfig, GradientsParams, Optimizer};
use burn_tensor::activation::relu;
use burn_tensor::backend::Backend;
use burn_tensor::module::max_pool2d;
use burn_tensor::{Distribution, Int, Tensor};
use tensorport_burn::{Device, Tensorport};

const SIDE: usize = 10;
const CLASSES: usize = 4;

#[derive(Module, Debug)]
struct Network<B: Backend> {
    conv: Conv2d<B>,
    head: Linear<B>,
}

impl<B: Backend> Network<B> {
    fn new(device: &B::Device) -> Self {
        let conv = Conv2dConfig::new([1, 8], [3, 3]).init(device);
        Self {
            conv,
            head: LinearConfig::new(8 * 4 * 4, CLASSES).init(device),
        }
    }

    fn forward(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let features = relu(self.conv.forward(images));
        self.head
            .forward(max_pool2d(features, [2; 2], [2; 2], [0; 2], [1; 2], false).flatten(1, 3))
    }
}

/// Noisy stripes, each labelled with one of four directions.
fn stripes<B: Backend>(count: usize, device: &B::Device) -> (Tensor<B, 4>, Tensor<B, 1, Int>) {
    let direction = Distribution::Uniform(0.0, CLASSES as f64);
    let labels = Tensor::<B, 1, Int>::random([count], direction, device);
    let angle = labels.clone().float().reshape([count, 1, 1, 1]) * std::f64::consts::FRAC_PI_4;
    let place = Tensor::<B, 1, Int>::arange(0..SIDE as i64, device)
        .float()
        .unsqueeze::<4>();
    let across = place.clone() * angle.clone().cos() + place.transpose() * angle.sin();
    let phase = Tensor::random([count, 1, 1, 1], Distribution::Uniform(0.0, 6.0), device);
    let images = (across * 1.5 + phase).sin();
    (
        images.random_like(Distribution::Normal(0.0, 0.5)) + images,
        labels,
    )
}

fn train(device: &Device) -> Network<Autodiff<Tensorport>> {
    let mut network = Network::<Autodiff<Tensorport>>::new(device);
    let (mut optimizer, criterion) = (
        AdamConfig::new().init(),
        CrossEntropyLossConfig::new().init(device),
    );
    for step in 0..=60 {
        let (images, labels) = stripes(32, device);
        let loss = criterion.forward(network.forward(images), labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &network);
        network = optimizer.step(0.01, network, gradients);
        if step % 10 == 0 {
            println!("step {step:2} on {device}: loss {:.4}", loss.into_scalar());
        }
    }
    network
}

fn main() -> anyhow::Result<()> {
    let (mut first, mut second) = ("auto".to_owned(), "cpu".to_owned());
    let mut args = std::env::args().skip(1);
    while let Some(flag) = args.next() {
        match (flag.as_str(), args.next()) {
            ("--device", Some(name)) => first = name,
            ("--then", Some(name)) => second = name,
            _ => anyhow::bail!("usage: train [--device NAME] [--then NAME]"),
        }
    }
    let (first, second) = (Device::open(first)?, Device::open(second)?);
    Tensorport::seed(&first, 1);

    let (folder, recorder) = (
        tempfile::tempdir()?,
        NamedMpkFileRecorder::<FullPrecisionSettings>::new(),
    );
    let path = folder.path().join("stripes");
    train(&first).save_file(&path, &recorder)?;

    let network = Network::<Tensorport>::new(&second).load_file(&path, &recorder, &second)?;
    let (images, labels) = stripes(256, &second);
    let guesses = network.forward(images).argmax(1).squeeze_dim::<1>(1);
    println!(
        "on {second}: {} of 256 right",
        guesses.equal(labels).int().sum().into_scalar()
    );
    Ok(())
}
