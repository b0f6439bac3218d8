//! A deterministic scatter, with no atomics on values: a sort and a segmented reduction.
//!
//! A thread has one update, or one vector of them. Unless the indices are unique, the updates are
//! [sorted](super::sort_indices), and the first thread of each entry applies all of that entry's.
//! So that a popular entry does not leave it with too many, an earlier pass reduces the head of
//! each block of the sorted line: the updates of the entry with which the block begins.

use super::formula::check_reduce;
use super::indexing::{self, Part, Table, entry_at};
use super::sort_indices;
use crate::Language;
use crate::operand::{Lines, LinesArgs};
use crate::plan::{Access, GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::shader::{Bits, Memory, Shape, binary, cast, to_size};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::ReduceOp;

const BLOCK: usize = 256;

pub(crate) fn scatter(
    plan: &mut Plan<'_>,
    axis: usize,
    combine: Option<ReduceOp>,
    unique: bool,
) -> Planned {
    let (mut values, mut table) = (plan.input(0), plan.output(0));
    combine.map_or(Ok(()), |op| check_reduce(op, table.dtype, plan.target))?;
    if combine.is_none() {
        (values, table) = (values.as_bits(), table.as_bits());
    }
    for part in indexing::parts(plan, &table, plan.input(1), values, axis)? {
        // Two threads that write one part of a word could leave a mixture of their values.
        let packed = plan.target.language == Language::Wgsl && part.vec_size() * table.width() < 4;
        if part.values.shape()[part.axis] == 1 || (unique && !packed) {
            run(plan, &part, combine, None, None)?;
        } else {
            scatter_sorted(plan, &part, combine)?;
        }
    }
    Ok(())
}

fn scatter_sorted(plan: &mut Plan<'_>, part: &Part, combine: Option<ReduceOp>) -> Planned {
    let order = sort_indices::sort(plan, &part.indices, part.axis, part.entries)?;
    if combine.is_none() {
        return run(plan, part, None, Some(&order), None);
    }
    let mut blocks = part.values.shape().to_vec();
    blocks[part.axis] = blocks[part.axis].div_ceil(BLOCK);
    let heads = plan.scratch(part.values.dtype.compute_dtype(), &blocks)?;
    if blocks[part.axis] > 1 {
        run(
            plan,
            part,
            combine,
            Some(&order),
            Some(heads.write(part.vec_size())),
        )?;
    }
    run(
        plan,
        part,
        combine,
        Some(&order),
        Some(heads.read(part.vec_size())),
    )
}

fn run(
    plan: &mut Plan<'_>,
    part: &Part,
    combine: Option<ReduceOp>,
    order: Option<&View>,
    heads: Option<Access>,
) -> Planned {
    let (axis, vec_size) = (part.axis, part.vec_size());
    let along_axis = |memory: Access| {
        let mut outer = memory.view.strides().to_vec();
        let stride = std::mem::take(&mut outer[axis]) as usize;
        LinesArgs {
            memory,
            outer,
            stride,
        }
    };
    let written_heads = heads.as_ref().filter(|heads| heads.written);
    let shape = written_heads
        .map_or(&part.values, |heads| &heads.view)
        .shape()
        .to_vec();
    let threads = shape.iter().product::<usize>() / vec_size;
    let args = ScatterArgs {
        table: part.table_args(part.table.write(vec_size), &plan.status()?),
        shape,
        length: part.values.shape()[axis],
        values: along_axis(part.values.read(vec_size)),
        indices: along_axis(part.indices.read(1)),
        order: order.map(|order| along_axis(order.read(1))),
        heads: heads.map(along_axis),
        axis,
        combine,
    };
    let pass = Pass::new("scatter_updates", scatter_updates::expand, GROUP_SIZE, args);
    plan.run(pass, threads.div_ceil(GROUP_SIZE))
}

arguments! {
    struct Scatter from ScatterArgs {
        table: Table,
        shape: Shape,
        /// The updates along the indexed axis.
        length: usize,
        values: Lines,
        indices: Lines,
        /// Absent if the indices are unique.
        order: ComptimeOption<Lines>,
        /// Written by the pass that reduces the heads, and read by the next.
        heads: ComptimeOption<Lines>,
    } comptime {
        axis: usize,
        combine: Option<ReduceOp>,
    }
}

#[cube]
fn scatter_updates(args: &Scatter) {
    let axis = comptime![args.axis];
    let first = ABSOLUTE_POS * args.table.memory.vec_size().comptime();
    let at = args.shape.coordinates(first);
    let values = Line::new(&args.values, &at);
    let indices = Line::new(&args.indices, &at);
    if first < args.shape.count {
        #[comptime]
        match &args.order {
            ComptimeOption::Some(order) => {
                let entries = args.table.entries;
                let updates = Updates {
                    values,
                    indices,
                    order: Line::new(order, &at),
                    length: args.length,
                    entries,
                };
                apply_sorted(args, &at, &updates, at[axis]);
            }
            ComptimeOption::None => {
                apply_unique(
                    &args.table,
                    &at,
                    values,
                    indices,
                    at[axis],
                    comptime![args.combine],
                );
            }
        }
    }
}

#[cube]
fn apply_sorted(args: &Scatter, at: &Sequence<usize>, updates: &Updates, place: usize) {
    let op = comptime![args.combine.unwrap_or(ReduceOp::Sum)];
    #[comptime]
    match &args.heads {
        ComptimeOption::Some(heads) => {
            if comptime![heads.memory.format.written] {
                reduce_head(updates, Line::new(heads, at), place, op);
            } else {
                reduce_entry(&args.table, at, updates, Line::new(heads, at), place, op);
            }
        }
        ComptimeOption::None => assign_last(&args.table, at, updates, place),
    }
}

/// The elements of an operand that differ from this thread's only along the indexed axis.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Line {
    memory: Memory,
    origin: usize,
    stride: usize,
}

