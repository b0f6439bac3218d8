//! FlashAttention-2 on NVIDIA's tensor cores, for f16 and bf16.
//!
//! A thread group of four warps has 64 or 128 queries of one head. Each warp keeps one or two
//! m-tiles of 16 queries in registers, as `mma` fragments. Tiles of 64 keys and values reach shared
//! memory by `cp.async`: the values while `S = Q·Kᵀ` is computed, and the next keys during
//! `O += P·V`. The copy writes zeros in place of padding, which it never reads.

mod accumulator;
mod config;

use super::operands::{Attention, Head, Operands};
use crate::Capabilities;
use crate::composite::ptx::{self, Fragment, VEC_SIZE};
use crate::operand::{Matrices, Matrix, vec_size_or_one};
use crate::plan::{Pass, Plan, Planned, arguments};
use accumulator::Accumulator;
use config::{Config, SCORES, THREADS, TILE_KEYS, WARPS, load_block};
use cubecl::prelude::*;
use tensorport_core::DType;

const MAX_HEAD_DIM: usize = 128;

pub(super) fn suits(device: &Capabilities, operands: &Operands<'_>) -> bool {
    ptx::has_mma(device, operands.query.dtype)
        && operands.head_dim().max(operands.value_dim()) <= MAX_HEAD_DIM
        && vec_size_or_one(
            [
                operands.query,
                operands.key,
                operands.value,
                operands.output,
            ],
            VEC_SIZE,
        ) == VEC_SIZE
}

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands<'_>) -> Planned {
    let padded_dim = operands
        .head_dim()
        .max(operands.value_dim())
        .next_power_of_two()
        .max(32);
    let groups =
        |m_tiles: usize| operands.heads() * operands.queries().div_ceil(16 * WARPS * m_tiles);
    // Two m-tiles halve the reads of shared memory, if there are registers and groups to spare.
    let long = operands.queries() >= 1024 && groups(2) >= 2 * plan.target.compute_units as usize;
    let config = Config {
        padded_dim,
        m_tiles: if long && padded_dim < MAX_HEAD_DIM {
            2
        } else {
            1
        },
        dtype: operands.query.dtype,
        additive: operands.mask.is_some_and(|mask| mask.dtype != DType::Bool),
    };
    let attention = operands.attention([VEC_SIZE; 3]);
    let args = FlashAttentionArgs {
        attention,
        output: operands.output.write(2).matrices(),
        config,
    };
    let pass = Pass::new(
        "flash_attention_tensor_cores",
        flash_attention::expand,
        THREADS,
        args,
    );
    plan.run(pass.multiply_adds(operands.work()), groups(config.m_tiles))
}

arguments! {
    struct FlashAttention from FlashAttentionArgs {
        attention: Attention,
        output: Matrices,
    } comptime {
        config: Config,
    }
}

/// Starts to copy `count` rows from `first` on, with zeros beyond `ends`, a row and a column.
/// Bit `i` of `skipped` asks for zeros in the `i`th row that this thread copies.
#[cube]
fn copy_tile(
    to: u32,
    matrix: &Matrix,
    first: usize,
    ends: (usize, usize),
    skipped: u32,
    #[comptime] count: usize,
    #[comptime] config: Config,
) {
    let vectors = config.padded_dim / VEC_SIZE;
    let row = UNIT_POS as usize / vectors;
    let column = UNIT_POS as usize % vectors * VEC_SIZE;
    let address = to + (row * config.pitch() + column * 2usize) as u32;
    #[unroll]
    for round in 0..count * vectors / THREADS {
        let below = round * THREADS / vectors;
        let at = first + row + below;
        let is_kept = (skipped & comptime![1u32 << round]) == 0u32;
        let present = at < ends.0 && column < ends.1 && is_kept;
        let to = address + (below * config.pitch()) as u32;
        ptx::start_copy(
            to,
            &matrix.memory,
            matrix.position(at, column),
            present,
            false,
        );
    }
}

