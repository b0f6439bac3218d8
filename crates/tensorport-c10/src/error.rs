//! Why some text or some numbers are no device.

/// Which part of a device is at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message shows what its fields hold"
)]
pub enum Error {
    /// The type is not one of PyTorch's, or not the one needed.
    #[error("the device type `{found}` does not suit: expected {expected}")]
    #[non_exhaustive]
    Type { found: String, expected: String },

    /// The index is a number, but one that such a device cannot have.
    #[error("the device index {found} is out of range: {rule}")]
    #[non_exhaustive]
    Index { found: String, rule: &'static str },

    /// The text is not `type` or `type:index`, with an index of plain digits and no leading zero.
    #[error("`{text}` is not a device: write `type` or `type:index`, like `cpu` or `cuda:1`")]
    #[non_exhaustive]
    Syntax { text: String },
}
