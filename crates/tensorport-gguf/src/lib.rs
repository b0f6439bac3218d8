//! Reads and writes GGUF, the file format of llama.cpp: versions 2 and 3, whole or split.
//!
//! ```
//! use tensorport::Device;
//! use tensorport_gguf::{Gguf, TensorInfo, TensorType, Writer};
//!
//! let metadata = [("llama.block_count".to_owned(), 2u32.into())];
//! let tensors = [TensorInfo::new("bias", [1], TensorType::F32)?];
//! let mut writer = Writer::new(Vec::new(), &metadata, &tensors)?;
//! writer.write(&0.5f32.to_le_bytes())?;
//! let bytes = writer.finish()?;
//!
//! let gguf = Gguf::from_bytes("tiny.gguf", &bytes)?;
//! assert_eq!(gguf.require::<usize>("llama.block_count")?, 2);
//! assert_eq!(gguf.data("bias")?.load(&Device::open("cpu")?)?.item::<f32>()?, 0.5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// In layers: each module imports only from those above it.
mod tensor_type;

mod encode;
mod error;
mod value;

mod json;
mod tensor_info;
mod wire;

mod header;

mod split;
mod writer;

mod reader;

pub use encode::{EncodeError, encode};
pub use error::{Cause, Error, Result};
pub use reader::Gguf;
pub use split::PartName;
pub use tensor_info::TensorInfo;
pub use tensor_type::{TensorType, UnsupportedType};
pub use value::{Array, FromValue, Strings, Value};
pub use writer::Writer;