/// Which of the rows that this thread copies, for the tile of keys from `first` on, are padding.
#[cube]
fn padding_bits(
    attention: &Attention,
    head: &Head,
    first: usize,
    #[comptime] config: Config,
) -> u32 {
    let mut bits = 0u32;
    if comptime![attention.masking.has_key_padding()] {
        let vectors = config.padded_dim / VEC_SIZE;
        #[unroll]
        for round in 0..TILE_KEYS * vectors / THREADS {
            let key = first + UNIT_POS as usize / vectors + round * THREADS / vectors;
            bits |= u32::cast_from(attention.is_padding(head, key)) << comptime![round as u32];
        }
    }
    bits
}

/// `Q·Kᵀ` for this warp's queries and a tile of keys.
#[cube]
fn qk_gemm(queries: &Sequence<Fragment>, keys: u32, #[comptime] config: Config) -> Array<f32> {
    let mut scores = Array::<f32>::new(config.m_tiles * SCORES);
    #[unroll]
    for k_block in 0..config.padded_dim / 16 {
        #[unroll]
        for down in 0..TILE_KEYS / 16 {
            let rhs = load_block(keys, down, k_block, false, config);
            #[unroll]
            for part in 0..2 * config.m_tiles {
                let at = part / 2 * SCORES + 8 * down + part % 2 * 4;
                let lhs = queries[k_block * config.m_tiles + part / 2];
                ptx::multiply_add(&mut scores, at, lhs, rhs, part % 2, config.dtype);
            }
        }
    }
    scores
}

#[cube]
fn flash_attention(args: &FlashAttention) {
    let attention = &args.attention;
    let config = comptime![args.config];
    let tile = attention.query_tile(CUBE_POS, config.queries());
    let head = attention.head(tile.0);
    let first_query = tile.1;
    let end = attention.visible(&head, first_query + (config.queries() - 1));
    let pitch = config.pitch() as u32;
    // `keys` and `values` are byte addresses in shared memory.
    let keys = ptx::reserve((TILE_KEYS + config.queries()) * config.pitch());
    // The queries pass through here first.
    let values = keys + TILE_KEYS as u32 * pitch;
    let query_ends = (attention.queries, attention.head_dim);
    let key_ends = (end, attention.head_dim);
    let value_ends = (end, attention.value_dim);
    copy_tile(
        values,
        &head.query,
        first_query,
        query_ends,
        0u32,
        config.queries(),
        config,
    );
    copy_tile(keys, &head.key, 0usize, key_ends, 0u32, TILE_KEYS, config);

    // Each lane's row address for `ldmatrix.x4`, with the four 8×8 matrices in column-major or
    // row-major order.
    let lane = UNIT_POS % 32u32;
    let down_first = lane % 16u32 * pitch + lane / 16u32 * 16u32;
    let across_first = (lane / 16u32 * 8u32 + lane % 8u32) * pitch + lane / 8u32 % 2u32 * 16u32;
    let warp_row = UNIT_POS / 32u32 * (16 * config.m_tiles) as u32;
    ptx::finish_copies();
    let mut queries = Sequence::<Fragment>::new();
    #[unroll]
    for at in 0..config.padded_dim / 16 * config.m_tiles {
        let origin = values + warp_row * pitch + down_first;
        queries.push(load_block(
            origin,
            at % config.m_tiles,
            at / config.m_tiles,
            false,
            config,
        ));
    }

    let mut accumulator = Accumulator::new(first_query + (warp_row + lane / 4u32) as usize, config);
    for start in range_stepped(0usize, end, TILE_KEYS) {
        let padding = padding_bits(attention, &head, start, config);
        ptx::finish_copies();
        copy_tile(
            values,
            &head.value,
            start,
            value_ends,
            padding,
            TILE_KEYS,
            config,
        );
        let mut scores = qk_gemm(&queries, keys + across_first, config);
        let is_edge = start + TILE_KEYS > attention.visible(&head, first_query);
        accumulator.score(attention, &head, start, is_edge, &mut scores);
        ptx::finish_copies();
        if start + TILE_KEYS < end {
            copy_tile(
                keys,
                &head.key,
                start + TILE_KEYS,
                key_ends,
                0u32,
                TILE_KEYS,
                config,
            );
        }
        accumulator.softmax(&mut scores);
        accumulator.accumulate(&scores, values + down_first);
    }
    accumulator.write(attention, &args.output.at(&head.at));
}
