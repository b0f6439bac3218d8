//! A row's center and spread, put together from those of its chunks.

use super::operand::{Lines, LinesExpand, size_from_end};
use super::rows::{Cut, Rows, RowsExpand, Share, fold_floats, team_for};
use crate::compile::Arguments;
use crate::plan::{Pass, View};
use cubecl::prelude::*;
use tensorport_core::op::ReduceOp;

/// For softmax, the largest value and the sum of `exp(x - center)`. For a norm, the mean (or 0) and
/// the sum of `(x - center)²`.
#[derive(CubeType)]
pub(super) struct Statistics {
    pub center: f32,
    pub spread: f32,
}

#[cube]
pub(super) fn term(value: f32, center: f32, #[comptime] softmax: bool) -> f32 {
    let distance = value - center;
    if softmax { distance.exp() } else { distance * distance }
}

#[cube]
pub(super) fn load_statistics(lines: &Lines, row: &Sequence<usize>, at: usize) -> Statistics {
    let pair = lines.load(row, at * 2usize);
    Statistics { center: pair[0usize], spread: pair[1usize] }
}

impl Pass {
    /// Gives what [`ChunksExpand::take`] takes, and returns how many groups are needed.
    ///
    /// `parts` has two floats for each `chunk` elements of rows of this `length`.
    pub(super) fn read_chunks(&mut self, parts: &View, chunk: usize, length: usize) -> usize {
        let count = size_from_end(parts, 1) / 2;
        let groups = Cut { view: parts, chunk: 2 * count, team: team_for(count, 2) }.bind(self);
        self.read_lines(parts, 2).size(count).size(chunk).size(length);
        groups
    }
}

/// The statistics of each chunk of some rows. A team merges one row's.
#[derive(CubeType)]
pub(super) struct Chunks {
    pub rows: Rows,
    parts: Lines,
    count: usize,
    chunk: usize,
    length: usize,
}

impl ChunksExpand {
    pub fn take(arguments: &mut Arguments<'_>) -> Self {
        Self {
            rows: RowsExpand::take(arguments),
            parts: LinesExpand::take(arguments),
            count: arguments.size(),
            chunk: arguments.size(),
            length: arguments.size(),
        }
    }
}

#[cube]
impl Chunks {
    fn size(&self, chunk: usize) -> f32 {
        f32::cast_from(min(self.length - chunk * self.chunk, self.chunk))
    }

    pub fn merge(&self, share: &Share, #[comptime] softmax: bool) -> Statistics {
        let mut center = f32::cast_from(comptime![if softmax { f32::MIN } else { 0f32 }]);
        for chunk in range_stepped(share.member, self.count, share.team) {
            let part = load_statistics(&self.parts, &share.row, chunk);
            let weight = self.size(chunk) / f32::cast_from(self.length);
            center = if softmax { max(center, part.center) } else { center + part.center * weight };
        }
        let how = comptime![if softmax { ReduceOp::Max } else { ReduceOp::Sum }];
        center = fold_floats(center, share.team, how);

        let mut spread = 0f32;
        for chunk in range_stepped(share.member, self.count, share.team) {
            let part = load_statistics(&self.parts, &share.row, chunk);
            let moved = term(part.center, center, softmax);
            spread += if softmax {
                part.spread * moved
            } else {
                // Where a chunk's sums overflowed, `moved` may be ∞ - ∞.
                part.spread + select(part.spread > f32::MAX, 0f32, moved * self.size(chunk))
            };
        }
        spread = fold_floats(spread, share.team, ReduceOp::Sum);
        Statistics { center, spread }
    }
}
