//! Reductions of a program's values.

use super::formula::{self, check_fold};
use super::teams::{Folding, Work, WorkExpand, spread};
use crate::compile::{Arguments, Shader};
use crate::plan::{GROUP_SIZE, Plan, Planned, View};
use crate::shader::{Bits, binary, cast, constant, fold_team};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{Program, ReduceOp};

/// Folds the last `axes` axes of the program's values, or of the one input if there is none.
pub(crate) fn reduce(
    plan: &mut Plan<'_>,
    program: Option<&Program>,
    op: ReduceOp,
    axes: usize,
    inputs: Vec<View>,
    output: &View,
) -> Planned {
    let (folding, operands, output) = Folding::arrange(plan, program, axes, inputs, output)?;
    check_fold(op, output.dtype, plan.target)?;
    fold(plan, &folding, op, operands, &output)
}

fn fold(
    plan: &mut Plan<'_>,
    folding: &Folding,
    op: ReduceOp,
    operands: Vec<View>,
    output: &View,
) -> Planned {
    let (kept, rank) = (folding.kept, output.rank());
    let stretches = plan.split_long(operands, kept..rank)?;
    let divisions: Vec<_> = stretches.iter().map(|views| folding.divide(plan, views)).collect();
    let pieces: usize = divisions.iter().map(|division| division.pieces).sum();
    let shape = [&output.shape()[..kept], &[pieces]].concat();
    let partials = match pieces {
        1 => spread(output, kept, &shape)?,
        _ => plan.scratch(output.dtype.compute_dtype(), &shape)?,
    };
    let mut done = 0;
    for (mut views, division) in stretches.into_iter().zip(divisions) {
        views.push(partials.slice(kept, done..done + division.pieces)?);
        done += division.pieces;
        for part in plan.split(views, 0..kept)? {
            let shader = |abreast| ReduceShader { program: folding.program.clone(), op, abreast };
            let (pass, groups) = folding.pass(part, division, shader)?;
            plan.run(pass, groups)?;
        }
    }
    if pieces == 1 {
        return Ok(());
    }
    let program = formula::identity(partials.dtype)?;
    let rest = Folding { program, kept, columns: false };
    fold(plan, &rest, op, vec![partials], &spread(output, kept, &shape)?)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ReduceShader {
    program: Program,
    op: ReduceOp,
    abreast: usize,
}

impl Shader for ReduceShader {
    fn name(&self) -> &'static str {
        "reduce_rows"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let work = WorkExpand::take(scope, arguments, &self.program, self.abreast);
        reduce_rows::expand(scope, &work, self.op, self.abreast);
    }
}

/// Folds `count` values from `first` on, as a tree.
#[cube]
fn fold_lanes(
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
        let left = fold_lanes(values, first, half, op, dtype);
        let right = fold_lanes(values, first + half, half, op, dtype);
        binary(op.binary(), left, right, dtype.compute_dtype())
    }
}

#[cube]
fn reduce_rows(work: &Work, #[comptime] op: ReduceOp, #[comptime] abreast: usize) {
    let dtype = work.dtype().comptime();
    let wide = dtype.compute_dtype();
    let along = work.along().comptime();
    let seat = work.seat();

    let mut identities = Sequence::<Bits>::new();
    #[unroll]
    for _row in 0..abreast {
        let identity = constant(op.identity(wide));
        identities.push(Bits { low: crate::shader::opaque(identity.low), high: identity.high });
    }
    let mut totals = identities;
    for turn in 0usize..seat.turns {
        let values = work.load(&seat, seat.first + turn * seat.stride);
        #[unroll]
        for lane in 0..abreast {
            let value = fold_lanes(&values, lane, along, op, dtype);
            totals[lane] = binary(op.binary(), totals[lane], value, wide);
        }
    }

    let folded = fold_team(totals, seat.team, seat.spacing, op, wide, GROUP_SIZE);
    if seat.writes {
        #[unroll]
        for lane in 0..abreast {
            let total = cast(folded[lane], wide, work.results.dtype().comptime());
            work.results.set(work.result_position(&seat, lane, seat.piece), total);
        }
    }
}
