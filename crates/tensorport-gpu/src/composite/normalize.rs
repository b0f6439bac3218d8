//! Softmax, layer norm and RMS norm, each fused into one kernel.
//!
//! Memory-bound: the lanes of a [row](crate::rows) hold it in registers, 16 or 32 elements each,
//! and so read it once. They reduce its statistics by shuffles and shared memory. A row too long
//! for one group takes three passes: its splits are measured, their statistics merged, and those
//! applied.

use super::statistics::{Partials, PartialsArgs, Statistics, load_statistics, term};
use crate::operand::{Lines, broadcast, size_from_end, split_rows, widest_vector};
use crate::plan::{GROUP_SIZE, LaunchScalar, Pass, Plan, Planned, View, arguments};
use crate::rows::{RowSlice, RowSplit, Rows, reduce_f32};
use crate::shader::{Bits, apply, prefetch};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{ReduceOp, UnaryOp};

/// The elements that a thread holds, or twice as many when a row needs it.
const PER_LANE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Softmax {
        log: bool,
    },
    Norm {
        centered: bool,
        weight: bool,
        bias: bool,
    },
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
    let inputs = plan
        .inputs()
        .into_iter()
        .map(|input| broadcast(&input, output.shape()));
    let views = inputs.chain([Ok(output.clone())]).collect::<Planned<_>>()?;
    split_rows(plan, views)?
        .iter()
        .try_for_each(|views| normalize_part(plan, form, views))
}

