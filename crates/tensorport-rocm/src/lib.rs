//! The AMD plugin of tensorport. Linking this crate adds the device `rocm`, also called `hip`.
//!
//! ```
//! use tensorport_rocm as _;
//! use tensorport_runtime::{Device, Error, Tensor};
//!
//! match Device::open("rocm") {
//!     Ok(device) => {
//!         let x = Tensor::from_slice(&[1f32, 2.], [2], &device)?;
//!         assert_eq!(x.add(1.0)?.to_vec::<f32>()?, [2., 3.]);
//!     }
//!     // The error says what the machine lacks.
//!     Err(error) => assert!(matches!(error, Error::Unavailable { .. }), "{error}"),
//! }
//! # Ok::<(), Error>(())
//! ```
//!
//! It needs the HIP runtime and hiprtc of ROCm 6 or 7, and loads them when it is first probed.
//! `TENSORPORT_HIP` and `TENSORPORT_HIPRTC` each name a library's file or folder, or hide it with
//! `none`. Its devices take no options.
//!
//! This plugin has not run on AMD's hardware. Its driver is the one that the CUDA plugin uses.

use std::sync::Arc;
use tensorport_core::{Backend, DeviceInfo, DeviceOptions, Plugin, Result, register_plugin};
use tensorport_cuhip::{Gpu, Queue, Vendor};

struct Rocm;

register_plugin!(Rocm);

impl Plugin for Rocm {
    fn name(&self) -> &'static str {
        Vendor::Amd.plugin()
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["hip"]
    }

    fn rank(&self) -> i32 {
        90
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        Ok(Gpu::all(Vendor::Amd)?
            .iter()
            .map(|gpu| gpu.info.clone())
            .collect())
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&[])?;
        let queue = Queue::new(Gpu::at(Vendor::Amd, index)?)?;
        Ok(tensorport_cuhip::open(queue, None))
    }
}
