//! Strided matrices of any dtype.

use crate::memory::Ptr;
use tensorport_core::DType;

/// Rows and columns.
pub type Size = (usize, usize);

/// Where a matrix's elements lie. Its size travels beside it.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: Ptr,
    pub row_stride: isize,
    pub col_stride: isize,
}

impl Ptr {
    #[inline(always)]
    pub fn strided(self, row_stride: isize, col_stride: isize) -> Matrix {
        Matrix {
            start: self,
            row_stride,
            col_stride,
        }
    }

    /// A row-major matrix whose rows are `pitch` elements apart.
    #[inline(always)]
    pub fn pitched(self, pitch: usize) -> Matrix {
        self.strided(pitch as isize, 1)
    }
}

impl Matrix {
    #[inline(always)]
    pub fn dtype(self) -> DType {
        self.start.dtype
    }

    /// The part that starts at this row and column.
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> Self {
        let offset = row as isize * self.row_stride + col as isize * self.col_stride;
        Self {
            start: self.start.offset(offset),
            ..self
        }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> Ptr {
        self.at(row, 0).start
    }

    /// [`row`](Self::row), for loops that know the type and so need not look up its width.
    #[inline(always)]
    pub fn typed_row<T>(self, row: usize) -> *mut T {
        self.start
            .cast::<T>()
            .wrapping_offset(row as isize * self.row_stride)
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        self.start.strided(self.col_stride, self.row_stride)
    }

    /// Whether each row's elements lie side by side.
    #[inline(always)]
    pub fn has_dense_rows(self, cols: usize) -> bool {
        self.col_stride == 1 || cols == 1
    }

    /// Whether all elements lie side by side, in row-major order.
    #[inline(always)]
    pub fn is_dense(self, (rows, cols): Size) -> bool {
        self.has_dense_rows(cols) && (self.row_stride == cols as isize || rows == 1)
    }
}
