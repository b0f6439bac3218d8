//! Which axes of each op's operands are merged before a plugin sees them.

use super::Op;
use crate::{Layout, merge_axes};

impl Op {
    /// Merges the axes of `all`, which are the inputs' layouts and then the outputs', into the
    /// shapes that this op documents.
    pub(crate) fn merge_axes(&mut self, mut all: Vec<&mut Layout>, input_count: usize) {
        let rank = all[0].rank();
        match self {
            Self::Map(_) | Self::Copy => {
                merge_axes(&mut all, 0..rank);
            }
            Self::Reduce { axes, .. }
            | Self::MapReduce { axes, .. }
            | Self::Variance { axes, .. } => {
                let rows = rank - *axes;
                *axes = merge_axes(&mut all[..input_count], rows..rank);
                merge_axes(&mut all, 0..rows);
            }
            Self::MatMul => {
                merge_axes(&mut all, 0..rank - 2);
            }
            Self::Gather { axis } | Self::Scatter { axis, .. } => {
                merge_axes(&mut all, *axis + 1..rank);
                *axis = merge_axes(&mut all, 0..*axis);
            }
            Self::Norm { .. } => {
                all.drain(1..input_count);
                merge_axes(&mut all, 0..rank - 1);
            }
            Self::Softmax { .. }
            | Self::Rope { .. }
            | Self::ArgReduce { .. }
            | Self::Scan(_)
            | Self::Sort { .. }
            | Self::TopK { .. } => {
                merge_axes(&mut all, 0..rank - 1);
            }
            _ => {}
        }
    }
}
