//! What gather and scatter share: a table whose one axis is addressed by a tensor of indices.

use crate::plan::{Access, Plan, Planned, View, arguments, pad_rank};
use crate::shader::{Bits, Memory, Strides, cast, from_size, to_size};
use cubecl::prelude::*;
use tensorport_core::op::CompareOp;
use tensorport_core::{DType, Layout};

/// As much of a gather or a scatter as one pass can bind.
pub(super) struct Part {
    /// The indexed tensor, in the shape of the others, with a last axis for the first and the last
    /// entry at hand.
    pub table: View,
    pub indices: View,
    /// What is gathered or scattered.
    pub values: View,
    /// The axis along which indices replace coordinates.
    pub axis: usize,
    /// How many entries the whole table has.
    pub entries: usize,
    /// The first entry at hand.
    first: usize,
    /// How many are at hand.
    count: usize,
    /// The distance between entries.
    entry_stride: isize,
}

/// Cuts the work into parts. Where the table is too long for one binding, each part of it meets
/// all the indices, and serves those that fall in it.
pub(super) fn parts(
    plan: &Plan<'_>,
    table: &View,
    indices: View,
    values: View,
    axis: usize,
) -> Planned<Vec<Part>> {
    let (rank, entries) = (values.rank(), table.shape()[axis]);
    let mut parts = Vec::new();
    let mut first = 0;
    let stretches = match plan.fits(table) {
        true => vec![vec![table.clone()]],
        false => plan.split_long(vec![table.clone()], axis..axis + 1)?,
    };
    for stretch in stretches.into_iter().flatten() {
        let (mut shape, mut strides) = (values.shape().to_vec(), stretch.strides().to_vec());
        let entry_stride = std::mem::take(&mut strides[axis]);
        // Two entries span what all do, and keep the product of the sizes from overflowing.
        let count = stretch.shape()[axis];
        shape.push(count.min(2));
        strides.push(entry_stride * (count as isize - 1));
        let ends = stretch.with_layout(Layout::new(&shape, &strides, stretch.layout.offset())?);
        for mut views in plan.split(vec![ends, indices.clone(), values.clone()], 0..rank)? {
            let axis = axis + pad_rank(&mut views, 0..rank)? - rank;
            let [table, indices, values] = [0, 1, 2].map(|at| views[at].clone());
            parts.push(Part {
                table,
                indices,
                values,
                axis,
                entries,
                first,
                count,
                entry_stride,
            });
        }
        first += count;
    }
    Ok(parts)
}

impl Part {
    /// How many elements a thread can move at once, because one index serves them all.
    pub fn vec_size(&self) -> usize {
        let (last, ideal) = (self.values.rank() - 1, (16 / self.values.width()).min(8));
        let whole_rows = self.indices.strides()[last] == 0
            && self.entry_stride.unsigned_abs().is_multiple_of(ideal)
            && self.table.is_vectorizable(last, ideal)
            && self.values.is_vectorizable(last, ideal);
        if whole_rows { ideal } else { 1 }
    }

    /// `access` is to [`table`](Self::table).
    pub fn table_args(&self, access: Access, status: &View) -> TableArgs {
        TableArgs {
            memory: access,
            strides: self.table.strides()[..self.values.rank()].into(),
            entry_stride: self.entry_stride as usize,
            entries: self.entries,
            first: self.first,
            count: self.count,
            status: status.write(1),
        }
    }
}

arguments! {
    /// The indexed tensor.
    pub(super) struct Table from TableArgs {
        pub memory: Memory,
        strides: Strides,
        entry_stride: usize,
        pub entries: usize,
        first: usize,
        count: usize,
        status: Memory,
    }
}

#[cube]
impl Table {
    /// Whether this pass has the entry. One that no pass has is reported.
    pub fn has(&self, entry: usize) -> bool {
        if entry >= self.entries {
            self.status.store::<u32>(0usize, 1u32);
        }
        entry - self.first < self.count
    }

    pub fn position(&self, at: &Sequence<usize>, entry: usize) -> usize {
        self.strides.position(at) + (entry - self.first) * self.entry_stride
    }
}

/// The index at `position`, or `entries` if it is out of range.
#[cube]
pub(crate) fn entry_at(indices: &Memory, position: usize, entries: usize) -> usize {
    let index: Bits = cast(
        indices.get(position),
        indices.dtype().comptime(),
        DType::U64,
    );
    let valid = crate::shader::compare(CompareOp::Lt, index, from_size(entries), DType::U64);
    select(valid, to_size(index), entries)
}
