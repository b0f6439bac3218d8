//! `cargo xtask kernels [--sample COUNT] [TARGET...]`: compiles the conformance suite's kernels
//! with NVRTC and hiprtc, which need no card. `--help` lists the other options.
//!
//! conda-forge has both compilers, as `cuda-nvrtc` and `hip-runtime-amd`. They are found in the
//! active conda environment, or where `TENSORPORT_NVRTC` and `TENSORPORT_HIPRTC` point. Targets
//! before sm_75 need NVRTC 12.

use crate::shell;
use std::process::Command;

pub fn run(args: &[String]) -> anyhow::Result<()> {
    // An example keeps the kernels' compiler out of this program's own build.
    let example = shell::example("compile_kernels")?;
    shell::run(Command::new(example).args(args))
}
