//! The ways to rearrange a tensor's elements without computing anything.

use crate::{Bindings, Dim, Dims, Error, Layout, Result};
use serde::{Deserialize, Serialize};

/// How a result's elements are found in its input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum View {
    /// The same elements in the same order under these dims. It is a copy if no strides can
    /// express that.
    Reshape(Dims),
    /// Expansion to these dims by NumPy's rule.
    Broadcast(Dims),
    /// Axis `i` of the result is axis `order[i]` of the input.
    Permute(Vec<usize>),
    /// Part of one axis.
    Slice(Slice),
    /// This axis, reversed.
    Flip(usize),
    /// Sliding windows, with a new last axis that runs through each.
    Unfold {
        /// The axis along which they slide.
        axis: usize,
        /// The elements in a window.
        size: usize,
        /// The distance between two windows.
        step: usize,
    },
    /// The main diagonal of the last two axes, as one last axis.
    Diagonal,
}

/// Every `step`th element of `start..end` along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slice {
    /// The axis.
    pub axis: usize,
    /// The first element.
    pub start: Dim,
    /// The element before which it stops.
    pub end: Dim,
    /// The distance between two elements.
    pub step: usize,
}

impl View {
    /// The view's layout within the buffer of `input`, or `None` for a reshape that needs a copy.
    #[inline]
    pub fn apply(&self, input: &Layout, bindings: &Bindings) -> Result<Option<Layout>> {
        let layout = match *self {
            Self::Reshape(ref dims) => return input.reshape(&bindings.sizes_of(dims)?),
            Self::Broadcast(ref dims) => input.broadcast_to(&bindings.sizes_of(dims)?),
            Self::Permute(ref order) => input.permute(order),
            Self::Slice(ref slice) => slice.apply(input, bindings),
            Self::Flip(axis) => input.flip(axis),
            Self::Unfold { axis, size, step } => input.windows(axis, size, step),
            Self::Diagonal => diagonal(input),
        };
        layout.map(Some)
    }

    /// The dims that it names.
    pub fn dims(&self) -> impl Iterator<Item = &Dim> {
        let (list, bounds) = match self {
            Self::Reshape(dims) | Self::Broadcast(dims) => (&dims[..], None),
            Self::Slice(slice) => (&[][..], Some([&slice.start, &slice.end])),
            _ => (&[][..], None),
        };
        list.iter().chain(bounds.into_iter().flatten())
    }

    /// The same view, with the symbols that `bindings` has replaced.
    pub fn resolved(&self, bindings: &Bindings) -> Self {
        let resolve = |dims: &Dims| dims.iter().map(|dim| bindings.resolve(dim)).collect();
        match self {
            Self::Reshape(dims) => Self::Reshape(resolve(dims)),
            Self::Broadcast(dims) => Self::Broadcast(resolve(dims)),
            Self::Slice(slice) => Self::Slice(slice.resolved(bindings)),
            other => other.clone(),
        }
    }
}

impl Slice {
    /// The slice's layout within the buffer of `input`.
    pub fn apply(&self, input: &Layout, bindings: &Bindings) -> Result<Layout> {
        let range = bindings.size_of(&self.start)?..bindings.size_of(&self.end)?;
        input.slice(self.axis, range, self.step)
    }

    /// The same slice, with the symbols that `bindings` has replaced.
    pub fn resolved(&self, bindings: &Bindings) -> Self {
        Self {
            start: bindings.resolve(&self.start),
            end: bindings.resolve(&self.end),
            ..*self
        }
    }
}

fn diagonal(input: &Layout) -> Result<Layout> {
    let ([batch @ .., rows, columns], [outer @ .., down, across]) =
        (input.shape(), input.strides())
    else {
        return Err(Error::AxisOutOfRange {
            op: "diagonal",
            axis: -2,
            rank: input.rank(),
        });
    };
    let shape = [batch, &[*rows.min(columns)]].concat();
    Layout::new(
        &shape,
        &[outer, &[down.wrapping_add(*across)]].concat(),
        input.offset(),
    )
}
