//! The float in which a model runs.

use super::Config;
use crate::{Error, Result};
use std::str::FromStr;
use tensorport_gguf::Gguf;
use tensorport_runtime::{DType, DTypeSupport, Device, DeviceClass};

/// The float in which a model runs. Loaders take this, or a plain [`DType`].
///
/// ```
/// use tensorport::DType;
/// use tensorport_models::Precision;
///
/// assert_eq!("auto".parse(), Ok(Precision::Auto));
/// assert_eq!("bf16".parse(), Ok(Precision::Exactly(DType::BF16)));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::From)]
pub enum Precision {
    /// The checkpoint's own float, or f32 on a device that runs that one badly. For quantised
    /// weights it is bf16 on a GPU that prefers it, and f32 elsewhere and for GPT-2.
    #[default]
    Auto,
    /// This float, whatever the checkpoint's is.
    Exactly(DType),
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse::<DType>() {
            Ok(dtype) if dtype.is_float() => Ok(Self::Exactly(dtype)),
            _ if text == "auto" => Ok(Self::Auto),
            _ => Err(Error::input("it must be auto, f32, f16, bf16 or f64")),
        }
    }
}

/// The float that `config.json` names. transformers prefers it to that of the weights.
pub(super) fn declared(json: &Config) -> Result<Option<DType>> {
    let key = json.value("dtype").map_or("torch_dtype", |_| "dtype");
    match json.get::<String>(key)?.as_deref() {
        None | Some("auto") => Ok(None),
        Some("float16" | "half") => Ok(Some(DType::F16)),
        Some("bfloat16") => Ok(Some(DType::BF16)),
        Some("float32" | "float") => Ok(Some(DType::F32)),
        Some("float64" | "double") => Ok(Some(DType::F64)),
        Some(_) => Err(json.unsupported(key, "float16, bfloat16, float32 or float64")),
    }
}

/// The float in which a GGUF model runs. llama.cpp's activations are f32 whatever the weights are,
/// so a file's type is no promise that they fit in f16.
pub(super) fn of_gguf(gguf: &Gguf<'_>, device: &Device) -> DType {
    let architecture = gguf.get::<&str>("general.architecture").ok().flatten();
    if is_quantized(gguf) {
        let info = device.info();
        let is_fast = info.preferred_float == DType::BF16 && info.class != DeviceClass::Cpu;
        // GPT-2's logits lie near -100, where bf16 has steps of 0.5.
        let suits = architecture != Some("gpt2");
        return if is_fast && suits {
            DType::BF16
        } else {
            DType::F32
        };
    }
    let largest = gguf.tensors().iter().max_by_key(|it| it.numel());
    let own = match largest.and_then(|it| it.tensor_type().dtype()) {
        // Gemma is trained in bf16, and its activations overflow f16.
        Some(DType::F16) if architecture.is_some_and(|it| it.starts_with("gemma")) => DType::BF16,
        own => own.unwrap_or(DType::F32),
    };
    on_device(own, device)
}

/// The float in which a GGUF model that runs in f32 keeps a matrix.
///
/// Some quantised files leave matrices in 16 bits, and as f32 those could be larger than all the rest.
pub(super) fn of_gguf_matrix(gguf: &Gguf<'_>, name: &str, device: &Device) -> DType {
    match gguf.tensor(name).and_then(|it| it.tensor_type().dtype()) {
        Some(half @ (DType::F16 | DType::BF16)) if is_quantized(gguf) => on_device(half, device),
        _ => DType::F32,
    }
}

fn is_quantized(gguf: &Gguf<'_>) -> bool {
    let mut tensors = gguf.tensors().iter();
    tensors.any(|it| it.tensor_type().format().is_some())
}

/// `own` if the device runs it well, else f32. One half is never swapped for the other, since f16
/// overflows where bf16 does not, and bf16 has fewer digits.
pub(super) fn on_device(own: DType, device: &Device) -> DType {
    let info = device.info();
    let is_slow = info.support(own) == DTypeSupport::Host
        || (own == DType::F64 && info.class != DeviceClass::Cpu);
    if is_slow { DType::F32 } else { own }
}
