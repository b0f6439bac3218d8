//! What a compiler needs to know of a GPU.

use std::fmt;
use tensorport_gpu::{Capabilities, Language};

/// The processor that kernels are compiled for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A compute capability, as 90 for 9.0.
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

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nvidia(capability) => write!(f, "sm_{capability}"),
            Self::Amd(name) => f.write_str(name),
        }
    }
}
