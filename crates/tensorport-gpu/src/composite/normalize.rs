//! Softmax, layer norm and RMS norm.
//!
//! A team holds its row in registers, and so reads it once. A row too long for one group takes three
//! passes: its chunks are measured, their statistics merged, and the result applied.

use super::operand::{Lines, LinesExpand, broadcast, optional, round_rank};
use super::operand::{size_from_end, widest_lanes};
use super::rows::{Cut, Rows, RowsExpand, Share, fold_floats};
use super::statistics::{Chunks, ChunksExpand, Statistics, load_statistics, term};
use crate::compile::{Arguments, Shader};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View};
use crate::shader::{apply, prefetch};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{ReduceOp, UnaryOp};

/// The elements that a thread holds, or twice as many when a row needs it.
const HELD: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Softmax { log: bool },
    Norm { centered: bool, weight: bool, bias: bool },
}

impl Form {
    fn is_softmax(self) -> bool {
        matches!(self, Self::Softmax { .. })
    }

    fn is_centered(self) -> bool {
        matches!(self, Self::Norm { centered: true, .. })
    }
}

pub(super) fn normalize(plan: &mut Plan<'_>, form: Form) -> Planned {
    let output = plan.output(0);
    let inputs = plan.inputs().into_iter().map(|input| broadcast(&input, output.shape()));
    let mut views = inputs.chain([Ok(output.clone())]).collect::<Planned<Vec<_>>>()?;
    round_rank(&mut views, 1)?;
    let outer = views[0].rank() - 1;
    plan.split(views, 0..outer)?.iter().try_for_each(|views| normalize_part(plan, form, views))
}

/// `views` are the input, any weight and bias, and the output.
fn normalize_part(plan: &mut Plan<'_>, form: Form, views: &[View]) -> Planned {
    let (x, output) = (&views[0], &views[views.len() - 1]);
    let lanes = widest_lanes(views);
    let held = if size_from_end(x, 1) <= HELD * GROUP_SIZE { HELD } else { 2 * HELD };
    let cut = Cut::new(x, held);
    let start = |stage| {
        let mut pass = Pass::new(RowShader { form, held, stage }, GROUP_SIZE);
        let groups = cut.bind(&mut pass);
        pass.read_lines(x, lanes);
        (pass, groups)
    };

    let (mut last, groups) = start(if cut.chunks() == 1 { Stage::Whole } else { Stage::Apply });
    if cut.chunks() > 1 {
        let mut shape = cut.shape_of_chunks();
        shape[x.rank() - 1] *= 2;
        let parts = plan.scratch(DType::F32, &shape)?;
        shape[x.rank() - 1] = 2;
        let totals = plan.scratch(DType::F32, &shape)?;

        let (mut measure, _) = start(Stage::Measure);
        measure.write_lines(&parts, 2);
        plan.run(measure, groups)?;

        let mut merge = Pass::new(MergeShader { softmax: form.is_softmax() }, GROUP_SIZE);
        let rows = merge.read_chunks(&parts, cut.chunk, size_from_end(x, 1));
        merge.write_lines(&totals, 2);
        plan.run(merge, rows)?;
        last.read_lines(&totals, 2);
    }
    for parameter in &views[1..views.len() - 1] {
        last.read_lines(parameter, lanes);
    }
    if !form.is_softmax() {
        last.scalar(0);
    }
    last.write_lines(output, lanes);
    plan.run(last, groups)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Whole,
    Measure,
    Apply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RowShader {
    form: Form,
    held: usize,
    stage: Stage,
}

impl Shader for RowShader {
    fn name(&self) -> &'static str {
        if self.form.is_softmax() { "softmax_rows" } else { "norm_rows" }
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let (rows, x) = (RowsExpand::take(arguments), LinesExpand::take(arguments));
        if self.stage == Stage::Measure {
            return measure_chunks::expand(scope, &rows, &x, &LinesExpand::take(arguments), *self);
        }
        let mut lines = |present| optional::<Lines>(present, || LinesExpand::take(arguments));
        let result = OutcomeExpand {
            totals: lines(self.stage == Stage::Apply),
            weight: lines(matches!(self.form, Form::Norm { weight: true, .. })),
            bias: lines(matches!(self.form, Form::Norm { bias: true, .. })),
            epsilon: if self.form.is_softmax() { 0u32.into() } else { arguments.scalar().low },
            output: LinesExpand::take(arguments),
        };
        normalize_rows::expand(scope, &rows, &x, &result, *self);
    }
}

/// All that is needed to write the result.
#[derive(CubeType)]
struct Outcome {
    totals: ComptimeOption<Lines>,
    weight: ComptimeOption<Lines>,
    bias: ComptimeOption<Lines>,
    /// The bits of an f32.
    epsilon: u32,
    output: Lines,
}

/// Where this thread's run with that number starts. It may be beyond the chunk's end.
#[cube]
fn run_start(share: &Share, #[comptime] run: usize, #[comptime] lanes: usize) -> usize {
    share.start + (share.team * run + share.member) * lanes
}

/// This thread's elements. Runs beyond the end repeat the last, so that no load waits on a branch.
///
/// Layer norm takes them relative to the row's first, which keeps a large mean from hiding a small
/// variance.
#[cube]
fn hold(x: &Lines, share: &Share, #[comptime] shader: RowShader) -> Array<f32> {
    let lanes = x.memory.lanes().comptime();
    let mut held = Array::<f32>::new(shader.held);
    let mut shift = 0f32;
    if shader.form.is_centered() {
        let first = x.load(&share.row, 0usize);
        shift = first[0usize];
    }
    #[unroll]
    for run in 0..shader.held / lanes {
        let values = x.load(&share.row, min(run_start(share, run, lanes), share.end - lanes));
        #[unroll]
        for lane in 0..lanes {
            held[run * lanes + lane] = values[lane] - shift;
        }
    }
    held
}

