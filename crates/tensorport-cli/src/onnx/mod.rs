//! What the commands that take an ONNX model share.

mod inputs;
mod npy;

pub use inputs::InputOptions;
pub use npy::write as write_npy;

use crate::source::HubOptions;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

pub fn has_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("onnx"))
        && !path.is_dir()
}

/// Calls `load` with the file that `model` is, or with that of a folder or of an id on the hub.
pub fn with_file<T>(
    model: &Path,
    hub: &HubOptions,
    load: impl FnOnce(PathBuf) -> Result<T>,
) -> Result<T> {
    // A mistyped `models/a.onnx` has the form of an id too, and must not be sent to the hub.
    if has_extension(model) || model.is_file() {
        return load(model.into());
    }
    hub.load(model, |files| {
        let missing = || format!("{} has no model.onnx or onnx/model.onnx", model.display());
        load(files.onnx_path()?.with_context(missing)?)
    })
}
