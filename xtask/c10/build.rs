//! Compiles the C++ side against the PyTorch whose folders `cargo xtask c10` names.

use std::env;
use std::path::PathBuf;

fn folders(variable: &str) -> Result<Vec<PathBuf>, String> {
    println!("cargo::rerun-if-env-changed={variable}");
    let list =
        env::var_os(variable).ok_or(format!("{variable} is unset: run `cargo xtask c10`"))?;
    Ok(env::split_paths(&list).collect())
}

fn main() -> Result<(), String> {
    println!("cargo::rerun-if-changed=src");
    let mut build = cxx_build::bridge("src/bridge.rs");
    build
        .includes(folders("TORCH_INCLUDE")?)
        .std("c++20")
        .warnings(false)
        .compile("bridge");

    // No run-time path is needed, because `import torch` has loaded the library by then.
    for folder in folders("TORCH_LIB")? {
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    println!("cargo::rustc-link-lib=dylib=c10");
    pyo3_build_config::add_extension_module_link_args();
    Ok(())
}