/// The team's sum of `terms`, without the repeated ones.
#[cube]
fn total(terms: &Array<f32>, share: &Share, #[comptime] lanes: usize) -> f32 {
    let count = terms.len().comptime();
    let mut sum = 0f32;
    #[unroll]
    for run in 0..count / lanes {
        let mut part = 0f32;
        #[unroll]
        for lane in 0..lanes {
            part += terms[run * lanes + lane];
        }
        sum += select(run_start(share, run, lanes) < share.end, part, 0f32);
    }
    fold_floats(sum, share.team, ReduceOp::Sum)
}

#[cube]
fn measure(
    held: &Array<f32>,
    share: &Share,
    #[comptime] lanes: usize,
    #[comptime] shader: RowShader,
) -> Statistics {
    let mut center = 0f32;
    if shader.form.is_softmax() {
        // A finite floor lets a chunk that is all -∞ add nothing to its row.
        center = f32::MIN;
        #[unroll]
        for at in 0..shader.held {
            center = max(center, held[at]);
        }
        center = fold_floats(center, share.team, ReduceOp::Max);
    } else if shader.form.is_centered() {
        center = total(held, share, lanes) / f32::cast_from(share.end - share.start);
    }
    let mut terms = Array::<f32>::new(shader.held);
    #[unroll]
    for at in 0..shader.held {
        terms[at] = term(held[at], center, shader.form.is_softmax());
    }
    Statistics { center, spread: total(&terms, share, lanes) }
}

#[cube]
fn store_statistics(lines: &Lines, share: &Share, statistics: Statistics) {
    if share.writes && share.member == 0usize {
        let mut pair = Array::<f32>::new(2usize);
        pair[0usize] = statistics.center;
        pair[1usize] = statistics.spread;
        lines.memory.store_lanes::<f32>(lines.position(&share.row, share.chunk * 2usize), &pair);
    }
}

#[cube]
fn measure_chunks(rows: &Rows, x: &Lines, parts: &Lines, #[comptime] shader: RowShader) {
    let share = rows.share();
    let held = hold(x, &share, shader);
    store_statistics(parts, &share, measure(&held, &share, x.memory.lanes().comptime(), shader));
}

#[cube]
fn normalize_rows(rows: &Rows, x: &Lines, outcome: &Outcome, #[comptime] shader: RowShader) {
    let lanes = x.memory.lanes().comptime();
    let log = comptime![shader.form == Form::Softmax { log: true }];
    let share = rows.share();
    // The weight is read last, and would otherwise add a wait of its own.
    #[comptime]
    if let ComptimeOption::Some(weight) = &outcome.weight {
        let at = min(share.start + share.member * shader.held, share.end - 1usize);
        if CUBE_POS == 0usize {
            prefetch(&weight.memory, weight.position(&share.row, at));
        }
    }
    let held = hold(x, &share, shader);
    #[comptime]
    let statistics = match &outcome.totals {
        ComptimeOption::Some(totals) => load_statistics(totals, &share.row, 0usize),
        ComptimeOption::None => measure(&held, &share, lanes, shader),
    };
    let factor = if log {
        apply::<f32>(UnaryOp::Log, statistics.spread)
    } else if shader.form.is_softmax() {
        1f32 / statistics.spread
    } else {
        let variance = statistics.spread / f32::cast_from(rows.length);
        (variance + f32::reinterpret(outcome.epsilon)).inverse_sqrt()
    };

    #[unroll]
    for run in 0..shader.held / lanes {
        let at = run_start(&share, run, lanes);
        if share.writes && at < share.end {
            let mut values = Array::<f32>::new(lanes);
            #[unroll]
            for lane in 0..lanes {
                let value = held[run * lanes + lane];
                values[lane] = if log {
                    value - statistics.center - factor
                } else if shader.form.is_softmax() {
                    term(value, statistics.center, true) * factor
                } else {
                    (value - statistics.center) * factor
                };
            }
            outcome.finish(&share.row, at, &mut values);
        }
    }
}

#[cube]
impl Outcome {
    fn finish(&self, row: &Sequence<usize>, at: usize, values: &mut Array<f32>) {
        let lanes = self.output.memory.lanes().comptime();
        #[comptime]
        if let ComptimeOption::Some(weight) = &self.weight {
            let factors = weight.load(row, at);
            #[unroll]
            for lane in 0..lanes {
                values[lane] *= factors[lane];
            }
        }
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            let terms = bias.load(row, at);
            #[unroll]
            for lane in 0..lanes {
                values[lane] += terms[lane];
            }
        }
        self.output.memory.store_lanes::<f32>(self.output.position(row, at), &*values);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MergeShader {
    softmax: bool,
}

impl Shader for MergeShader {
    fn name(&self) -> &'static str {
        "merge_statistics"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let (chunks, totals) = (ChunksExpand::take(arguments), LinesExpand::take(arguments));
        merge_statistics::expand(scope, &chunks, &totals, self.softmax);
    }
}

#[cube]
fn merge_statistics(chunks: &Chunks, totals: &Lines, #[comptime] softmax: bool) {
    let share = chunks.rows.share();
    store_statistics(totals, &share, chunks.merge(&share, softmax));
}
