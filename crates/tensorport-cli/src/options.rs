//! The options that several commands share.

use crate::output::note;
use anyhow::Result;
use tensorport::{DType, Device};
use tensorport_models::Precision;

#[derive(clap::Args)]
pub struct DeviceOption {
    /// A device such as cpu or cuda:1, `gpu` for any real GPU, or a list to try in turn
    #[arg(long, default_value = "auto", value_name = "NAME")]
    device: String,
}

impl DeviceOption {
    /// Opens the device, and says which it is.
    pub fn open(&self) -> Result<Device> {
        let device = Device::open(&self.device)?;
        note(format!("Using {device} ({})", device.info().description));
        Ok(device)
    }
}

/// Where and how a model runs.
#[derive(clap::Args)]
pub struct Placement {
    #[command(flatten)]
    pub device: DeviceOption,

    /// The float to compute in: f32, f16, bf16, f64, or auto for the checkpoint's own
    #[arg(long, default_value = "auto")]
    pub dtype: Precision,
}

pub fn float(text: &str) -> Result<DType, &'static str> {
    let dtype = text.parse().ok().filter(|dtype: &DType| dtype.is_float());
    dtype.ok_or("it must be f32, f16, bf16 or f64")
}
