//! The temporaries of a step's heavy ops, which are large on a device that decomposes them.

use super::part::Part;
use super::store::Store;
use crate::decoder::cache_parts;
use crate::layers::Linear;
use crate::{Matrix, Result};
use tensorport_runtime::{self as runtime, AttentionOptions, BlockFormat, DType, Device};
use tensorport_runtime::{QuantizedTensor, Tensor, compile};

/// Plans those ops on stand-ins for their operands, so it loads no weight.
pub(super) struct Workspace<'a> {
    pub store: Store<'a>,
    /// The cache's capacity.
    pub context: usize,
    pub quantized_cache: bool,
}

/// A linear layer or a stack of experts, as far as its kernels depend on it.
#[derive(PartialEq)]
struct Layer {
    /// The shape of its input, and that of its weight's floats or bytes.
    shapes: [Vec<usize>; 2],
    stored: DType,
    format: Option<BlockFormat>,
}

impl Workspace<'_> {
    /// The bytes for a step of so many `tokens`.
    pub(super) fn bytes(&self, device: &Device, tokens: usize, has_head: bool) -> Result<usize> {
        let both = || {
            let layers = self.of_layers(device, tokens.max(1), has_head)?;
            Ok(layers.saturating_add(self.of_attention(device, tokens.max(1))?))
        };
        match both() {
            Err(runtime::Error::OutOfMemory { .. }) => Ok(usize::MAX),
            bytes => Ok(bytes?),
        }
    }

    fn of_layers(&self, device: &Device, tokens: usize, has_head: bool) -> runtime::Result<usize> {
        let (config, weights) = (self.store.config, self.store.weights.on(device));
        let slots = config.experts.as_ref().map_or(1, |it| it.used);
        let head = match config.tied_embeddings {
            true => Part::Embeddings,
            false => Part::Head,
        };
        let parts = self.store.layers().flat_map(|store| {
            let parts = store.parts().into_iter();
            let matrices = parts.filter(|it| it.is_projection() || it.is_experts());
            matrices.map(move |part| (store, part, tokens))
        });
        let mut layers = Vec::new();
        for (store, part, rows) in parts.chain(has_head.then_some((self.store, head, 1))) {
            let (name, mut shape) = (store.name(part, "weight"), part.shape(config));
            let (format, k) = (weights.format_of(&name), shape.pop().unwrap_or(0));
            shape.push(format.and_then(|it| it.row_bytes(k)).unwrap_or(k));
            let layer = Layer {
                shapes: [
                    vec![rows, if part.is_experts() { slots } else { 1 }, k],
                    shape,
                ],
                stored: format.map_or(weights.matrix_dtype(&name), |_| DType::U8),
                format,
            };
            if !layers.contains(&layer) {
                layers.push(layer);
            }
        }
        let mut inputs = vec![stand_in(&[tokens, slots], DType::I64, device)?];
        for Layer { shapes, stored, .. } in &layers {
            inputs.push(stand_in(&shapes[0], weights.dtype(), device)?);
            inputs.push(stand_in(&shapes[1], *stored, device)?);
        }
        let all = compile(move |inputs| {
            let operands = layers.iter().zip(inputs[1..].as_chunks().0);
            // A sum takes no room, so each layer's buffers serve the next, as in the network.
            let sums = operands.map(|(layer, both)| layer.forward(both, &inputs[0])?.sum(..));
            sums.collect()
        });
        all.peak_memory(&inputs)
    }

    fn of_attention(&self, device: &Device, tokens: usize) -> runtime::Result<usize> {
        let (config, dtype) = (self.store.config, self.store.weights.dtype());
        let (sizes, mut options) = (config.sizes, AttentionOptions::new().causal(true));
        if let Some(cap) = config.attention_softcap {
            options = options.softcap(cap);
        }
        if let Some(window) = &config.window {
            options = options.window(window.keys);
        }
        let mut inputs = vec![
            stand_in(&[1, sizes.heads, tokens, sizes.head_size], dtype, device)?,
            stand_in(&[], DType::I32, device)?,
        ];
        let stored = if self.quantized_cache {
            DType::I8
        } else {
            dtype
        };
        for (size, dtype) in cache_parts(sizes.head_size, stored) {
            inputs.push(stand_in(
                &[1, sizes.key_heads, self.context, size],
                dtype,
                device,
            )?);
        }
        let attention = compile(move |inputs| {
            let options = match &inputs[4..] {
                [keys, values] => options.lengths(&inputs[1]).scales(keys, values),
                _ => options.lengths(&inputs[1]),
            };
            Ok(vec![inputs[0].attention(&inputs[2], &inputs[3], &options)?])
        });
        attention.peak_memory(&inputs)
    }
}

impl Layer {
    fn forward(&self, [x, weight]: &[Tensor; 2], experts: &Tensor) -> runtime::Result<Tensor> {
        let matrix: Matrix = match self.format {
            Some(format) => QuantizedTensor::new(weight.clone(), format)?.into(),
            None => weight.clone().into(),
        };
        match weight.rank() {
            3 => matrix.expert_linear(x, experts),
            _ => Linear::new(matrix, None).forward(x),
        }
    }
}

fn stand_in(shape: &[usize], dtype: DType, device: &Device) -> runtime::Result<Tensor> {
    Tensor::from_bytes(&vec![0; dtype.bytes_for(1)], [], dtype, device)?.broadcast_to(shape)
}
