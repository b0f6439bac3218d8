//! FlashAttention-2 on NVIDIA's tensor cores, for f16 and bf16, and for f32 by [3xTF32](split_tf32).
//!
//! For a prompt, a thread group of four warps has 64 or 128 queries of one head. For decoding over a
//! long cache it is one warp, with the heads of a GQA group as its queries and one
//! [split](super::splits) of their keys. Each warp keeps one or two m-tiles of 16 queries in
//! registers, as `mma` fragments. Tiles of keys and values reach shared memory by `cp.async`: the
//! values while `S = Q·Kᵀ` is computed, and the next keys during `O += P·V`. The copy writes zeros in
//! place of padding, which it never reads.

mod accumulator;
mod config;
mod split_tf32;

use super::head::{Attention, Head};
use super::operands::Operands;
use super::splits::{self, Destination};
use crate::Capabilities;
use crate::compile::DependentLaunch;
use crate::composite::ptx::{self, Fragment};
use crate::operand::{Matrix, vec_size_or_one};
use crate::plan::{Pass, Plan, Planned, arguments};
use accumulator::Accumulator;
use config::{Config, load_block};
use cubecl::prelude::*;
use tensorport_core::DType;

const MAX_HEAD_DIM: usize = 256;
/// An f32 query takes four times the registers.
const MAX_F32_HEAD_DIM: usize = 64;
/// The decoding warps that keep a multiprocessor's share of the memory's bandwidth busy.
const BUSY_WARPS: usize = 6;

pub(super) fn suits(device: &Capabilities, operands: &Operands) -> bool {
    let views = [
        &operands.query,
        &operands.key,
        &operands.value,
        &operands.output,
    ];
    let widest = match operands.key.dtype {
        DType::F16 | DType::BF16 => MAX_HEAD_DIM,
        DType::F32 => MAX_F32_HEAD_DIM,
        _ => return false,
    };
    let config = config(operands);
    ptx::has_tensor_cores(device)
        && operands.widest_dim() <= widest
        && vec_size_or_one(views, config.vec_size()) > 1
        && config.shared_bytes() <= device.max_shared_bytes as usize
}

fn config(operands: &Operands) -> Config {
    let padded_dim = operands.widest_dim().next_power_of_two().max(32);
    // The widest heads, and those of f32, leave few registers for scores.
    let is_cramped = padded_dim >= MAX_HEAD_DIM || !operands.query.dtype.is_half();
    Config {
        padded_dim,
        warps: 4,
        tile_keys: if is_cramped { 32 } else { 64 },
        m_tiles: 1,
        dtype: operands.query.dtype,
        additive: (operands.mask.as_ref()).is_some_and(|mask| mask.dtype != DType::Bool),
    }
}

fn groups(operands: &Operands, config: Config) -> usize {
    operands.heads() * operands.queries().div_ceil(config.queries())
}

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands) -> Planned {
    let single = config(operands);
    let double = Config {
        m_tiles: 2,
        ..single
    };
    // Two m-tiles halve the reads of shared memory, if there are registers and groups to spare.
    let is_long = operands.queries() >= 1024
        && groups(operands, double) >= 2 * plan.target.compute_units as usize;
    let config = if is_long && single.padded_dim <= 64 && single.dtype.is_half() {
        double
    } else {
        single
    };
    // Causal groups differ in length. If they started early, the longest would crowd on the few
    // multiprocessors that the kernel before had left.
    let may_crowd =
        operands.causal && groups(operands, config) > plan.target.compute_units as usize;
    let launch = match may_crowd {
        true => DependentLaunch::Off,
        false => DependentLaunch::WaitAtEntry,
    };
    // A few queries in f32 take so long over many keys that several groups should share those.
    let room = plan.target.compute_units as usize / groups(operands, config);
    let splits = match config.dtype == DType::F32 && splits::is_long(operands) {
        true => room.min(operands.keys_seen() / (2 * config.tile_keys)),
        false => 1,
    };
    run_split(plan, operands, config, splits, launch)
}

pub(super) fn decode(plan: &mut Plan<'_>, operands: &Operands) -> Planned {
    let config = Config {
        warps: 1,
        ..config(operands)
    };
    let busy = BUSY_WARPS * plan.target.compute_units as usize;
    let tiles = operands.keys_seen().div_ceil(config.tile_keys);
    let splits = tiles.min(busy / groups(operands, config));
    run_split(plan, operands, config, splits, DependentLaunch::WaitAtEntry)
}

fn run_split(
    plan: &mut Plan<'_>,
    operands: &Operands,
    config: Config,
    splits: usize,
    launch: DependentLaunch,
) -> Planned {
    splits::run(
        plan,
        operands,
        [groups(operands, config), splits],
        2,
        |destination| {
            let args = FlashAttentionArgs {
                attention: operands.attention([config.vec_size(); 3]),
                destination,
                config,
            };
            Pass::new(
                "flash_attention_tensor_cores",
                flash_attention::expand,
                config.threads(),
                args,
            )
            .dependent_launch(launch)
        },
    )
}