/// `views` are the input, any weight and bias, and the output.
fn normalize_part(plan: &mut Plan<'_>, form: Form, views: &[View]) -> Planned {
    let (x, output) = (&views[0], &views[views.len() - 1]);
    let vec_size = widest_vector(views);
    let row_len = size_from_end(x, 1);
    let per_lane = if row_len <= PER_LANE * GROUP_SIZE {
        PER_LANE
    } else {
        2 * PER_LANE
    };
    let (config, split) = (Config { form, per_lane }, RowSplit::at_most(per_lane, x));
    let read = |view: &View| view.read(vec_size).lines();

    let mut totals = None;
    if split.splits > 1 {
        let partials = plan.scratch(DType::F32, &split.partials_shape(x, 2))?;
        let merged = plan.scratch(DType::F32, &[&x.shape()[..x.rank() - 1], &[2]].concat())?;

        let (rows, groups) = split.last_axis(x);
        let args = MeasureArgs {
            rows,
            x: read(x),
            partials: partials.write(2).lines(),
            config,
        };
        plan.run(
            Pass::new("measure_splits", measure_splits::expand, GROUP_SIZE, args),
            groups,
        )?;

        let (partials, groups) = PartialsArgs::new(&partials, split.split_len, row_len);
        let args = MergeArgs {
            partials,
            totals: merged.write(2).lines(),
            softmax: form.is_softmax(),
        };
        plan.run(
            Pass::new(
                "merge_statistics",
                merge_statistics::expand,
                GROUP_SIZE,
                args,
            ),
            groups,
        )?;
        totals = Some(merged.read(2).lines());
    }
    let (rows, groups) = split.last_axis(x);
    let args = NormalizeArgs {
        rows,
        x: read(x),
        totals,
        weight: matches!(form, Form::Norm { weight: true, .. }).then(|| read(&views[1])),
        bias: matches!(form, Form::Norm { bias: true, .. }).then(|| read(&views[views.len() - 2])),
        epsilon: (!form.is_softmax()).then_some(LaunchScalar(0)),
        output: output.write(vec_size).lines(),
        config,
    };
    let name = if form.is_softmax() {
        "softmax_rows"
    } else {
        "norm_rows"
    };
    plan.run(
        Pass::new(name, normalize_rows::expand, GROUP_SIZE, args),
        groups,
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Config {
    form: Form,
    per_lane: usize,
}

arguments! {
    struct Normalize from NormalizeArgs {
        rows: Rows,
        x: Lines,
        /// Each row's statistics, if earlier passes found them.
        totals: ComptimeOption<Lines>,
        weight: ComptimeOption<Lines>,
        bias: ComptimeOption<Lines>,
        /// An f32, which softmax lacks.
        epsilon: ComptimeOption<Bits>,
        output: Lines,
    } comptime {
        config: Config,
    }
}

/// Where this thread's vector with that number starts. It may be beyond the split's end.
#[cube]
fn vector_start(slice: &RowSlice, #[comptime] vector: usize, #[comptime] vec_size: usize) -> usize {
    slice.start + (slice.lanes * vector + slice.lane) * vec_size
}

/// This thread's elements. Vectors beyond the end repeat the last, so that no load waits on a
/// branch.
///
/// Layer norm takes them relative to the row's first, which keeps a large mean from hiding a small
/// variance.
#[cube]
fn load_slice(x: &Lines, slice: &RowSlice, #[comptime] config: Config) -> Array<f32> {
    let vec_size = x.memory.vec_size().comptime();
    let mut held = Array::<f32>::new(config.per_lane);
    let mut shift = 0f32;
    if config.form.is_centered() {
        let first = x.load(&slice.row, 0usize);
        shift = first[0usize];
    }
    #[unroll]
    for vector in 0..config.per_lane / vec_size {
        let values = x.load(
            &slice.row,
            min(vector_start(slice, vector, vec_size), slice.end - vec_size),
        );
        #[unroll]
        for i in 0..vec_size {
            held[vector * vec_size + i] = values[i] - shift;
        }
    }
    held
}

/// The sum of all lanes' `terms`, without the repeated ones.
#[cube]
fn total(terms: &Array<f32>, slice: &RowSlice, #[comptime] vec_size: usize) -> f32 {
    let count = terms.len().comptime();
    let mut sum = 0f32;
    #[unroll]
    for vector in 0..count / vec_size {
        let mut part = 0f32;
        #[unroll]
        for i in 0..vec_size {
            part += terms[vector * vec_size + i];
        }
        sum += select(
            vector_start(slice, vector, vec_size) < slice.end,
            part,
            0f32,
        );
    }
    reduce_f32(sum, slice.lanes, ReduceOp::Sum)
}

#[cube]
fn measure(
    held: &Array<f32>,
    slice: &RowSlice,
    #[comptime] vec_size: usize,
    #[comptime] config: Config,
) -> Statistics {
    let mut center = 0f32;
    if config.form.is_softmax() {
        // A finite floor lets a split that is all -∞ add nothing to its row.
        center = f32::MIN;
        #[unroll]
        for at in 0..config.per_lane {
            center = max(center, held[at]);
        }
        center = reduce_f32(center, slice.lanes, ReduceOp::Max);
    } else if config.form.is_centered() {
        center = total(held, slice, vec_size) / f32::cast_from(slice.end - slice.start);
    }
    let mut terms = Array::<f32>::new(config.per_lane);
    #[unroll]
    for at in 0..config.per_lane {
        terms[at] = term(held[at], center, config.form.is_softmax());
    }
    Statistics {
        center,
        spread: total(&terms, slice, vec_size),
    }
}

#[cube]
fn store_statistics(lines: &Lines, slice: &RowSlice, statistics: Statistics) {
    if slice.is_live && slice.lane == 0usize {
        let mut pair = Array::<f32>::new(2usize);
        pair[0usize] = statistics.center;
        pair[1usize] = statistics.spread;
        lines
            .memory
            .store_vector::<f32>(lines.position(&slice.row, slice.split * 2usize), &pair);
    }
}

#[cube]
fn normalize_rows(args: &Normalize) {
    let config = comptime![args.config];
    let vec_size = args.x.memory.vec_size().comptime();
    let log = comptime![config.form == Form::Softmax { log: true }];
    let slice = args.rows.slice(vec_size);
    // The weight is read last, and would otherwise add a wait of its own.
    #[comptime]
    if let ComptimeOption::Some(weight) = &args.weight {
        let at = min(
            slice.start + slice.lane * config.per_lane,
            slice.end - 1usize,
        );
        if CUBE_POS == 0usize {
            prefetch(&weight.memory, weight.position(&slice.row, at));
        }
    }
    let held = load_slice(&args.x, &slice, config);
    #[comptime]
    let statistics = match &args.totals {
        ComptimeOption::Some(totals) => load_statistics(totals, &slice.row, 0usize),
        ComptimeOption::None => measure(&held, &slice, vec_size, config),
    };
    #[comptime]
    let factor = match &args.epsilon {
        ComptimeOption::Some(epsilon) => {
            let variance = statistics.spread / f32::cast_from(args.rows.inner.count);
            (variance + f32::reinterpret(epsilon.low)).inverse_sqrt()
        }
        ComptimeOption::None => {
            if log {
                apply::<f32>(UnaryOp::Log, statistics.spread)
            } else {
                1f32 / statistics.spread
            }
        }
    };

    #[unroll]
    for vector in 0..config.per_lane / vec_size {
        let at = vector_start(&slice, vector, vec_size);
        if slice.is_live && at < slice.end {
            let mut values = Array::<f32>::new(vec_size);
            #[unroll]
            for i in 0..vec_size {
                let value = held[vector * vec_size + i];
                values[i] = if log {
                    value - statistics.center - factor
                } else if config.form.is_softmax() {
                    term(value, statistics.center, true) * factor
                } else {
                    (value - statistics.center) * factor
                };
            }
            args.finish(&slice.row, at, &mut values);
        }
    }
}

#[cube]
impl Normalize {
    fn finish(&self, row: &Sequence<usize>, at: usize, values: &mut Array<f32>) {
        let vec_size = self.output.memory.vec_size().comptime();
        #[comptime]
        if let ComptimeOption::Some(weight) = &self.weight {
            let gains = weight.load(row, at);
            #[unroll]
            for i in 0..vec_size {
                values[i] *= gains[i];
            }
        }
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            let terms = bias.load(row, at);
            #[unroll]
            for i in 0..vec_size {
                values[i] += terms[i];
            }
        }
        self.output
            .memory
            .store_vector::<f32>(self.output.position(row, at), &*values);
    }
}

arguments! {
    struct Measure from MeasureArgs {
        rows: Rows,
        x: Lines,
        partials: Lines,
    } comptime {
        config: Config,
    }
}

#[cube]
fn measure_splits(args: &Measure) {
    let config = comptime![args.config];
    let vec_size = args.x.memory.vec_size().comptime();
    let slice = args.rows.slice(vec_size);
    let held = load_slice(&args.x, &slice, config);
    store_statistics(
        &args.partials,
        &slice,
        measure(&held, &slice, vec_size, config),
    );
}

arguments! {
    struct Merge from MergeArgs {
        partials: Partials,
        totals: Lines,
    } comptime {
        softmax: bool,
    }
}

#[cube]
fn merge_statistics(args: &Merge) {
    let slice = args.partials.rows.slice(1usize);
    store_statistics(
        &args.totals,
        &slice,
        args.partials.merge(&slice, comptime![args.softmax]),
    );
}
