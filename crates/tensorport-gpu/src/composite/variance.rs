//! Variance, by the two-pass formula.
//!
//! The lanes of a [row's split](crate::rows) reduce its mean, and then the squared deviations while
//! the split is still in the cache. A second kernel merges the splits of a long row.

use super::statistics::{Partials, PartialsArgs};
use crate::operand::{Lines, round_rank};
use crate::plan::{GROUP_SIZE, LaunchScalar, Pass, Plan, Planned, View, arguments, decline};
use crate::primitive::reduction::{Cursor, Reducer, Reduction, broadcast_rows};
use crate::rows::{RowSplit, reduce_sums};
use crate::shader::{Bits, Memory, apply, binary, cast, word};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, UnaryOp};

pub(super) fn variance(plan: &mut Plan<'_>, axes: usize, root: bool) -> Planned {
    let (reduction, operands, output) =
        Reduction::arrange(plan, None, axes, plan.inputs(), &plan.output(0))?;
    let kept = reduction.kept;
    let Ok([mut views]) = <[_; 1]>::try_from(plan.split_long(operands, kept..output.rank())?)
    else {
        return decline("a row is longer than one binding");
    };
    let split = reduction.row_split(plan, &views);
    views.push(broadcast_rows(
        &output,
        kept,
        &[&output.shape()[..kept], &[1]].concat(),
    )?);
    plan.split(views, 0..kept)?
        .into_iter()
        .try_for_each(|views| variance_part(plan, &reduction, views, split, root))
}

/// `views` are the input and the output.
fn variance_part(
    plan: &mut Plan<'_>,
    reduction: &Reduction,
    views: Vec<View>,
    split: RowSplit,
    root: bool,
) -> Planned {
    let measure = |plan: &mut Plan<'_>, views, divisor: Option<LaunchScalar>| {
        let (reducer, groups) = reduction.reducer(views, split)?;
        let args = VarianceArgs {
            reducer,
            divisor,
            root: root && divisor.is_some(),
        };
        plan.run(
            Pass::new("variance_rows", variance_rows::expand, GROUP_SIZE, args),
            groups,
        )
    };
    if split.splits == 1 {
        return measure(plan, views, Some(LaunchScalar(0)));
    }
    let (x, output) = (&views[0], &views[1]);
    let (outer, inner) = x.shape().split_at(reduction.kept);
    let partials = plan.scratch(DType::F32, &[outer, &[2 * split.splits]].concat())?;
    measure(plan, vec![x.clone(), partials.clone()], None)?;

    let mut views = [partials, output.clone()];
    round_rank(&mut views, 1)?;
    let (partials, groups) = PartialsArgs::new(&views[0], split.split_len, inner.iter().product());
    let args = MergeArgs {
        partials,
        output: views[1].write(1).lines(),
        divisor: LaunchScalar(0),
        root,
    };
    plan.run(
        Pass::new("merge_variances", merge_variances::expand, GROUP_SIZE, args),
        groups,
    )
}

arguments! {
    struct Variance from VarianceArgs {
        reducer: Reducer,
        /// An f32. It is present if a split is a whole row, whose result is final.
        divisor: ComptimeOption<Bits>,
    } comptime {
        root: bool,
    }
}

#[cube]
fn load_floats(reducer: &Reducer, cursor: &Cursor, at: usize) -> Sequence<f32> {
    let mut floats = Sequence::<f32>::new();
    for value in reducer.load(cursor, at) {
        floats.push(f32::reinterpret(
            cast(value, reducer.dtype().comptime(), DType::F32).low,
        ));
    }
    floats
}

/// For each of a thread's rows, the sum over its split of `x - first - center`, or of its square.
///
/// Taking values relative to the row's `first` keeps a large mean from hiding a small variance.
#[cube]
fn sum_deviations(
    reducer: &Reducer,
    cursor: &Cursor,
    first: &Sequence<f32>,
    centers: &Array<f32>,
    #[comptime] rows: usize,
    #[comptime] squared: bool,
) -> Array<f32> {
    let per_row = reducer.values_per_row().comptime();
    let mut sums = Array::<f32>::new(rows);
    for load in 0usize..cursor.loads {
        let values = load_floats(
            reducer,
            cursor,
            cursor.slice.first + load * cursor.slice.stride,
        );
        #[unroll]
        for row in 0..rows {
            let mut sum = 0f32;
            #[unroll]
            for i in 0..per_row {
                let deviation = values[row + i] - first[row] - centers[row];
                sum += if squared {
                    deviation * deviation
                } else {
                    deviation
                };
            }
            sums[row] += sum;
        }
    }
    reduce_sums(&mut sums, cursor.slice.lanes, cursor.slice.spacing, rows);
    sums
}

#[cube]
fn variance_rows(args: &Variance) {
    let reducer = &args.reducer;
    let rows = reducer.rows_per_thread().comptime();
    let cursor = reducer.cursor();
    let first = load_floats(reducer, &cursor, 0usize);
    let mut centers = sum_deviations(
        reducer,
        &cursor,
        &first,
        &Array::<f32>::new(rows),
        rows,
        false,
    );
    #[unroll]
    for row in 0..rows {
        centers[row] /= f32::cast_from(cursor.slice.end - cursor.slice.start);
    }
    let spreads = sum_deviations(reducer, &cursor, &first, &centers, rows, true);
    if cursor.writes {
        #[unroll]
        for row in 0..rows {
            #[comptime]
            match &args.divisor {
                ComptimeOption::Some(divisor) => {
                    let position = reducer.result_position(&cursor, row, 0usize);
                    finish(
                        &reducer.results,
                        position,
                        spreads[row],
                        divisor.low,
                        comptime![args.root],
                    );
                }
                ComptimeOption::None => {
                    let position =
                        reducer.result_position(&cursor, row, 2usize * cursor.slice.split);
                    reducer.results.store::<f32>(position, centers[row]);
                    reducer
                        .results
                        .store::<f32>(position + 1usize, spreads[row]);
                }
            }
        }
    }
}

/// `divisor` is the bits of an f32, which may be 0.
#[cube]
fn finish(output: &Memory, position: usize, spread: f32, divisor: u32, #[comptime] root: bool) {
    let quotient = binary(
        BinaryOp::Div,
        word(u32::reinterpret(spread)),
        word(divisor),
        DType::F32,
    );
    let variance = f32::reinterpret(quotient.low);
    output.store::<f32>(
        position,
        if root {
            apply::<f32>(UnaryOp::Sqrt, variance)
        } else {
            variance
        },
    );
}

arguments! {
    struct Merge from MergeArgs {
        partials: Partials,
        output: Lines,
        divisor: Bits,
    } comptime {
        root: bool,
    }
}

#[cube]
fn merge_variances(args: &Merge) {
    let slice = args.partials.rows.slice(1usize);
    let statistics = args.partials.merge(&slice, false);
    if slice.is_live && slice.lane == 0usize {
        let position = args.output.position(&slice.row, 0usize);
        finish(
            &args.output.memory,
            position,
            statistics.spread,
            args.divisor.low,
            comptime![args.root],
        );
    }
}
