//! The rows in candle.

use anyhow::{Context, Result, bail};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::ops::{layer_norm, softmax_last_dim};
use candle_nn::{LayerNorm, Linear};
use peers::driver::{Args, Job};
use serde_json::Value;
use std::collections::HashMap;

const HEADS: usize = 12;
const HEAD_SIZE: usize = 32;

fn main() -> Result<()> {
    let args = Args::parse()?;
    let device = match args.device.as_str() {
        "cpu" => Device::Cpu,
        "cuda" => Device::new_cuda(0)?,
        other => bail!("candle has no device {other}"),
    };
    args.report(|job| measure(job, &device))
}

fn measure(job: &Job, device: &Device) -> Result<Value> {
    let data = Data(candle_core::safetensors::load(&job.data, device)?);
    let x: Vec<_> = (0..)
        .map_while(|at| data.0.get(&format!("input.{at}")))
        .collect();
    let read = |result: Tensor| {
        Ok((
            result.dims().to_vec(),
            result.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?,
        ))
    };
    let measure = |call: &dyn Fn() -> candle_core::Result<Tensor>| {
        job.measure(&|| Ok(call()?), &|| Ok(device.synchronize()?), &read)
    };
    match job.row.as_str() {
        "tiny-add" => measure(&|| x[0] + x[1]),
        "broadcast-add" => measure(&|| x[0].broadcast_add(x[1])),
        "transposed-add" => measure(&|| x[0].t()? + x[0]),
        "chain" => measure(&|| x[0].broadcast_mul(x[1])?.broadcast_add(x[1])?.tanh()? * x[0]),
        "sum-rows" => measure(&|| x[0].sum(1)),
        "softmax" => measure(&|| softmax_last_dim(x[0])),
        "layer-norm" => measure(&|| layer_norm(x[0], x[1], x[2], 1e-5)),
        "matmul" => measure(&|| x[0].matmul(x[1])),
        row if row.starts_with("encoder") => {
            let layers = data.layers()?;
            measure(&|| encode(&layers, x[0].clone()))
        }
        row if row.starts_with("minilm") => {
            let table = |name| data.get(&format!("embeddings.{name}_embeddings.weight"));
            let words = candle_nn::Embedding::new(table("word")?, HEADS * HEAD_SIZE);
            let positions = table("position")?.narrow(0, 0, x[0].dim(1)?)?;
            let positions = positions.broadcast_add(&table("token_type")?.get(0)?)?;
            let (norm, layers) = (data.norm("embeddings")?, data.layers()?);
            measure(&|| {
                encode(
                    &layers,
                    words
                        .forward(x[0])?
                        .broadcast_add(&positions)?
                        .apply(&norm)?,
                )
            })
        }
        _ => bail!("candle has no such row"),
    }
}

struct Data(HashMap<String, Tensor>);

impl Data {
    fn get(&self, name: &str) -> Result<Tensor> {
        self.0
            .get(name)
            .cloned()
            .with_context(|| format!("`{name}` is missing"))
    }

    fn norm(&self, owner: &str) -> Result<LayerNorm> {
        let get = |part| self.get(&format!("{owner}.LayerNorm.{part}"));
        Ok(LayerNorm::new(get("weight")?, get("bias")?, 1e-12))
    }

    fn layers(&self) -> Result<Vec<Layer>> {
        let layer = |index| {
            let name = |part: &str| format!("encoder.layer.{index}.{part}");
            let linear = |part| -> Result<_> {
                let get = |field| self.get(&format!("{}.{field}", name(part)));
                Ok(Linear::new(get("weight")?, Some(get("bias")?)))
            };
            Ok(Layer {
                query: linear("attention.self.query")?,
                key: linear("attention.self.key")?,
                value: linear("attention.self.value")?,
                attention_output: linear("attention.output.dense")?,
                attention_norm: self.norm(&name("attention.output"))?,
                up: linear("intermediate.dense")?,
                down: linear("output.dense")?,
                output_norm: self.norm(&name("output"))?,
            })
        };
        (0..6).map(layer).collect()
    }
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    output_norm: LayerNorm,
}

fn encode(layers: &[Layer], x: Tensor) -> candle_core::Result<Tensor> {
    let (batch, tokens, _) = x.dims3()?;
    layers.iter().try_fold(x, |x, layer| {
        let heads = |linear: &Linear| {
            x.apply(linear)?
                .reshape((batch, tokens, HEADS, HEAD_SIZE))?
                .transpose(1, 2)?
                .contiguous()
        };
        let scores = heads(&layer.query)?.matmul(&heads(&layer.key)?.t()?)?;
        let weights = softmax_last_dim(&(scores / (HEAD_SIZE as f64).sqrt())?)?;
        let attended = weights
            .matmul(&heads(&layer.value)?)?
            .transpose(1, 2)?
            .flatten_from(2)?;
        let x = (attended.apply(&layer.attention_output)? + &x)?.apply(&layer.attention_norm)?;
        (x.apply(&layer.up)?.gelu_erf()?.apply(&layer.down)? + x)?.apply(&layer.output_norm)
    })
}
