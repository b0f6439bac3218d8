//! MiniLM, Llama-style decoders and ResNet, written on tensorport's public API alone.
//!
//! Each model comes in two layers. [`Bert`], [`Llama`] and [`ResNet`] are the networks, from
//! tensors or token ids to tensors. `Embedder`, `LanguageModel` and [`Classifier`] take texts and
//! images. All load from [`ModelFiles`]: a folder, bytes, or with the `download` feature, the hub.
//!
//! The crate links no plugin, so a program depends on `tensorport` too. Here is a tiny encoder with
//! random weights; [`Weights::open`] would read a checkpoint's.
//!
//! ```
//! use tensorport::{DType, Device, Tensor};
//! use tensorport_models::{Bert, BertConfig, ModelFiles, Weights};
//!
//! let json = r#"{"vocab_size": 100, "hidden_size": 16, "intermediate_size": 32,
//!                "num_attention_heads": 2, "num_hidden_layers": 1}"#;
//! let config = BertConfig::read(&ModelFiles::bytes([("config.json", json.as_bytes())]))?;
//! let device = Device::open("cpu")?;
//! let bert = Bert::new(&config, &Weights::random(0, DType::F32, &device)?)?;
//!
//! let tokens = Tensor::from_slice(&[5, 17, 42], [1, 3], &device)?;
//! assert_eq!(bert.forward(&tokens, None)?.shape(), [1, 3, 16]);
//! # Ok::<(), tensorport_models::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `text` (default) | Tokenizers and chat templates: `Embedder` and `LanguageModel` |
//! | `download` | `ModelFiles::hub` |
//! | `image` | `Image::open` and `Image::decode`, for JPEG and PNG |

mod bert;
#[cfg(feature = "text")]
mod chat;
mod decoder;
#[cfg(feature = "text")]
mod embed;
mod error;
mod files;
#[cfg(feature = "text")]
mod generate;
pub mod layers;
mod llama;
#[cfg(feature = "text")]
mod perplexity;
#[cfg(feature = "text")]
mod quantize;
mod resnet;
#[cfg(feature = "text")]
mod tokenizer;

pub use {bert::*, decoder::*, error::*, files::*, llama::*, resnet::*};
#[cfg(feature = "text")]
pub use {chat::*, embed::*, generate::*, perplexity::*, quantize::*, tokenizer::*};
