//! What each benchmark computes. `xtask/peers` does the same work with other libraries.

use super::lengths;
use super::work::{Decoding, Function, Work};
use anyhow::{Context, Result};
use clap::ValueEnum;
use std::collections::BTreeMap;
use std::fmt;
use tensorport::{DType, Device, Tensor};
use tensorport_models::{Bert, BertConfig, Llama, LlamaConfig, ResNet, ResNetConfig, Weights};

#[derive(Clone, Copy, ValueEnum)]
pub enum Row {
    /// Copy a matrix x of 2048², or 8192² on a GPU: the ceiling for the next rows
    Copy,
    /// Add two vectors of 16 elements
    TinyAdd,
    /// x + row
    BroadcastAdd,
    /// xᵀ + x
    TransposedAdd,
    /// tanh(x·row + row)·x
    Chain,
    /// The sum of each row of x
    SumRows,
    /// The softmax of each row of x
    Softmax,
    /// The layer norm of each row of x
    LayerNorm,
    /// A matmul of 1024³, or 4096³ on a GPU
    Matmul,
    /// MiniLM's 6 layers on 128 tokens
    EncoderB1,
    /// The same on a batch of 64
    EncoderB64,
    /// MiniLM from token ids to states, on 1 text of 16 tokens
    #[value(name = "minilm-1x16")]
    Minilm1x16,
    /// The same on 1 text of 128 tokens
    #[value(name = "minilm-1x128")]
    Minilm1x128,
    /// The same on 32 texts of 128 tokens
    #[value(name = "minilm-32x128")]
    Minilm32x128,
    /// ResNet-18 on 64 images of 224²
    #[value(name = "resnet18-b64")]
    Resnet18B64,
    /// One greedy token of SmolLM2-135M, after 32 to 255 others
    Decode,
    /// A prompt of 4,096 tokens through Llama 3.2 1B
    #[value(name = "prefill-1b")]
    Prefill1b,
    /// MiniLM on a text of a length that it has not seen, beside one that it has
    NewLengthMinilm,
    /// The same for a prompt through SmolLM2-135M
    #[value(name = "new-length-135m")]
    NewLength135m,
    /// The same for a prompt through Llama 3.2 1B
    #[value(name = "new-length-1b")]
    NewLength1b,
}

pub struct Setup<'a> {
    pub device: &'a Device,
    pub dtype: DType,
    /// Whether to use the sizes that keep a GPU busy.
    pub large: bool,
    pub compiled: bool,
    /// The weights and inputs, if they are not random.
    pub given: Option<BTreeMap<String, Tensor>>,
}

impl Row {
    pub fn is_language_model(self) -> bool {
        matches!(
            self,
            Self::Decode | Self::Prefill1b | Self::NewLength135m | Self::NewLength1b
        )
    }

    pub fn is_quick(self) -> bool {
        let is_batch = matches!(
            self,
            Self::EncoderB64 | Self::Minilm32x128 | Self::Resnet18B64
        );
        !is_batch && !self.is_language_model() && !matches!(self, Self::NewLengthMinilm)
    }

