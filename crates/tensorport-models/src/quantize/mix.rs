//! Which type each tensor gets. The choices are those of `llama-quantize`.

use crate::{Error, Result};
use std::fmt;
use std::str::FromStr;
use tensorport_gguf::TensorType;
use tensorport_runtime::BlockFormat::{self, Q4_0, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0};

/// A kind of quantised file. It prints and parses as llama.cpp's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(non_camel_case_types, reason = "these are the names that files have")]
#[non_exhaustive]
pub enum Quantization {
    /// 8.5 bits for a weight, with almost no loss.
    Q8_0,
    /// 4.5 bits, with the output layer in Q6_K.
    Q4_0,
    /// About 4.9 bits: Q4_K, with the most sensitive matrices in Q6_K.
    Q4_K_M,
}

impl Quantization {
    /// Its `general.file_type`.
    pub(super) fn file_type(self) -> u32 {
        match self {
            Self::Q4_0 => 2,
            Self::Q8_0 => 7,
            Self::Q4_K_M => 15,
        }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Q8_0, Self::Q4_0, Self::Q4_K_M].into_iter();
        all.find(|it| it.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::input("it must be Q8_0, Q4_0 or Q4_K_M"))
    }
}

/// A kind of file, with what its choices need to know of the model.
pub(super) struct Mix {
    quantization: Quantization,
    layers: usize,
    /// Whether the embedding is the output layer too.
    is_tied: bool,
    has_eight_experts: bool,
}

impl Mix {
    /// The mix for a model that has tensors of these names and shapes.
    pub(super) fn new<'a>(
        quantization: Quantization,
        tensors: impl Iterator<Item = (&'a str, &'a [usize])>,
    ) -> Self {
        let mut mix = Self {
            quantization,
            layers: 0,
            is_tied: true,
            has_eight_experts: false,
        };
        for (name, shape) in tensors {
            let (layer, role) = split(name);
            mix.layers = mix.layers.max(layer + 1);
            mix.is_tied &= role != "output.weight";
            mix.has_eight_experts |= role == "ffn_gate_inp.weight" && matches!(shape, [8, _]);
        }
        mix
    }

    pub(super) fn type_of(&self, name: &str, shape: &[usize]) -> TensorType {
        let (layer, role) = split(name);
        let (Some(role), [.., _, row]) = (role.strip_suffix(".weight"), shape) else {
            return TensorType::F32;
        };
        if matches!(role, "position_embd" | "ffn_gate_inp") {
            return TensorType::F32;
        }
        let wanted = self.format_of(role, layer);
        let mut formats = [wanted, with_short_blocks(wanted)].into_iter();
        let fitting = formats.find(|format| format.row_bytes(*row).is_some());
        fitting.map_or(TensorType::F16, TensorType::from)
    }

    fn format_of(&self, role: &str, layer: usize) -> BlockFormat {
        use Quantization as Kind;
        let role = match role {
            "token_embd" if self.is_tied => "output",
            "attn_qkv" => "attn_v",
            "ffn_down_exps" => "ffn_down",
            other => other,
        };
        match (self.quantization, role) {
            (Kind::Q8_0, _) => Q8_0,
            (_, "output") => Q6_K,
            // Beside the experts, these matrices are small.
            (_, "attn_k" | "attn_v") if self.has_eight_experts => Q8_0,
            (Kind::Q4_0, _) => Q4_0,
            (_, "attn_v" | "ffn_down") if self.is_sensitive(layer) => Q6_K,
            (_, "attn_output") if self.has_eight_experts => Q5_K,
            // Eight heads share each value head in the 70B models, which have this many layers.
            (_, "attn_v") if self.layers == 80 => Q5_K,
            _ => Q4_K,
        }
    }

    /// The first and last eighths of the layers, and every third one between them.
    fn is_sensitive(&self, layer: usize) -> bool {
        let middle = self.layers / 8..7 * self.layers / 8;
        !middle.contains(&layer) || (layer - middle.start) % 3 == 2
    }
}

/// What stands in for a format where rows are no multiple of 256.
fn with_short_blocks(format: BlockFormat) -> BlockFormat {
    match format {
        Q4_K => Q5_0,
        Q5_K => Q5_1,
        Q6_K => Q8_0,
        other => other,
    }
}

/// `blk.3.attn_q.weight` is layer 3's `attn_q.weight`. Other tensors count as layer 0's.
fn split(name: &str) -> (usize, &str) {
    let parts = name.strip_prefix("blk.").and_then(|it| it.split_once('.'));
    parts
        .and_then(|(layer, role)| Some((layer.parse().ok()?, role)))
        .unwrap_or((0, name))
}
