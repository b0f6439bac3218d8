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

    /// The kernel's argument, and how many groups it needs, for rows along the view's last axis.
    /// Neighbouring threads are a split's lanes, and neighbouring slots a row's splits.
    pub fn last_axis(self, view: &View) -> (RowsArgs, usize) {
        let (outer, inner) = view.shape().split_at(view.rank() - 1);
        let splits = outer.iter().product::<usize>() * self.splits;
        (
            self.args(outer, inner, None, 1),
            splits.div_ceil(GROUP_SIZE / self.lanes),
        )
    }

    /// The same for rows of any layout. `outer` numbers the rows, and `inner` a row's elements. A
    /// group's slots have the same split of neighbouring rows.
    ///
    /// Where neighbours in memory belong to different rows, `interleaved` says how many rows a
    /// thread takes. Neighbouring threads then have neighbouring slots, so their loads coalesce.
    pub fn any_axes(
        self,
        outer: &[usize],
        inner: &[usize],
        interleaved: Option<usize>,
    ) -> (RowsArgs, usize) {
        let (slots, rows_per_thread) = (GROUP_SIZE / self.lanes, interleaved.unwrap_or(1));
        let shifts = match interleaved {
            Some(_) => ShiftsArgs {
                lane: slots.ilog2(),
                slot: 0,
            },
            None => ShiftsArgs {
                lane: 0,
                slot: self.lanes.ilog2(),
            },
        };
        let groups = (outer.iter().product::<usize>() / rows_per_thread).div_ceil(slots);
        (
            self.args(outer, inner, Some(shifts), rows_per_thread),
            groups * self.splits,
        )
    }

    fn args(
        self,
        outer: &[usize],
        inner: &[usize],
        shifts: Option<ShiftsArgs>,
        rows_per_thread: usize,
    ) -> RowsArgs {
        let Self {
            lanes,
            splits,
            split_len,
        } = self;
        let (outer, inner, lane_bits) = (outer.into(), inner.into(), lanes.ilog2());
        RowsArgs {
            outer,
            inner,
            splits,
            split_len,
            lane_bits,
            shifts,
            rows_per_thread,
        }
    }
}

arguments! {
    /// Where in a thread's number the bits of its lane start, and those of its slot.
    struct Shifts from ShiftsArgs {
        lane: u32,
        slot: u32,
    }
}

arguments! {
    pub(crate) struct Rows from RowsArgs {
        outer: Shape,
        pub inner: Shape,
        splits: Divisor,
        split_len: usize,
        pub lane_bits: u32,
        /// Absent for [`RowSplit::last_axis`].
        shifts: ComptimeOption<Shifts>,
    } comptime {
        pub rows_per_thread: usize,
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
    /// False in a spare slot, whose threads meet the barriers and must not write. With
    /// [`RowSplit::last_axis`] it repeats the last split, and otherwise its split is empty.
    pub is_live: bool,
}

#[cube]
impl Rows {
    /// The lanes take turns at `per_load` neighbouring elements.
    pub fn slice(&self, #[comptime] per_load: usize) -> RowSlice {
        let lanes = (1u32 << self.lane_bits) as usize;
        let slots = (comptime![GROUP_SIZE as u32] >> self.lane_bits) as usize;
        #[comptime]
        match &self.shifts {
            ComptimeOption::None => self.slice_of_last_axis(lanes, slots, per_load),
            ComptimeOption::Some(shifts) => self.slice_of_any_axes(lanes, slots, shifts, per_load),
        }
    }

    fn slice_of_last_axis(
        &self,
        lanes: usize,
        slots: usize,
        #[comptime] per_load: usize,
    ) -> RowSlice {
        let wanted = CUBE_POS * slots + (UNIT_POS >> self.lane_bits) as usize;
        let count = self.outer.count * self.splits.size;
        let number = min(wanted, count - 1usize);
        let row = self.splits.quotient(number);
        let split = number - row * self.splits.size;
        let start = split * self.split_len;
        let row = self.outer.coordinates(row);
        let end = min(start + self.split_len, self.inner.count);
        let lane = UNIT_POS as usize & (lanes - 1usize);
        let is_live = wanted < count;
        let first = start + lane * per_load;
        let stride = lanes * per_load;
        RowSlice {
            row,
            split,
            start,
            end,
            lane,
            lanes,
            spacing: 1usize,
            first,
            stride,
            is_live,
        }
    }

    fn slice_of_any_axes(
        &self,
        lanes: usize,
        slots: usize,
        shifts: &Shifts,
        #[comptime] per_load: usize,
    ) -> RowSlice {
        let lane = (UNIT_POS >> shifts.lane) as usize & (lanes - 1usize);
        let block = self.splits.quotient(CUBE_POS);
        let split = CUBE_POS - block * self.splits.size;
        let slot = (UNIT_POS >> shifts.slot) as usize & (slots - 1usize);
        let row = (block * slots + slot) * comptime![self.rows_per_thread];
        let is_live = row < self.outer.count;
        let start = split * self.split_len;
        let end = select(
            is_live,
            (start + self.split_len).min(self.inner.count),
            start,
        );
        let first = start + lane * per_load;
        let stride = lanes * per_load;
        let row = self.outer.coordinates(select(is_live, row, 0usize));
        let spacing = (1u32 << shifts.lane) as usize;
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
    let mut values = Sequence::<Bits>::new();
    values.push(value);
    let totals = reduce_lanes(values, lanes as u32, 1u32, op, dtype, GROUP_SIZE);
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
