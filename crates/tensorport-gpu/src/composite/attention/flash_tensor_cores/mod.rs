//! FlashAttention-2 on NVIDIA's tensor cores, for f16 and bf16.
//!
//! A thread group of four warps has 64 or 128 queries of one head. Each warp keeps one or two
//! m-tiles of 16 queries in registers, as `mma` fragments. Tiles of 64 keys and values reach shared
//! memory by `cp.async`: the values while `S = Q·Kᵀ` is computed, and the next keys during
//! `O += P·V`. The copy writes zeros in place of padding, which it never reads.

mod accumulator;

use super::{Attention, AttentionExpand, Head, Masking, Operands};
use crate::Capabilities;
use crate::compile::{Arguments, Shader};
use crate::composite::operand::{Matrices, MatricesExpand, Matrix, lanes_or_one};
use crate::composite::warp::{self, Fragment, RUN, WARP};
use crate::plan::{Pass, Plan, Planned};
use accumulator::Accumulator;
use cubecl::prelude::*;
use tensorport_core::DType;

const WARPS: usize = 4;
const THREADS: usize = WARPS * WARP;
const TILE_KEYS: usize = 64;
/// The scores that a thread has for one m-tile.
const SCORES: usize = TILE_KEYS / 2;
const MAX_HEAD_DIM: usize = 128;

pub(super) fn suits(device: &Capabilities, operands: &Operands<'_>) -> bool {
    warp::multiplies(device, operands.query.dtype)
        && operands.head_dim().max(operands.value_dim()) <= MAX_HEAD_DIM
        && lanes_or_one([operands.query, operands.key, operands.value, operands.output], RUN) == RUN
}

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands<'_>) -> Planned {
    let padded_dim = operands.head_dim().max(operands.value_dim()).next_power_of_two().max(32);
    let groups =
        |m_tiles: usize| operands.heads() * operands.queries().div_ceil(16 * WARPS * m_tiles);
    // Two m-tiles halve the reads of shared memory, if there are registers and groups to spare.
    let long = operands.queries() >= 1024 && groups(2) >= 2 * plan.target.compute_units as usize;
    let shader = TensorCoreShader {
        masking: operands.masking,
        padded_dim,
        m_tiles: if long && padded_dim < MAX_HEAD_DIM { 2 } else { 1 },
        dtype: operands.query.dtype,
        additive: operands.mask.is_some_and(|mask| mask.dtype != DType::Bool),
    };
    let mut pass = Pass::new(shader, THREADS);
    operands.bind(&mut pass, [RUN; 3]);
    pass.write_matrices(operands.output, 2);
    plan.run(pass, groups(shader.m_tiles))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct TensorCoreShader {
    masking: Masking,
    /// The head dimension in shared memory and in registers.
    padded_dim: usize,
    /// The tiles of 16 queries that a warp has.
    m_tiles: usize,
    dtype: DType,
    /// Whether a mask is added. Scores then stay natural logarithms, as it may be the lowest float.
    additive: bool,
}

impl TensorCoreShader {
    /// The bytes from row to row in shared memory, padded to spread a column over the banks.
    fn pitch(self) -> usize {
        2 * (self.padded_dim + RUN)
    }

    fn queries(self) -> usize {
        16 * WARPS * self.m_tiles
    }

    /// The outputs that a thread has for one m-tile.
    fn outputs(self) -> usize {
        self.padded_dim / 2
    }
}

impl Shader for TensorCoreShader {
    fn name(&self) -> &'static str {
        "flash_attention_tensor_cores"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let attention = AttentionExpand::take(arguments, self.masking);
        let output = MatricesExpand::take(arguments);
        flash_attention_tensor_cores::expand(scope, &attention, &output, *self);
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
    #[comptime] shader: TensorCoreShader,
) {
    let vectors = shader.padded_dim / RUN;
    let row = UNIT_POS as usize / vectors;
    let column = UNIT_POS as usize % vectors * RUN;
    let address = to + (row * shader.pitch() + column * 2usize) as u32;
    #[unroll]
    for round in 0..count * vectors / THREADS {
        let below = round * THREADS / vectors;
        let at = first + row + below;
        let is_kept = (skipped & comptime![1u32 << round]) == 0u32;
        let present = at < ends.0 && column < ends.1 && is_kept;
        let to = address + (below * shader.pitch()) as u32;
        warp::start_copy(to, &matrix.memory, matrix.position(at, column), present, false);
    }
}

