//! Flash attention in f32 register tiles, for any device and any head size.
//!
//! A thread group of 16 × 16 has 64 queries of one head, and up to 128 columns of their output. For
//! each tile of 64 keys it does two GEMMs through shared memory, `S = Q·Kᵀ` and `O += P·V`. Every
//! thread keeps 4 × 4 of `S`, and one or two 4 × 4 of `O`, in registers. Wider values take more
//! groups, each of which computes `S` again.

use super::head::{Attention, Head, normalizer};
use super::operands::Operands;
use crate::composite::register_tiles::{BlockCoord, Major, Panel};
use crate::composite::register_tiles::{Quad, Stage, THREADS_PER_SIDE, TileSize};
use crate::composite::register_tiles::{block_coord, fetcher, gemm_mainloop, store_quad};
use crate::operand::{Matrices, transposed, vec_size_or_one};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use cubecl::prelude::*;
use tensorport_core::op::ReduceOp;

const TILE: TileSize = TileSize::SMALL;

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands) -> Planned {
    let [query, key, value] = [
        &operands.query,
        &operands.key,
        &transposed(&operands.value)?,
    ]
    .map(Major::of);
    // A vector along the keys could reach past a length, where a weight of 0 would not hide a NaN.
    let value_vec_size = if value.0 == Major::K { 1 } else { value.1 };
    // Nor would it be aligned at the start of a window.
    let is_shifted = key.0 == Major::Mn && operands.window.is_some();
    let key_vec_size = if is_shifted { 1 } else { key.1 };
    let value_tiles = if operands.value_dim() > TILE.0 { 2 } else { 1 };
    let slices = operands.value_dim().div_ceil(value_tiles * TILE.0);
    let args = FlashAttentionArgs {
        attention: operands.attention([query.1, key_vec_size, value_vec_size]),
        output: operands
            .output
            .write(vec_size_or_one([&operands.output], 4))
            .matrices(),
        slices,
        query_major: query.0,
        key_major: key.0,
        value_tiles,
    };
    let pass = Pass::new(
        "flash_attention_register_tiles",
        flash_attention::expand,
        GROUP_SIZE,
        args,
    );
    let groups = operands.heads() * operands.queries().div_ceil(TILE.0) * slices;
    plan.run(pass.multiply_adds(operands.work()), groups)
}

arguments! {
    struct FlashAttention from FlashAttentionArgs {
        attention: Attention,
        output: Matrices,
        /// The groups that share the columns of one tile of queries.
        slices: usize,
    } comptime {
        query_major: Major,
        key_major: Major,
        /// The tiles of the output that a group computes, side by side.
        value_tiles: usize,
    }
}

/// Reduces each element over the threads that share this one's queries, through the stage.
#[cube]
fn reduce_rows(stage: &mut Stage, own: Quad, #[comptime] op: ReduceOp) -> Quad {
    let thread = UNIT_POS as usize;
    sync_cube();
    stage.quads[thread] = own;
    sync_cube();
    let first = thread / THREADS_PER_SIDE * THREADS_PER_SIDE;
    let mut reduced = stage.quads[first];
    for other in 1usize..THREADS_PER_SIDE {
        let value = stage.quads[first + other];
        reduced = if comptime![op == ReduceOp::Sum] {
            reduced + value
        } else {
            max(reduced, value)
        };
    }
    reduced
}

/// Puts zeros for padding in a block that has four columns of each of four keys' values.
#[cube]
fn clear_padding(attention: &Attention, head: &Head, first_key: usize, block: &mut Array<f32>) {
    #[unroll]
    for key in 0..4usize {
        let is_padding = attention.is_padding(head, first_key + key);
        #[unroll]
        for column in 0..4usize {
            block[4 * key + column] = select(is_padding, 0f32, block[4 * key + column]);
        }
    }
}

/// Adds `weights` times the values of the keys from `start` to `sums`.
///
/// The stage holds half of the keys at a time. The threads that have their weights store them, and
/// the others fetch the values.
#[cube]
fn accumulate(
    stage: &mut Stage,
    attention: &Attention,
    head: &Head,
    weights: &Array<f32>,
    keys: (usize, usize),
    columns: (usize, usize),
    sums: &mut Array<Quad>,
) {
    let half = TILE.blocks();
    let thread_m = UNIT_POS as usize / THREADS_PER_SIDE;
    let thread_n = UNIT_POS as usize % THREADS_PER_SIDE;
    let value_coord = block_coord(thread_m * half + thread_n % half, Major::Mn, TILE);
    let matrix = head.value.transposed();
    let values = Panel::new(matrix, columns.0, columns.1, keys.1, value_coord, Major::Mn);
    let first = keys.0 / 4usize;
    let end = min(first + THREADS_PER_SIDE, keys.1.div_ceil(4usize));
    for k_block in range_stepped(first, end, half) {
        let has_weights = thread_n / half == (k_block - first) / half;
        let mut block = Array::<f32>::new(16usize);
        if !has_weights {
            values.fetch(k_block + value_coord.k_block, &mut block);
            if comptime![attention.masking.has_key_padding()] {
                clear_padding(
                    attention,
                    head,
                    (k_block + value_coord.k_block) * 4usize,
                    &mut block,
                );
            }
        }
        sync_cube();
        if has_weights {
            stage.put(
                false,
                BlockCoord {
                    mn: thread_m,
                    k_block: thread_n % half,
                },
                weights,
            );
        } else {
            stage.put(true, value_coord, &block);
        }
        sync_cube();
        stage.multiply(end - k_block, sums);
    }
}

