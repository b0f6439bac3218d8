//! Errors, of which those that the runtime acts on keep their kind.

use super::Arena;
use crate::sys;
use tensorport_core::Error;

/// A [`sys::Error`] that owns its texts.
#[derive(Default)]
pub struct Failure {
    pub code: u32,
    pub message: String,
    subject: String,
    index: i64,
    count: usize,
}

impl Failure {
    pub fn new(code: u32, message: impl ToString) -> Self {
        Self {
            code,
            message: message.to_string(),
            ..Self::default()
        }
    }

    pub fn encode(&self, arena: &mut Arena) -> sys::Status {
        let error = sys::Error {
            code: self.code,
            message: arena.text(&self.message),
            subject: arena.text(&self.subject),
            index: self.index,
            count: self.count,
        };
        arena.one(error)
    }

    #[cold]
    pub unsafe fn decode(error: &sys::Error) -> Self {
        // SAFETY: each of an error's texts is null or ends with a zero byte.
        let [message, subject] =
            [error.message, error.subject].map(|it| unsafe { super::text(it) });
        Self {
            code: error.code,
            message: message.unwrap_or_else(|| "it gave no reason".into()),
            subject: subject.unwrap_or_default(),
            index: error.index,
            count: error.count,
        }
    }

    /// The error of the plugin with this name.
    pub fn into_error(self, plugin: &str) -> Error {
        let Self {
            code,
            message,
            subject,
            index,
            count,
        } = self;
        match code {
            sys::UNAVAILABLE => Error::unavailable(plugin, message),
            sys::BAD_OPTION => Error::parse("option", &subject, message),
            sys::OUT_OF_MEMORY => Error::out_of_memory(plugin, count),
            sys::DEVICE_LOST => Error::device_lost(plugin, message),
            sys::INDEX_OUT_OF_RANGE => Error::IndexOutOfRange {
                op: "an indexing op",
                index: (count > 0).then_some(index),
                size: (count > 0).then_some(count),
            },
            _ => Error::backend(plugin, message),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable { reason, .. } => Self::new(sys::UNAVAILABLE, reason),
            Error::Parse { what, text, reason } => {
                let message = match what {
                    "option" => reason,
                    _ => format!("for the {what}, {reason}"),
                };
                Self {
                    subject: text,
                    ..Self::new(sys::BAD_OPTION, message)
                }
            }
            Error::OutOfMemory { bytes, .. } => Self {
                count: bytes,
                ..Self::new(sys::OUT_OF_MEMORY, error)
            },
            Error::DeviceLost { reason, .. } => Self::new(sys::DEVICE_LOST, reason),
            Error::IndexOutOfRange { index, size, .. } => {
                let (index, count) = index.zip(size).unwrap_or_default();
                Self {
                    index,
                    count,
                    ..Self::new(sys::INDEX_OUT_OF_RANGE, error)
                }
            }
            Error::Backend { message, .. } => Self::new(sys::FAILED, message),
            other => Self::new(sys::FAILED, other),
        }
    }
}
