//! What can go wrong while loading or running a model.

use std::path::{Path, PathBuf};
use tensorport_runtime::plugin::abridge;

/// A reason may quote any part of a file.
const LONGEST_REASON: usize = 1000;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the file or the value at fault.
///
/// ```
/// use tensorport_models::{BertConfig, Error, ModelFiles};
///
/// let files = ModelFiles::bytes([("config.json", br#"{"model_type": "t5"}"#.as_slice())]);
/// let error = BertConfig::read(&files).unwrap_err();
/// assert!(matches!(error, Error::Config { key, .. } if key == "model_type"));
/// ```
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message shows what its fields hold"
)]
pub enum Error {
    /// A file that is missing, cannot be read, or does not hold what it should.
    #[error("{}: {}", path.display(), abridge(reason, LONGEST_REASON))]
    #[non_exhaustive]
    File { path: PathBuf, reason: String },

    /// A setting in a model's files that is invalid, or that this crate cannot honour.
    #[error("{}: `{}` {}", path.display(), abridge(key, 200), abridge(reason, LONGEST_REASON))]
    #[non_exhaustive]
    Config {
        path: PathBuf,
        key: String,
        reason: String,
    },

    /// A file that the hub did not deliver.
    #[error("cannot download {file} of {model}: {reason}")]
    #[non_exhaustive]
    Download {
        model: String,
        file: String,
        reason: String,
    },

    /// More tokens than a model or a cache has room for.
    #[error("the context is full: it holds {limit} tokens, and at least {needed} are needed")]
    #[non_exhaustive]
    ContextFull { needed: usize, limit: usize },

    /// A text, an image or an option that a model cannot take.
    #[error("{reason}")]
    #[non_exhaustive]
    Input { reason: String },

    /// A NaN or an infinity among a model's results. Match it as `Error::NotFinite { .. }`.
    #[error("the model's results are not finite: its dtype is too narrow, or its files are wrong")]
    #[non_exhaustive]
    NotFinite,

    /// A failure of a device or an op.
    #[error(transparent)]
    Runtime(tensorport_runtime::Error),
}

impl Error {
    pub(crate) fn file(path: impl AsRef<Path>, reason: impl ToString) -> Self {
        Self::File {
            path: path.as_ref().into(),
            reason: reason.to_string(),
        }
    }

    pub(crate) fn input(reason: impl ToString) -> Self {
        Self::Input {
            reason: reason.to_string(),
        }
    }
}

impl From<tensorport_gguf::Error> for Error {
    fn from(error: tensorport_gguf::Error) -> Self {
        match error {
            tensorport_gguf::Error::File { path, cause } => Self::file(path, cause),
            tensorport_gguf::Error::Key { path, key, reason } => Self::Config { path, key, reason },
            other => Self::input(other),
        }
    }
}

#[cfg(feature = "text")]
impl From<tensorport_onnx::Error> for Error {
    fn from(error: tensorport_onnx::Error) -> Self {
        tensorport_runtime::Error::from(error).into()
    }
}

impl From<tensorport_runtime::Error> for Error {
    fn from(error: tensorport_runtime::Error) -> Self {
        match error {
            tensorport_runtime::Error::File { path, reason, .. } => Self::File { path, reason },
            other => Self::Runtime(other),
        }
    }
}
