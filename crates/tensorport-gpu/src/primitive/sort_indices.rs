//! Sorts a scatter's updates by index, so that those of one entry stand together, in their order.
//!
//! It is a 16-way merge sort by rank, in global memory. In each pass a thread has one update, and
//! finds its new place by a binary search in each of the other sorted runs.

use super::indexing::entry_at;
use crate::operand::{Lines, broadcast};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, Reach, View, arguments};
use crate::shader::{Memory, Shape, from_size, to_size};
use cubecl::prelude::*;
use tensorport_core::DType;

/// The runs that one pass merges.
const WAYS: usize = 16;

/// For each line of `indices` along `axis`, its coordinates by rising index. The result has the
/// shape of `indices`, and is broadcast where they are.
pub(super) fn sort(
    plan: &mut Plan<'_>,
    indices: &View,
    axis: usize,
    entries: usize,
) -> Planned<View> {
    let (rank, length) = (indices.rank(), indices.shape()[axis]);
    let mut lines = indices.clone();
    for repeated in (0..rank).filter(|&other| other != axis && indices.strides()[other] == 0) {
        lines = lines.slice(repeated, 0..1)?;
    }
    // Swapping twice restores the axes.
    let mut swapped: Vec<_> = (0..rank).collect();
    swapped.swap(axis, rank - 1);
    let lines = lines.permute(&swapped)?;

    let dtype = if u32::try_from(length).is_ok() {
        DType::U32
    } else {
        DType::U64
    };
    let mut merged = plan.scratch(dtype, lines.shape())?;
    let mut runs = plan.scratch(dtype, lines.shape())?;
    let mut run = 1usize;
    while run == 1 || run < length {
        std::mem::swap(&mut merged, &mut runs);
        let args = MergeArgs {
            indices: lines.read(1).lines(),
            order: runs.read(1),
            entries,
            run,
            merged: merged.write(1),
            shape: lines.shape().into(),
            length,
            _reach: run.saturating_mul(WAYS) + length,
        };
        let pass = Pass::new("merge_updates", merge_updates::expand, GROUP_SIZE, args);
        plan.run(pass, lines.layout.numel().div_ceil(GROUP_SIZE))?;
        run = run.saturating_mul(WAYS);
    }
    broadcast(&merged.permute(&swapped)?, indices.shape())
}

arguments! {
    /// Lines of updates that are sorted within each run.
    struct Merge from MergeArgs {
        indices: Lines,
        /// Unwritten while a run is one update.
        order: Memory,
        entries: usize,
        run: usize,
        merged: Memory,
        shape: Shape,
        length: usize,
        _reach: Reach,
    }
}

#[cube]
impl Merge {
    fn update(&self, line: usize, place: usize) -> usize {
        let mut update = place;
        if self.run > 1usize {
            update = to_size(self.order.get(line + place));
        }
        update
    }

    fn entry(&self, origin: usize, update: usize) -> usize {
        entry_at(
            &self.indices.memory,
            origin + update * self.indices.stride,
            self.entries,
        )
    }
}

#[cube]
fn merge_updates(args: &Merge) {
    if ABSOLUTE_POS < args.shape.count {
        let at = args.shape.coordinates(ABSOLUTE_POS);
        let last = at.len().comptime() - 1usize;
        let place = at[last];
        let line = ABSOLUTE_POS - place;
        let origin = args.indices.outer.position(&at);
        let update = args.update(line, place);
        let entry = args.entry(origin, update);

        let first = place - place % (args.run * WAYS);
        let mut ahead = place % args.run;
        for start in range_stepped(first, (first + args.run * WAYS).min(args.length), args.run) {
            // An earlier run's updates of the same entry come before this one.
            let bound = entry + select(start < place, 1usize, 0usize);
            let mut low = start;
            let mut high = select(
                place - start < args.run,
                start,
                (start + args.run).min(args.length),
            );
            while low < high {
                let middle = low + (high - low) / 2usize;
                if args.entry(origin, args.update(line, middle)) < bound {
                    low = middle + 1usize;
                } else {
                    high = middle;
                }
            }
            ahead += low - start;
        }
        args.merged.set(line + first + ahead, from_size(update));
    }
}
