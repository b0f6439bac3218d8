//! Maps the rows of a reduction, a scan or a normalisation to threads.
//!
//! A row is cut into splits, and a power-of-two number of threads, its lanes, work on each split.
//! The lanes may be a part of a subgroup or a whole thread group, so a group has one slot for a
//! split or several. All of these numbers are run-time arguments: one kernel serves short rows and
//! long.

use crate::operand::size_from_end;
use crate::plan::{GROUP_SIZE, View, arguments};
use crate::shader::{Bits, Divisor, Shape, reduce_lanes, word};
use cubecl::prelude::*;
use tensorport_core::{DType, op::ReduceOp};

/// The fewest lanes of which none has more than `per_lane` of `items`, or else a whole group.
pub(crate) fn lanes_for(items: usize, per_lane: usize) -> usize {
    items.div_ceil(per_lane).next_power_of_two().min(GROUP_SIZE)
}

/// How each row is shared out.
#[derive(Clone, Copy)]
pub(crate) struct RowSplit {
    /// The threads that work on one split.
    pub lanes: usize,
    pub splits: usize,
    /// The elements in a split.
    pub split_len: usize,
}

impl RowSplit {
    pub fn new(row_len: usize, split_len: usize, lanes: usize) -> Self {
        Self {
            lanes,
            splits: row_len.div_ceil(split_len),
            split_len,
        }
    }

    /// Gives no lane more than `per_lane` elements of the view's last axis.
    pub fn at_most(per_lane: usize, view: &View) -> Self {
        let lanes = lanes_for(size_from_end(view, 1), per_lane);
        Self::new(size_from_end(view, 1), lanes * per_lane, lanes)
    }

    /// The shape of a tensor with `each` elements for each split of the view's last axis.
    pub fn partials_shape(self, view: &View, each: usize) -> Vec<usize> {
        [&view.shape()[..view.rank() - 1], &[each * self.splits]].concat()
    }

    /// [`any_axes`](Self::any_axes) for rows along the view's last axis.
    pub fn last_axis(self, view: &View) -> (RowsArgs, usize) {
        self.any_axes(view.shape(), view.rank() - 1, None)
    }

    /// The kernel's argument, and how many groups it needs. The first `kept` axes number the rows.
    /// A group's slots have the same split of neighbouring rows. A split's lanes are neighbours.
    ///
    /// Where neighbours in memory belong to different rows, `interleaved` says how many rows a
    /// thread takes. Neighbouring threads then have neighbouring slots, so their loads coalesce.
    pub fn any_axes(
        self,
        shape: &[usize],
        kept: usize,
        interleaved: Option<usize>,
    ) -> (RowsArgs, usize) {
        let ((outer, inner), slots) = (shape.split_at(kept), GROUP_SIZE / self.lanes);
        let (rows_per_thread, lane_bits) = (interleaved.unwrap_or(1), self.lanes.ilog2());
        let args = RowsArgs {
            outer: outer.into(),
            inner: inner.into(),
            splits: self.splits,
            split_len: self.split_len,
            lane_bits,
            rows_per_thread,
            is_interleaved: interleaved.is_some(),
        };
        let groups = (outer.iter().product::<usize>() / rows_per_thread).div_ceil(slots);
        (args, groups * self.splits)
    }
}

arguments! {
    pub(crate) struct Rows from RowsArgs {
        outer: Shape,
        pub inner: Shape,
        splits: Divisor,
        split_len: usize,
        pub lane_bits: u32,
    } comptime {
        pub rows_per_thread: usize,
        is_interleaved: bool,
    }
}

/// The split that a thread works on.
#[derive(CubeType)]
pub(crate) struct RowSlice {
    /// The coordinates of its first row.
    pub row: Sequence<usize>,
    pub split: usize,
    /// The split's first element.
    pub start: usize,
    pub end: usize,
    pub lane: usize,
    pub lanes: usize,
    /// The distance between the threads of neighbouring lanes.
    pub spacing: usize,
    /// Where this lane's first load starts.
    pub first: usize,
    /// The distance between its loads.
    pub stride: usize,
    /// False in a spare slot, whose threads repeat the last row to meet the barriers, and must not
    /// write.
    pub is_live: bool,
}

#[cube]
impl Rows {
    /// The lanes take turns at `per_load` neighbouring elements.
    pub fn slice(&self, #[comptime] per_load: usize) -> RowSlice {
        let lanes = (1u32 << self.lane_bits) as usize;
        let slots = (comptime![GROUP_SIZE as u32] >> self.lane_bits) as usize;
        let rows = comptime![self.rows_per_thread];
        let mut lane = UNIT_POS as usize & (lanes - 1usize);
        let mut slot = (UNIT_POS >> self.lane_bits) as usize;
        let mut spacing = 1usize;
        if comptime![self.is_interleaved] {
            lane = (UNIT_POS >> (comptime![GROUP_SIZE.ilog2()] - self.lane_bits)) as usize;
            slot = UNIT_POS as usize & (slots - 1usize);
            spacing = slots;
        }
        let (block, split) = self.splits.div_rem(CUBE_POS);
        let wanted = (block * slots + slot) * rows;
        let is_live = wanted < self.outer.count;
        let row = self.outer.coordinates(min(wanted, self.outer.count - rows));
        let start = split * self.split_len;
        let end = min(start + self.split_len, self.inner.count);
        let (first, stride) = (start + lane * per_load, lanes * per_load);
        RowSlice {
            row,
            split,
            start,
            end,
            lane,
            lanes,
            spacing,
            first,
            stride,
            is_live,
        }
    }
}

/// [`reduce_lanes`] for one value and neighbouring threads.
#[cube]
pub(crate) fn reduce_bits(
    value: Bits,
    lanes: usize,
    #[comptime] op: ReduceOp,
    #[comptime] dtype: DType,
) -> Bits {
    let totals = reduce_lanes(seq![value], lanes as u32, 1u32, op, dtype, GROUP_SIZE);
    totals[0usize]
}

#[cube]
pub(crate) fn reduce_f32(value: f32, lanes: usize, #[comptime] op: ReduceOp) -> f32 {
    f32::reinterpret(reduce_bits(word(u32::reinterpret(value)), lanes, op, DType::F32).low)
}

/// Replaces each of `values` by its sum over `lanes` threads that stand `spacing` apart.
#[cube]
pub(crate) fn reduce_sums(
    values: &mut Array<f32>,
    lanes: usize,
    spacing: usize,
    #[comptime] count: usize,
) {
    let mut words = Sequence::<Bits>::new();
    #[unroll]
    for at in 0..count {
        words.push(word(u32::reinterpret(values[at])));
    }
    let sums = reduce_lanes(
        words,
        lanes as u32,
        spacing as u32,
        ReduceOp::Sum,
        DType::F32,
        GROUP_SIZE,
    );
    #[unroll]
    for at in 0..count {
        let sum = sums[at];
        values[at] = f32::reinterpret(sum.low);
    }
}
