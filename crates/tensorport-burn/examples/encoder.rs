//! Times Burn's own `TransformerEncoder`, eager and compiled.
//!
//! ```sh
//! cargo run --release -p tensorport-burn --example encoder -- --device cpu --float f32
//! ```

use anyhow::{Result, bail};
use burn_nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use burn_tensor::backend::Backend;
use burn_tensor::{Distribution, Tensor};
use std::time::{Duration, Instant};
use tensorport_burn::{Device, Tensorport, compile};

type Tokens = Tensor<Tensorport, 3>;

fn forward(encoder: &TransformerEncoder<Tensorport>, tokens: Tokens) -> Tokens {
    encoder.forward(TransformerEncoderInput::new(tokens))
}

/// The median time of a call, and its result.
fn time(
    device: &Device,
    call: impl Fn() -> tensorport::Result<Tokens>,
) -> Result<(Duration, Tokens)> {
    let mut times = Vec::new();
    for _ in 0..15 {
        let start = Instant::now();
        call()?;
        Tensorport::sync(device)?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok((times[times.len() / 2], call()?))
}

fn main() -> Result<()> {
    let (mut name, mut float) = ("auto".to_owned(), tensorport::DType::F32);
    let mut args = std::env::args().skip(1);
    while let Some(flag) = args.next() {
        match (flag.as_str(), args.next()) {
            ("--device", Some(value)) => name = value,
            ("--float", Some(value)) => float = value.parse()?,
            _ => bail!("usage: encoder [--device NAME] [--float f32|f16|bf16]"),
        }
    }
    let device = Device::open(name)?;
    device.set_float_dtype(float)?;

    let encoder = TransformerEncoderConfig::new(384, 1536, 12, 6).init(&device);
    let tokens = Tokens::random([1, 32, 384], Distribution::Normal(0.0, 1.0), &device);
    let (eager, expected) = time(&device, || Ok(forward(&encoder, tokens.clone())))?;

    let compiled = compile(encoder, forward);
    let (fast, found) = time(&device, || compiled.call(tokens.clone()))?;

    let kernels = compiled.plan(tokens)?.kernel_count();
    println!("{float} on {device}: eager {eager:.2?}, compiled {fast:.2?} in {kernels} kernels");
    println!(
        "largest difference: {:e}",
        (found - expected).abs().max().into_scalar()
    );
    Ok(())
}
