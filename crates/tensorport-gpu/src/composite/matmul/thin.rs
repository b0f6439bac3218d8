//! A product with few rows, as in decoding, whose time is that of reading the right operand once.
//! A team shares the depth of one column, or of four if those are neighbours in memory.

use super::epilogue::{Epilogue, EpilogueExpand};
use super::{Factors, FactorsExpand, Product};
use crate::compile::{Arguments, Shader, Start};
use crate::composite::activation::Extras;
use crate::composite::operand::widest_lanes;
use crate::composite::rows::{sum_each, team_for};
use crate::composite::tile::Walk;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned};
use crate::shader::{Divisor, prefetch, wait_for_inputs};
use cubecl::prelude::*;

/// The loads of the right operand that a thread has in flight.
const IN_FLIGHT: usize = 4;
/// The threads that keep one multiprocessor's share of memory busy.
const BUSY_THREADS: usize = 1024;
/// A right operand up to this size stays in the cache, so each row reads it anew, with the kernel
/// that one row has.
const CACHED_BYTES: usize = 4 << 20;

pub(super) fn run(plan: &mut Plan<'_>, product: &Product) -> Planned {
    let [batches, rows, columns, depth] = product.sizes();
    let wide = if Walk::of(&product.right) == (Walk::Across, 4) { 4 } else { 1 };
    let deep = if wide > 1 { 1 } else { widest_lanes([&product.left, &product.right]) };
    // The sums must fit in half of the least shared memory.
    let is_cached = product.right.dtype.bytes_for(columns * depth) <= CACHED_BYTES;
    let tall = if rows == 1 || is_cached { 1 } else { (8 / wide).min(4) };
    let (down, across) = (rows.div_ceil(tall), columns / wide);
    let teams = batches * down * across;
    // With teams to spare, small ones spend less on folding.
    let needed = (plan.target.compute_units as usize * BUSY_THREADS).div_ceil(teams);
    let least = (depth / 1024).max(8).max(needed).next_power_of_two();
    let team = team_for(depth / deep, IN_FLIGHT).min(least);

    let mut pass = Pass::new(ThinShader { tall, wide, extras: product.extras() }, GROUP_SIZE);
    product.bind(&mut pass, [deep, deep.max(wide), 1]);
    pass.divisor(down).divisor(across).word(team.ilog2());
    plan.run(pass, teams.div_ceil(GROUP_SIZE / team))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct ThinShader {
    /// A team's rows.
    tall: usize,
    /// A team's columns.
    wide: usize,
    extras: Extras,
}

impl Shader for ThinShader {
    const START: Start = Start::Eager;

    fn name(&self) -> &'static str {
        "matmul_thin"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let factors = FactorsExpand::take(arguments);
        let epilogue = EpilogueExpand::take(arguments, self.extras);
        let (down, across, bits) = (arguments.divisor(), arguments.divisor(), arguments.word());
        matmul_thin::expand(scope, &factors, &epilogue, &down, &across, bits, *self);
    }
}

#[cube]
fn matmul_thin(
    factors: &Factors,
    epilogue: &Epilogue,
    down: &Divisor,
    across: &Divisor,
    team_bits: u32,
    #[comptime] shader: ThinShader,
) {
    let team = (1u32 << team_bits) as usize;
    let member = UNIT_POS as usize & (team - 1usize);
    let wanted = ABSOLUTE_POS >> team_bits as usize;
    let count = factors.batches.count * down.size * across.size;
    let number = min(wanted, count - 1usize);
    let band = across.quotient(number);
    let column = (number - band * across.size) * shader.wide;
    let matrix = down.quotient(band);
    let top = (band - matrix * down.size) * shader.tall;
    let batch = factors.batches.coordinates(matrix);
    let left = factors.left.at(&batch);
    let right = factors.right.at(&batch);

    let deep = left.memory.lanes().comptime();
    // Weights come from afar, and can be on their way while the layer before this one ends.
    #[unroll]
    for run in 0..IN_FLIGHT {
        let at = min((member + team * run) * deep, factors.depth - deep);
        prefetch(&right.memory, right.position(column, at));
    }
    wait_for_inputs();

    let mut sums = Array::<f32>::new(shader.tall * shader.wide);
    for start in range_stepped(member * deep, factors.depth, team * (deep * IN_FLIGHT)) {
        #[unroll]
        for run in 0..IN_FLIGHT {
            // Reading the last run again, and dropping it, keeps branches from between the loads.
            let level = start + team * (run * deep);
            let at = min(level, factors.depth - deep);
            let weights = right.load(column, at);
            #[unroll]
            for row in 0..shader.tall {
                let values = left.load(min(top + row, factors.rows - 1usize), at);
                #[unroll]
                for beside in 0..shader.wide {
                    let result = row * shader.wide + beside;
                    let mut sum = sums[result];
                    #[unroll]
                    for lane in 0..deep {
                        sum = fma(values[lane], weights[lane + beside], sum);
                    }
                    sums[result] = select(level < factors.depth, sum, sums[result]);
                }
            }
        }
    }
    sum_each(&mut sums, team, 1usize, shader.tall * shader.wide);

    let output = epilogue.output.at(&batch);
    #[unroll]
    for result in 0..shader.tall * shader.wide {
        let row = top + result / shader.wide;
        let at = column + result % shader.wide;
        if wanted < count && member == 0usize && row < factors.rows {
            let value = epilogue.apply(&batch, row, at, sums[result]);
            output.memory.store::<f32>(output.position(row, at), value);
        }
    }
}
