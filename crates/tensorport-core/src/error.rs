//! Everything that can go wrong, as values.

use crate::DType;
use std::fmt;
use std::path::PathBuf;

/// A result whose error is tensorport's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the op and the offending values.
///
/// Its fields are whole, but it prints a long value without its middle, in `Debug` too.
/// A later release may add variants, but never a field to one.
///
/// ```
/// use tensorport_core::{Error, broadcast_shapes};
///
/// let error = broadcast_shapes("add", &[2, 3], &[4]).unwrap_err();
/// assert!(matches!(&error, Error::ShapeMismatch { op: "add", right, .. } if right == &[4]));
/// assert!(error.to_string().starts_with("add: shapes [2, 3] and [4] do not fit"));
/// ```
#[derive(Clone, PartialEq, thiserror::Error, strum::IntoStaticStr)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message shows what its fields hold"
)]
pub enum Error {
    /// Two shapes that an op needs to agree do not.
    #[error("{op}: shapes {} and {} do not fit: {rule}", sizes(left), sizes(right))]
    ShapeMismatch {
        op: &'static str,
        left: Vec<usize>,
        right: Vec<usize>,
        rule: &'static str,
    },

    /// One shape does not suit an op.
    #[error("{op}: shape {} does not suit: {}", sizes(shape), sentence(reason))]
    InvalidShape {
        op: &'static str,
        shape: Vec<usize>,
        reason: String,
    },

    /// An axis that the tensor does not have.
    #[error("{op}: axis {axis} is out of range for a tensor of rank {rank}")]
    AxisOutOfRange {
        op: &'static str,
        axis: i64,
        rank: usize,
    },

    /// An index outside its axis. A device that finds one after the call returned cannot say which.
    #[error("{op}: {} is out of range{}",
        index.map_or("an index".into(), |index| format!("index {index}")),
        size.map_or(String::new(), |size| format!(" for an axis of size {size}")))]
    IndexOutOfRange {
        op: &'static str,
        index: Option<i64>,
        size: Option<usize>,
    },

    /// Two dtypes that an op needs to be the same are not.
    #[error("{op}: dtypes {left} and {right} differ; convert one with `to_dtype`")]
    DTypeMismatch {
        op: &'static str,
        left: DType,
        right: DType,
    },

    /// A dtype for which an op has no meaning.
    #[error("{op}: expected {expected}, found {dtype}")]
    InvalidDType {
        op: &'static str,
        dtype: DType,
        expected: &'static str,
    },

    /// Operands on different devices.
    #[error(
        "{op}: operands are on different devices, {} and {}; move one with `to_device`",
        value(left),
        value(right)
    )]
    DeviceMismatch {
        op: &'static str,
        left: String,
        right: String,
    },

    /// Any other argument that an op cannot take.
    #[error("{op}: {}", sentence(reason))]
    InvalidArgument { op: &'static str, reason: String },

    /// Two facts that cannot describe one tensor.
    #[error(
        "{}: expected {}, found {}: {}",
        value(subject),
        value(expected),
        value(found),
        value(difference)
    )]
    FactMismatch {
        subject: String,
        expected: String,
        found: String,
        difference: String,
    },

    /// Text that is not what it should be.
    #[error("`{}` is not a valid {what}: {}", value(text), sentence(reason))]
    Parse {
        what: &'static str,
        text: String,
        reason: String,
    },

    /// A device name that no linked plugin answers to.
    #[error("no device is called `{}`; the names are {}. Another plugin needs its feature \
        enabled, or a `use its_crate as _;`", value(name), valid.join(", "))]
    UnknownDevice { name: String, valid: Vec<String> },

    /// A plugin has no such device here. The reason says what to install, where that would help.
    #[error("{} is unavailable: {}", value(name), passage(reason))]
    Unavailable { name: String, reason: String },

    /// Two plugins answer to one name.
    #[error("two plugins answer to the name `{name}`; link or register only one of them")]
    DuplicatePlugin { name: String },

    /// An op that neither the device nor, where that is allowed, the host can run.
    #[error("{device} cannot run {}: {}", value(op), passage(reason))]
    Unsupported {
        op: String,
        device: String,
        reason: String,
    },

    /// An allocation failed. The device still works.
    #[error("{device} is out of memory: cannot allocate {bytes} bytes")]
    OutOfMemory { device: String, bytes: usize },

    /// A driver or a vendor's library reported a failure.
    #[error("{device} failed: {message}")]
    Backend { device: String, message: String },

    /// The device is gone, and its tensors with it.
    #[error("{device} was lost: {reason}")]
    DeviceLost { device: String, reason: String },

    /// Something that cannot be done with the placeholders that `compile` traces a function with.
    #[error("{op}: {reason}")]
    Trace {
        op: &'static str,
        reason: &'static str,
    },

    /// A file that cannot be read or written, or does not hold what it should.
    #[error("{}: {}", abridge(path.display(), 500), sentence(reason))]
    File { path: PathBuf, reason: String },
}

