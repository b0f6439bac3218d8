//! What a compiler needs to know of a GPU.

use tensorport_gpu::{Capabilities, Language};

/// The processor that kernels are compiled for.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Target {
    /// A compute capability, as 90 for 9.0.
    #[display("sm_{_0}")]
    Nvidia(u32),
    /// An architecture and its features, as `gfx90a:sramecc+:xnack-`.
    Amd(String),
}

impl Target {
    /// What every GPU with this processor can do.
    pub fn capabilities(&self) -> Capabilities {
        match self {
            Self::Nvidia(capability) => {
                let mut capabilities = Capabilities::new(Language::Cuda);
                capabilities.compute_capability = *capability;
                capabilities
            }
            Self::Amd(_) => Capabilities::new(Language::Hip),
        }
    }
}
