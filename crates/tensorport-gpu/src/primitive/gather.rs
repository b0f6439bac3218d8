//! Gather: picks entries of a table by index.
//!
//! A thread copies one element, or one vector where an index serves a whole row, as in an embedding
//! lookup. An index out of range gives zeros, and sets the status word.

use super::indexing::{self, Table, entry_at};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::shader::{Memory, Shape, Strides, repeated, word};
use cubecl::prelude::*;

pub(crate) fn gather(plan: &mut Plan<'_>, axis: usize) -> Planned {
    let (table, output) = (plan.input(0).as_bits(), plan.output(0).as_bits());
    let status = plan.status()?;
    for part in indexing::parts(plan, &table, plan.input(1), output, axis)? {
        let (indices, output, vec_size) = (&part.indices, &part.values, part.vec_size());
        let args = GatherArgs {
            table: part.table_args(part.table.read(vec_size), &status),
            indices: indices.read(1),
            index_strides: indices.strides().into(),
            output: output.write(vec_size),
            strides: output.strides().into(),
            shape: output.shape().into(),
        };
        let pass = Pass::new("gather_entries", gather_entries::expand, GROUP_SIZE, args);
        plan.run(
            pass,
            (output.layout.numel() / vec_size).div_ceil(GROUP_SIZE),
        )?;
    }
    Ok(())
}

arguments! {
    struct Gather from GatherArgs {
        table: Table,
        indices: Memory,
        index_strides: Strides,
        output: Memory,
        strides: Strides,
        shape: Shape,
    }
}

#[cube]
fn gather_entries(args: &Gather) {
    let table = &args.table;
    let output = &args.output;
    let vec_size = output.vec_size().comptime();
    let first = ABSOLUTE_POS * vec_size;
    if first < args.shape.count {
        let at = args.shape.coordinates(first);
        let entry = entry_at(
            &args.indices,
            args.index_strides.position(&at),
            table.entries,
        );
        let position = args.strides.position(&at);
        if table.has(entry) {
            output.store_bits(
                position,
                &table.memory.load_bits(table.position(&at, entry)),
            );
        }
        if entry >= table.entries {
            output.store_bits(position, &repeated(word(0u32), vec_size));
        }
    }
}
