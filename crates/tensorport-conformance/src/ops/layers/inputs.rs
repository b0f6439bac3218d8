//! Sizes, weights and labels for a layer whose weights have a format, or else are floats.

use crate::input::{Input, blocks, x};
use tensorport_core::BlockFormat;

pub(super) fn weights(format: Option<BlockFormat>, shape: &[usize]) -> Input {
    format.map_or_else(|| x(shape).between(-0.5, 0.5), |it| blocks(it, shape))
}

/// `k`, rounded up to whole blocks.
pub(super) fn whole(format: Option<BlockFormat>, k: usize) -> usize {
    format.map_or(k + 3, |it| k.next_multiple_of(it.layout().len))
}

pub(super) fn name(format: Option<BlockFormat>) -> String {
    format.map_or("float".into(), |it| it.to_string())
}
