//! Flash decoding, for a few queries on any device. It is bound by latency in a short cache, and by
//! memory in a long one, which is [split](super::splits).
//!
//! A thread group has up to four queries of one head. Its threads form a grid of slots by lanes: a
//! slot takes a few keys of each tile, and each of its lanes has eight columns of those keys, of
//! their values, and of the queries and their outputs. A thread starts all of a tile's loads at
//! once, straight from global memory, and dequantises i8 in registers. Each slot keeps an online
//! softmax of its own, and the slots meet in shared memory only at the end.

use super::head::{Attention, Head};
use super::operands::Operands;
use super::splits::{self, Destination};
use crate::Capabilities;
use crate::compile::DependentLaunch;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::rows::reduce_sums;
use crate::shader::wait_for_inputs;
use cubecl::prelude::*;

/// The columns that a lane has.
const COLUMNS: usize = 8;
const MOST_QUERIES: usize = 4;
/// The groups that keep a multiprocessor busy.
const BUSY_GROUPS: usize = 2;

pub(super) fn suits(operands: &Operands) -> bool {
    operands.widest_dim() <= COLUMNS * GROUP_SIZE
}

/// Whether the GPU has room for a group for each query and each tile. That reads a key once for each
/// of its queries, but is the quickest.
pub(super) fn is_one_wave(device: &Capabilities, operands: &Operands) -> bool {
    let tiles = operands
        .keys_seen()
        .div_ceil(Config::new(device, operands, 1).tile_keys());
    let splits = if splits::is_long(operands) { tiles } else { 1 };
    operands.heads() * operands.queries() * splits <= BUSY_GROUPS * device.compute_units as usize
}

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands) -> Planned {
    let (queries, prefetched) = match is_one_wave(plan.target, operands) {
        true => (1, operands.keys()),
        false => (operands.queries().min(MOST_QUERIES), 0),
    };
    let config = Config::new(plan.target, operands, queries);
    let busy = BUSY_GROUPS * plan.target.compute_units as usize;
    let groups = operands.heads() * operands.queries().div_ceil(queries);
    let tiles = operands.keys_seen().div_ceil(config.tile_keys());
    let wanted = if splits::is_long(operands) {
        tiles.min(busy / groups)
    } else {
        1
    };
    splits::run(plan, operands, [groups, wanted], 1, |destination| {
        let args = DecodingArgs {
            attention: operands.attention([config.vec_size; 3]),
            destination,
            prefetched,
            config,
        };
        Pass::new("flash_decoding", flash_decoding::expand, GROUP_SIZE, args)
            .dependent_launch(DependentLaunch::WaitInBody)
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Config {
    /// The threads that share a key.
    lanes: usize,
    /// The queries that a group has.
    queries: usize,
    /// The keys of a tile that a slot has.
    keys: usize,
    vec_size: usize,
}

impl Config {
    fn new(device: &Capabilities, operands: &Operands, queries: usize) -> Self {
        // The reduction across lanes may take 1 KiB of shared memory for each of a thread's scores.
        let scores = if device.max_shared_bytes < 32 << 10 {
            4
        } else {
            16
        };
        let lanes = operands.widest_dim().div_ceil(COLUMNS);
        Self {
            lanes: lanes.next_power_of_two().max(8),
            queries,
            keys: (scores / queries).min(16 / operands.key.width()).min(8),
            vec_size: operands.vec_size(),
        }
    }

    fn slots(self) -> usize {
        GROUP_SIZE / self.lanes
    }

    fn tile_keys(self) -> usize {
        self.slots() * self.keys
    }

    fn vectors(self) -> usize {
        COLUMNS / self.vec_size
    }
}

arguments! {
    struct Decoding from DecodingArgs {
        attention: Attention,
        destination: Destination,
        /// The keys among which a group prefetches its first tile.
        prefetched: usize,
    } comptime {
        config: Config,
    }
}

/// The column at which one of a lane's vectors starts.
#[cube]
fn column_of(lane: usize, vector: usize, #[comptime] config: Config) -> usize {
    (vector * config.lanes + lane) * config.vec_size
}

/// A thread's share of its slot's online softmax, for each query.
#[derive(CubeType)]
struct Slot {
    first_query: usize,
    queries: Array<f32>,
    row_max: Array<f32>,
    row_sum: Array<f32>,
    output: Array<f32>,
    #[cube(comptime)]
    config: Config,
}

#[cube]
impl Slot {
    fn new(
        attention: &Attention,
        head: &Head,
        first_query: usize,
        #[comptime] config: Config,
    ) -> Slot {
        let mut queries = Array::<f32>::new(config.queries * COLUMNS);
        let mut row_max = Array::<f32>::new(config.queries);
        #[unroll]
        for row in 0..config.queries {
            row_max[row] = f32::MIN;
            #[unroll]
            for vector in 0..config.vectors() {
                let column = column_of(UNIT_POS as usize % config.lanes, vector, config);
                let loaded = head.query.load(
                    min(first_query + row, attention.queries - 1usize),
                    min(column, attention.head_dim - config.vec_size),
                );
                #[unroll]
                for i in 0..config.vec_size {
                    queries[row * COLUMNS + vector * config.vec_size + i] = loaded[i];
                }
            }
        }
        Slot {
            first_query,
            queries,
            row_max,
            row_sum: Array::<f32>::new(config.queries),
            output: Array::<f32>::new(config.queries * COLUMNS),
            config,
        }
    }

    /// Takes in this slot's keys of a tile, from `first_key` on. No query sees one from `end` on.
    fn attend(&mut self, attention: &Attention, head: &Head, first_key: usize, end: usize) {
        let config = comptime![self.config];
        let mut dots = Array::<f32>::new(config.queries * config.keys);
        let mut values = Array::<f32>::new(config.keys * COLUMNS);
        #[unroll]
        for own in 0..config.keys {
            let key = first_key + own * config.slots();
            let is_seen = key < end && !attention.is_padding(head, key);
            let loaded = min(key, end - 1usize);
            #[unroll]
            for vector in 0..config.vectors() {
                let first = comptime![vector * config.vec_size];
                let column = column_of(UNIT_POS as usize % config.lanes, vector, config);
                let key_column = min(column, attention.head_dim - config.vec_size);
                let value_column = min(column, attention.value_dim - config.vec_size);
                let key_part = attention.load_key(head, loaded, key_column);
                let value_part = attention.load_value(head, loaded, value_column);
                #[unroll]
                for i in 0..config.vec_size {
                    values[own * COLUMNS + first + i] = select(is_seen, value_part[i], 0f32);
                }
                #[unroll]
                for row in 0..config.queries {
                    let mut dot = 0f32;
                    #[unroll]
                    for i in 0..config.vec_size {
                        dot = fma(self.queries[row * COLUMNS + first + i], key_part[i], dot);
                    }
                    dots[row * config.keys + own] += select(column < attention.head_dim, dot, 0f32);
                }
            }
        }
        reduce_sums(
            &mut dots,
            config.lanes,
            1usize,
            config.queries * config.keys,
        );

        #[unroll]
        for row in 0..config.queries {
            let mut scores = Array::<f32>::new(config.keys);
            let mut new_max = self.row_max[row];
            #[unroll]
            for own in 0..config.keys {
                let key = first_key + own * config.slots();
                let dot = dots[row * config.keys + own];
                scores[own] = attention.score(head, self.first_query + row, key, dot);
                new_max = max(new_max, scores[own]);
            }
            self.rescale(row, new_max);
            #[unroll]
            for own in 0..config.keys {
                let weight = (scores[own] - new_max).exp();
                self.row_sum[row] += weight;
                #[unroll]
                for i in 0..COLUMNS {
                    let at = row * COLUMNS + i;
                    self.output[at] = fma(weight, values[own * COLUMNS + i], self.output[at]);
                }
            }
        }
    }

    fn rescale(&mut self, #[comptime] row: usize, new_max: f32) {
        let factor = (self.row_max[row] - new_max).exp();
        self.row_max[row] = new_max;
        self.row_sum[row] *= factor;
        #[unroll]
        for i in 0..COLUMNS {
            self.output[row * COLUMNS + i] *= factor;
        }
    }

    /// Adds up the slots, a query at a time, and writes the results.
    fn finish(&mut self, attention: &Attention, head: &Head, destination: &Destination) {
        let config = comptime![self.config];
        let thread = UNIT_POS as usize;
        // Each thread's first columns, then their second ones, padded to spread over the banks.
        let pitch = comptime![GROUP_SIZE + config.lanes % 32];
        let mut outputs = Shared::<[f32]>::new_slice(COLUMNS * pitch);
        let mut maxima = Shared::<[f32]>::new_slice(config.slots());
        let mut sums = Shared::<[f32]>::new_slice(config.slots());
        #[unroll]
        for row in 0..config.queries {
            if thread % config.lanes == 0usize {
                maxima[thread / config.lanes] = self.row_max[row];
            }
            sync_cube();
            let mut row_max = self.row_max[row];
            for slot in 0..config.slots() {
                row_max = max(row_max, maxima[slot]);
            }
            self.rescale(row, row_max);
            if thread % config.lanes == 0usize {
                sums[thread / config.lanes] = self.row_sum[row];
            }
            #[unroll]
            for i in 0..COLUMNS {
                outputs[thread + i * pitch] = self.output[row * COLUMNS + i];
            }
            sync_cube();

            for element in range_stepped(thread, COLUMNS * config.lanes, GROUP_SIZE) {
                let i = element / config.lanes;
                let lane = element % config.lanes;
                let mut row_sum = 0f32;
                let mut sum = 0f32;
                for slot in 0..config.slots() {
                    row_sum += sums[slot];
                    sum += outputs[i * pitch + slot * config.lanes + lane];
                }
                let query = self.first_query + row;
                let column = column_of(lane, i / config.vec_size, config) + i % config.vec_size;
                if query < attention.queries && column < attention.value_dim {
                    destination.store(attention, head, (query, column), (row_max, row_sum), sum);
                }
            }
        }
    }
}

#[cube]
fn flash_decoding(args: &Decoding) {
    let attention = &args.attention;
    let config = comptime![args.config];
    let splits = args.destination.splits();
    let tile = attention.query_tile(CUBE_POS / splits, config.queries);
    let start = CUBE_POS % splits * config.tile_keys();
    let slot_index = UNIT_POS as usize / config.lanes;
    // With programmatic dependent launch, they reach L2 while the last kernel ends.
    let column = column_of(UNIT_POS as usize % config.lanes, 0usize, config);
    #[unroll]
    for own in 0..config.keys {
        let key = start + slot_index + own * config.slots();
        if key < args.prefetched {
            attention.prefetch(tile.0, key, column);
        }
    }
    wait_for_inputs();
    let head = attention.head(tile.0);
    let end = attention.visible(&head, tile.1 + (config.queries - 1));
    let mut slot = Slot::new(attention, &head, tile.1, config);
    for first_key in range_stepped(start, end, splits * config.tile_keys()) {
        slot.attend(attention, &head, first_key + slot_index, end);
    }
    slot.finish(attention, &head, &args.destination);
}
