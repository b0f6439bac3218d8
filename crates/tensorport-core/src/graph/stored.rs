//! A graph as it goes through serde.

use super::{Node, ValueId};
use crate::{Dim, TensorFact};
use serde::{Deserialize, Serialize};

/// The version of the serialised form. A release reads its own and every earlier one.
pub(super) const FORMAT_VERSION: u32 = 1;

/// The serialised form, which is checked as it is read.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub version: u32,
    pub values: Vec<TensorFact>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<ValueId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Dim>,
}
