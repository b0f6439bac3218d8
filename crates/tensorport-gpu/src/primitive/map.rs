//! Element-wise programs, and copies, which are the simplest of them.
//!
//! Memory-bound: a thread computes one vector of up to 16 bytes, or a few that lie a group apart,
//! so that neighbouring threads touch neighbouring memory. It uses no shared memory.

use super::formula::{self, Formula, FormulaArgs, ideal_vec_size};
use super::transpose;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments, merge_axes, pad_rank, pad_to};
use crate::shader::{Bits, Memory, Shape, Strides};
use cubecl::prelude::*;
use std::cmp::Reverse;
use tensorport_core::DType;
use tensorport_core::op::{Program, Step};

/// From this length on, an odd length gains more from vector accesses than a second pass costs.
const WORTH_A_TAIL: usize = 1 << 22;
/// From this many vectors on, there are threads to spare.
const WORTH_UNROLLING: usize = 1 << 19;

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
    let (input, output) = (
        input.as_bits().permute(&order)?,
        output.as_bits().permute(&order)?,
    );
    map(plan, &formula::identity(input.dtype)?, vec![input], output)
}

/// `views` are the program's operands and then the output.
fn map_in_order(plan: &mut Plan<'_>, program: &Program, mut views: Vec<View>) -> Planned {
    let rank = views[0].rank();
    let ideal = ideal_vec_size(program, &views);
    let count = views[0].layout.numel();
    if rank == 1 && count >= WORTH_A_TAIL && !count.is_multiple_of(ideal) {
        let body = count - count % ideal;
        return [0..body, body..count].into_iter().try_for_each(|range| {
            let views = views.iter().map(|view| view.slice(0, range.clone()));
            map_in_order(plan, program, views.collect::<Planned<_>>()?)
        });
    }
    let vec_size = if views[views.len() - 1].is_vectorizable(rank - 1, ideal) {
        ideal
    } else {
        1
    };
    // Most large maps are vectors and matrices, which earn a shader with less to work out.
    let last = match vec_size > 1 && rank <= 2 {
        true => pad_to(&mut views, 0..rank, 2)? - 1,
        false => pad_rank(&mut views, 0..rank)? - 1,
    };
    let (operands, output) = (&views[..views.len() - 1], &views[views.len() - 1]);

    // A thread with scalar loads, or that computes for long, keeps memory busy only if it asks for
    // more at once.
    let is_slow = program
        .steps()
        .iter()
        .any(|(step, _)| matches!(step, Step::Unary(..)));
    let unroll = match vec_size {
        _ if count / vec_size < WORTH_UNROLLING => 1,
        1 => ideal.min(4),
        _ if is_slow => 3,
        _ => 1,
    };

    let args = MapArgs {
        formula: FormulaArgs::new(program, operands, vec_size, |_| last),
        output: output.write(vec_size),
        strides: output.strides().into(),
        shape: output.shape().into(),
        unroll,
    };
    let pass = Pass::new("map_elements", map_elements::expand, GROUP_SIZE, args);
    plan.run(pass, (count / vec_size).div_ceil(unroll * GROUP_SIZE))
}

arguments! {
    struct Map from MapArgs {
        formula: Formula,
        output: Memory,
        strides: Strides,
        shape: Shape,
    } comptime {
        /// How many vectors a thread has.
        unroll: usize,
    }
}

#[cube]
fn map_elements(args: &Map) {
    let unroll = comptime![args.unroll];
    let vec_size = args.output.vec_size().comptime();
    let first = (CUBE_POS * (unroll * GROUP_SIZE) + UNIT_POS as usize) * vec_size;
    if first < args.shape.count {
        let mut coordinates = Sequence::<Sequence<usize>>::new();
        let mut inputs = Sequence::<Sequence<Sequence<Bits>>>::new();
        #[unroll]
        for vector in 0..unroll {
            // A vector beyond the end repeats the thread's first, so that nothing branches.
            let wanted = first + vector * GROUP_SIZE * vec_size;
            coordinates.push(args.shape.coordinates(select(
                wanted < args.shape.count,
                wanted,
                first,
            )));
            inputs.push(args.formula.load(coordinates.index(vector)));
        }
        #[unroll]
        for vector in 0..unroll {
            let results = args
                .formula
                .apply(inputs.index(vector), coordinates.index(vector));
            let position = args.strides.position(coordinates.index(vector));
            args.output
                .store_from(position, &results, args.formula.dtype().comptime());
        }
    }
}
