//! The position of each row's extreme: the first of its least keys. A long row's chunks each give a
//! key and a position, and those are reduced in turn.

use super::key::{key_dtype, key_of, last_key, precedes};
use super::operand::{Lines, LinesExpand, optional, round_rank, size_from_end, widest_lanes};
use super::rows::{Cut, Rows, RowsExpand, fold_bits};
use crate::compile::{Arguments, Shader};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, decline};
use crate::shader::{ONES, choose, word};
use cubecl::prelude::*;
use tensorport_core::{DType, Layout, op::ReduceOp};

/// The elements that a thread reads.
const EACH: usize = 32;

pub(super) fn arg_reduce(plan: &mut Plan<'_>, largest: bool) -> Planned {
    let (x, output) = (plan.input(0), plan.output(0));
    if size_from_end(&x, 1) >= ONES as usize {
        return decline("its positions need more than 32 bits");
    }
    let outer = x.rank() - 1;
    let output = output.with_layout(Layout::dense(&[&x.shape()[..outer], &[1]].concat())?);
    let mut views = vec![x, output];
    round_rank(&mut views, 1)?;
    let outer = views[0].rank() - 1;
    for views in plan.split(views, 0..outer)? {
        reduce(plan, &views[0], None, if largest { ONES } else { 0 }, &views[1])?;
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
    let mut cut = Cut::new(x, EACH);
    // Where rows are neighbours in memory, a thread for each reads them best.
    if x.strides()[x.rank() - 1].unsigned_abs() > 1 && output.layout.numel() >= GROUP_SIZE {
        let to_fill = x.layout.numel() / (4 * GROUP_SIZE * plan.target.compute_units as usize);
        cut = Cut { view: x, chunk: to_fill.clamp(EACH / 2, 4 * EACH), team: 1 };
    }
    let is_last = cut.chunks() == 1;
    let mut pass = Pass::new(ArgShader { origins: origins.is_some(), is_last }, GROUP_SIZE);
    let groups = cut.bind(&mut pass);
    pass.read_lines(x, widest_lanes([x])).word(flip);
    if let Some(origins) = origins {
        pass.read_lines(origins, 1);
    }
    if is_last {
        pass.write_lines(output, 1);
        return plan.run(pass, groups);
    }
    let keys = plan.scratch(key_dtype(x.dtype), &cut.shape_of_chunks())?;
    let positions = plan.scratch(DType::U32, &cut.shape_of_chunks())?;
    pass.write_lines(&keys, 1).write_lines(&positions, 1);
    plan.run(pass, groups)?;
    reduce(plan, &keys, Some(&positions), 0, output)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ArgShader {
    origins: bool,
    is_last: bool,
}

impl Shader for ArgShader {
    fn name(&self) -> &'static str {
        "find_extremes"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let (rows, x) = (RowsExpand::take(arguments), LinesExpand::take(arguments));
        let flip = arguments.word();
        let origins = optional(self.origins, || LinesExpand::take(arguments));
        let keys = optional(!self.is_last, || LinesExpand::take(arguments));
        find_extremes::expand(
            scope,
            &rows,
            &x,
            flip,
            &origins,
            &keys,
            &LinesExpand::take(arguments),
        );
    }
}

#[cube]
fn find_extremes(
    rows: &Rows,
    x: &Lines,
    flip: u32,
    origins: &ComptimeOption<Lines>,
    keys: &ComptimeOption<Lines>,
    positions: &Lines,
) {
    let dtype = x.memory.dtype().comptime();
    let lanes = x.memory.lanes().comptime();
    let share = rows.share();
    // If nothing beats the last key, all are equal to it and the first is the answer.
    let mut best = last_key(dtype);
    let mut found = share.start as u32;
    for at in range_stepped(share.start + share.member * lanes, share.end, share.team * lanes) {
        let values = x.memory.load_bits(x.position(&share.row, at));
        #[unroll]
        for lane in 0..lanes {
            let key = key_of(values[lane], flip, 0u32, dtype);
            let better = precedes(key, best);
            best = choose(better, key, best);
            found = select(better, (at + lane) as u32, found);
        }
    }
    let least = fold_bits(best, share.team, ReduceOp::Min, comptime![key_dtype(dtype)]);
    let candidate = word(select(precedes(least, best), ONES, found));
    let mut first = fold_bits(candidate, share.team, ReduceOp::Min, DType::U32);

    if share.writes && share.member == 0usize {
        #[comptime]
        if let ComptimeOption::Some(origins) = origins {
            first = origins.memory.get(origins.position(&share.row, first.low as usize));
        }
        #[comptime]
        if let ComptimeOption::Some(keys) = keys {
            keys.memory.set(keys.position(&share.row, share.chunk), least);
        }
        positions.memory.set(positions.position(&share.row, share.chunk), first);
    }
}
