//! The settings of a user's op.

use crate::Scalar;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A custom op's settings, by name.
pub type Attributes = BTreeMap<String, Attribute>;

/// One setting of a custom op.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Attribute {
    /// A number, or a `bool`.
    Scalar(Scalar),
    /// A list of them.
    Scalars(Vec<Scalar>),
    /// A text.
    Text(String),
}
