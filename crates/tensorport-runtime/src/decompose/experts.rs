//! A mixture of experts as a batched matmul over tiles of rows that share an expert.
//!
//! With few rows, each is a tile. With many, they are sorted by expert, and each expert's are padded
//! to whole tiles, as in MegaBlocks. There are then at most twice as many tiles as experts, however
//! the tokens are routed, so the weights that are gathered do not grow with the prompt.

use super::dequantize::expanded;
use super::slabs::by_slabs;
use crate::lower::run;
use crate::ops::map;
use crate::{BlockFormat, DType, ReduceOp, Result, Tensor};
use tensorport_core::Op;

pub(super) fn expert_linear(inputs: &[&Tensor], format: Option<BlockFormat>) -> Result<Tensor> {
    let weights = inputs[2].deferred_beside(inputs)?;
    let [tokens, slots, k] = [0, 1, 2].map(|axis| inputs[0].size_at(axis));
    let (rows, count, n) = (tokens * slots, weights.size_at(0), weights.size_at(1));
    let (x, experts) = (
        inputs[0].reshaped(&[rows, k])?,
        inputs[1].reshaped(&[rows])?,
    );
    let tile = rows.div_ceil(count);
    if tile == 1 {
        return by_tiles(&x.unsqueeze(1)?, &experts, &weights, format)?
            .reshaped(&[tokens, slots, n]);
    }
    let tiles = (rows + count * (tile - 1)) / tile;
    let places = places(&experts, count, tile)?;
    let zeros = |shape: &[usize], like: &Tensor| {
        Tensor::zeros([], like.dtype(), like.device())?.broadcast_to(shape)
    };
    let sorted = zeros(&[tiles * tile, k], &x)?.index_copy_unique(0, &places, &x)?;
    let owners = zeros(&[tiles], &experts)?.index_copy(0, &places.div(tile as i64)?, &experts)?;
    by_tiles(
        &sorted.reshaped(&[tiles, tile, k])?,
        &owners,
        &weights,
        format,
    )?
    .reshaped(&[tiles * tile, n])?
    .index_select(0, &places)?
    .reshaped(&[tokens, slots, n])
}

/// Where each row goes in a counting sort by expert, in which each expert starts a new tile.
fn places(experts: &Tensor, count: usize, tile: usize) -> Result<Tensor> {
    let running_total =
        |x: &Tensor| run(&Op::Scan(ReduceOp::Sum), &[x], &[], x.shape(), DType::I32);
    let all = Tensor::iota(count, experts.dtype(), experts.device())?.unsqueeze(1)?;
    let seen = running_total(&all.eq(experts)?.to_dtype(DType::I32)?)?;
    let totals = seen.select(1, -1)?;
    let args = [(&totals).into(), totals.number(tile as i64)];
    let padded = map(&args, DType::I32, |x| (x[0] + x[1] - 1) / x[1] * x[1])?;
    let starts = running_total(&padded)?.sub(&padded)?;
    let ranks = seen.gather(0, &experts.unsqueeze(0)?)?.squeeze(0)?.sub(1)?;
    starts.index_select(0, experts)?.add(ranks)
}

/// Multiplies each tile of `x [tiles, rows, k]` by the matrix of its expert.
fn by_tiles(
    x: &Tensor,
    experts: &Tensor,
    weights: &Tensor,
    format: Option<BlockFormat>,
) -> Result<Tensor> {
    let (n, k) = (weights.size_at(1), x.size_at(2));
    by_slabs(0, x.size_at(0), n.saturating_mul(k), |first, tiles| {
        let (x, experts) = (x.narrow(0, first, tiles)?, experts.narrow(0, first, tiles)?);
        by_slabs(2, n, tiles * k, |start, rows| {
            let slab = weights.narrow(1, start, rows)?.index_select(0, &experts)?;
            let slab = match format {
                Some(format) => expanded(&slab, format, k, x.dtype())?,
                None => slab,
            };
            x.matmul(&slab.t()?)
        })
    })
}
