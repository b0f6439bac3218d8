//! Element-wise programs, and copies, which are the simplest of them.

use super::formula::{self, Formula, FormulaExpand};
use super::transpose;
use crate::compile::{Arguments, Shader};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, Slot, View, merge_axes, pad_rank, pad_to};
use crate::shader::{Bits, Memory, Shape, Strides};
use cubecl::prelude::*;
use std::cmp::Reverse;
use tensorport_core::DType;
use tensorport_core::op::{Program, Step};

/// A longer program takes fewer lanes, since it would gain little and compile slowly.
const MOST_STEPS_IN_ALL_LANES: usize = 512;
/// From this length on, an odd vector gains more from wide accesses than a second pass costs.
const WORTH_A_TAIL: usize = 1 << 22;
/// From this many runs of lanes on, there are threads to spare.
const WORTH_SHARING: usize = 1 << 19;

pub(crate) fn map(
    plan: &mut Plan<'_>,
    program: &Program,
    inputs: Vec<View>,
    output: View,
) -> Planned {
    formula::check(program, plan.target)?;
    let program = &without_rounding(program)?;
    let mut views = formula::operands(program, inputs, output.shape())?;
    views.push(output);
    let rank = views[0].rank();
    let rank = merge_axes(&mut views, 0..rank);
    for part in plan.split(views, 0..rank)? {
        match transpose::axis_to_tile(&part) {
            Some(axis) => transpose::map(plan, program, part, axis)?,
            None => map_in_order(plan, program, part)?,
        }
    }
    Ok(())
}

/// The program without a last cast of an f32 to a half, which a store does two at a time.
fn without_rounding(program: &Program) -> Planned<Program> {
    Ok(match program.steps() {
        [rest @ .., (Step::Cast(from), to)]
            if to.is_half() && from + 1 == rest.len() && rest[*from].1 == DType::F32 =>
        {
            Program::new(rest.to_vec())?
        }
        _ => program.clone(),
    })
}

pub(crate) fn copy(plan: &mut Plan<'_>, input: &View, output: &View) -> Planned {
    // In the order of the output's memory, so that neighbouring threads write neighbours.
    let mut order: Vec<_> = (0..output.rank()).collect();
    order.sort_by_key(|&axis| Reverse(output.strides()[axis].unsigned_abs()));
    let (input, output) = (input.as_bits().permute(&order)?, output.as_bits().permute(&order)?);
    map(plan, &formula::identity(input.dtype)?, vec![input], output)
}

/// The lanes that make 16 bytes of the widest operand, and a word of the narrowest if they may.
pub(super) fn ideal_lanes(program: &Program, views: &[View]) -> usize {
    let widths = || views.iter().filter(|view| view.slot != Slot::Positions).map(View::width);
    let wanted = (16 / widths().max().unwrap_or(4)).max(4 / widths().min().unwrap_or(4));
    let affordable = (MOST_STEPS_IN_ALL_LANES / program.steps().len()).max(2);
    wanted.min(1 << affordable.ilog2())
}

/// `views` are the program's operands and then the output.
fn map_in_order(plan: &mut Plan<'_>, program: &Program, mut views: Vec<View>) -> Planned {
    let rank = views[0].rank();
    let ideal = ideal_lanes(program, &views);
    let count = views[0].layout.numel();
    if rank == 1 && count >= WORTH_A_TAIL && !count.is_multiple_of(ideal) {
        let body = count - count % ideal;
        return [0..body, body..count].into_iter().try_for_each(|range| {
            let views = views.iter().map(|view| view.slice(0, range.clone()));
            map_in_order(plan, program, views.collect::<Planned<_>>()?)
        });
    }
    let lanes = if views[views.len() - 1].has_lanes(rank - 1, ideal) { ideal } else { 1 };
    // Most large maps are vectors and matrices, which earn a shader with less to work out.
    let last = match lanes > 1 && rank <= 2 {
        true => pad_to(&mut views, 0..rank, 2)? - 1,
        false => pad_rank(&mut views, 0..rank)? - 1,
    };
    let (operands, output) = (&views[..views.len() - 1], &views[views.len() - 1]);

    // A thread with one lane, or that computes for long, keeps memory busy only if it asks for
    // more at once.
    let is_slow = program.steps().iter().any(|(step, _)| matches!(step, Step::Unary(..)));
    let runs = match lanes {
        _ if count / lanes < WORTH_SHARING => 1,
        1 => ideal.min(4),
        _ if is_slow => 3,
        _ => 1,
    };

    let mut pass = Pass::new(MapShader { program: program.clone(), runs }, GROUP_SIZE);
    formula::bind(&mut pass, program, operands, lanes, |_| last);
    pass.write(output, lanes).strides(output.strides()).shape(output.shape());
    plan.run(pass, (count / lanes).div_ceil(runs * GROUP_SIZE))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MapShader {
    program: Program,
    /// How many runs of lanes a thread has.
    runs: usize,
}

impl Shader for MapShader {
    fn name(&self) -> &'static str {
        "map_elements"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let formula = FormulaExpand::take(scope, arguments, &self.program);
        let (output, strides, shape) = (arguments.memory(), arguments.strides(), arguments.shape());
        map_elements::expand(scope, &formula, &output, &strides, &shape, self.runs);
    }
}

#[cube]
fn map_elements(
    formula: &Formula,
    output: &Memory,
    strides: &Strides,
    shape: &Shape,
    #[comptime] runs: usize,
) {
    let lanes = output.lanes().comptime();
    let first = (CUBE_POS * (runs * GROUP_SIZE) + UNIT_POS as usize) * lanes;
    if first < shape.count {
        let mut places = Sequence::<Sequence<usize>>::new();
        let mut inputs = Sequence::<Sequence<Sequence<Bits>>>::new();
        #[unroll]
        for run in 0..runs {
            // A run beyond the end repeats the thread's first, so that nothing branches.
            let wanted = first + run * GROUP_SIZE * lanes;
            places.push(shape.coordinates(select(wanted < shape.count, wanted, first)));
            inputs.push(formula.load(places.index(run)));
        }
        #[unroll]
        for run in 0..runs {
            let results = formula.apply(inputs.index(run), places.index(run));
            let position = strides.position(places.index(run));
            output.store_from(position, &results, formula.dtype().comptime());
        }
    }
}
