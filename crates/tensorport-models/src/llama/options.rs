//! How a decoder uses memory.

use super::store::Store;
use super::workspace::Workspace;
use crate::{MemoryNeeds, Placement, Result};
use tensorport_runtime::{DType, Device, DeviceClass};

/// How a [`Llama`](crate::Llama) uses memory: the kind of its cache, and where its layers go.
#[derive(Clone, Debug)]
pub struct LoadOptions {
    pub(super) quantized_cache: bool,
    context: usize,
    overflow: Option<Vec<Device>>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl LoadOptions {
    /// A cache of floats, with room for 4,096 tokens, and the CPU for layers that do not fit.
    pub fn new() -> Self {
        Self {
            quantized_cache: false,
            context: 4096,
            overflow: None,
        }
    }

    /// Whether the key-value cache holds 8-bit integers, with a scale for every 32.
    pub fn quantized_cache(self, quantized_cache: bool) -> Self {
        Self {
            quantized_cache,
            ..self
        }
    }

    /// For how many tokens' cache a device keeps room beside its layers. The cache still grows only
    /// as it is used, and may grow further if there is memory.
    pub fn context(self, tokens: usize) -> Self {
        Self {
            context: tokens,
            ..self
        }
    }

    /// The devices that take, in turn, the layers for which the first has no room. With none, the
    /// model is never split. The default is the CPU, unless the first is in strict mode.
    pub fn overflow_to(self, devices: impl IntoIterator<Item = Device>) -> Self {
        let overflow = Some(devices.into_iter().collect());
        Self { overflow, ..self }
    }

    pub(super) fn place(&self, store: Store<'_>) -> Result<(MemoryNeeds, Placement)> {
        let device = store.weights.device();
        let overflow = match &self.overflow {
            Some(devices) => devices.clone(),
            None if device.info().class == DeviceClass::Cpu || device.is_strict() => Vec::new(),
            // A program need not link the CPU's plugin.
            None => Vec::from_iter(Device::open("cpu")),
        };
        let needs = self.needs(store);
        let workspace = Workspace {
            store,
            context: needs.context.max(1),
            quantized_cache: self.quantized_cache,
        };
        let bytes = |device: &_, tokens, has_head| workspace.bytes(device, tokens, has_head);
        let placement = Placement::fit(&needs, bytes, device, &overflow)?;
        Ok((needs, placement))
    }

    fn needs(&self, store: Store<'_>) -> MemoryNeeds {
        let (config, sizes, dtype) = (store.config, store.config.sizes, store.weights.dtype());
        let context = self.context.min(sizes.context);
        let stored = if self.quantized_cache {
            DType::I8
        } else {
            dtype
        };
        let cache = config.cache_bytes(context, stored) / sizes.layers;
        // The pool rounds a weight's buffer up by as much as this.
        let bytes = |store: Store<'_>| store.bytes().saturating_add(store.bytes() / 32);
        let weights: Vec<_> = store.layers().map(bytes).collect();
        let experts = config.experts.as_ref();
        let hidden = experts.map_or(0, |it| it.used * (it.feed_forward + sizes.width));
        let widest = hidden.max(sizes.feed_forward);
        let activations = 3 * widest + 4 * (sizes.width + sizes.heads * sizes.head_size);
        // A layer is in memory twice while it is joined or repacked, as is its cache while that
        // grows. Choosing a token may sort all the logits.
        let copies = [
            weights.iter().copied().max().unwrap_or(0),
            cache,
            DType::F32.bytes_for(16 * sizes.vocabulary),
        ];
        MemoryNeeds {
            layers: weights.iter().map(|it| it.saturating_add(cache)).collect(),
            embeddings: bytes(store),
            step: copies.into_iter().fold(0, usize::saturating_add),
            step_per_token: dtype.bytes_for(activations),
            context,
        }
    }
}