arguments! {
    struct FlashAttention from FlashAttentionArgs {
        attention: Attention,
        destination: Destination,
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
    let vectors = config.vectors();
    let row = UNIT_POS as usize / vectors;
    let column = UNIT_POS as usize % vectors * config.vec_size();
    let address = to + (row * config.pitch() + UNIT_POS as usize % vectors * 16usize) as u32;
    #[unroll]
    for round in 0..count * vectors / config.threads() {
        let below = round * config.threads() / vectors;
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
        let vectors = config.vectors();
        #[unroll]
        for round in 0..config.tile_keys * vectors / config.threads() {
            let key = first + UNIT_POS as usize / vectors + round * config.threads() / vectors;
            bits |= u32::cast_from(attention.is_padding(head, key)) << comptime![round as u32];
        }
    }
    bits
}

/// Adds `Q·Kᵀ` to `scores`, for this warp's queries and a tile of keys.
#[cube]
fn qk_gemm(
    queries: &Sequence<Fragment>,
    keys: u32,
    scores: &mut Array<f32>,
    #[comptime] config: Config,
) {
    #[unroll]
    for k_block in 0..config.blocks() {
        #[unroll]
        for down in 0..config.tile_keys / 16 {
            let rhs = load_block(keys, down, k_block, false, config);
            #[unroll]
            for part in 0..2 * config.m_tiles {
                let at = part / 2 * config.scores() + 8 * down + part % 2 * 4;
                let lhs = queries[k_block * config.m_tiles + part / 2];
                ptx::multiply_add(scores, at, lhs, rhs, part % 2, config.dtype);
            }
        }
    }
}

#[cube]
fn flash_attention(args: &FlashAttention) {
    let attention = &args.attention;
    let config = comptime![args.config];
    let splits = args.destination.splits();
    let (number, first_query) = attention.query_tile(CUBE_POS / splits, config.queries());
    let head = attention.head(number);
    let end = attention.visible(&head, first_query + (config.queries() - 1));
    let first_tile = attention.first_tile(&head, first_query, config.tile_keys);
    let first_key = first_tile + CUBE_POS % splits * config.tile_keys;
    let step = splits * config.tile_keys;
    let pitch = config.pitch() as u32;
    // `keys` and `values` are byte addresses in shared memory.
    let keys = ptx::reserve(config.shared_bytes());
    // The queries pass through here first.
    let values = keys + config.tile_keys as u32 * pitch;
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
    copy_tile(
        keys,
        &head.key,
        first_key,
        key_ends,
        0u32,
        config.tile_keys,
        config,
    );

    // Each lane's row address for `ldmatrix.x4`, with the four 8×8 matrices in column-major or
    // row-major order.
    let lane = UNIT_POS % 32u32;
    let down_first = lane % 16u32 * pitch + lane / 16u32 * 16u32;
    let across_first = (lane / 16u32 * 8u32 + lane % 8u32) * pitch + lane / 8u32 % 2u32 * 16u32;
    let warp_row = UNIT_POS / 32u32 * (16 * config.m_tiles) as u32;
    ptx::finish_copies();
    let mut queries = Sequence::<Fragment>::new();
    #[unroll]
    for at in 0..config.blocks() * config.m_tiles {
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
    for start in range_stepped(first_key, end, step) {
        let padding = padding_bits(attention, &head, start, config);
        ptx::finish_copies();
        copy_tile(
            values,
            &head.value,
            start,
            value_ends,
            padding,
            config.tile_keys,
            config,
        );
        let mut scores = Array::<f32>::new(config.m_tiles * config.scores());
        if comptime![config.dtype.is_half()] {
            qk_gemm(&queries, keys + across_first, &mut scores, config);
        } else {
            split_tf32::qk_gemm(&queries, keys + across_first, &mut scores, config);
        }
        let is_edge = start + config.tile_keys > attention.visible(&head, first_query)
            || start < attention.window_start(end);
        accumulator.score(attention, &head, start, is_edge, &mut scores);
        ptx::finish_copies();
        if start + step < end {
            copy_tile(
                keys,
                &head.key,
                start + step,
                key_ends,
                0u32,
                config.tile_keys,
                config,
            );
        }
        accumulator.softmax(&mut scores);
        if comptime![config.dtype.is_half()] {
            accumulator.accumulate(&scores, values + down_first);
        } else {
            split_tf32::pv_gemm(&scores, values, &mut accumulator.output, config);
        }
    }
    accumulator.finish(attention, &head, &args.destination);
}
