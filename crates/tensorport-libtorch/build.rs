//! Lets this crate's tests start against a LibTorch that is not on the loader's path.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::{env, path::Path};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // It is not set on Windows, where the folder belongs on `PATH`.
    let Some(folder) = env::var_os("DEP_TCH_LIBTORCH_LIB") else {
        return;
    };
    // conda's folder holds only links, and the libraries' own dependencies lie beside their targets.
    let library = Path::new(&folder).join(format!("{DLL_PREFIX}torch_cpu{DLL_SUFFIX}"));
    let library = library.canonicalize().unwrap_or(library);
    if let Some(folder) = library.parent() {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", folder.display());
    }
    // Nothing names a symbol of the CUDA backend, which `libtorch` loads.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg=-Wl,--no-as-needed,-ltorch");
    }
}
