//! Sharing a model's layers among devices, when one has no room for them all.

use crate::Result;
use std::fmt;
use tensorport_runtime::Device;

/// The most tokens in one step, which bounds the memory that a long prompt takes.
const LONGEST_STEP: usize = 2048;
/// The same for a split model, whose devices have better uses for their memory.
const LONGEST_SPLIT_STEP: usize = 256;

/// The bytes that a decoder takes.
#[derive(Clone, Debug)]
pub struct MemoryNeeds {
    /// For each layer, its weights and its cache.
    pub layers: Vec<usize>,
    /// For the embeddings and the head.
    pub embeddings: usize,
    /// For a step's buffers, however short it is.
    pub step: usize,
    /// For those, with each of its tokens.
    pub step_per_token: usize,
    /// The most tokens that the cache holds.
    pub context: usize,
}

/// Where a decoder's parts are. It prints as `layers 0-11 on cuda:0, layers 12-15 on cpu, and the
/// embeddings on cpu`.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// The device of the embeddings and the head.
    pub embeddings: Device,
    /// The device of each layer.
    pub layers: Vec<Device>,
}

impl Placement {
    /// Fills `device`, and then each of `overflow`, with the layers that it has room for. The last
    /// that is needed takes the rest and the embeddings. A split is logged as a warning.
    ///
    /// `workspace(device, tokens, has_head)` gives the temporaries of a step's ops on that device.
    pub fn fit(
        needs: &MemoryNeeds,
        workspace: impl Fn(&Device, usize, bool) -> Result<usize>,
        device: &Device,
        overflow: &[Device],
    ) -> Result<Self> {
        let step = |device, tokens: usize, has_head| -> Result<usize> {
            let tokens = tokens.min(needs.context);
            let buffers = needs.step_per_token.saturating_mul(tokens);
            let buffers = buffers.saturating_add(needs.step);
            Ok(buffers.saturating_add(workspace(device, tokens, has_head)?))
        };
        let (mut current, mut layers) = (device, Vec::new());
        for next in overflow.iter().filter(|&next| next != device) {
            let left = &needs.layers[layers.len()..];
            let longest = if layers.is_empty() {
                LONGEST_STEP
            } else {
                LONGEST_SPLIT_STEP
            };
            let all = left.iter().chain([&needs.embeddings]);
            let all = all.fold(step(current, longest, true)?, |sum, it| {
                sum.saturating_add(*it)
            });
            let room = current.room_for(all)?;
            if room == all && all < usize::MAX {
                break;
            }
            let room = room.saturating_sub(step(current, LONGEST_SPLIT_STEP, false)?);
            let fitting = left.iter().scan(room, |room, &bytes| {
                *room = room.checked_sub(bytes)?;
                Some(current.clone())
            });
            layers.extend(fitting);
            current = next;
        }
        layers.resize(needs.layers.len(), current.clone());
        let placement = Self {
            embeddings: current.clone(),
            layers,
        };
        if current != device {
            log::warn!("{device} has no room for the whole model, so it runs with {placement}");
        }
        Ok(placement)
    }

    /// Whether the model is on more than one device.
    pub fn is_split(&self) -> bool {
        self.layers.iter().any(|it| *it != self.embeddings)
    }

    pub(super) fn longest_step(&self) -> usize {
        match self.is_split() {
            true => LONGEST_SPLIT_STEP,
            false => LONGEST_STEP,
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_split() {
            return write!(f, "all layers on {}", self.embeddings);
        }
        let mut first = 0;
        for run in self.layers.chunk_by(PartialEq::eq) {
            match run {
                [device] => write!(f, "layer {first} on {device}, ")?,
                _ => write!(
                    f,
                    "layers {first}-{} on {}, ",
                    first + run.len() - 1,
                    run[0]
                )?,
            }
            first += run.len();
        }
        write!(f, "and the embeddings on {}", self.embeddings)
    }
}
