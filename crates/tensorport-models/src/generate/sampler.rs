//! Choosing the next token from its logits.

use super::GenerateOptions;
use super::chooser::Chooser;
use super::processors::{Context, Processors};
use super::settings::Settings;
use crate::Result;
use std::hash::{BuildHasher, RandomState};
use tensorport_runtime::{DType, Device, DeviceClass, Generator, Tensor};

/// Chooses tokens as a [`Conversation`](crate::Conversation) does, for a loop of your own.
#[derive(derive_more::Debug)]
#[debug("Sampler {{ .. }}")]
pub struct Sampler {
    processors: Processors,
    chooser: Chooser,
    generator: Generator,
}

impl Sampler {
    /// One that follows the sampling options and the penalties of `options`.
    pub fn new(options: &GenerateOptions) -> Result<Self> {
        let settings = Settings::default().with(options)?;
        let chooser = Chooser::new(settings.drawing());
        Ok(Self::with(settings.processors, chooser, options.seed))
    }

    /// The token to follow `tokens`, of which the first `prompt_len` are the prompt, from its f32
    /// logits.
    pub fn sample(&self, logits: &Tensor, tokens: &[u32], prompt_len: usize) -> Result<u32> {
        let prompt_len = prompt_len.min(tokens.len());
        self.choose(
            logits,
            Context {
                tokens,
                prompt_len,
                is_last: false,
                end_tokens: &[],
            },
        )
    }

    pub(super) fn with(processors: Processors, chooser: Chooser, seed: Option<u64>) -> Self {
        Self {
            processors,
            chooser,
            generator: Generator::new(seed.unwrap_or_else(|| RandomState::new().hash_one(0))),
        }
    }

    pub(super) fn choose(&self, logits: &Tensor, context: Context<'_>) -> Result<u32> {
        let mut inputs = vec![logits.clone()];
        if self.chooser.sampling.is_some() {
            inputs[0] = logits.to_device(&sorter_for(logits.device()))?;
            inputs.push(self.generator.rand([1], DType::F32, inputs[0].device())?);
        }
        let edits = self.processors.edits(context, logits.numel());
        inputs.extend(edits.table(inputs[0].device())?);
        self.chooser.run(inputs)
    }
}

/// The device that draws. A plain plugin's decomposed top-k takes seconds, so if its logits are in
/// the host's memory anyway, the CPU's plugin takes over where that is linked.
fn sorter_for(device: &Device) -> Device {
    let cpu = (device.info().class == DeviceClass::Cpu).then(|| Device::open("cpu").ok());
    let other = cpu.flatten().filter(|cpu| cpu.name() != device.name());
    other.unwrap_or_else(|| device.clone())
}
