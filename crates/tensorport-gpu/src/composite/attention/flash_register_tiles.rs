//! Flash attention in f32 register tiles, for any device and any head size.
//!
//! A thread group of 16 × 16 has 64 queries of one head, and up to 128 columns of their output. For
//! each tile of 64 keys it does two GEMMs through shared memory, `S = Q·Kᵀ` and `O += P·V`. Every
//! thread keeps 4 × 4 of `S`, and one or two 4 × 4 of `O`, in registers. Wider values take more
//! groups, each of which computes `S` again.

use super::{Attention, AttentionExpand, Head, Masking, Operands, normalizer};
use crate::compile::{Arguments, Shader};
use crate::composite::operand::{Matrices, MatricesExpand, lanes_or_one, transposed};
use crate::composite::tile::{
    ABREAST, Blocks, BlocksExpand, Panel, Place, Quad, Side, Stage, Walk,
};
use crate::composite::tile::{fetcher, place, product, store_quad};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned};
use cubecl::prelude::*;
use tensorport_core::op::ReduceOp;

const TILE: Side = Side::SMALL;

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands<'_>) -> Planned {
    let [query, key, value] =
        [operands.query, operands.key, &transposed(operands.value)?].map(Walk::of);
    // A vector along the keys could reach past a length, where a weight of 0 would not hide a NaN.
    let value_lanes = if value.0 == Walk::Deep { 1 } else { value.1 };
    let value_tiles = if operands.value_dim() > TILE.0 { 2 } else { 1 };
    let slices = operands.value_dim().div_ceil(value_tiles * TILE.0);
    let shader =
        RegisterTileShader { masking: operands.masking, query: query.0, key: key.0, value_tiles };
    let mut pass = Pass::new(shader, GROUP_SIZE);
    operands.bind(&mut pass, [query.1, key.1, value_lanes]);
    pass.write_matrices(operands.output, lanes_or_one([operands.output], 4)).size(slices);
    plan.run(pass, operands.heads() * operands.queries().div_ceil(TILE.0) * slices)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RegisterTileShader {
    masking: Masking,
    query: Walk,
    key: Walk,
    /// The tiles of the output that a group computes, side by side.
    value_tiles: usize,
}

impl Shader for RegisterTileShader {
    fn name(&self) -> &'static str {
        "flash_attention_register_tiles"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let attention = AttentionExpand::take(arguments, self.masking);
        let (output, slices) = (MatricesExpand::take(arguments), arguments.size());
        flash_attention_register_tiles::expand(scope, &attention, &output, slices, *self);
    }
}

/// Reduces each lane over the threads that share this one's queries, through the stage.
#[cube]
fn reduce_rows(stage: &mut Stage, own: Quad, #[comptime] op: ReduceOp) -> Quad {
    let thread = UNIT_POS as usize;
    sync_cube();
    stage.quads[thread] = own;
    sync_cube();
    let first = thread / ABREAST * ABREAST;
    let mut reduced = stage.quads[first];
    for other in 1usize..ABREAST {
        let value = stage.quads[first + other];
        reduced =
            if comptime![op == ReduceOp::Sum] { reduced + value } else { max(reduced, value) };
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
    let down = UNIT_POS as usize / ABREAST;
    let across = UNIT_POS as usize % ABREAST;
    let value_place = place(down * half + across % half, Walk::Across, TILE);
    let matrix = head.value.transposed();
    let values = Panel::new(matrix, columns.0, columns.1, keys.1, value_place, Walk::Across);
    let first = keys.0 / 4usize;
    let end = min(first + ABREAST, keys.1.div_ceil(4usize));
    for deep in range_stepped(first, end, half) {
        let has_weights = across / half == (deep - first) / half;
        let mut block = Array::<f32>::new(16usize);
        if !has_weights {
            values.fetch(deep + value_place.deep, &mut block);
            if comptime![attention.masking.has_key_padding()] {
                clear_padding(attention, head, (deep + value_place.deep) * 4usize, &mut block);
            }
        }
        sync_cube();
        if has_weights {
            stage.put(false, Place { across: down, deep: across % half }, weights);
        } else {
            stage.put(true, value_place, &block);
        }
        sync_cube();
        stage.multiply(end - deep, sums);
    }
}

#[cube]
fn flash_attention_register_tiles(
    attention: &Attention,
    output: &Matrices,
    slices: usize,
    #[comptime] shader: RegisterTileShader,
) {
    let tile = attention.query_tile(CUBE_POS / slices, TILE.0);
    let head = attention.head(tile.0);
    let first_query = tile.1;
    let first_column = CUBE_POS % slices * (shader.value_tiles * TILE.0);
    let query = first_query + UNIT_POS as usize / ABREAST * 4usize;
    let thread_column = UNIT_POS as usize % ABREAST * 4usize;
    let end = attention.visible(&head, first_query + (TILE.0 - 1));
    let head_dim = attention.head_dim;
    let query_place = place(fetcher(), shader.query, TILE);
    let key_place = place(fetcher(), shader.key, TILE);
    let queries =
        Panel::new(head.query, first_query, attention.queries, head_dim, query_place, shader.query);

    let mut stage = Stage::new(TILE);
    let mut row_max = Quad::new(f32::MIN);
    let mut row_sum = Quad::new(0f32);
    let mut first_output = Array::<Quad>::new(4usize);
    let mut second_output = Array::<Quad>::new(4usize);
    for start in range_stepped(0usize, end, TILE.0) {
        let keys = Panel::new(head.key, start, head.length, head_dim, key_place, shader.key);
        let dots = product::<Panel, Panel>(&mut stage, &queries, &keys, head_dim.div_ceil(4usize));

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
                quad.insert(row, attention.score(&head, query + row, at, of_row.extract(key)));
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
        if shader.value_tiles == 2 {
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
    let matrix = output.at(&head.at);
    #[unroll]
    for row in 0..4usize {
        if query + row < attention.queries {
            let factor = Quad::new(normalizer(row_sum.extract(row)));
            #[unroll]
            for value_tile in 0..shader.value_tiles {
                let sums = if value_tile == 0 { first_output[row] } else { second_output[row] };
                let column = first_column + thread_column + value_tile * TILE.0;
                store_quad(&matrix, query + row, column, attention.value_dim, sums * factor);
            }
        }
    }
}