#[cube]
impl Line {
    fn new(lines: &Lines, at: &Sequence<usize>) -> Line {
        Line {
            memory: lines.memory,
            origin: lines.outer.position(at),
            stride: lines.stride,
        }
    }

    fn position(&self, place: usize) -> usize {
        self.origin + place * self.stride
    }

    fn load(&self, place: usize) -> Sequence<Bits> {
        self.memory.load_bits(self.position(place))
    }
}

/// A line of updates, by their places in the sorted order.
#[derive(CubeType)]
struct Updates {
    values: Line,
    indices: Line,
    order: Line,
    length: usize,
    entries: usize,
}

#[cube]
impl Updates {
    fn original(&self, place: usize) -> usize {
        to_size(self.order.memory.get(self.order.position(place)))
    }

    /// Outside the line, a number that no update has.
    fn entry(&self, place: usize) -> usize {
        let mut entry = self.entries + 1usize;
        if place < self.length {
            let position = self.indices.position(self.original(place));
            entry = entry_at(&self.indices.memory, position, self.entries);
        }
        entry
    }

    fn value(&self, place: usize) -> Sequence<Bits> {
        self.values.load(self.original(place))
    }

    fn wide_value(&self, place: usize) -> Sequence<Bits> {
        let dtype = self.values.memory.dtype().comptime();
        cast_vector(self.value(place), dtype, dtype.compute_dtype())
    }

    /// Combines `start` with the updates of `entry` that follow `place` in its block.
    fn reduce_block(
        &self,
        start: Sequence<Bits>,
        place: usize,
        entry: usize,
        #[comptime] op: ReduceOp,
    ) -> Sequence<Bits> {
        let dtype = self.values.memory.dtype().comptime();
        let mut totals = start;
        let mut next = place + 1usize;
        while next % BLOCK != 0usize && self.entry(next) == entry {
            accumulate(
                &mut totals,
                &self.wide_value(next),
                op,
                dtype.compute_dtype(),
            );
            next += 1usize;
        }
        totals
    }
}

#[cube]
fn cast_vector(
    values: Sequence<Bits>,
    #[comptime] from: DType,
    #[comptime] to: DType,
) -> Sequence<Bits> {
    let mut results = Sequence::<Bits>::new();
    for value in values {
        results.push(cast(value, from, to));
    }
    results
}

#[cube]
fn accumulate(
    totals: &mut Sequence<Bits>,
    values: &Sequence<Bits>,
    #[comptime] op: ReduceOp,
    #[comptime] dtype: DType,
) {
    #[unroll]
    for i in 0..values.len() {
        totals[i] = binary(op.binary(), totals[i], values[i], dtype);
    }
}

/// Combines what the table holds with `totals`, which are in the dtype of arithmetic.
#[cube]
fn update(table: &Memory, position: usize, totals: &Sequence<Bits>, #[comptime] op: ReduceOp) {
    let dtype = table.dtype().comptime();
    let wide = dtype.compute_dtype();
    let mut held = cast_vector(table.load_bits(position), dtype, wide);
    accumulate(&mut held, totals, op, wide);
    table.store_bits(position, &cast_vector(held, wide, dtype));
}

#[cube]
fn apply_unique(
    table: &Table,
    at: &Sequence<usize>,
    values: Line,
    indices: Line,
    place: usize,
    #[comptime] combine: Option<ReduceOp>,
) {
    let entry = entry_at(&indices.memory, indices.position(place), table.entries);
    if table.has(entry) {
        let position = table.position(at, entry);
        let dtype = table.memory.dtype().comptime();
        if comptime![combine.is_some()] {
            let value = cast_vector(values.load(place), dtype, dtype.compute_dtype());
            update(
                &table.memory,
                position,
                &value,
                combine.unwrap_or(ReduceOp::Sum),
            );
        } else {
            table.memory.store_bits(position, &values.load(place));
        }
    }
}

#[cube]
fn assign_last(table: &Table, at: &Sequence<usize>, updates: &Updates, place: usize) {
    let entry = updates.entry(place);
    if table.has(entry) && updates.entry(place + 1usize) != entry {
        table
            .memory
            .store_bits(table.position(at, entry), &updates.value(place));
    }
}

#[cube]
fn reduce_head(updates: &Updates, heads: Line, block: usize, #[comptime] op: ReduceOp) {
    let place = block * BLOCK;
    let totals = updates.reduce_block(updates.wide_value(place), place, updates.entry(place), op);
    heads.memory.store_bits(heads.position(block), &totals);
}

/// Combines an entry with its updates, to the end of the block, and then with later heads.
#[cube]
fn reduce_entry(
    table: &Table,
    at: &Sequence<usize>,
    updates: &Updates,
    heads: Line,
    place: usize,
    #[comptime] op: ReduceOp,
) {
    let entry = updates.entry(place);
    if table.has(entry) && updates.entry(place - 1usize) != entry {
        let mut totals = updates.reduce_block(updates.wide_value(place), place, entry, op);
        let mut block = place / BLOCK + 1usize;
        while updates.entry(block * BLOCK) == entry {
            accumulate(
                &mut totals,
                &heads.load(block),
                op,
                heads.memory.dtype().comptime(),
            );
            block += 1usize;
        }
        update(&table.memory, table.position(at, entry), &totals, op);
    }
}
