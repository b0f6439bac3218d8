//! Shares the rows of a fold out among threads.
//!
//! A team of threads folds each row. A long row is cut into pieces, whose results a further pass
//! folds, so that the device is full and no thread adds up many terms in a row.

use super::formula::{self, Formula, FormulaExpand};
use super::map::ideal_lanes;
use crate::compile::{Arguments, Shader};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, decline, merge_axes, pad_rank};
use crate::shader::{Bits, Divisor, Memory, Shape, Strides};
use cubecl::prelude::*;
use std::cmp::Reverse;
use tensorport_core::op::Program;
use tensorport_core::{DType, Layout};

/// The most loads that a thread folds in a row, which bounds the error of a sum.
const LONGEST_RUN: usize = 64;
/// The loads for each thread at which the cost of folding across a team is small.
const GOOD_RUN: usize = 16;
/// The neighbouring threads whose loads make whole transactions.
const COALESCED: usize = 32;

/// The first `kept` axes of `view`, repeated along the other axes of `shape`.
pub(crate) fn spread(view: &View, kept: usize, shape: &[usize]) -> Planned<View> {
    let mut strides = view.strides()[..kept].to_vec();
    strides.resize(shape.len(), 0);
    Ok(view.with_layout(Layout::new(shape, &strides, view.layout.offset())?))
}

pub(crate) struct Folding {
    /// What gives the values to fold.
    pub program: Program,
    /// How many axes number the rows.
    pub kept: usize,
    /// Whether neighbours in memory belong to different rows.
    pub columns: bool,
}

/// How threads share the work of some rows.
#[derive(Clone, Copy)]
pub(crate) struct Division {
    /// The threads that fold one piece of a row.
    team: usize,
    pub pieces: usize,
    /// The elements in a piece: a multiple of any number of lanes.
    pub piece: usize,
}

impl Folding {
    /// Orders and merges axes. It also gives the program's operands, and the output in their shape.
    /// With no program, the values are the one input's.
    pub fn arrange(
        plan: &Plan<'_>,
        program: Option<&Program>,
        axes: usize,
        inputs: Vec<View>,
        output: &View,
    ) -> Planned<(Self, Vec<View>, View)> {
        let Some(largest) = inputs.iter().max_by_key(|view| view.layout.span().len()).cloned()
        else {
            return decline("no input gives the folded axes their sizes");
        };
        let program =
            program.map_or_else(|| formula::identity(largest.dtype), |own| Ok(own.clone()))?;
        formula::check(&program, plan.target)?;

        // Rows and folded axes may each be visited in any order. That of memory is the fastest.
        let (rank, kept) = (largest.rank(), largest.rank() - axes);
        let mut order: Vec<_> = (0..rank).collect();
        order.sort_by_key(|&axis| (axis >= kept, Reverse(largest.strides()[axis].unsigned_abs())));
        let mut views = formula::operands(&program, inputs, largest.shape())?;
        views.push(spread(output, kept, largest.shape())?);
        views.push(largest);
        let mut views =
            views.iter().map(|view| view.permute(&order)).collect::<Planned<Vec<_>>>()?;
        merge_axes(&mut views, kept..rank);
        let kept = merge_axes(&mut views, 0..kept);
        let largest = views.remove(views.len() - 1);
        let (row_stride, fold_stride) =
            (largest.strides()[kept - 1], largest.strides()[largest.rank() - 1]);
        let columns = largest.shape()[kept - 1] > 1
            && (1..fold_stride.unsigned_abs()).contains(&row_stride.unsigned_abs());
        let output = views.remove(views.len() - 1);
        Ok((Self { program, kept, columns }, views, output))
    }

    /// The axis along which a thread loads several elements at once, and how many.
    fn lanes(&self, operands: &[View], kept: usize) -> (usize, usize) {
        let axis = if self.columns { kept - 1 } else { operands[0].rank() - 1 };
        let most = 32 / self.program.dtype().compute_dtype().bytes_for(1).max(4);
        let ideal = ideal_lanes(&self.program, operands).min(most);
        (axis, if operands.iter().any(|view| view.has_lanes(axis, ideal)) { ideal } else { 1 })
    }

    pub fn divide(&self, plan: &Plan<'_>, operands: &[View]) -> Division {
        let (rows, folded) = operands[0].shape().split_at(self.kept);
        let (rows, length): (usize, usize) = (rows.iter().product(), folded.iter().product());
        let (_, lanes) = self.lanes(operands, self.kept);
        let (rows, loads) =
            if self.columns { (rows / lanes, length) } else { (rows, length / lanes) };
        // Enough groups for every multiprocessor to hide the latency of memory.
        let enough = 8 * plan.target.compute_units.max(1) as usize;

        let to_fill = (enough * GROUP_SIZE / rows).min(loads);
        let team = match self.columns {
            true => (GROUP_SIZE / rows.next_power_of_two().min(COALESCED)).min(loads.div_ceil(4)),
            false => loads.div_ceil(GOOD_RUN).max(loads.min(COALESCED)).max(to_fill / 2),
        };
        let team = team.next_power_of_two().min(GROUP_SIZE);
        let (run, groups) = (loads.div_ceil(team), rows.div_ceil(GROUP_SIZE / team));
        let pieces = (enough / groups).min(run / GOOD_RUN).max(run.div_ceil(LONGEST_RUN));
        let piece = length.div_ceil(pieces).next_multiple_of(8 * team);
        Division { team, pieces: length.div_ceil(piece), piece }
    }

