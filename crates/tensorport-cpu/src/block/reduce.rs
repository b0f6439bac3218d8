//! Reducing a block into accumulators.
//!
//! The functions here take *valid operands*: `values` is a written matrix of `size` with dense rows
//! that is no half, and the accumulators are written, apart from it, and of its dtype or of its
//! [`accumulator_dtype`].

use super::{floats, with_constant, with_number};
use crate::matrix::{Matrix, Size};
use crate::memory::Ptr;
use crate::simd::{Level, with_level};
use tensorport_core::op::ReduceOp;
use tensorport_core::{DType, Element};

/// The dtype in which a long reduction stays accurate.
pub fn accumulator_dtype(op: ReduceOp, dtype: DType) -> DType {
    if op == ReduceOp::Sum && dtype.is_float() {
        DType::F64
    } else {
        dtype.compute_dtype()
    }
}

/// Reduces each row into an accumulator of its own.
///
/// # Safety
/// The operands are [valid](self).
pub unsafe fn reduce_rows(level: Level, op: ReduceOp, totals: Ptr, values: Matrix, size: Size) {
    let (rows, cols) = size;
    // SAFETY: there is an accumulator for each row, and each arm names the types of both dtypes:
    // only sums of f32 have wider accumulators.
    unsafe {
        macro_rules! each_row {
            (|$simd:ident, $total:ident: $Total:ty, $row:ident| $body:expr) => {
                with_level!(level, $simd => for row in 0..rows {
                    let $total = *totals.cast::<$Total>().add(row);
                    let $row = row_of(values, row, cols);
                    *totals.cast::<$Total>().add(row) = $body;
                })
            };
        }
        match (op, values.dtype()) {
            _ if totals.dtype != values.dtype() => {
                each_row!(|simd, total: f64, row| total + floats::sum(simd, row));
            }
            (ReduceOp::Max, DType::F32) => {
                each_row!(|simd, total: f32, row| floats::extreme::<_, true>(simd, row, total));
            }
            (ReduceOp::Min, DType::F32) => {
                each_row!(|simd, total: f32, row| floats::extreme::<_, false>(simd, row, total));
            }
            (_, dtype) => {
                with_number!(level, dtype, T => rows_as::<T>(op, totals.cast(), values, size))
            }
        }
    }
}

#[inline(always)]
unsafe fn rows_as<T: Element>(op: ReduceOp, totals: *mut T, values: Matrix, (rows, cols): Size) {
    // SAFETY: `row` is below `rows`, so it has `cols` values and an accumulator.
    unsafe {
        with_constant!(op, ReduceOp::{Sum, Product, Max, Min}, OP => for row in 0..rows {
            let values = row_of::<T>(values, row, cols);
            *totals.add(row) = reduce_row(*totals.add(row), values, |a, b| a.binary(OP.binary(), b));
        });
    }
}

#[inline(always)]
fn reduce_row<T: Element>(mut total: T, mut values: &[T], combine: impl Fn(T, T) -> T) -> T {
    const LANES: usize = 32;
    // The compiler vectorises a reduction of integers by itself, but may not reorder one of floats.
    if const { T::DTYPE.is_float() }
        && let ([first, chunks @ ..], rest) = values.as_chunks::<LANES>()
    {
        let mut lanes = *first;
        for chunk in chunks {
            for (lane, &value) in lanes.iter_mut().zip(chunk) {
                *lane = combine(*lane, value);
            }
        }
        for half in [16, 8, 4, 2, 1] {
            for at in 0..half {
                lanes[at] = combine(lanes[at], lanes[at + half]);
            }
        }
        total = combine(total, lanes[0]);
        values = rest;
    }
    for &value in values {
        total = combine(total, value);
    }
    total
}

/// Reduces each column into an accumulator of its own.
///
/// # Safety
/// The operands are [valid](self).
pub unsafe fn reduce_columns(level: Level, op: ReduceOp, totals: Ptr, values: Matrix, size: Size) {
    // SAFETY: there is an accumulator for each column, and each branch names the types of both
    // dtypes: only sums of f32 have wider accumulators.
    unsafe {
        if totals.dtype == values.dtype() {
            with_number!(level, values.dtype(), T => {
                with_constant!(op, ReduceOp::{Sum, Product, Max, Min}, OP => {
                    let combine = |a: T, b: T| a.binary(OP.binary(), b);
                    columns_as(totals, values, size, combine, combine)
                })
            });
        } else {
            with_level!(level, _simd => {
                columns_as(totals, values, size, |a: f32, b| a + b, |a: f64, b| a + f64::from(b))
            });
        }
    }
}

/// Four rows are merged before they meet the accumulators, which are then read and written less.
#[inline(always)]
unsafe fn columns_as<A: Copy, T: Copy>(
    totals: Ptr,
    values: Matrix,
    (rows, cols): Size,
    merge: impl Fn(T, T) -> T,
    absorb: impl Fn(A, T) -> A,
) {
    // SAFETY: the `cols` accumulators lie apart from the values, and `row` is called below `rows`.
    let (totals, row) = unsafe {
        (
            std::slice::from_raw_parts_mut(totals.cast::<A>(), cols),
            |row| row_of(values, row, cols),
        )
    };
    for first in 0..rows / 4 {
        absorb_four(
            totals,
            [0, 1, 2, 3].map(|at| row(4 * first + at)),
            &merge,
            &absorb,
        );
    }
    for rest in rows - rows % 4..rows {
        for (total, &value) in totals.iter_mut().zip(row(rest)) {
            *total = absorb(*total, value);
        }
    }
}

#[inline(always)]
fn absorb_four<A: Copy, T: Copy>(
    totals: &mut [A],
    [a, b, c, d]: [&[T]; 4],
    merge: impl Fn(T, T) -> T,
    absorb: impl Fn(A, T) -> A,
) {
    for (at, total) in totals.iter_mut().enumerate() {
        *total = absorb(*total, merge(merge(a[at], b[at]), merge(c[at], d[at])));
    }
}

#[inline(always)]
unsafe fn row_of<'a, T>(values: Matrix, row: usize, cols: usize) -> &'a [T] {
    // SAFETY: rows are dense and written, so `cols` elements follow the start of this one.
    unsafe { std::slice::from_raw_parts(values.typed_row(row), cols) }
}
