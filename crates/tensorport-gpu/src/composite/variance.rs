//! Variance. A team finds its piece's mean, and then the deviations while the piece is still cached.
//! A second pass merges the pieces of a long row.

use super::operand::{Lines, LinesExpand, round_rank};
use super::rows::sum_each;
use super::statistics::{Chunks, ChunksExpand};
use crate::compile::{Arguments, Shader};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, decline};
use crate::primitive::teams::{Division, Folding, Seat, Work, WorkExpand, spread};
use crate::shader::{Memory, apply, binary, cast, word};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, Program, UnaryOp};

pub(super) fn variance(plan: &mut Plan<'_>, axes: usize, root: bool) -> Planned {
    let (folding, operands, output) =
        Folding::arrange(plan, None, axes, plan.inputs(), &plan.output(0))?;
    let kept = folding.kept;
    let Ok([mut views]) = <[_; 1]>::try_from(plan.split_long(operands, kept..output.rank())?)
    else {
        return decline("a row is longer than one binding");
    };
    let division = folding.divide(plan, &views);
    views.push(spread(&output, kept, &[&output.shape()[..kept], &[1]].concat())?);
    plan.split(views, 0..kept)?
        .into_iter()
        .try_for_each(|views| variance_part(plan, &folding, views, division, root))
}

/// `views` are the input and the output.
fn variance_part(
    plan: &mut Plan<'_>,
    folding: &Folding,
    views: Vec<View>,
    division: Division,
    root: bool,
) -> Planned {
    let shader = |abreast, root| PieceShader { program: folding.program.clone(), abreast, root };
    if division.pieces == 1 {
        let (mut pass, groups) =
            folding.pass(views, division, |abreast| shader(abreast, Some(root)))?;
        pass.scalar(0);
        return plan.run(pass, groups);
    }
    let (x, output) = (&views[0], &views[1]);
    let (rows, folded) = x.shape().split_at(folding.kept);
    let parts = plan.scratch(DType::F32, &[rows, &[2 * division.pieces]].concat())?;
    let (pass, groups) =
        folding.pass(vec![x.clone(), parts.clone()], division, |abreast| shader(abreast, None))?;
    plan.run(pass, groups)?;

    let mut views = [parts, output.clone()];
    round_rank(&mut views, 1)?;
    let mut merge = Pass::new(MergeShader { root }, GROUP_SIZE);
    let groups = merge.read_chunks(&views[0], division.piece, folded.iter().product());
    merge.write_lines(&views[1], 1).scalar(0);
    plan.run(merge, groups)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PieceShader {
    program: Program,
    abreast: usize,
    /// Set if a piece is a whole row, whose result is final.
    root: Option<bool>,
}

impl Shader for PieceShader {
    fn name(&self) -> &'static str {
        "measure_pieces"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let work = WorkExpand::take(scope, arguments, &self.program, self.abreast);
        let divisor = if self.root.is_some() { arguments.scalar().low } else { 0u32.into() };
        measure_pieces::expand(scope, &work, divisor, self.abreast, self.root);
    }
}

#[cube]
fn load_floats(work: &Work, seat: &Seat, at: usize) -> Sequence<f32> {
    let mut floats = Sequence::<f32>::new();
    for value in work.load(seat, at) {
        floats.push(f32::reinterpret(cast(value, work.dtype().comptime(), DType::F32).low));
    }
    floats
}

/// For each of a team's rows, the sum over its piece of `x - first - center`, or of its square.
///
/// Taking values relative to the row's `first` keeps a large mean from hiding a small variance.
#[cube]
fn sum_deviations(
    work: &Work,
    seat: &Seat,
    first: &Sequence<f32>,
    centers: &Array<f32>,
    #[comptime] abreast: usize,
    #[comptime] squared: bool,
) -> Array<f32> {
    let along = work.along().comptime();
    let mut sums = zeros(abreast);
    for turn in 0usize..seat.turns {
        let values = load_floats(work, seat, seat.first + turn * seat.stride);
        #[unroll]
        for row in 0..abreast {
            let mut sum = 0f32;
            #[unroll]
            for lane in 0..along {
                let deviation = values[row + lane] - first[row] - centers[row];
                sum += if squared { deviation * deviation } else { deviation };
            }
            sums[row] += sum;
        }
    }
    sum_each(&mut sums, seat.team as usize, seat.spacing as usize, abreast);
    sums
}

#[cube]
fn zeros(#[comptime] count: usize) -> Array<f32> {
    let mut zeros = Array::<f32>::new(count);
    #[unroll]
    for at in 0..count {
        zeros[at] = 0f32;
    }
    zeros
}

#[cube]
fn measure_pieces(
    work: &Work,
    divisor: u32,
    #[comptime] abreast: usize,
    #[comptime] root: Option<bool>,
) {
    let seat = work.seat();
    let first = load_floats(work, &seat, 0usize);
    let mut centers = sum_deviations(work, &seat, &first, &zeros(abreast), abreast, false);
    #[unroll]
    for row in 0..abreast {
        centers[row] /= f32::cast_from(max(seat.count, 1usize));
    }
    let spreads = sum_deviations(work, &seat, &first, &centers, abreast, true);
    if seat.writes {
        #[unroll]
        for row in 0..abreast {
            if comptime![root.is_some()] {
                let position = work.result_position(&seat, row, 0usize);
                finish(
                    &work.results,
                    position,
                    spreads[row],
                    divisor,
                    comptime![root == Some(true)],
                );
            } else {
                let position = work.result_position(&seat, row, 2usize * seat.piece);
                work.results.store::<f32>(position, centers[row]);
                work.results.store::<f32>(position + 1usize, spreads[row]);
            }
        }
    }
}

/// `divisor` is the bits of an f32, which may be 0.
#[cube]
fn finish(output: &Memory, position: usize, spread: f32, divisor: u32, #[comptime] root: bool) {
    let quotient = binary(BinaryOp::Div, word(u32::reinterpret(spread)), word(divisor), DType::F32);
    let variance = f32::reinterpret(quotient.low);
    output.store::<f32>(
        position,
        if root { apply::<f32>(UnaryOp::Sqrt, variance) } else { variance },
    );
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MergeShader {
    root: bool,
}

impl Shader for MergeShader {
    fn name(&self) -> &'static str {
        "merge_variances"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let (chunks, output) = (ChunksExpand::take(arguments), LinesExpand::take(arguments));
        merge_variances::expand(scope, &chunks, &output, arguments.scalar().low, self.root);
    }
}

#[cube]
fn merge_variances(chunks: &Chunks, output: &Lines, divisor: u32, #[comptime] root: bool) {
    let share = chunks.rows.share();
    let statistics = chunks.merge(&share, false);
    if share.writes && share.member == 0usize {
        let position = output.position(&share.row, 0usize);
        finish(&output.memory, position, statistics.spread, divisor, root);
    }
}
