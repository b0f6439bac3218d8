//! Argmax and argmin, as a two-pass reduction of [sort keys](super::sort_key).
//!
//! Each lane of a [row's split](crate::rows) keeps its least key and where that was. The lanes then
//! reduce the key, and the first position that has it. If a row has several splits, each gives a
//! key and a position, and those are reduced in turn.

use super::sort_key::{key_dtype, key_of, last_key, precedes};
use crate::operand::{Lines, size_from_end, split_rows, widest_vector};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments, decline};
use crate::rows::{RowSplit, Rows, reduce_bits};
use crate::shader::{ONES, choose, word};
use cubecl::prelude::*;
use tensorport_core::{DType, Layout, op::ReduceOp};

/// The elements that a thread reads.
const PER_LANE: usize = 32;

pub(super) fn arg_reduce(plan: &mut Plan<'_>, largest: bool) -> Planned {
    let (x, output) = (plan.input(0), plan.output(0));
    if size_from_end(&x, 1) >= ONES as usize {
        return decline("its positions need more than 32 bits");
    }
    let output = output.with_layout(Layout::dense(&[&x.shape()[..x.rank() - 1], &[1]].concat())?);
    for views in split_rows(plan, vec![x, output])? {
        reduce(
            plan,
            &views[0],
            None,
            if largest { ONES } else { 0 },
            &views[1],
        )?;
    }
    Ok(())
}

/// `origins` holds the position that each element of `x` stands for, if that is not its own.
fn reduce(
    plan: &mut Plan<'_>,
    x: &View,
    origins: Option<&View>,
    flip: u32,
    output: &View,
) -> Planned {
    let mut split = RowSplit::at_most(PER_LANE, x);
    // Where rows are neighbours in memory, a thread for each reads them best.
    if x.strides()[x.rank() - 1].unsigned_abs() > 1 && output.layout.numel() >= GROUP_SIZE {
        let to_fill = x.layout.numel() / (4 * GROUP_SIZE * plan.target.compute_units as usize);
        split = RowSplit::new(
            size_from_end(x, 1),
            to_fill.clamp(PER_LANE / 2, 4 * PER_LANE),
            1,
        );
    }
    let run = |plan: &mut Plan<'_>, keys: Option<&View>, positions: &View| {
        let (rows, groups) = split.last_axis(x);
        let args = ArgReduceArgs {
            rows,
            x: x.read(widest_vector([x])).lines(),
            flip,
            origins: origins.map(|origins| origins.read(1).lines()),
            keys: keys.map(|keys| keys.write(1).lines()),
            positions: positions.write(1).lines(),
        };
        plan.run(
            Pass::new("arg_reduce_rows", arg_reduce_rows::expand, GROUP_SIZE, args),
            groups,
        )
    };
    if split.splits == 1 {
        return run(plan, None, output);
    }
    let keys = plan.scratch(key_dtype(x.dtype), &split.partials_shape(x, 1))?;
    let positions = plan.scratch(DType::U32, keys.shape())?;
    run(plan, Some(&keys), &positions)?;
    reduce(plan, &keys, Some(&positions), 0, output)
}

arguments! {
    struct ArgReduce from ArgReduceArgs {
        rows: Rows,
        x: Lines,
        /// All ones to find the largest value, or 0 for the least.
        flip: u32,
        origins: ComptimeOption<Lines>,
        /// Absent in the last pass.
        keys: ComptimeOption<Lines>,
        positions: Lines,
    }
}

#[cube]
fn arg_reduce_rows(args: &ArgReduce) {
    let x = &args.x;
    let positions = &args.positions;
    let dtype = x.memory.dtype().comptime();
    let vec_size = x.memory.vec_size().comptime();
    let slice = args.rows.slice(vec_size);
    // If nothing beats the last key, all are equal to it and the first is the answer.
    let mut best = last_key(dtype);
    let mut found = slice.start as u32;
    for at in range_stepped(slice.first, slice.end, slice.stride) {
        let values = x.memory.load_bits(x.position(&slice.row, at));
        #[unroll]
        for i in 0..vec_size {
            let key = key_of(values[i], args.flip, 0u32, dtype);
            let better = precedes(key, best);
            best = choose(better, key, best);
            found = select(better, (at + i) as u32, found);
        }
    }
    let least = reduce_bits(
        best,
        slice.lanes,
        ReduceOp::Min,
        comptime![key_dtype(dtype)],
    );
    let candidate = word(select(precedes(least, best), ONES, found));
    let mut first = reduce_bits(candidate, slice.lanes, ReduceOp::Min, DType::U32);

    if slice.is_live && slice.lane == 0usize {
        #[comptime]
        if let ComptimeOption::Some(origins) = &args.origins {
            first = origins
                .memory
                .get(origins.position(&slice.row, first.low as usize));
        }
        #[comptime]
        if let ComptimeOption::Some(keys) = &args.keys {
            keys.memory
                .set(keys.position(&slice.row, slice.split), least);
        }
        positions
            .memory
            .set(positions.position(&slice.row, slice.split), first);
    }
}