/// Which of the rows that this thread copies, for the tile of keys from `first` on, are padding.
#[cube]
fn padding_bits(
    attention: &Attention,
    head: &Head,
    first: usize,
    #[comptime] shader: TensorCoreShader,
) -> u32 {
    let mut bits = 0u32;
    if comptime![shader.masking.has_key_padding()] {
        let vectors = shader.padded_dim / RUN;
        #[unroll]
        for round in 0..TILE_KEYS * vectors / THREADS {
            let key = first + UNIT_POS as usize / vectors + round * THREADS / vectors;
            bits |= u32::cast_from(attention.is_padding(head, key)) << comptime![round as u32];
        }
    }
    bits
}

/// The 16 × 16 block in shared memory that is `down` and `across` such blocks from `origin`.
#[cube]
fn load_block(
    origin: u32,
    #[comptime] down: usize,
    #[comptime] across: usize,
    #[comptime] transposed: bool,
    #[comptime] shader: TensorCoreShader,
) -> Fragment {
    warp::load_fragment(origin + (16 * down * shader.pitch() + 32 * across) as u32, transposed)
}

/// `Q·Kᵀ` for this warp's queries and a tile of keys.
#[cube]
fn dots(
    queries: &Sequence<Fragment>,
    keys: u32,
    #[comptime] shader: TensorCoreShader,
) -> Array<f32> {
    let mut scores = Array::<f32>::new(shader.m_tiles * SCORES);
    #[unroll]
    for deep in 0..shader.padded_dim / 16 {
        #[unroll]
        for down in 0..TILE_KEYS / 16 {
            let right = load_block(keys, down, deep, false, shader);
            #[unroll]
            for part in 0..2 * shader.m_tiles {
                let at = part / 2 * SCORES + 8 * down + part % 2 * 4;
                let left = queries[deep * shader.m_tiles + part / 2];
                warp::multiply_add(&mut scores, at, left, right, part % 2, shader.dtype);
            }
        }
    }
    scores
}

#[cube]
fn flash_attention_tensor_cores(
    attention: &Attention,
    output: &Matrices,
    #[comptime] shader: TensorCoreShader,
) {
    let tile = attention.query_tile(CUBE_POS, shader.queries());
    let head = attention.head(tile.0);
    let first_query = tile.1;
    let end = attention.visible(&head, first_query + (shader.queries() - 1));
    let pitch = shader.pitch() as u32;
    let keys = warp::reserve((TILE_KEYS + shader.queries()) * shader.pitch());
    // The queries pass through here first.
    let values = keys + TILE_KEYS as u32 * pitch;
    let query_ends = (attention.queries, attention.head_dim);
    let key_ends = (end, attention.head_dim);
    let value_ends = (end, attention.value_dim);
    copy_tile(values, &head.query, first_query, query_ends, 0u32, shader.queries(), shader);
    copy_tile(keys, &head.key, 0usize, key_ends, 0u32, TILE_KEYS, shader);

    // The row that this thread names, if a block's four matrices go down first, or across first.
    let lane = UNIT_POS % 32u32;
    let down_first = lane % 16u32 * pitch + lane / 16u32 * 16u32;
    let across_first = (lane / 16u32 * 8u32 + lane % 8u32) * pitch + lane / 8u32 % 2u32 * 16u32;
    let warp_row = UNIT_POS / 32u32 * (16 * shader.m_tiles) as u32;
    warp::finish_copies();
    let mut queries = Sequence::<Fragment>::new();
    #[unroll]
    for at in 0..shader.padded_dim / 16 * shader.m_tiles {
        let origin = values + warp_row * pitch + down_first;
        queries.push(load_block(origin, at % shader.m_tiles, at / shader.m_tiles, false, shader));
    }

    let mut accumulator = Accumulator::new(first_query + (warp_row + lane / 4u32) as usize, shader);
    for start in range_stepped(0usize, end, TILE_KEYS) {
        let padding = padding_bits(attention, &head, start, shader);
        warp::finish_copies();
        copy_tile(values, &head.value, start, value_ends, padding, TILE_KEYS, shader);
        let mut scores = dots(&queries, keys + across_first, shader);
        let is_edge = start + TILE_KEYS > attention.visible(&head, first_query);
        accumulator.score(attention, &head, start, is_edge, &mut scores);
        warp::finish_copies();
        if start + TILE_KEYS < end {
            copy_tile(keys, &head.key, start + TILE_KEYS, key_ends, 0u32, TILE_KEYS, shader);
        }
        accumulator.softmax(&mut scores);
        accumulator.accumulate(&scores, values + down_first);
    }
    accumulator.write(attention, &output.at(&head.at));
}
