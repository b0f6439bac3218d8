//! A graph as text, a node to a line.

use super::{Graph, Operation, Slice, ValueId, View};
use std::fmt;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for guard in &self.guards {
            writeln!(f, "guard {guard} >= 0")?;
        }
        for node in &self.nodes {
            let results = node
                .outputs
                .iter()
                .map(|&id| format!("%{id}: {}", self.values[id]));
            write!(
                f,
                "{} = {}",
                Vec::from_iter(results).join("; "),
                node.operation
            )?;
            write_values(f, &node.inputs)?;
            if node.device != 0 {
                write!(f, " on device {}", node.device)?;
            }
            writeln!(f)?;
        }
        f.write_str("return")?;
        write_values(f, &self.outputs)
    }
}

fn write_values(f: &mut fmt::Formatter<'_>, values: &[ValueId]) -> fmt::Result {
    values.iter().try_for_each(|id| write!(f, " %{id}"))
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(name) => write!(f, "input {name}"),
            Self::Parameter(name) => write!(f, "parameter {name}"),
            Self::RandomKey(generator) => write!(f, "random-key[{generator}]"),
            Self::Size(size) => write!(f, "size[{size}]"),
            Self::View(view) => view.fmt(f),
            Self::Compute(op, scalars) => {
                op.fmt(f)?;
                scalars.iter().try_for_each(|scalar| write!(f, " {scalar}"))
            }
            Self::Assign(slices) => {
                write!(
                    f,
                    "assign[{}]",
                    Vec::from_iter(slices.iter().map(Slice::to_string)).join(", ")
                )
            }
            Self::Concat(axis) => write!(f, "concat[{axis}]"),
            Self::Contiguous => f.write_str("contiguous"),
            Self::Transfer => f.write_str("transfer"),
        }
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reshape(_) => f.write_str("reshape"),
            Self::Broadcast(_) => f.write_str("broadcast"),
            Self::Permute(order) => write!(f, "permute{order:?}"),
            Self::Slice(slice) => write!(f, "slice[{slice}]"),
            Self::Flip(axis) => write!(f, "flip[{axis}]"),
            Self::Unfold { axis, size, step } => write!(f, "unfold[{axis}: {size} by {step}]"),
            Self::Diagonal => f.write_str("diagonal"),
        }
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}..{}", self.axis, self.start, self.end)?;
        if self.step == 1 {
            Ok(())
        } else {
            write!(f, " by {}", self.step)
        }
    }
}
