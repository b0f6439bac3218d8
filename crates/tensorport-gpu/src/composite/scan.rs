//! Inclusive prefix scans, by reduce-then-scan.
//!
//! Each lane of a [row's split](crate::rows) scans 8 neighbours in registers, and the lanes scan
//! their totals in shared memory (Hillis-Steele). If a row has several splits, a first pass finds
//! their totals, those are scanned in the same way, and each split then starts from its carry.

use crate::operand::{Lines, split_rows, widest_vector};
use crate::plan::{Access, GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::rows::{RowSplit, Rows};
use crate::shader::{Bits, SharedBits, binary, cast, choose, constant};
use cubecl::prelude::*;
use tensorport_core::{DType, op::ReduceOp};

const PER_LANE: usize = 8;

pub(super) fn scan(plan: &mut Plan<'_>, op: ReduceOp) -> Planned {
    let parts = split_rows(plan, vec![plan.input(0), plan.output(0)])?;
    parts
        .iter()
        .try_for_each(|views| scan_into(plan, op, &views[0], &views[1]))
}

fn scan_into(plan: &mut Plan<'_>, op: ReduceOp, x: &View, output: &View) -> Planned {
    let split = RowSplit::at_most(PER_LANE, x);
    let vec_size = widest_vector([x, output]);
    let run = |plan: &mut Plan<'_>, carries: Option<&View>, output: Access, only_totals| {
        let (rows, groups) = split.last_axis(x);
        let args = ScanArgs {
            rows,
            x: x.read(vec_size).lines(),
            carries: carries.map(|carries| carries.read(1).lines()),
            output: output.lines(),
            op,
            only_totals,
        };
        plan.run(
            Pass::new("scan_rows", scan_rows::expand, GROUP_SIZE, args),
            groups,
        )
    };
    if split.splits == 1 {
        return run(plan, None, output.write(vec_size), false);
    }
    let totals = plan.scratch(x.dtype.compute_dtype(), &split.partials_shape(x, 1))?;
    let carries = plan.scratch(totals.dtype, totals.shape())?;
    run(plan, None, totals.write(1), true)?;
    scan_into(plan, op, &totals, &carries)?;
    run(plan, Some(&carries), output.write(vec_size), false)
}

arguments! {
    struct Scan from ScanArgs {
        rows: Rows,
        x: Lines,
        /// The scanned totals of the splits.
        carries: ComptimeOption<Lines>,
        output: Lines,
    } comptime {
        op: ReduceOp,
        /// Whether it writes one total for each split, rather than every prefix.
        only_totals: bool,
    }
}

/// Combines the values of the lanes before this one.
#[cube]
fn exclusive_scan(
    own: Bits,
    lane: u32,
    lanes: u32,
    #[comptime] op: ReduceOp,
    #[comptime] dtype: DType,
) -> Bits {
    let mut shared = SharedBits::new(GROUP_SIZE, dtype);
    let mut running = own;
    let mut distance = 1u32;
    shared.write(UNIT_POS, running);
    sync_cube();
    while distance < lanes {
        let earlier = shared.read(UNIT_POS - min(distance, lane));
        running = choose(
            lane >= distance,
            binary(op.binary(), earlier, running, dtype),
            running,
        );
        sync_cube();
        shared.write(UNIT_POS, running);
        sync_cube();
        distance *= 2u32;
    }
    choose(
        lane > 0u32,
        shared.read(UNIT_POS - min(lane, 1u32)),
        constant(op.identity(dtype)),
    )
}

#[cube]
fn scan_rows(args: &Scan) {
    let x = &args.x;
    let output = &args.output;
    let op = comptime![args.op];
    let stored = x.memory.dtype().comptime();
    let dtype = stored.compute_dtype();
    let vec_size = x.memory.vec_size().comptime();
    let combine = op.binary();
    let slice = args.rows.slice(PER_LANE);

    let identity = constant(op.identity(dtype));
    let mut total = identity;
    let mut prefixes = Sequence::<Bits>::new();
    #[unroll]
    for vector in 0..PER_LANE / vec_size {
        let at = slice.first + vector * vec_size;
        let values = x
            .memory
            .load_bits(x.position(&slice.row, min(at, slice.end - vec_size)));
        #[unroll]
        for i in 0..vec_size {
            let value = choose(at < slice.end, cast(values[i], stored, dtype), identity);
            let prefix = binary(combine, total, value, dtype);
            prefixes.push(prefix);
            total = prefix;
        }
    }
    let mut before = exclusive_scan(total, slice.lane as u32, slice.lanes as u32, op, dtype);
    #[comptime]
    if let ComptimeOption::Some(carries) = &args.carries {
        let previous = max(slice.split, 1usize) - 1usize;
        let carry = carries.memory.get(carries.position(&slice.row, previous));
        before = binary(
            combine,
            choose(slice.split > 0usize, carry, identity),
            before,
            dtype,
        );
    }

    if comptime![args.only_totals] {
        if slice.is_live && slice.lane == slice.lanes - 1usize {
            let position = output.position(&slice.row, slice.split);
            output
                .memory
                .set(position, binary(combine, before, total, dtype));
        }
    } else {
        #[unroll]
        for vector in 0..PER_LANE / vec_size {
            let at = slice.first + vector * vec_size;
            if slice.is_live && at < slice.end {
                let mut values = Sequence::<Bits>::new();
                #[unroll]
                for i in 0..vec_size {
                    let prefix = binary(combine, before, prefixes[vector * vec_size + i], dtype);
                    values.push(cast(prefix, dtype, stored));
                }
                output
                    .memory
                    .store_bits(output.position(&slice.row, at), &values);
            }
        }
    }
}
