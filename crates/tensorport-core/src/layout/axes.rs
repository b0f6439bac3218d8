//! The sizes and strides of a layout.

use std::hash::{Hash, Hasher};

/// Up to this rank, a layout allocates nothing.
pub(super) const INLINE_RANK: usize = 5;

/// Every op copies and measures layouts. Padding lets it do so with no loop.
#[derive(Eq)]
pub(super) enum Axes {
    /// From `rank` on, sizes are 1 and strides are 0.
    Inline {
        rank: usize,
        shape: [usize; INLINE_RANK],
        strides: [isize; INLINE_RANK],
    },
    Heap(Box<(Vec<usize>, Vec<isize>)>),
}

impl Axes {
    /// `axis` gives the size and the stride of each in turn.
    #[inline(always)]
    pub(super) fn from_fn(rank: usize, mut axis: impl FnMut(usize) -> (usize, isize)) -> Self {
        if rank > INLINE_RANK {
            return Self::spilled(rank, &mut axis);
        }
        let (mut shape, mut strides) = ([1; INLINE_RANK], [0; INLINE_RANK]);
        for at in 0..INLINE_RANK {
            if at < rank {
                (shape[at], strides[at]) = axis(at);
            }
        }
        Self::Inline {
            rank,
            shape,
            strides,
        }
    }

    #[cold]
    fn spilled(rank: usize, axis: &mut dyn FnMut(usize) -> (usize, isize)) -> Self {
        Self::Heap(Box::new((0..rank).map(axis).unzip()))
    }

    #[inline(always)]
    pub(super) fn get(&self) -> (&[usize], &[isize]) {
        match self {
            Self::Inline {
                rank,
                shape,
                strides,
            } => {
                let rank = INLINE_RANK.min(*rank);
                (&shape[..rank], &strides[..rank])
            }
            Self::Heap(heap) => (&heap.0, &heap.1),
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self) -> (&mut [usize], &mut [isize]) {
        match self {
            Self::Inline {
                rank,
                shape,
                strides,
            } => {
                let rank = INLINE_RANK.min(*rank);
                (&mut shape[..rank], &mut strides[..rank])
            }
            Self::Heap(heap) => (&mut heap.0, &mut heap.1),
        }
    }

    /// Applies `body` to the sizes and the strides, perhaps with their padding.
    #[inline(always)]
    pub(super) fn padded<T>(&self, body: impl FnOnce(&[usize], &[isize]) -> T) -> T {
        match self {
            Self::Inline { shape, strides, .. } => body(shape, strides),
            Self::Heap(heap) => out_of_line(|| body(&heap.0, &heap.1)),
        }
    }
}

#[cold]
#[inline(never)]
fn out_of_line<T>(body: impl FnOnce() -> T) -> T {
    body()
}

impl Clone for Axes {
    // The derived one is too large to be inlined.
    #[inline(always)]
    fn clone(&self) -> Self {
        match self {
            &Self::Inline {
                rank,
                shape,
                strides,
            } => Self::Inline {
                rank,
                shape,
                strides,
            },
            Self::Heap(heap) => Self::Heap(out_of_line(|| heap.clone())),
        }
    }
}

impl PartialEq for Axes {
    // The derived one calls `memcmp`, which takes longer than the comparison.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let ((shape, strides), (other_shape, other_strides)) = (self.get(), other.get());
        let same = |at: usize| shape[at] == other_shape[at] && strides[at] == other_strides[at];
        shape.len() == other_shape.len() && (0..shape.len()).all(same)
    }
}

impl Hash for Axes {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Inline {
                rank,
                shape,
                strides,
            } => {
                rank.hash(state);
                shape.iter().zip(strides).for_each(|axis| axis.hash(state));
            }
            Self::Heap(heap) => heap.hash(state),
        }
    }
}
