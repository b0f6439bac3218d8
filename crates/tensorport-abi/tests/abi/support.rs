//! Building and finding libraries. The command line's tests use this too.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

/// An example of the package under test.
pub fn example(file: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let path = test.ancestors().nth(2).unwrap().join("examples").join(file);
    assert!(
        path.exists(),
        "{path:?} is absent, because `--test` builds no examples"
    );
    path
}

pub fn library_file(name: &str) -> String {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")
}

/// Builds a C file of `tensorport-abi` with nothing but the header, as a library in `folder`.
#[cfg(unix)]
pub fn build_c(source: &str, folder: &Path, flags: &str) -> PathBuf {
    let abi = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tensorport-abi");
    let library = folder.join(library_file("plugin"));
    let status = std::process::Command::new("cc")
        .args("-std=c11 -Wall -Wextra -pedantic -Werror -shared -fPIC -Iinclude".split(' '))
        .args(flags.split_whitespace())
        .args([source, "-lm", "-o"])
        .arg(&library)
        .current_dir(abi)
        .status();
    assert!(status.unwrap().success());
    library
}
