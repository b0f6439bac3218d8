//! Sizes as plain numbers or as [`Dim`]s, so that an eager op need not convert them.

use crate::{Bindings, Dim, Dims, Result};
use smallvec::SmallVec;
use std::ops::{Deref, Range};

pub(crate) trait Size: Clone + PartialEq + From<usize> + Into<Dim> {
    fn is_symbolic(&self) -> bool;

    fn product(dims: &[Self]) -> Self;

    /// The sizes as numbers, or an error that names a symbol.
    fn numbers(dims: &[Self]) -> Result<impl Deref<Target = [usize]>>;
}

impl Size for usize {
    #[inline]
    fn is_symbolic(&self) -> bool {
        false
    }

    #[inline]
    fn product(dims: &[Self]) -> Self {
        dims.iter().product()
    }

    #[inline]
    fn numbers(dims: &[Self]) -> Result<impl Deref<Target = [usize]>> {
        Ok(dims)
    }
}

impl Size for Dim {
    #[inline]
    fn is_symbolic(&self) -> bool {
        self.fixed().is_none()
    }

    fn product(dims: &[Self]) -> Self {
        dims.iter().product()
    }

    #[inline]
    fn numbers(dims: &[Self]) -> Result<impl Deref<Target = [usize]>> {
        Bindings::NONE.sizes_of(dims)
    }
}

#[inline]
pub(crate) fn has_symbols(dims: &[impl Size]) -> bool {
    dims.iter().any(Size::is_symbolic)
}

pub(crate) fn to_dims(sizes: &[impl Size]) -> Dims {
    collect(sizes.len(), |axis| sizes[axis].clone().into())
}

/// `dims`, with `new` in place of those in `axes`.
#[inline(always)]
pub(crate) fn spliced<D: Size>(dims: &[D], axes: Range<usize>, new: &[D]) -> SmallVec<[D; 5]> {
    collect(dims.len() - axes.len() + new.len(), |axis| {
        match axis.checked_sub(axes.start) {
            None => dims[axis].clone(),
            Some(at) => new
                .get(at)
                .unwrap_or_else(|| &dims[axes.end + at - new.len()])
                .clone(),
        }
    })
}

/// `dims`, with `size` at `axis`.
pub(crate) fn resized<D: Size>(dims: &[D], axis: usize, size: usize) -> SmallVec<[D; 5]> {
    spliced(dims, axis..axis + 1, &[size.into()])
}

/// How many windows of `extent` fit in `length` at steps of `stride`, if any do.
pub(crate) fn window_count(length: &Dim, extent: usize, stride: usize) -> Option<Dim> {
    Some(&length.checked_sub(&extent.into())?.div_floor(stride)? + &1.into())
}

/// The dims of `axes`.
#[inline(always)]
pub(crate) fn picked<D: Size>(dims: &[D], axes: impl Iterator<Item = usize>) -> SmallVec<[D; 5]> {
    let mut picked = SmallVec::new();
    axes.for_each(|axis| picked.push(dims[axis].clone()));
    picked
}

/// Several times quicker than `SmallVec`'s own way to collect.
#[inline(always)]
fn collect<D: Size>(rank: usize, dim: impl Fn(usize) -> D) -> SmallVec<[D; 5]> {
    if rank > 5 {
        return (0..rank).map(dim).collect();
    }
    let or_zero = |axis| if axis < rank { dim(axis) } else { 0.into() };
    SmallVec::from_buf_and_len(
        [or_zero(0), or_zero(1), or_zero(2), or_zero(3), or_zero(4)],
        rank,
    )
}

/// Evaluates `$body` with `$dims` bound to a tensor's dims, which are numbers if none has a symbol.
macro_rules! with_dims {
    ($tensor:expr, |$dims:ident| $body:expr) => {
        match ($tensor.symbolic_dims(), $tensor.layout.shape()) {
            ([], $dims) => $body,
            ($dims, _) => $body,
        }
    };
}

pub(crate) use with_dims;
