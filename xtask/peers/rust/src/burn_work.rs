//! A row's tensors and Burn's own `TransformerEncoder`, on any Burn backend.

use crate::driver::Job;
use anyhow::{Result, bail};
use burn::module::Param;
use burn_nn::transformer::{TransformerEncoder, TransformerEncoderConfig};
use burn_nn::{LayerNorm, LayerNormConfig, Linear};
use burn_tensor::backend::Backend;
use burn_tensor::{BasicOps, DType, Tensor, TensorData};
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

const BERT_EPSILON: f64 = 1e-12;

pub struct Data<B: Backend> {
    bytes: Vec<u8>,
    device: B::Device,
}

impl<B: Backend> Data<B> {
    pub fn open(job: &Job, device: &B::Device) -> Result<Self> {
        Ok(Self {
            bytes: std::fs::read(&job.data)?,
            device: device.clone(),
        })
    }

    pub fn get<const D: usize, K: BasicOps<B>>(&self, name: &str) -> Result<Tensor<B, D, K>> {
        let file = SafeTensors::deserialize(&self.bytes)?;
        let view = file.tensor(name)?;
        let dtype = match view.dtype() {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::I64 => DType::I64,
            other => bail!("`{name}` is {other:?}"),
        };
        let data = TensorData::from_bytes_vec(view.data().to_vec(), view.shape().to_vec(), dtype);
        Ok(Tensor::from_data(data, &self.device))
    }

    pub fn norm(&self, weight: &str, bias: &str, epsilon: f64) -> Result<LayerNorm<B>> {
        let weight: Tensor<B, 1> = self.get(weight)?;
        let mut norm = LayerNormConfig::new(weight.dims()[0])
            .with_epsilon(epsilon)
            .init(&self.device);
        norm.gamma = Param::from_tensor(weight);
        norm.beta = Some(Param::from_tensor(self.get(bias)?));
        Ok(norm)
    }

    pub fn bert_norm(&self, owner: &str) -> Result<LayerNorm<B>> {
        let [weight, bias] = ["weight", "bias"].map(|part| format!("{owner}.LayerNorm.{part}"));
        self.norm(&weight, &bias, BERT_EPSILON)
    }

    fn linear(&self, name: &str) -> Result<Linear<B>> {
        let weight: Tensor<B, 2> = self.get(&format!("{name}.weight"))?;
        // Through the host, so that it lies in memory as a weight that Burn made does.
        let weight = Tensor::from_data(weight.transpose().into_data(), &self.device);
        let bias = Param::from_tensor(self.get(&format!("{name}.bias"))?);
        Ok(Linear {
            weight: Param::from_tensor(weight),
            bias: Some(bias),
        })
    }

    /// MiniLM's layers.
    pub fn encoder(&self) -> Result<TransformerEncoder<B>> {
        let mut encoder = TransformerEncoderConfig::new(384, 1536, 12, 6).init(&self.device);
        for (index, layer) in encoder.layers.iter_mut().enumerate() {
            let name = |part: &str| format!("encoder.layer.{index}.{part}");
            layer.mha.query = self.linear(&name("attention.self.query"))?;
            layer.mha.key = self.linear(&name("attention.self.key"))?;
            layer.mha.value = self.linear(&name("attention.self.value"))?;
            layer.mha.output = self.linear(&name("attention.output.dense"))?;
            layer.norm_1 = self.bert_norm(&name("attention.output"))?;
            layer.pwff.linear_inner = self.linear(&name("intermediate.dense"))?;
            layer.pwff.linear_outer = self.linear(&name("output.dense"))?;
            layer.norm_2 = self.bert_norm(&name("output"))?;
        }
        Ok(encoder)
    }

    pub fn measure<const D: usize>(
        &self,
        job: &Job,
        call: &dyn Fn() -> Result<Tensor<B, D>>,
    ) -> Result<Value> {
        let read = |result: Tensor<B, D>| {
            Ok((result.dims().to_vec(), result.into_data().iter().collect()))
        };
        job.measure(call, &|| Ok(B::sync(&self.device)?), &read)
    }
}
