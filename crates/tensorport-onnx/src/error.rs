//! What can go wrong with a model.

use std::fmt;
use std::path::{Path, PathBuf};
use tensorport_runtime as runtime;
use tensorport_runtime::plugin::abridge;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model does not load or run. `?` turns it into tensorport's own error.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message shows what its fields hold"
)]
pub enum Error {
    /// A file that cannot be read, is not valid, or passes a limit.
    #[error("{}: {}", abridge(path.display(), 500), abridge(reason, 600))]
    File { path: PathBuf, reason: String },

    /// Every op of a model that is neither built in nor registered.
    #[error("the model has unsupported ops: {}", list(.0))]
    UnsupportedOps(Vec<UnsupportedOp>),

    /// An input that is missing, unknown, or not what the model declares.
    #[error(
        "input `{}`: expected {}, found {}",
        abridge(name, 200),
        abridge(expected, 400),
        abridge(found, 400)
    )]
    Input {
        name: String,
        expected: String,
        found: String,
    },

    /// A node that failed.
    #[error("{}: {cause}", abridge(node, 300))]
    Node {
        node: String,
        cause: Box<runtime::Error>,
    },

    /// A failure of the device or of a tensor op, outside any node.
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
}

impl Error {
    pub(crate) fn file(path: &Path, reason: impl ToString) -> Self {
        Self::File {
            path: path.into(),
            reason: reason.to_string(),
        }
    }
}

impl From<Error> for runtime::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Runtime(error) => error,
            Error::File { path, reason } => Self::File { path, reason },
            Error::UnsupportedOps(ops) => Self::Unsupported {
                op: "this ONNX model".into(),
                device: "tensorport".into(),
                reason: format!("it has unsupported ops: {}", list(&ops)),
            },
            // A caller may act on these, whichever node met them.
            Error::Node { cause, .. }
                if matches!(
                    *cause,
                    Self::OutOfMemory { .. } | Self::DeviceLost { .. } | Self::Trace { .. }
                ) =>
            {
                *cause
            }
            other => Self::invalid_argument("onnx", other),
        }
    }
}

/// An op that a model uses and that cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct UnsupportedOp {
    /// Its domain, such as `ai.onnx` or `com.microsoft`.
    pub domain: String,
    /// Its name.
    pub op_type: String,
    /// The version of the domain that the model imports.
    pub version: i64,
}

impl fmt::Display for UnsupportedOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (op_type, domain) = (abridge(&self.op_type, 100), abridge(&self.domain, 100));
        write!(f, "{op_type} ({domain}, version {})", self.version)
    }
}

fn list(ops: &[UnsupportedOp]) -> String {
    let ops: Vec<_> = ops.iter().map(ToString::to_string).collect();
    abridge(ops.join(", "), 20_000)
}