impl Error {
    /// An [`Error::Unavailable`].
    pub fn unavailable(name: impl ToString, reason: impl ToString) -> Self {
        Self::Unavailable {
            name: name.to_string(),
            reason: reason.to_string(),
        }
    }

    /// An [`Error::Backend`].
    pub fn backend(device: impl ToString, message: impl ToString) -> Self {
        Self::Backend {
            device: device.to_string(),
            message: message.to_string(),
        }
    }

    /// An [`Error::DeviceLost`].
    pub fn device_lost(device: impl ToString, reason: impl ToString) -> Self {
        Self::DeviceLost {
            device: device.to_string(),
            reason: reason.to_string(),
        }
    }

    /// An [`Error::OutOfMemory`].
    pub fn out_of_memory(device: impl ToString, bytes: usize) -> Self {
        Self::OutOfMemory {
            device: device.to_string(),
            bytes,
        }
    }

    /// An [`Error::InvalidArgument`].
    pub fn invalid_argument(op: &'static str, reason: impl ToString) -> Self {
        Self::InvalidArgument {
            op,
            reason: reason.to_string(),
        }
    }

    /// An [`Error::InvalidShape`].
    pub fn invalid_shape(op: &'static str, shape: &[usize], reason: impl ToString) -> Self {
        Self::InvalidShape {
            op,
            shape: shape.to_vec(),
            reason: reason.to_string(),
        }
    }

    /// An [`Error::ShapeMismatch`].
    pub fn shape_mismatch(
        op: &'static str,
        left: &[usize],
        right: &[usize],
        rule: &'static str,
    ) -> Self {
        Self::ShapeMismatch {
            op,
            left: left.to_vec(),
            right: right.to_vec(),
            rule,
        }
    }

    /// An [`Error::IndexOutOfRange`] that names the index and the size of its axis.
    pub fn index_out_of_range(op: &'static str, index: i64, size: usize) -> Self {
        Self::IndexOutOfRange {
            op,
            index: Some(index),
            size: Some(size),
        }
    }

    /// The same error, but if it is an [`Error::FactMismatch`], one that says whose fact it was.
    pub fn about(mut self, what: String) -> Self {
        if let Self::FactMismatch { subject, .. } = &mut self {
            *subject = what;
        }
        self
    }

    /// An [`Error::Parse`].
    pub fn parse(what: &'static str, text: &str, reason: impl ToString) -> Self {
        Self::Parse {
            what,
            text: text.into(),
            reason: reason.to_string(),
        }
    }
}

/// The variant and its message. The fields, in full, could take megabytes.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({self})", <&str>::from(self))
    }
}

/// `text` for an error's message: if it is over `limit` bytes, its two ends with `…` between.
///
/// ```
/// assert_eq!(tensorport_core::abridge("abcdefgh", 4), "ab…gh");
/// ```
pub fn abridge(text: impl fmt::Display, limit: usize) -> String {
    let text = text.to_string();
    if text.len() <= limit {
        return text;
    }
    let start = &text[..text.floor_char_boundary(limit / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    format!("{start}…{end}")
}

fn value(text: impl fmt::Display) -> String {
    abridge(text, 200)
}

fn sizes(shape: &[usize]) -> String {
    value(format_args!("{shape:?}"))
}

/// A reason, which may quote a value.
fn sentence(text: &str) -> String {
    abridge(text, 400)
}

/// The reasons of several plugins or drivers.
fn passage(text: &str) -> String {
    abridge(text, 2000)
}
