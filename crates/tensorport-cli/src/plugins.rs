//! `--plugin`

use anyhow::Result;
use std::path::PathBuf;
use tensorport::abi;

#[derive(clap::Args)]
pub struct Libraries {
    /// Load a plugin from this shared library. It may be repeated
    #[arg(long = "plugin", value_name = "FILE", global = true)]
    paths: Vec<PathBuf>,
}

impl Libraries {
    /// Stops at a file that does not load, or else the work would go to another device.
    pub fn load(&self) -> Result<()> {
        for path in &self.paths {
            // SAFETY: the user named this file as a plugin, and so vouches for its code.
            unsafe { abi::load(path) }?;
        }
        Ok(())
    }

    /// Leaves the reason why a file does not load in the list of devices.
    pub fn load_or_list(&self) {
        for path in &self.paths {
            // SAFETY: the user named this file as a plugin, and so vouches for its code.
            unsafe { abi::load_or_list(path) };
        }
    }
}
