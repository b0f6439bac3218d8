//! Views as stacks of lines or of matrices, from the host's side and the shader's.

use crate::plan::{Access, Plan, Planned, View, arguments, pad_rank};
use crate::shader::{Memory, Strides, opaque};
use cubecl::prelude::*;

/// The elements in a 16-byte vector along the last axis, if that suits every view. If not, 1.
pub(crate) fn widest_vector<'a>(views: impl IntoIterator<Item = &'a View> + Clone) -> usize {
    let widest = views
        .clone()
        .into_iter()
        .map(View::width)
        .max()
        .unwrap_or(4);
    vec_size_or_one(views, (16 / widest).min(8))
}

/// `vec_size`, if every view has such vectors along its last axis. If not, 1.
pub(crate) fn vec_size_or_one<'a>(
    views: impl IntoIterator<Item = &'a View>,
    vec_size: usize,
) -> usize {
    if views
        .into_iter()
        .all(|view| view.is_vectorizable(view.rank() - 1, vec_size))
    {
        vec_size
    } else {
        1
    }
}

/// The size of the axis that is `back` from the end: 1 is the last.
pub(crate) fn size_from_end(view: &View, back: usize) -> usize {
    view.shape()[view.rank() - back]
}

/// Swaps the last two axes.
pub(crate) fn transposed(view: &View) -> Planned<View> {
    let mut order: Vec<_> = (0..view.rank()).collect();
    order.swap(view.rank() - 2, view.rank() - 1);
    view.permute(&order)
}

pub(crate) fn broadcast(view: &View, shape: &[usize]) -> Planned<View> {
    Ok(view.with_layout(view.layout.broadcast_to(shape)?))
}

/// Gives the axes before the last `inner` one of a few ranks, so that they need few shaders.
pub(crate) fn round_rank(views: &mut [View], inner: usize) -> Planned {
    let outer = views[0].rank() - inner;
    if outer > 1 {
        pad_rank(views, 0..outer)?;
    }
    Ok(())
}

/// Cuts views between the lines of their last axis, into parts that fit their bindings.
pub(crate) fn split_rows(plan: &Plan<'_>, mut views: Vec<View>) -> Planned<Vec<Vec<View>>> {
    round_rank(&mut views, 1)?;
    let outer = views[0].rank() - 1;
    plan.split(views, 0..outer)
}

/// WGSL has no constant for it.
#[cube]
pub(crate) fn minus_infinity() -> f32 {
    f32::reinterpret(opaque(0xff80_0000u32))
}

impl Access {
    pub(crate) fn lines(self) -> LinesArgs {
        let last = self.view.rank() - 1;
        LinesArgs {
            outer: self.view.strides()[..last].into(),
            stride: self.view.stride(last),
            memory: self,
        }
    }

    pub(crate) fn matrices(self) -> MatricesArgs {
        let rows = self.view.rank() - 2;
        let (row_stride, column_stride) = (self.view.stride(rows), self.view.stride(rows + 1));
        MatricesArgs {
            outer: self.view.strides()[..rows].into(),
            row_stride,
            column_stride,
            memory: self,
        }
    }
}

arguments! {
    /// A view whose last axis stands apart.
    pub(crate) struct Lines from LinesArgs {
        pub memory: Memory,
        pub outer: Strides,
        pub stride: usize,
    }
}

#[cube]
impl Lines {
    /// The position of element `at` of the line with these coordinates.
    pub fn position(&self, line: &Sequence<usize>, at: usize) -> usize {
        let origin = self.outer.position(line);
        if comptime![self.memory.format.vec_size > 1] {
            origin + at
        } else {
            origin + at * self.stride
        }
    }

    pub fn load(&self, line: &Sequence<usize>, at: usize) -> Array<f32> {
        self.memory.load_vector::<f32>(self.position(line, at))
    }
}

arguments! {
    /// A view whose last two axes stand apart.
    pub(crate) struct Matrices from MatricesArgs {
        memory: Memory,
        outer: Strides,
        row_stride: usize,
        column_stride: usize,
    }
}

#[cube]
impl Matrices {
    pub fn at(&self, batch: &Sequence<usize>) -> Matrix {
        Matrix {
            memory: self.memory,
            origin: self.outer.position(batch),
            row_stride: self.row_stride,
            column_stride: self.column_stride,
        }
    }
}

/// One of some [`Matrices`].
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(crate) struct Matrix {
    pub memory: Memory,
    origin: usize,
    row_stride: usize,
    column_stride: usize,
}

#[cube]
impl Matrix {
    pub fn position(&self, row: usize, column: usize) -> usize {
        self.origin + row * self.row_stride + column * self.column_stride
    }

    /// The part from this row on.
    pub fn below(&self, row: usize) -> Matrix {
        Matrix {
            memory: self.memory,
            origin: self.position(row, 0usize),
            row_stride: self.row_stride,
            column_stride: self.column_stride,
        }
    }

    pub fn transposed(&self) -> Matrix {
        Matrix {
            memory: self.memory,
            origin: self.origin,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
        }
    }

    /// The vector from this element on.
    pub fn load(&self, row: usize, column: usize) -> Array<f32> {
        self.memory.load_vector::<f32>(self.position(row, column))
    }
}
