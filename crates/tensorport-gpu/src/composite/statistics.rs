//! A row's statistics, merged from those of its splits: as in online softmax, or by Chan's formula
//! for a variance.

use crate::operand::{Lines, size_from_end};
use crate::plan::{View, arguments};
use crate::rows::{RowSlice, RowSplit, Rows, lanes_for, reduce_f32};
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
    if softmax {
        distance.exp()
    } else {
        distance * distance
    }
}

#[cube]
pub(super) fn load_statistics(lines: &Lines, row: &Sequence<usize>, at: usize) -> Statistics {
    let pair = lines.load(row, at * 2usize);
    Statistics {
        center: pair[0usize],
        spread: pair[1usize],
    }
}

impl PartialsArgs {
    /// `partials` has two floats for each `split_len` elements of rows that have `row_len`. It also
    /// gives how many groups are needed.
    pub fn new(partials: &View, split_len: usize, row_len: usize) -> (Self, usize) {
        let count = size_from_end(partials, 1) / 2;
        let whole = RowSplit {
            lanes: lanes_for(count, 2),
            splits: 1,
            split_len: 2 * count,
        };
        let (rows, groups) = whole.last_axis(partials);
        (
            Self {
                rows,
                partials: partials.read(2).lines(),
                count,
                split_len,
                row_len,
            },
            groups,
        )
    }
}

arguments! {
    /// The statistics of each split of some rows.
    pub(super) struct Partials from PartialsArgs {
        pub rows: Rows,
        partials: Lines,
        count: usize,
        split_len: usize,
        row_len: usize,
    }
}

#[cube]
impl Partials {
    fn size(&self, split: usize) -> f32 {
        f32::cast_from(min(self.row_len - split * self.split_len, self.split_len))
    }

    pub fn merge(&self, slice: &RowSlice, #[comptime] softmax: bool) -> Statistics {
        let mut center = f32::cast_from(comptime![if softmax { f32::MIN } else { 0f32 }]);
        for split in range_stepped(slice.lane, self.count, slice.lanes) {
            let partial = load_statistics(&self.partials, &slice.row, split);
            let weight = self.size(split) / f32::cast_from(self.row_len);
            center = if softmax {
                max(center, partial.center)
            } else {
                center + partial.center * weight
            };
        }
        let how = comptime![if softmax {
            ReduceOp::Max
        } else {
            ReduceOp::Sum
        }];
        center = reduce_f32(center, slice.lanes, how);

        let mut spread = 0f32;
        for split in range_stepped(slice.lane, self.count, slice.lanes) {
            let partial = load_statistics(&self.partials, &slice.row, split);
            let moved = term(partial.center, center, softmax);
            spread += if softmax {
                partial.spread * moved
            } else {
                // Where a split's sums overflowed, `moved` may be ∞ - ∞.
                partial.spread + select(partial.spread > f32::MAX, 0f32, moved * self.size(split))
            };
        }
        spread = reduce_f32(spread, slice.lanes, ReduceOp::Sum);
        Statistics { center, spread }
    }
}
