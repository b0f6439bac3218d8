//! What can be wrong with a file.

use crate::tensor_type::TensorType;
use std::path::{Path, PathBuf};
use tensorport_runtime::plugin::abridge;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the file or the key at fault.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message shows what its fields hold"
)]
pub enum Error {
    /// A file that cannot be used.
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: Cause },

    /// A key of the metadata that is missing, or holds another type than was asked for.
    #[error("{}: `{key}` {reason}", path.display())]
    Key {
        path: PathBuf,
        key: String,
        reason: String,
    },
}

/// Why a file cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message shows what its fields hold"
)]
pub enum Cause {
    #[error("{0}")]
    Unreadable(String),

    #[error("it is no GGUF file: {0}")]
    NotGguf(&'static str),

    #[error("it is GGUF version {0}, and only versions 2 and 3 are supported")]
    Version(u32),

    #[error("it is big-endian, which is not supported")]
    BigEndian,

    /// The file ends too soon, or a count in it is too large, which looks the same.
    #[error("it is truncated or corrupt: it has {size} bytes, and {what} needs {needed}")]
    Truncated {
        what: String,
        size: u64,
        needed: u128,
    },

    #[error("it is corrupt: {0}")]
    Corrupt(String),

    #[error("part {number} of {count} of the model is missing")]
    MissingPart { number: usize, count: usize },

    #[error("it does not match the model's other parts: {0}")]
    MismatchedPart(String),

    #[error("it has no tensor {}", quoted(.0))]
    MissingTensor(String),

    /// A type that a later ggml or a fork of it defines, or a corrupt number.
    #[error(
        "the tensor {} has the unknown type {id}, which is not supported",
        quoted(tensor)
    )]
    UnknownType { tensor: String, id: u32 },

    #[error(
        "the tensor {} is {tensor_type}, which is not supported; the supported types are {}",
        quoted(tensor),
        TensorType::supported_names()
    )]
    UnsupportedType {
        tensor: String,
        tensor_type: TensorType,
    },
}

impl Cause {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error::File {
            path: path.into(),
            cause: self,
        }
    }
}

impl From<std::io::Error> for Cause {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// A name from a file, fit for a terminal.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", abridge(name, 100).escape_debug())
}
