//! Tensors and models on whatever hardware one binary finds.
//!
//! ```
//! use tensorport::{DType, Device, Tensor, compile};
//!
//! let device = Device::auto()?;
//! let weight = Tensor::randn([64, 32], DType::F32, &device)?;
//! let layer = compile(move |x| Ok(vec![x[0].linear(&weight, None)?.gelu()?.softmax(-1)?]));
//! let outputs = layer.call([Tensor::ones([8, 32], DType::F32, &device)?])?;
//! assert!((outputs[0].sum(..)?.item::<f32>()? - 8.0).abs() < 1e-4);
//! # Ok::<(), tensorport::Error>(())
//! ```
//!
//! [`Device`] finds the hardware, [`Tensor`] has the ops, and [`compile`] fuses and replays them.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cpu` (default), `cuda`, `rocm`, `metal`, `wgpu`, `openvino` | That plugin. None needs its vendor's libraries to build or to start. |
//! | `abi` (default) | Plugins in shared libraries, from a call or from `TENSORPORT_PLUGINS` |
//! | `ndarray`, `ndarray-0-17` | The reference plugin, and conversion to and from ndarray's arrays |
//! | `wgpu-30` | Sharing a device and buffers with an application that uses wgpu 30 |
//! | `candle`, `candle-0-11` | candle as a plugin, and conversion to and from its tensors |
//! | `candle-cuda`, `candle-metal`, `candle-accelerate` | candle's own features |
//! | `onnx` | Running ONNX models |
//! | `burn` | A Burn 0.21 backend over every linked plugin |

#[cfg(all(feature = "abi", any(unix, windows)))]
pub use tensorport_abi as abi;
#[cfg(feature = "burn")]
pub use tensorport_burn as burn;
#[cfg(feature = "candle-0-11")]
pub use tensorport_candle::candle_0_11;
#[cfg(feature = "ndarray-0-17")]
pub use tensorport_ndarray::ndarray_0_17;
#[cfg(feature = "onnx")]
pub use tensorport_onnx as onnx;
pub use tensorport_runtime::*;
#[cfg(feature = "wgpu-30")]
pub use tensorport_wgpu::wgpu_30;

#[cfg(all(feature = "abi", any(unix, windows)))]
plugin::register_loader!(|| {
    // SAFETY: whoever sets the variable vouches for those libraries, as with `LD_PRELOAD`.
    unsafe { abi::load_from_environment() }
});

// A linker may drop a crate that nothing names, and its plugin with it.
#[cfg(feature = "candle")]
use tensorport_candle as _;
#[cfg(feature = "cpu")]
use tensorport_cpu as _;
#[cfg(feature = "cuda")]
use tensorport_cuda as _;
#[cfg(feature = "metal")]
use tensorport_metal as _;
#[cfg(feature = "ndarray")]
use tensorport_ndarray as _;
#[cfg(feature = "openvino")]
use tensorport_openvino as _;
#[cfg(feature = "rocm")]
use tensorport_rocm as _;
#[cfg(feature = "wgpu")]
use tensorport_wgpu as _;
