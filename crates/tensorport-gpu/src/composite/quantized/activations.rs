//! Quantises a layer's input in a pass of its own.

use super::runs::{RUN, Run, RunScratch, Runs, quantize};
use crate::composite::experts::{Routes, Routing};
use crate::composite::layer::Layer;
use crate::operand::{Lines, widest_vector};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::shader::{Divisor, Shape};
use cubecl::prelude::*;
use tensorport_core::quant::BlockLayout;

/// The runs that share a scale after [`quantize_pass`]. Every row is a whole number of these.
pub(super) const RUNS_PER_SCALE: usize = 2;

/// The runs that share the scales of both operands after [`quantize_pass`].
pub(super) fn runs_per_group(layout: &BlockLayout) -> usize {
    (layout.group / RUN).min(RUNS_PER_SCALE)
}

/// Adds a pass in which a thread quantises 32 values of the layer's input. The rows come in the
/// order of the routing's tiles. The first of each `runs_per_sum` runs has the sum of them all.
pub(super) fn quantize_pass(
    plan: &mut Plan<'_>,
    layer: &Layer,
    routing: &Routing,
    runs_per_sum: usize,
) -> Planned<RunScratch> {
    let (rows, k) = (routing.tiles * routing.tile_m, layer.k());
    let scratch = RunScratch::new(plan, rows, k)?;
    let count = rows * k / (RUNS_PER_SCALE * RUN);
    let args = QuantizeArgs {
        x: layer.x.read(widest_vector([&layer.x])).lines(),
        shape: layer.x.shape()[..2].into(),
        order: routing.order(),
        rows,
        count,
        runs: scratch.runs(View::write),
        runs_per_sum,
    };
    let pass = Pass::new("quantize_rows", quantize_rows::expand, GROUP_SIZE, args);
    plan.run(pass, count.div_ceil(GROUP_SIZE))?;
    Ok(scratch)
}

arguments! {
    struct Quantize from QuantizeArgs {
        x: Lines,
        shape: Shape,
        order: Routes,
        rows: Divisor,
        count: usize,
        runs: Runs,
    } comptime {
        runs_per_sum: usize,
    }
}

#[cube]
fn quantize_rows(args: &Quantize) {
    let tile_m = comptime![args.order.tile_m];
    if ABSOLUTE_POS < args.count {
        let (piece, row) = args.rows.div_rem(ABSOLUTE_POS);
        let source = args.order.row(row / tile_m, row % tile_m);
        // The sums of a tile's spare rows are never stored.
        if source < args.shape.count {
            let (line, at) = (args.shape.coordinates(source), piece * RUNS_PER_SCALE);
            let runs = quantize(&load_runs(&args.x, &line, at, RUNS_PER_SCALE));
            let (first, second) = (runs[0usize], runs[1usize]);
            let offset = if comptime![args.runs_per_sum > 1] {
                first.offset + second.offset
            } else {
                first.offset
            };
            let first = Run {
                codes: first.codes,
                scale: first.scale,
                offset,
            };
            args.runs.put(row, at, first);
            args.runs.put(row, at + 1usize, second);
        }
    }
}

/// The values of `count` runs of a line.
#[cube]
pub(super) fn load_runs(
    lines: &Lines,
    line: &Sequence<usize>,
    first: usize,
    #[comptime] count: usize,
) -> Array<f32> {
    let vec_size = lines.memory.vec_size().comptime();
    let mut values = Array::<f32>::new(comptime![count * RUN]);
    #[unroll]
    for vector in 0..comptime![count * RUN / vec_size] {
        let loaded = lines.load(line, first * RUN + comptime![vector * vec_size]);
        #[unroll]
        for i in 0..vec_size {
            values[vector * vec_size + i] = loaded[i];
        }
    }
    values
}
