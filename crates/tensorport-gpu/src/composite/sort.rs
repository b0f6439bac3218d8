//! A stable sort of [keys](super::sort_key) and their positions: bitonic within tiles, and then a
//! merge sort by merge path.
//!
//! Rows are padded with the last key. A thread group sorts a tile of 1,024 entries in shared
//! memory. Each further pass merges pairs of runs in global memory, where a thread finds its
//! diagonal by a binary search and merges 8 entries. A last pass gathers the values, one for each
//! thread.

use super::sort_key::{key_dtype, key_of, last_key, precedes};
use crate::operand::{Lines, round_rank, size_from_end};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, Reach, View, arguments, decline};
use crate::shader::{Bits, Memory, ONES, Shape, SharedBits, choose, word};
use cubecl::prelude::*;
use tensorport_core::DType;

/// The entries that a group sorts.
const TILE: usize = 4 * GROUP_SIZE;
/// The neighbouring entries that a thread merges, after a search for where they come from.
const MERGED: usize = 8;

pub(super) fn sort(plan: &mut Plan<'_>, descending: bool) -> Planned {
    let mut views = vec![plan.input(0), plan.output(0), plan.output(1)];
    round_rank(&mut views, 1)?;
    let length = size_from_end(&views[0], 1);
    if length > i32::MAX as usize {
        return decline("its positions need more than 31 bits");
    }
    let padded = if length < TILE {
        length.next_power_of_two()
    } else {
        length.next_multiple_of(TILE)
    };
    let outer = views[0].rank() - 1;
    // Scratch must fit a binding too, and this is the largest.
    let shape = [&views[0].shape()[..outer], &[padded]].concat();
    let layout = tensorport_core::Layout::dense(&shape)?;
    views.push(View {
        dtype: key_dtype(views[0].dtype),
        ..views[0].with_layout(layout)
    });
    let parts = plan.split(views, 0..outer)?;

    let most = parts
        .iter()
        .map(|views| views[3].layout.numel())
        .max()
        .unwrap_or(1);
    let mut scratch = || -> Planned<_> {
        let room = [most.next_multiple_of(TILE)];
        Ok([
            plan.scratch(parts[0][3].dtype, &room)?,
            plan.scratch(DType::U32, &room)?,
        ])
    };
    let mut sorted = scratch()?;
    let mut spare = if padded > TILE {
        scratch()?
    } else {
        sorted.clone()
    };
    for views in &parts {
        let (x, entries) = (&views[0], views[3].layout.numel());
        let rows = |shape: &[usize]| PaddedRowsArgs {
            shape: shape.into(),
            length,
            padded,
        };
        let args = SortTilesArgs {
            rows: rows(&x.shape()[..outer]),
            x: x.read(1).lines(),
            flip: if descending { ONES } else { 0 },
            sorted: EntriesArgs {
                keys: sorted[0].write(1),
                positions: sorted[1].write(1),
            },
        };
        let pass = Pass::new(
            "bitonic_sort_tiles",
            bitonic_sort_tiles::expand,
            GROUP_SIZE,
            args,
        );
        plan.run(pass, entries.div_ceil(TILE))?;

        for run in
            std::iter::successors(Some(TILE), |run| Some(2 * run)).take_while(|&run| run < padded)
        {
            let args = MergeArgs {
                rows: rows(&[entries / padded]),
                run,
                runs: EntriesArgs {
                    keys: sorted[0].read(1),
                    positions: sorted[1].read(1),
                },
                merged: EntriesArgs {
                    keys: spare[0].write(MERGED),
                    positions: spare[1].write(MERGED),
                },
                _reach: 4 * padded,
            };
            let pass = Pass::new("merge_runs", merge_runs::expand, GROUP_SIZE, args);
            plan.run(pass, entries.div_ceil(MERGED * GROUP_SIZE))?;
            std::mem::swap(&mut sorted, &mut spare);
        }

        let args = GatherArgs {
            rows: rows(&x.shape()[..outer]),
            x: x.as_bits().read(1).lines(),
            order: sorted[1].read(1),
            values: views[1].as_bits().write(1).lines(),
            positions: views[2].write(1).lines(),
        };
        let pass = Pass::new("gather_sorted", gather_sorted::expand, GROUP_SIZE, args);
        plan.run(pass, x.layout.numel().div_ceil(GROUP_SIZE))?;
    }
    Ok(())
}

arguments! {
    struct PaddedRows from PaddedRowsArgs {
        shape: Shape,
        length: usize,
        padded: usize,
    }
}

arguments! {
    struct Entries from EntriesArgs {
        keys: Memory,
        positions: Memory,
    }
}

arguments! {
    struct SortTiles from SortTilesArgs {
        rows: PaddedRows,
        x: Lines,
        flip: u32,
        sorted: Entries,
    }
}

