//! Expands a quantised weight, or the rows of it that indices pick.
//!
//! Memory-bound. A thread group has 1,024 weights from each of 8 rows. Some of its threads decode
//! a block each into shared memory, and then all of them write, so that neighbouring threads write
//! neighbouring vectors.

use super::block::Block;
use super::runs::{RUN, SharedRuns};
use super::tiles::Tiles;
use super::weight::{TILE_ROWS, Weight};
use crate::composite::experts::{Indices, IndicesArgs};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::shader::{Divisor, Memory, signed_byte};
use cubecl::prelude::*;
use tensorport_core::BlockFormat;

/// The runs of a row that a group has.
const RUNS: usize = 64;
/// The same in shared memory, padded to spread the rows over the banks.
const PITCH: usize = RUNS + 1;

pub(in crate::composite) fn dequantize(plan: &mut Plan<'_>, format: BlockFormat) -> Planned {
    let (weight, output) = (Tiles::packed(plan, 0, format)?, plan.output(0));
    let row_bytes = output.dtype.bytes_for(weight.k()) as u64;
    // A binding starts at a round offset before its rows.
    let room = plan.target.max_binding_bytes / 2;
    for part in weight.parts(plan, (room.min(1 << 31) / row_bytes) as usize)? {
        expand(plan, &part, None, &output.slice(0, part.rows.clone())?)?;
    }
    Ok(())
}

pub(in crate::composite) fn rows(plan: &mut Plan<'_>, format: BlockFormat) -> Planned {
    let look_up = |plan: &mut Plan<'_>, table: Tiles| {
        let (indices, output) = (plan.input(1), plan.output(0));
        let parts = table.parts(plan, usize::MAX)?;
        for views in plan.split(vec![output, indices], 0..1)? {
            for part in &parts {
                let indices = IndicesArgs::new(plan, &views[1], table.rows.len())?;
                expand(plan, part, Some(indices), &views[0])?;
            }
        }
        Ok(())
    };
    // A tied table is packed for the sake of the layer that shares it.
    let packed = Tiles::packed(plan, 0, format)?;
    look_up(plan, packed)?;
    plan.unless_packed(|plan| look_up(plan, Tiles::plain(plan, 0, format)?))
}

fn expand(
    plan: &mut Plan<'_>,
    weight: &Tiles,
    indices: Option<IndicesArgs>,
    output: &View,
) -> Planned {
    let (rows, k) = (output.shape()[0], weight.k());
    let across = k.div_ceil(RUNS * RUN);
    let args = DequantizeArgs {
        weight: weight.weight(),
        indices,
        output: output.write(16 / output.width()),
        rows,
        across,
    };
    let pass = Pass::new(
        "dequantize_blocks",
        dequantize_blocks::expand,
        GROUP_SIZE,
        args,
    );
    plan.run(pass, rows.div_ceil(TILE_ROWS) * across)
}

arguments! {
    struct Dequantize from DequantizeArgs {
        weight: Weight,
        indices: ComptimeOption<Indices>,
        output: Memory,
        rows: usize,
        /// The groups along a row.
        across: Divisor,
    }
}

/// The weight's row for one of the output's.
#[cube]
fn source(args: &Dequantize, row: usize) -> usize {
    #[comptime]
    match &args.indices {
        ComptimeOption::Some(indices) => indices.get(min(row, args.rows - 1usize)),
        ComptimeOption::None => args.weight.first + row,
    }
}

#[cube]
fn dequantize_blocks(args: &Dequantize) {
    let weight = &args.weight;
    let layout = comptime![weight.layout];
    let runs = comptime![layout.len / RUN];
    let tile = args.across.quotient(CUBE_POS);
    let first_run = (CUBE_POS - tile * args.across.size) * RUNS;
    let thread = UNIT_POS as usize;

    let mut stage = SharedRuns::new(comptime![TILE_ROWS * PITCH]);
    let (row, at) = (thread % TILE_ROWS, thread / TILE_ROWS);
    if at < comptime![RUNS / runs] {
        let source = source(args, tile * TILE_ROWS + row);
        let block = Block::load(weight, source, first_run / runs + at);
        #[unroll]
        for run in 0..runs {
            stage.put(row * PITCH + at * runs + run, block.run(run));
        }
    }
    sync_cube();

    let vec_size = args.output.vec_size().comptime();
    let per_row = comptime![RUNS * RUN / vec_size];
    let k = weight.blocks * comptime![layout.len];
    let within = thread % per_row * vec_size;
    #[unroll]
    for round in 0..comptime![TILE_ROWS * per_row / GROUP_SIZE] {
        let line = thread / per_row + comptime![round * GROUP_SIZE / per_row];
        let (row, column) = (tile * TILE_ROWS + line, first_run * RUN + within);
        let source = source(args, row);
        if row < args.rows && column < k && source >= weight.first && source < weight.end {
            let run = stage.get(line * PITCH + within / RUN);
            let mut values = Array::<f32>::new(vec_size);
            #[unroll]
            for word in 0..comptime![vec_size / 4] {
                let mut four = run.codes.extract(word);
                #[unroll]
                for part in 1..comptime![RUN / vec_size] {
                    let other = run.codes.extract(comptime![part * vec_size / 4 + word]);
                    four = select(within % RUN == comptime![part * vec_size], other, four);
                }
                #[unroll]
                for byte in 0..4usize {
                    // The product is exact, so it is the same if the sum is fused with it.
                    let mut value = run.scale * f32::cast_from(signed_byte(four, byte));
                    if comptime![layout.min.is_some()] {
                        value += run.offset;
                    }
                    values[4 * word + byte] = value;
                }
            }
            args.output.store_vector::<f32>(row * k + column, &values);
        }
    }
}
