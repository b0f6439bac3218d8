//! The `openvino` plugin of tensorport, for the CPUs, GPUs and NPUs that Intel's OpenVINO finds.
//! Only its CPU has run.
//!
//! It has no kernel for a single op. It claims subgraphs of compiled functions, writes each in
//! OpenVINO's IR, and has OpenVINO's C library compile it. That library is loaded when a device is
//! named or listed, and `auto` never chooses one.
//!
//! ```
//! use tensorport_openvino as _;
//!
//! let plugins = tensorport_core::plugins();
//! assert!(plugins.iter().any(|it| it.name() == "openvino" && !it.is_automatic()));
//! ```
//!
//! | Option | Variable | Values | Default |
//! |---|---|---|---|
//! | `precision` | `TENSORPORT_OPENVINO_PRECISION` | `f32`, `f16` or `bf16` | `f32` |
//! | `threads` | `TENSORPORT_OPENVINO_THREADS` | 1 or more, for a CPU | OpenVINO's |

mod api;
mod backend;
mod compiler;
mod ir;
mod memory;
mod plugin;
mod subgraph;
mod translate;

const NAME: &str = "openvino";