/// A bitonic network over each row in the tile. Positions break ties, which makes it stable.
#[cube]
fn bitonic_sort_tiles(args: &SortTiles) {
    let rows = &args.rows;
    let x = &args.x;
    let dtype = x.memory.dtype().comptime();
    let mut keys = SharedBits::new(TILE, comptime![key_dtype(dtype)]);
    let mut positions = Shared::<[u32]>::new_slice(TILE);
    let first = CUBE_POS * TILE;
    for slot in range_stepped(UNIT_POS as usize, TILE, GROUP_SIZE) {
        let row = (first + slot) / rows.padded;
        let at = (first + slot) % rows.padded;
        let mut key = last_key(dtype);
        if row < rows.shape.count && at < rows.length {
            let value = x.memory.get(x.position(&rows.shape.coordinates(row), at));
            key = key_of(value, args.flip, args.flip ^ ONES, dtype);
        }
        keys.write(slot as u32, key);
        positions[slot] = at as u32;
    }
    sync_cube();

    let mut half = 1u32;
    while half < min(rows.padded, TILE) as u32 {
        let mut distance = half;
        while distance > 0u32 {
            // The first step of each merge compares mirror images, so that every run rises.
            let toggled = select(distance == half, half * 2u32 - 1u32, distance);
            for pair in range_stepped(UNIT_POS, (TILE / 2) as u32, GROUP_SIZE as u32) {
                let low = pair * 2u32 - (pair & (distance - 1u32));
                let high = low ^ toggled;
                let a = keys.read(low);
                let b = keys.read(high);
                let from_a = positions[low as usize];
                let from_b = positions[high as usize];
                if select(from_b < from_a, !precedes(a, b), precedes(b, a)) {
                    keys.write(low, b);
                    keys.write(high, a);
                    positions[low as usize] = from_b;
                    positions[high as usize] = from_a;
                }
            }
            sync_cube();
            distance /= 2u32;
        }
        half *= 2u32;
    }

    for slot in range_stepped(UNIT_POS as usize, TILE, GROUP_SIZE) {
        args.sorted.keys.set(first + slot, keys.read(slot as u32));
        args.sorted
            .positions
            .set(first + slot, word(positions[slot]));
    }
}

arguments! {
    struct Merge from MergeArgs {
        rows: PaddedRows,
        /// The entries in each sorted run.
        run: usize,
        runs: Entries,
        merged: Entries,
        _reach: Reach,
    }
}

#[cube]
fn merge_runs(args: &Merge) {
    let rows = &args.rows;
    let runs = &args.runs;
    let first = ABSOLUTE_POS * MERGED;
    if first < rows.shape.count * rows.padded {
        let row_end = first - first % rows.padded + rows.padded;
        let ahead = first % rows.padded % (args.run * 2usize);
        let start = first - ahead;
        let middle = min(start + args.run, row_end);
        let end = min(middle + args.run, row_end);

        // How many of the `ahead` entries before this thread's come from the first run.
        let mut low = ahead - min(ahead, end - middle);
        let mut high = min(ahead, middle - start);
        while low < high {
            let taken = (low + high) / 2usize;
            let rival = runs.keys.get(middle + ahead - taken - 1usize);
            if precedes(rival, runs.keys.get(start + taken)) {
                high = taken;
            } else {
                low = taken + 1usize;
            }
        }

        let mut left = start + low;
        let mut right = middle + ahead - low;
        let mut keys = Sequence::<Bits>::new();
        let mut positions = Sequence::<Bits>::new();
        #[unroll]
        for _entry in 0..MERGED {
            let a = runs.keys.get(min(left, end - 1usize));
            let b = runs.keys.get(min(right, end - 1usize));
            let smaller = precedes(b, a);
            let from_right = left == middle || (right < end && smaller);
            keys.push(choose(from_right, b, a));
            positions.push(runs.positions.get(select(from_right, right, left)));
            left += select(from_right, 0usize, 1usize);
            right += select(from_right, 1usize, 0usize);
        }
        args.merged.keys.store_bits(first, &keys);
        args.merged.positions.store_bits(first, &positions);
    }
}

arguments! {
    struct Gather from GatherArgs {
        rows: PaddedRows,
        x: Lines,
        order: Memory,
        values: Lines,
        positions: Lines,
    }
}

#[cube]
fn gather_sorted(args: &Gather) {
    let rows = &args.rows;
    let number = ABSOLUTE_POS / rows.length;
    let at = ABSOLUTE_POS % rows.length;
    if number < rows.shape.count {
        let row = rows.shape.coordinates(number);
        let from = args.order.get(number * rows.padded + at);
        let value = args.x.memory.get(args.x.position(&row, from.low as usize));
        args.values
            .memory
            .set(args.values.position(&row, at), value);
        args.positions
            .memory
            .set(args.positions.position(&row, at), from);
    }
}
