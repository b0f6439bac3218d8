//! Working on a large weight one slab at a time, so that its expanded form is never whole.

use crate::lower::update;
use crate::size::resized;
use crate::trace::Tracer;
use crate::{Error, Result, Tensor};
use tensorport_core::Op;

/// The most weights in a slab of more than one item.
const SLAB: usize = 1 << 21;
/// More slabs than any model's layer has. A broadcast weight could have endless ones.
const MOST_SLABS: usize = 1 << 15;

/// Joins along `axis` what `piece(start, length)` gives for each slab of `count` items, each of
/// which has so many `weights`.
pub(super) fn by_slabs(
    axis: usize,
    count: usize,
    weights: usize,
    piece: impl Fn(usize, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let length = (SLAB / weights.max(1)).max(1);
    if count <= length || weights == 0 {
        return piece(0, count);
    }
    if count.saturating_mul(weights) / SLAB > MOST_SLABS {
        let reason = format!("it would expand more than {MOST_SLABS} slabs of {SLAB} weights");
        return Err(Error::invalid_shape(
            "decomposition",
            &[count, weights],
            reason,
        ));
    }
    let place = |joined: Tensor, start: usize, piece: Tensor| {
        let end = start + piece.size_at(axis);
        let part = joined.layout.slice(axis, start..end, 1)?;
        update(&Op::Copy, &[&piece], joined, part)
    };
    let first = piece(0, length)?;
    if Tracer::of([&first]).is_some() {
        let starts = (length..count).step_by(length);
        let rest = starts.map(|start| piece(start, length.min(count - start)));
        let pieces: Vec<_> = [Ok(first)].into_iter().chain(rest).collect::<Result<_>>()?;
        return Tensor::cat(&pieces, axis);
    }
    let shape = resized(first.shape(), axis, count);
    let unfilled = Tensor::unfilled(&shape, first.dtype(), first.device(), [&first])?;
    let mut joined = place(unfilled, 0, first)?;
    for start in (length..count).step_by(length) {
        joined = place(joined, start, piece(start, length.min(count - start))?)?;
    }
    Ok(joined)
}
