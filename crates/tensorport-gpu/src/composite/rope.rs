//! Rotary position embedding (RoPE). A thread rotates one vector of pairs, in registers.

use crate::operand::{Lines, size_from_end, split_rows, widest_vector};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::shader::{Divisor, Shape};
use cubecl::prelude::*;

pub(super) fn rope(plan: &mut Plan<'_>, interleaved: bool) -> Planned {
    let mut views = plan.inputs();
    views.push(plan.output(0));
    for views in split_rows(plan, views)? {
        let pairs = size_from_end(&views[1], 1);
        let vec_size = widest_vector(&views);
        let args = RopeArgs {
            rows: views[0].shape()[..views[0].rank() - 1].into(),
            vectors: pairs / vec_size,
            x: views[0].read(vec_size).lines(),
            cosines: views[1].read(vec_size).lines(),
            sines: views[2].read(vec_size).lines(),
            output: views[3].write(vec_size).lines(),
            interleaved,
        };
        let pass = Pass::new("rope_pairs", rope_pairs::expand, GROUP_SIZE, args);
        plan.run(
            pass,
            (views[1].layout.numel() / vec_size).div_ceil(GROUP_SIZE),
        )?;
    }
    Ok(())
}

arguments! {
    struct Rope from RopeArgs {
        rows: Shape,
        /// The vectors of pairs in a row.
        vectors: Divisor,
        x: Lines,
        cosines: Lines,
        sines: Lines,
        output: Lines,
    } comptime {
        interleaved: bool,
    }
}

#[cube]
fn rope_pairs(args: &Rope) {
    let output = &args.output;
    let interleaved = comptime![args.interleaved];
    let vec_size = args.x.memory.vec_size().comptime();
    let number = args.vectors.quotient(ABSOLUTE_POS);
    if number < args.rows.count {
        let row = args.rows.coordinates(number);
        let pair = (ABSOLUTE_POS - number * args.vectors.size) * vec_size;
        let first = if interleaved { pair * 2usize } else { pair };
        let second = if interleaved {
            first + vec_size
        } else {
            first + args.vectors.size * vec_size
        };
        let mut a = args.x.load(&row, first);
        let mut b = args.x.load(&row, second);
        let cos = args.cosines.load(&row, pair);
        let sin = args.sines.load(&row, pair);
        let mut both = Array::<f32>::new(comptime![2 * vec_size]);
        #[unroll]
        for i in 0..vec_size {
            both[i] = a[i];
            both[i + vec_size] = b[i];
        }
        #[unroll]
        for i in 0..vec_size {
            let x = comptime![if interleaved { 2 * i } else { i }];
            let y = comptime![if interleaved { x + 1 } else { x + vec_size }];
            let rotated = both[x] * cos[i] - both[y] * sin[i];
            both[y] = both[y] * cos[i] + both[x] * sin[i];
            both[x] = rotated;
        }
        #[unroll]
        for i in 0..vec_size {
            a[i] = both[i];
            b[i] = both[i + vec_size];
        }
        output
            .memory
            .store_vector::<f32>(output.position(&row, first), &a);
        output
            .memory
            .store_vector::<f32>(output.position(&row, second), &b);
    }
}
