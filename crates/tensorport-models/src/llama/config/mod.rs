//! The description of a decoder, and the two kinds of file that hold one.

mod defaults;
mod description;
mod gguf;
mod transformers;

pub use description::LlamaConfig;
pub(super) use description::{Experts, QueryGrowth};
pub(super) use gguf::{LONG_FACTORS, ROPE_FACTORS, SHORT_FACTORS};
#[cfg(feature = "text")]
pub(super) use gguf::{gguf_activation, gguf_query_scalar};

use crate::{ModelFiles, Result, Rope, RopeScaling};

impl LlamaConfig {
    /// Reads `config.json` or a GGUF file's metadata, and refuses a setting that would need another
    /// network.
    pub fn read(files: &ModelFiles<'_>) -> Result<Self> {
        let mut config = match files.as_gguf()? {
            Some(file) => gguf::read(file, &files.gguf_config()?)?,
            None => transformers::read(&files.model_config()?)?,
        };
        // People switch YaRN on without raising the context that the file states.
        if let Some(Rope {
            scaling:
                RopeScaling::Yarn {
                    factor,
                    trained_context,
                    ..
                },
            ..
        }) = config.rope
        {
            let stretched = (factor * trained_context as f64).min(f64::from(1 << 24));
            config.sizes.context = config.sizes.context.max(stretched as usize);
        }
        Ok(config)
    }
}
