//! A two-pass tree reduction of a program's values.
//!
//! Each lane of a [row's split](crate::rows) accumulates strided vectors in registers, and the
//! lanes then reduce by shuffles and shared memory. If a row has several splits, their partial
//! results go to scratch memory and are reduced in the same way.

use super::formula::{self, check_reduce};
use super::reduction::{Reducer, Reduction, broadcast_rows};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::shader::{Bits, binary, cast, identities, reduce_lanes};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{Program, ReduceOp};

/// Reduces the last `axes` axes of the program's values, or of the one input if there is none.
pub(crate) fn reduce(
    plan: &mut Plan<'_>,
    program: Option<&Program>,
    op: ReduceOp,
    axes: usize,
    inputs: Vec<View>,
    output: &View,
) -> Planned {
    let (reduction, operands, output) = Reduction::arrange(plan, program, axes, inputs, output)?;
    check_reduce(op, output.dtype, plan.target)?;
    reduce_in_passes(plan, &reduction, op, operands, &output)
}

fn reduce_in_passes(
    plan: &mut Plan<'_>,
    reduction: &Reduction,
    op: ReduceOp,
    operands: Vec<View>,
    output: &View,
) -> Planned {
    let (kept, rank) = (reduction.kept, output.rank());
    let stretches = plan.split_long(operands, kept..rank)?;
    let row_splits: Vec<_> = stretches
        .iter()
        .map(|views| reduction.row_split(plan, views))
        .collect();
    let splits: usize = row_splits.iter().map(|split| split.splits).sum();
    let shape = [&output.shape()[..kept], &[splits]].concat();
    let partials = match splits {
        1 => broadcast_rows(output, kept, &shape)?,
        _ => plan.scratch(output.dtype.compute_dtype(), &shape)?,
    };
    let mut done = 0;
    for (mut views, split) in stretches.into_iter().zip(row_splits) {
        views.push(partials.slice(kept, done..done + split.splits)?);
        done += split.splits;
        for part in plan.split(views, 0..kept)? {
            let (reducer, groups) = reduction.reducer(part, split)?;
            let args = ReduceArgs { reducer, op };
            plan.run(
                Pass::new("reduce_rows", reduce_rows::expand, GROUP_SIZE, args),
                groups,
            )?;
        }
    }
    if splits == 1 {
        return Ok(());
    }
    let program = formula::identity(partials.dtype)?;
    let rest = Reduction {
        program,
        kept,
        columns: false,
    };
    reduce_in_passes(
        plan,
        &rest,
        op,
        vec![partials],
        &broadcast_rows(output, kept, &shape)?,
    )
}

arguments! {
    struct Reduce from ReduceArgs {
        reducer: Reducer,
    } comptime {
        op: ReduceOp,
    }
}

/// Reduces `count` values from `first` on, as a tree.
#[cube]
fn reduce_vector(
    values: &Sequence<Bits>,
    #[comptime] first: usize,
    #[comptime] count: usize,
    #[comptime] op: ReduceOp,
    #[comptime] dtype: DType,
) -> Bits {
    let half = count / 2usize;
    if count == 1usize {
        cast(values[first], dtype, dtype.compute_dtype())
    } else {
        let left = reduce_vector(values, first, half, op, dtype);
        let right = reduce_vector(values, first + half, half, op, dtype);
        binary(op.binary(), left, right, dtype.compute_dtype())
    }
}

#[cube]
fn reduce_rows(args: &Reduce) {
    let reducer = &args.reducer;
    let op = comptime![args.op];
    let dtype = reducer.dtype().comptime();
    let wide = dtype.compute_dtype();
    let rows = reducer.rows_per_thread().comptime();
    let per_row = reducer.values_per_row().comptime();
    let cursor = reducer.cursor();

    let mut totals = identities(op, wide, rows);
    for load in 0usize..cursor.loads {
        let values = reducer.load(&cursor, cursor.slice.first + load * cursor.slice.stride);
        #[unroll]
        for row in 0..rows {
            let value = reduce_vector(&values, row, per_row, op, dtype);
            totals[row] = binary(op.binary(), totals[row], value, wide);
        }
    }

    let slice = &cursor.slice;
    let reduced = reduce_lanes(
        totals,
        slice.lanes as u32,
        slice.spacing as u32,
        op,
        wide,
        GROUP_SIZE,
    );
    if cursor.writes {
        #[unroll]
        for row in 0..rows {
            let total = cast(reduced[row], wide, reducer.results.dtype().comptime());
            reducer
                .results
                .set(reducer.result_position(&cursor, row, slice.split), total);
        }
    }
}
