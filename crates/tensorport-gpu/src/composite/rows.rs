//! Shares rows out among threads. A row is cut into chunks, and each chunk goes to a team of
//! neighbouring threads. Both sizes are arguments, so one shader serves short rows and long ones.

use super::operand::size_from_end;
use crate::compile::Arguments;
use crate::plan::{GROUP_SIZE, Pass, View};
use crate::shader::{Bits, Divisor, Shape, fold_team, word};
use cubecl::prelude::*;
use tensorport_core::{DType, op::ReduceOp};

/// The smallest team in which no thread has more than `each` of `items`, or else a whole group.
pub(super) fn team_for(items: usize, each: usize) -> usize {
    items.div_ceil(each).next_power_of_two().min(GROUP_SIZE)
}

/// The host's side of [`Rows`].
pub(super) struct Cut<'a> {
    pub view: &'a View,
    pub chunk: usize,
    pub team: usize,
}

impl<'a> Cut<'a> {
    /// Gives no thread more than `each` elements.
    pub fn new(view: &'a View, each: usize) -> Self {
        let team = team_for(size_from_end(view, 1), each);
        Self { view, chunk: team * each, team }
    }

    /// The chunks in a row.
    pub fn chunks(&self) -> usize {
        size_from_end(self.view, 1).div_ceil(self.chunk)
    }

    /// The shape of a tensor with an element for each chunk.
    pub fn shape_of_chunks(&self) -> Vec<usize> {
        [&self.view.shape()[..self.view.rank() - 1], &[self.chunks()]].concat()
    }

    /// Gives what [`RowsExpand::take`] takes, and returns how many groups are needed.
    pub fn bind(&self, pass: &mut Pass) -> usize {
        let (rows, length) = self.view.shape().split_at(self.view.rank() - 1);
        pass.shape(rows).size(length[0]).size(self.chunk).divisor(self.chunks());
        pass.word(self.team.ilog2());
        (rows.iter().product::<usize>() * self.chunks()).div_ceil(GROUP_SIZE / self.team)
    }
}

#[derive(CubeType)]
pub(super) struct Rows {
    shape: Shape,
    pub length: usize,
    chunk: usize,
    chunks: Divisor,
    team_bits: u32,
}

impl RowsExpand {
    pub fn take(arguments: &mut Arguments<'_>) -> Self {
        Self {
            shape: arguments.shape(),
            length: arguments.size(),
            chunk: arguments.size(),
            chunks: arguments.divisor(),
            team_bits: arguments.word(),
        }
    }
}

/// A thread's place.
#[derive(CubeType)]
pub(super) struct Share {
    /// The row's coordinates.
    pub row: Sequence<usize>,
    /// Which of the row's chunks.
    pub chunk: usize,
    /// The chunk's first element.
    pub start: usize,
    pub end: usize,
    /// Which of the team's threads.
    pub member: usize,
    pub team: usize,
    /// False in a spare team, which repeats the last chunk to meet the barriers, and must not write.
    pub writes: bool,
}

#[cube]
impl Rows {
    pub fn share(&self) -> Share {
        let team = (1u32 << self.team_bits) as usize;
        let teams = (comptime![GROUP_SIZE as u32] >> self.team_bits) as usize;
        let wanted = CUBE_POS * teams + (UNIT_POS >> self.team_bits) as usize;
        let count = self.shape.count * self.chunks.size;
        let number = min(wanted, count - 1usize);
        let row = self.chunks.quotient(number);
        let chunk = number - row * self.chunks.size;
        let start = chunk * self.chunk;
        Share {
            row: self.shape.coordinates(row),
            chunk,
            start,
            end: min(start + self.chunk, self.length),
            member: UNIT_POS as usize & (team - 1usize),
            team,
            writes: wanted < count,
        }
    }
}

/// [`fold_team`] for one value and neighbouring threads.
#[cube]
pub(super) fn fold_bits(
    value: Bits,
    team: usize,
    #[comptime] op: ReduceOp,
    #[comptime] dtype: DType,
) -> Bits {
    let mut values = Sequence::<Bits>::new();
    values.push(value);
    let totals = fold_team(values, team as u32, 1u32, op, dtype, GROUP_SIZE);
    totals[0usize]
}

#[cube]
pub(super) fn fold_floats(value: f32, team: usize, #[comptime] op: ReduceOp) -> f32 {
    f32::reinterpret(fold_bits(word(u32::reinterpret(value)), team, op, DType::F32).low)
}

/// Replaces each of `values` by its sum over a team whose threads stand `spacing` apart.
#[cube]
pub(super) fn sum_each(
    values: &mut Array<f32>,
    team: usize,
    spacing: usize,
    #[comptime] count: usize,
) {
    let mut words = Sequence::<Bits>::new();
    #[unroll]
    for at in 0..count {
        words.push(word(u32::reinterpret(values[at])));
    }
    let sums = fold_team(words, team as u32, spacing as u32, ReduceOp::Sum, DType::F32, GROUP_SIZE);
    #[unroll]
    for at in 0..count {
        let sum = sums[at];
        values[at] = f32::reinterpret(sum.low);
    }
}
