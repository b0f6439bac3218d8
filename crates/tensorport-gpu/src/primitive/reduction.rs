//! What sums, extremes and variances share: the order of the axes, the split of the rows, and the
//! loads of a program's values.
//!
//! A long row is split among groups and a second pass reduces their partial results, so that the
//! GPU is full and no thread adds up many terms in sequence.

use super::formula::{self, Formula, FormulaArgs, ideal_vec_size};
use crate::plan::{GROUP_SIZE, Plan, Planned, View, arguments, decline, merge_axes, pad_rank};
use crate::rows::{RowSlice, RowSplit, Rows};
use crate::shader::{Bits, Memory, Strides, joined};
use cubecl::prelude::*;
use std::cmp::Reverse;
use tensorport_core::op::Program;
use tensorport_core::{DType, Layout};

/// The most loads that a thread reduces in sequence, which bounds the error of a sum.
const MOST_LOADS: usize = 64;
/// The loads for each thread at which the cost of reducing across the lanes is small.
const GOOD_LOADS: usize = 16;
/// The neighbouring threads whose loads make whole transactions.
const COALESCED: usize = 32;

/// The first `kept` axes of `view`, repeated along the other axes of `shape`.
pub(crate) fn broadcast_rows(view: &View, kept: usize, shape: &[usize]) -> Planned<View> {
    let mut strides = view.strides()[..kept].to_vec();
    strides.resize(shape.len(), 0);
    Ok(view.with_layout(Layout::new(shape, &strides, view.layout.offset())?))
}

pub(crate) struct Reduction {
    /// What gives the values to reduce.
    pub program: Program,
    /// How many axes number the rows.
    pub kept: usize,
    /// Whether neighbours in memory belong to different rows.
    pub columns: bool,
}

impl Reduction {
    /// Orders and merges axes. It also gives the program's operands, and the output in their shape.
    /// With no program, the values are the one input's.
    pub fn arrange(
        plan: &Plan<'_>,
        program: Option<&Program>,
        axes: usize,
        inputs: Vec<View>,
        output: &View,
    ) -> Planned<(Self, Vec<View>, View)> {
        let Some(largest) = inputs
            .iter()
            .max_by_key(|view| view.layout.span().len())
            .cloned()
        else {
            return decline("no input gives the reduced axes their sizes");
        };
        let program =
            program.map_or_else(|| formula::identity(largest.dtype), |own| Ok(own.clone()))?;
        formula::check(&program, plan.target)?;

        // Rows and reduced axes may each be visited in any order. That of memory is the fastest.
        let (rank, kept) = (largest.rank(), largest.rank() - axes);
        let mut order: Vec<_> = (0..rank).collect();
        order.sort_by_key(|&axis| {
            (
                axis >= kept,
                Reverse(largest.strides()[axis].unsigned_abs()),
            )
        });
        let mut views = formula::operands(&program, inputs, largest.shape())?;
        views.push(broadcast_rows(output, kept, largest.shape())?);
        views.push(largest);
        let mut views = views
            .iter()
            .map(|view| view.permute(&order))
            .collect::<Planned<Vec<_>>>()?;
        merge_axes(&mut views, kept..rank);
        let kept = merge_axes(&mut views, 0..kept);
        let largest = views.remove(views.len() - 1);
        let (row_stride, reduced_stride) = (
            largest.strides()[kept - 1],
            largest.strides()[largest.rank() - 1],
        );
        let columns = largest.shape()[kept - 1] > 1
            && (1..reduced_stride.unsigned_abs()).contains(&row_stride.unsigned_abs());
        let output = views.remove(views.len() - 1);
        Ok((
            Self {
                program,
                kept,
                columns,
            },
            views,
            output,
        ))
    }

    /// The axis along which a thread loads several elements at once, and how many.
    fn vec_size(&self, operands: &[View], kept: usize) -> (usize, usize) {
        let axis = if self.columns {
            kept - 1
        } else {
            operands[0].rank() - 1
        };
        let most = 32 / self.program.dtype().compute_dtype().bytes_for(1).max(4);
        let ideal = ideal_vec_size(&self.program, operands).min(most);
        (
            axis,
            if operands
                .iter()
                .any(|view| view.is_vectorizable(axis, ideal))
            {
                ideal
            } else {
                1
            },
        )
    }