    /// `views` are the operands, and then `[rows.., results]` to hold the results. `shader` is told
    /// how many rows a team folds at once, and takes a [`Work`] first.
    ///
    /// It gives the pass, and how many groups that needs.
    pub fn pass<S: Shader>(
        &self,
        mut views: Vec<View>,
        division: Division,
        shader: impl FnOnce(usize) -> S,
    ) -> Planned<(Pass, usize)> {
        let kept = pad_rank(&mut views, 0..self.kept)?;
        let output = views.remove(views.len() - 1);
        // One folded axis is by far the most common, and keeps division out of the loop.
        if views[0].rank() > kept + 1 {
            let rank = views[0].rank();
            pad_rank(&mut views, kept..rank)?;
        }
        let (axis, lanes) = self.lanes(&views, kept);
        let abreast = if self.columns { lanes } else { 1 };
        let (rows, folded) = views[0].shape().split_at(kept);
        let Division { team, pieces, piece } = division;
        let teams = GROUP_SIZE / team;
        let (member_spacing, team_spacing) = if self.columns { (teams, 1) } else { (1, team) };

        let mut pass = Pass::new(shader(abreast), GROUP_SIZE);
        formula::bind(&mut pass, &self.program, &views, lanes, |_| axis);
        pass.write(&output, 1).strides(output.strides()).stride(output.strides()[kept - 1]);
        pass.shape(rows).shape(folded).divisor(pieces).size(piece);
        pass.word(team.ilog2()).word(member_spacing.ilog2()).word(team_spacing.ilog2());
        Ok((pass, (rows.iter().product::<usize>() / abreast).div_ceil(teams) * pieces))
    }
}

#[derive(CubeType)]
pub(crate) struct Work {
    formula: Formula,
    pub results: Memory,
    /// Of the rows' axes, and then of a row's results.
    result_strides: Strides,
    row_step: usize,
    rows: Shape,
    folded: Shape,
    pieces: Divisor,
    piece: usize,
    team_bits: u32,
    /// Where in a thread's number the bits of its place in its team start.
    member_shift: u32,
    /// Where the bits of its team's number start.
    team_shift: u32,
    /// The rows that a team folds at once. With one, a thread's lanes lie along its row.
    #[cube(comptime)]
    abreast: usize,
}

impl WorkExpand {
    pub fn take(
        scope: &Scope,
        arguments: &mut Arguments<'_>,
        program: &Program,
        abreast: usize,
    ) -> Self {
        Self {
            formula: FormulaExpand::take(scope, arguments, program),
            results: arguments.memory(),
            result_strides: arguments.strides(),
            row_step: arguments.size(),
            rows: arguments.shape(),
            folded: arguments.shape(),
            pieces: arguments.divisor(),
            piece: arguments.size(),
            team_bits: arguments.word(),
            member_shift: arguments.word(),
            team_shift: arguments.word(),
            abreast,
        }
    }
}

/// A thread's place.
#[derive(CubeType)]
pub(crate) struct Seat {
    /// The coordinates of its first row. A spare team has those of row 0, and no turns.
    row: Sequence<usize>,
    pub piece: usize,
    /// The elements in its team's piece.
    pub count: usize,
    pub team: u32,
    /// The distance between the threads of a team.
    pub spacing: u32,
    /// Where in the row its first load starts.
    pub first: usize,
    /// The distance between its loads.
    pub stride: usize,
    /// How many loads it has. Compilers unroll a loop that is counted, and so overlap them.
    pub turns: usize,
    pub writes: bool,
}

#[cube]
impl Work {
    /// Of the values.
    pub fn dtype(&self) -> comptime_type!(DType) {
        self.formula.dtype()
    }

    /// How many values of one row a load has.
    pub fn along(&self) -> comptime_type!(usize) {
        comptime![self.formula.lanes / self.abreast]
    }

    pub fn seat(&self) -> Seat {
        let along = self.along().comptime();
        let team = 1u32 << self.team_bits;
        let teams = comptime![GROUP_SIZE as u32] >> self.team_bits;
        let member = (UNIT_POS >> self.member_shift) & (team - 1u32);
        let block = self.pieces.quotient(CUBE_POS);
        let piece = CUBE_POS - block * self.pieces.size;
        let own_team = (UNIT_POS >> self.team_shift) & (teams - 1u32);
        let row = (block * teams as usize + own_team as usize) * comptime![self.abreast];
        let is_needed = row < self.rows.count;

        let start = piece * self.piece;
        let end = select(is_needed, (start + self.piece).min(self.folded.count), start);
        let first = start + member as usize * along;
        let stride = team as usize * along;
        Seat {
            row: self.rows.coordinates(select(is_needed, row, 0usize)),
            piece,
            count: end - start,
            team,
            spacing: 1u32 << self.member_shift,
            first,
            stride,
            turns: ((end.max(first) - first + stride - 1usize) / along) >> self.team_bits as usize,
            writes: member == 0u32 && is_needed,
        }
    }

    /// The lanes at this place in the seat's rows.
    pub fn load(&self, seat: &Seat, at: usize) -> Sequence<Bits> {
        self.formula.evaluate(&joined(&seat.row, self.folded.coordinates(at)))
    }

    /// The position of result `at` of one of the seat's rows.
    pub fn result_position(&self, seat: &Seat, #[comptime] row: usize, at: usize) -> usize {
        let mut last = Sequence::<usize>::new();
        last.push(at);
        self.result_strides.position(&joined(&seat.row, last)) + self.row_step * row
    }
}

#[cube]
fn joined(first: &Sequence<usize>, second: Sequence<usize>) -> Sequence<usize> {
    let mut all = Sequence::<usize>::new();
    #[unroll]
    for axis in 0..first.len() {
        all.push(first[axis]);
    }
    for coordinate in second {
        all.push(coordinate);
    }
    all
}