#[cube]
fn flash_attention(args: &FlashAttention) {
    let attention = &args.attention;
    let query_major = comptime![args.query_major];
    let key_major = comptime![args.key_major];
    let value_tiles = comptime![args.value_tiles];
    let (number, first_query) = attention.query_tile(CUBE_POS / args.slices, TILE.0);
    let head = attention.head(number);
    let first_column = CUBE_POS % args.slices * (value_tiles * TILE.0);
    let query = first_query + UNIT_POS as usize / THREADS_PER_SIDE * 4usize;
    let thread_column = UNIT_POS as usize % THREADS_PER_SIDE * 4usize;
    let end = attention.visible(&head, first_query + (TILE.0 - 1));
    let head_dim = attention.head_dim;
    let query_coord = block_coord(fetcher(), query_major, TILE);
    let key_coord = block_coord(fetcher(), key_major, TILE);
    let queries = Panel::new(
        head.query,
        first_query,
        attention.queries,
        head_dim,
        query_coord,
        query_major,
    );

    let mut stage = Stage::new(TILE);
    let mut row_max = Quad::new(f32::MIN);
    let mut row_sum = Quad::new(0f32);
    let mut first_output = Array::<Quad>::new(4usize);
    let mut second_output = Array::<Quad>::new(4usize);
    let first_key = attention.first_tile(&head, first_query, TILE.0);
    for start in range_stepped(first_key, end, TILE.0) {
        let keys = Panel::new(head.key, start, head.length, head_dim, key_coord, key_major);
        let dots = gemm_mainloop(&mut stage, &queries, &keys, head_dim.div_ceil(4usize));

        // Each quad has one key's scores, for this thread's four queries.
        let mut scores = Array::<Quad>::new(4usize);
        let mut new_max = row_max;
        #[unroll]
        for key in 0..4usize {
            let mut quad = Quad::new(0f32);
            #[unroll]
            for row in 0..4usize {
                let of_row = dots[row];
                let at = start + thread_column + key;
                quad.insert(
                    row,
                    attention.score(&head, query + row, at, of_row.extract(key)),
                );
            }
            scores[key] = quad;
            new_max = max(new_max, quad);
        }
        new_max = reduce_rows(&mut stage, new_max, ReduceOp::Max);
        let rescale = (row_max - new_max).exp();
        row_max = new_max;
        row_sum *= rescale;
        let mut weights = Array::<f32>::new(16usize);
        #[unroll]
        for at in 0..4usize {
            let quad = (scores[at] - new_max).exp();
            row_sum += quad;
            #[unroll]
            for row in 0..4usize {
                weights[4 * at + row] = quad.extract(row);
            }
            first_output[at] *= Quad::new(rescale.extract(at));
            second_output[at] *= Quad::new(rescale.extract(at));
        }

        let columns = (first_column, attention.value_dim);
        accumulate(
            &mut stage,
            attention,
            &head,
            &weights,
            (start, end),
            columns,
            &mut first_output,
        );
        if value_tiles == 2 {
            let columns = (first_column + TILE.0, attention.value_dim);
            accumulate(
                &mut stage,
                attention,
                &head,
                &weights,
                (start, end),
                columns,
                &mut second_output,
            );
        }
    }

    row_sum = reduce_rows(&mut stage, row_sum, ReduceOp::Sum);
    let matrix = args.output.at(&head.at);
    #[unroll]
    for row in 0..4usize {
        if query + row < attention.queries {
            let factor = Quad::new(normalizer(row_sum.extract(row)));
            #[unroll]
            for value_tile in 0..value_tiles {
                let sums = if value_tile == 0 {
                    first_output[row]
                } else {
                    second_output[row]
                };
                let column = first_column + thread_column + value_tile * TILE.0;
                store_quad(
                    &matrix,
                    query + row,
                    column,
                    attention.value_dim,
                    sums * factor,
                );
            }
        }
    }
}