    pub fn row_split(&self, plan: &Plan<'_>, operands: &[View]) -> RowSplit {
        let (rows, reduced) = operands[0].shape().split_at(self.kept);
        let (rows, length): (usize, usize) = (rows.iter().product(), reduced.iter().product());
        let (_, vec_size) = self.vec_size(operands, self.kept);
        let (rows, loads) = if self.columns {
            (rows / vec_size, length)
        } else {
            (rows, length / vec_size)
        };
        // Enough groups for every multiprocessor to hide the latency of memory.
        let enough = 8 * plan.target.compute_units.max(1) as usize;

        let to_fill = (enough * GROUP_SIZE / rows).min(loads);
        let lanes = match self.columns {
            true => (GROUP_SIZE / rows.next_power_of_two().min(COALESCED)).min(loads.div_ceil(4)),
            false => loads
                .div_ceil(GOOD_LOADS)
                .max(loads.min(COALESCED))
                .max(to_fill / 2),
        };
        let lanes = lanes.next_power_of_two().min(GROUP_SIZE);
        let (per_lane, groups) = (loads.div_ceil(lanes), rows.div_ceil(GROUP_SIZE / lanes));
        let splits = (enough / groups)
            .min(per_lane / GOOD_LOADS)
            .max(per_lane.div_ceil(MOST_LOADS));
        // A split is a multiple of any vector size.
        RowSplit::new(
            length,
            length.div_ceil(splits).next_multiple_of(8 * lanes),
            lanes,
        )
    }

    /// The kernel's argument, and how many groups it needs. `views` are the operands, and then
    /// `[rows.., results]` to hold the results.
    pub fn reducer(&self, mut views: Vec<View>, split: RowSplit) -> Planned<(ReducerArgs, usize)> {
        let kept = pad_rank(&mut views, 0..self.kept)?;
        let output = views.remove(views.len() - 1);
        // One reduced axis is by far the most common, and keeps division out of the loop.
        if views[0].rank() > kept + 1 {
            let rank = views[0].rank();
            pad_rank(&mut views, kept..rank)?;
        }
        let (axis, vec_size) = self.vec_size(&views, kept);
        let (rows, groups) =
            split.any_axes(views[0].shape(), kept, self.columns.then_some(vec_size));
        let reducer = ReducerArgs {
            formula: FormulaArgs::new(&self.program, &views, vec_size, |_| axis),
            results: output.write(1),
            result_strides: output.strides().into(),
            row_stride: output.stride(kept - 1),
            rows,
        };
        Ok((reducer, groups))
    }
}

arguments! {
    pub(crate) struct Reducer from ReducerArgs {
        formula: Formula,
        pub results: Memory,
        /// Of the rows' axes, and then of a row's results.
        result_strides: Strides,
        row_stride: usize,
        rows: Rows,
    }
}

/// A thread's loads.
#[derive(CubeType)]
pub(crate) struct Cursor {
    pub slice: RowSlice,
    /// How many loads it has. Compilers unroll a loop that is counted, and so overlap them.
    pub loads: usize,
    pub writes: bool,
}

#[cube]
impl Reducer {
    /// Of the values.
    pub fn dtype(&self) -> comptime_type!(DType) {
        self.formula.dtype()
    }

    /// With one, a vector lies along the thread's row. With more, it has an element of each.
    pub fn rows_per_thread(&self) -> comptime_type!(usize) {
        comptime![self.rows.rows_per_thread]
    }

    /// How many values of one row a load has.
    pub fn values_per_row(&self) -> comptime_type!(usize) {
        comptime![self.formula.vec_size / self.rows.rows_per_thread]
    }

    pub fn cursor(&self) -> Cursor {
        let per_row = self.values_per_row().comptime();
        let slice = self.rows.slice(per_row);
        let ahead = slice.end.max(slice.first) - slice.first;
        let loads = ((ahead + slice.stride - 1usize) / per_row) >> self.rows.lane_bits as usize;
        let writes = slice.lane == 0usize && slice.is_live;
        Cursor {
            slice,
            loads,
            writes,
        }
    }

    /// The vector at this place in the thread's rows.
    pub fn load(&self, cursor: &Cursor, at: usize) -> Sequence<Bits> {
        self.formula
            .evaluate(&joined(&cursor.slice.row, self.rows.inner.coordinates(at)))
    }

    /// The position of result `at` of one of the thread's rows.
    pub fn result_position(&self, cursor: &Cursor, #[comptime] row: usize, at: usize) -> usize {
        self.result_strides
            .position(&joined(&cursor.slice.row, seq![at]))
            + self.row_stride * row
    }
}
