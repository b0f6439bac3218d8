//! The `cpu` plugin of tensorport: AVX-512, AVX2 or NEON chosen at run time, and threads.
//!
//! Linking this crate registers the plugin. It takes two options when a device is opened, each of
//! which overrides its environment variable:
//!
//! | Option | Variable | Values | Default |
//! |---|---|---|---|
//! | `simd` | `TENSORPORT_CPU_SIMD` | one of [`simd_levels`] | the first of them |
//! | `threads` | `TENSORPORT_CPU_THREADS` | 1 to 1024 | the cores that the process may use |
//!
//! At one level, results are the same on every run and for any number of threads.

mod axes;
mod backend;
mod block;
mod cpu;
mod gemm;
mod host;
mod igemm;
mod interpreter;
mod kernels;
mod matrix;
mod memory;
mod plugin;
mod qgemm;
mod simd;
mod threads;
mod transfer;

pub use plugin::simd_levels;
