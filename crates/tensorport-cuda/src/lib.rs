//! The NVIDIA plugin of tensorport. Linking this crate adds the device `cuda`.
//!
//! ```
//! use tensorport_cuda as _;
//! use tensorport_runtime::{Device, Error, Tensor};
//!
//! match Device::open("cuda") {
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
//! It needs NVIDIA's driver (version 525 or later) and NVRTC from CUDA 12 or 13, and loads them
//! when it is first probed. A GPU before sm_75 needs CUDA 12's. cuBLASLt is loaded at the first
//! GEMM that gains from it; without it the portable kernels serve. `TENSORPORT_CUDA_DRIVER`,
//! `TENSORPORT_NVRTC` and `TENSORPORT_CUBLASLT` each name a library's file or folder, or hide it
//! with `none`.
//!
//! # Options
//!
//! | Key | Default | Meaning |
//! |---|---|---|
//! | `tf32` | `false` | Lets f32 matmuls round their inputs to 10 bits, for speed. |

mod blas;

use blas::Blas;
use std::sync::Arc;
use tensorport_core::{Backend, DeviceInfo, DeviceOptions, Plugin, Result, register_plugin};
use tensorport_cuhip::{Gpu, Queue, Vendor};

struct Cuda;

register_plugin!(Cuda);

impl Plugin for Cuda {
    fn name(&self) -> &'static str {
        Vendor::Nvidia.plugin()
    }

    fn rank(&self) -> i32 {
        100
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        let describe = |gpu: &Gpu| {
            let mut info = gpu.info.clone();
            info.notes.extend(blas::absence(gpu));
            info
        };
        Ok(Gpu::all(Vendor::Nvidia)?.iter().map(describe).collect())
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&["tf32"])?;
        let tf32 = options.get("tf32")?.unwrap_or(false);
        let gpu = Gpu::at(Vendor::Nvidia, index)?;
        let queue = Queue::new(gpu)?;
        let blas = Blas::new(gpu, queue.clone(), tf32);
        Ok(tensorport_cuhip::open(queue, Some(Arc::new(blas))))
    }
}
