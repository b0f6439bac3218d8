//! The rows on Burn's own backends.

use anyhow::{Result, bail};
use burn_nn::transformer::TransformerEncoderInput;
use burn_tensor::activation::softmax;
use burn_tensor::backend::Backend;
use burn_tensor::module::embedding;
use burn_tensor::{Float, Int, Tensor};
use peers::burn_work::Data;
use peers::driver::{Args, Job};
use serde_json::Value;

fn main() -> Result<()> {
    let args = Args::parse()?;
    match (args.device.as_str(), args.dtype.as_str()) {
        ("cpu", "f32") => args.report(measure::<burn_flex::Flex>),
        #[cfg(feature = "burn-cuda")]
        ("cuda", "bf16") => args.report(measure::<burn_cuda::Cuda<burn_tensor::bf16>>),
        #[cfg(feature = "burn-wgpu")]
        ("wgpu", "f32") => args.report(measure::<burn_wgpu::Wgpu>),
        (device, dtype) => bail!("this build has no backend for {dtype} on {device}"),
    }
}

/// Fusion queues ops, and skips those whose results are dropped before it runs them. A result must
/// therefore be settled: its kernels are launched, though not waited for.
trait Settle: Backend {
    fn settle(_device: &Self::Device) {}
}

impl Settle for burn_flex::Flex {}

#[cfg(any(feature = "burn-cuda", feature = "burn-wgpu"))]
impl<B: burn_fusion::FusionBackend> Settle for burn_fusion::Fusion<B> {
    fn settle(device: &Self::Device) {
        burn_fusion::get_client::<B>(device).sync(|| ());
    }
}

fn measure<B: Settle>(job: &Job) -> Result<Value> {
    let data = Data::<B>::open(job, &B::Device::default())?;
    match job.row.split('-').next() {
        Some("encoder") => {
            let (encoder, x) = (data.encoder()?, data.get("input.0")?);
            data.measure(job, &|| {
                Ok(encoder.forward(TransformerEncoderInput::new(x.clone())))
            })
        }
        Some("minilm") => minilm(job, &data),
        // Settling would take longer than these ops do, so Burn may skip some.
        Some("tiny") => {
            let (x, y) = (
                data.get::<1, Float>("input.0")?,
                data.get::<1, Float>("input.1")?,
            );
            data.measure(job, &|| Ok(x.clone() + y.clone()))
        }
        _ => op(job, &data),
    }
}

fn minilm<B: Backend>(job: &Job, data: &Data<B>) -> Result<Value> {
    let table = |name| data.get::<2, Float>(&format!("embeddings.{name}_embeddings.weight"));
    let (words, tokens) = (table("word")?, data.get::<2, Int>("input.0")?);
    let positions = table("position")?.narrow(0, 0, tokens.dims()[1]);
    let positions = (positions + table("token_type")?.narrow(0, 0, 1)).unsqueeze();
    let (norm, encoder) = (data.bert_norm("embeddings")?, data.encoder()?);
    data.measure(job, &|| {
        let x = norm.forward(embedding(words.clone(), tokens.clone()) + positions.clone());
        Ok(encoder.forward(TransformerEncoderInput::new(x)))
    })
}

fn op<B: Settle>(job: &Job, data: &Data<B>) -> Result<Value> {
    let matrix: Tensor<B, 2> = data.get("input.0")?;
    let x = || matrix.clone();
    let row = || data.get::<1, Float>("input.1").map(Tensor::unsqueeze::<2>);
    let device = matrix.device();
    let measure = |call: &dyn Fn() -> Tensor<B, 2>| {
        data.measure(job, &|| Ok(call()).inspect(|_| B::settle(&device)))
    };
    match job.row.as_str() {
        "broadcast-add" => row().and_then(|row| measure(&|| x() + row.clone())),
        "transposed-add" => measure(&|| x().transpose() + x()),
        "chain" => {
            row().and_then(|row| measure(&|| (x() * row.clone() + row.clone()).tanh() * x()))
        }
        "sum-rows" => measure(&|| x().sum_dim(1)),
        "softmax" => measure(&|| softmax(x(), 1)),
        "layer-norm" => data
            .norm("input.1", "input.2", 1e-5)
            .and_then(|norm| measure(&|| norm.forward(x()))),
        "matmul" => data
            .get("input.1")
            .and_then(|y: Tensor<B, 2>| measure(&|| x().matmul(y.clone()))),
        _ => bail!("Burn has no such row"),
    }
}
