//! A chain of modules as one compiled function, and the batches that it runs.

use super::batch::Batch;
use super::head::Head;
use super::input::{Encoder, Input, Network};
use crate::Result;
use crate::layers::{exactly, read_finite};
use std::cmp::Reverse;
use std::sync::Arc;
use tensorport_runtime::{self as runtime, Compiled, DType, Device, Tensor, compile};

const BATCH_TEXTS: usize = 32;
/// Long texts come in smaller batches, which bounds the activations.
const BATCH_TOKENS: usize = 8192;
/// Batches are padded to a multiple of this, so that few plans serve every length.
const LENGTH_STEP: usize = 8;
/// Longer texts take the kernels of shorter ones.
const LONGEST_PRECOMPILED: usize = 512;

const IDS: &str = "batch,seq,i32";
const LENGTHS: &str = "batch,i32";
const PROMPT: &str = "1,i32";

fn batch_size(longest: usize) -> usize {
    (BATCH_TOKENS / longest.max(1)).clamp(1, BATCH_TEXTS)
}

#[derive(Clone)]
pub(super) struct Route {
    pub(super) input: Arc<Input>,
    network: Compiled,
    device: Device,
    pub(super) width: usize,
}

impl Route {
    pub(super) fn new(head: Head, input: Arc<Input>, device: &Device) -> Result<Self> {
        let (first, width) = (input.clone(), head.width);
        let network = compile(move |tensors| {
            let pooled = match &first.encoder {
                Encoder::Static(_) => exactly::<1>(tensors).map(|[means]| means)?,
                Encoder::Transformer { network, .. } => pool(network, &head, tensors)?,
            };
            Ok(vec![head.finish(pooled)?])
        });
        let states = format!("batch,seq,{},f32", input.width);
        let facts: &[&str] = match input.encoder {
            Encoder::Static(_) => &["batch,width,f32"],
            Encoder::Transformer { ref network, .. } => match network {
                Network::Bert(_) => &[IDS, LENGTHS, PROMPT],
                Network::Onnx(onnx) if onnx.is_pooled => &[IDS, LENGTHS, PROMPT, "batch,width,f32"],
                Network::Onnx(_) => &[IDS, LENGTHS, PROMPT, &states],
            },
        };
        let route = Self {
            input,
            network: network.with_input_facts(facts)?,
            device: device.clone(),
            width,
        };
        route.precompile()?;
        Ok(route)
    }

    /// Makes a GPU's plans for small, middling and full batches of every length.
    fn precompile(&self) -> runtime::Result<()> {
        let Encoder::Transformer {
            positions,
            network: Network::Bert(_),
            ..
        } = self.input.encoder
        else {
            return Ok(());
        };
        if self.device.info().synchronous {
            return Ok(());
        }
        let longest = self
            .input
            .max_tokens(None)
            .unwrap_or(positions)
            .min(LONGEST_PRECOMPILED);
        let zero = Tensor::zeros([], DType::I32, &self.device)?;
        let zeros = |shape: &[usize]| zero.broadcast_to(shape);
        let examples = (1..=longest.div_ceil(LENGTH_STEP)).flat_map(|steps| {
            let length = (steps * LENGTH_STEP).min(positions);
            let sizes = [1, 8, batch_size(length)];
            sizes.map(|size| {
                [&[size, length][..], &[size], &[1]]
                    .into_iter()
                    .map(zeros)
                    .collect()
            })
        });
        self.network
            .precompile(examples.collect::<runtime::Result<Vec<_>>>()?)
    }

    pub(super) fn traces(&self) -> usize {
        self.network.traces()
    }

    /// The first `width` numbers of each row's vector.
    pub(super) fn run(
        &self,
        rows: &[Vec<u32>],
        prompt_length: usize,
        width: usize,
    ) -> Result<Vec<Vec<f32>>> {
        // Texts of like length share a batch, so that little of it is padding.
        let mut order = Vec::from_iter(0..rows.len());
        order.sort_by_key(|&index| Reverse(rows[index].len()));
        let (mut vectors, mut waiting) = (vec![Vec::new(); rows.len()], &order[..]);
        while let [longest, ..] = *waiting {
            let size = batch_size(rows[longest].len());
            let (batch, rest) = waiting.split_at(size.min(waiting.len()));
            let ids = Vec::from_iter(batch.iter().map(|&index| &rows[index][..]));
            let [results] = exactly(self.network.call(self.tensors(&ids, prompt_length)?)?)?;
            for (&index, vector) in batch.iter().zip(read_finite(&results)?.chunks(self.width)) {
                vectors[index] = vector[..width].into();
            }
            waiting = rest;
        }
        Ok(vectors)
    }

    /// The network's inputs.
    fn tensors(&self, rows: &[&[u32]], prompt_length: usize) -> Result<Vec<Tensor>> {
        let (network, positions) = match &self.input.encoder {
            Encoder::Static(bag) => return Ok(vec![bag.means(rows)?]),
            Encoder::Transformer {
                network, positions, ..
            } => (network, *positions),
        };
        let longest = rows.iter().map(|row| row.len()).fold(1, usize::max);
        let padded = longest.next_multiple_of(LENGTH_STEP).min(positions);
        let ids = rows
            .iter()
            .flat_map(|row| (0..padded).map(|index| row.get(index).map_or(0, |&id| id as i32)));
        let lengths = rows.iter().map(|row| row.len() as i32);
        let mut tensors = vec![
            Tensor::from_slice(&Vec::from_iter(ids), [rows.len(), padded], &self.device)?,
            Tensor::from_slice(&Vec::from_iter(lengths), [rows.len()], &self.device)?,
            Tensor::from_slice(&[prompt_length as i32], [1], &self.device)?,
        ];
        // It runs first and by itself, since one trace may not hold all of it.
        if let Network::Onnx(onnx) = network {
            tensors.push(onnx.run(rows, padded)?.to_dtype(DType::F32)?);
        }
        Ok(tensors)
    }
}

/// A vector for each text, from the tensors that [`Route::tensors`] gives.
fn pool(network: &Network, head: &Head, mut tensors: Vec<Tensor>) -> runtime::Result<Tensor> {
    let hidden_states = match network {
        Network::Bert(bert) => bert.hidden_states(&tensors[0], &tensors[1])?,
        Network::Onnx(onnx) if onnx.is_pooled => return Ok(tensors.remove(3)),
        Network::Onnx(_) => tensors.split_off(3),
    };
    let [ids, lengths, prompt_length] = exactly(tensors)?;
    let last = hidden_states[hidden_states.len() - 1].to_dtype(DType::F32)?;
    let batch = Batch {
        ids,
        lengths,
        prompt_length,
        hidden_states,
        word_weight_sums: None,
    };
    head.pool(last, batch)
}