    pub fn prepare(self, setup: &Setup<'_>) -> Result<Work> {
        let (side, product) = if setup.large {
            (8192, 4096)
        } else {
            (2048, 1024)
        };
        let (matrix, row): (&[usize], &[usize]) = (&[side, side], &[side]);
        let op = |shapes: &[&[usize]], function| setup.work(false, shapes, function);
        let prompts =
            |config| lengths::language_model(config, &setup.weights()?).map(Work::Lengths);
        match self {
            Self::Copy => op(&[matrix], Box::new(|x| x[0].copy())),
            Self::TinyAdd => op(&[&[16], &[16]], Box::new(|x| x[0].add(&x[1]))),
            Self::BroadcastAdd => op(&[matrix, row], Box::new(|x| x[0].add(&x[1]))),
            Self::TransposedAdd => op(&[matrix], Box::new(|x| x[0].t()?.add(&x[0]))),
            Self::Chain => {
                let chain = |x: &[Tensor]| x[0].mul(&x[1])?.add(&x[1])?.tanh()?.mul(&x[0]);
                setup.work(setup.compiled, &[matrix, row], Box::new(chain))
            }
            Self::SumRows => op(&[matrix], Box::new(|x| x[0].sum(1))),
            Self::Softmax => op(&[matrix], Box::new(|x| x[0].softmax(1))),
            Self::LayerNorm => op(
                &[matrix, row, row],
                Box::new(|x| x[0].layer_norm(Some(&x[1]), Some(&x[2]), 1e-5)),
            ),
            Self::Matmul => op(
                &[&[product; 2], &[product; 2]],
                Box::new(|x| x[0].matmul(&x[1])),
            ),
            Self::EncoderB1 => setup.encoder(1),
            Self::EncoderB64 => setup.encoder(64),
            Self::Minilm1x16 => setup.minilm(1, 16),
            Self::Minilm1x128 => setup.minilm(1, 128),
            Self::Minilm32x128 => setup.minilm(32, 128),
            Self::Resnet18B64 => {
                let resnet = ResNet::new(&ResNetConfig::RESNET_18, &setup.weights()?)?;
                setup.work(
                    setup.compiled,
                    &[&[64, 3, 224, 224]],
                    Box::new(move |x| resnet.forward(&x[0])),
                )
            }
            Self::Decode => setup.decoder(&LlamaConfig::SMOLLM2_135M, 256, 32, 1),
            Self::Prefill1b => setup.decoder(&LlamaConfig::LLAMA_3_2_1B, 4096, 0, 4096),
            Self::NewLengthMinilm => lengths::embedder(&setup.weights()?).map(Work::Lengths),
            Self::NewLength135m => prompts(&LlamaConfig::SMOLLM2_135M),
            Self::NewLength1b => prompts(&LlamaConfig::LLAMA_3_2_1B),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Setup<'_> {
    fn work(&self, compiled: bool, shapes: &[&[usize]], function: Function) -> Result<Work> {
        let input = |(at, shape)| self.input(at, || Tensor::randn(shape, self.dtype, self.device));
        let inputs = shapes.iter().enumerate().map(input);
        Ok(Work::new(
            compiled,
            inputs.collect::<Result<_>>()?,
            function,
        ))
    }

    fn input(
        &self,
        at: usize,
        make: impl FnOnce() -> tensorport::Result<Tensor>,
    ) -> Result<Tensor> {
        let Some(given) = &self.given else {
            return Ok(make()?);
        };
        let name = format!("input.{at}");
        let input = given
            .get(&name)
            .with_context(|| format!("its data has no `{name}`"))?;
        Ok(if input.dtype().is_float() {
            input.to_dtype(self.dtype)?
        } else {
            input.clone()
        })
    }

    fn weights(&self) -> Result<Weights<'static>> {
        Ok(match self.given.clone() {
            Some(given) => Weights::from_tensors(given, self.dtype, self.device)?,
            None => Weights::random(0, self.dtype, self.device)?,
        })
    }

    fn encoder(&self, batch: usize) -> Result<Work> {
        let bert = Bert::new(&BertConfig::MINILM_L6, &self.weights()?)?;
        let shape = [batch, 128, BertConfig::MINILM_L6.width()];
        self.work(
            self.compiled,
            &[&shape],
            Box::new(move |x| bert.encode(&x[0], None)),
        )
    }

    fn minilm(&self, batch: usize, length: usize) -> Result<Work> {
        let bert = Bert::new(&BertConfig::MINILM_L6, &self.weights()?)?;
        let inputs = vec![
            self.input(0, || {
                Tensor::from_slice(&token_ids(batch * length), [batch, length], self.device)
            })?,
            self.input(1, || {
                Tensor::from_slice(&vec![length as i32; batch], [batch], self.device)
            })?,
        ];
        Ok(Work::new(
            self.compiled,
            inputs,
            Box::new(move |x| bert.forward(&x[0], Some(&x[1]))),
        ))
    }

    fn decoder(
        &self,
        config: &LlamaConfig,
        capacity: usize,
        kept: usize,
        step: usize,
    ) -> Result<Work> {
        let llama = Llama::new(config, &self.weights()?)?;
        let mut cache = llama.cache(capacity)?;
        if kept > 0 {
            llama.forward_eager(&mut cache, &token_ids(kept))?;
        }
        let (tokens, compiled) = (token_ids(step), self.compiled);
        Ok(Work::Decoding(Box::new(Decoding {
            llama,
            cache,
            tokens,
            kept,
            compiled,
        })))
    }
}

/// Ids scattered over a range that every vocabulary here has.
fn token_ids(count: usize) -> Vec<u32> {
    (0..count as u32)
        .map(|index| index * 7919 % 30_000)
        .collect()
}
