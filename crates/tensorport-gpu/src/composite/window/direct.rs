//! Direct convolution, for groups with few filters, such as a depthwise layer's.
//!
//! A thread computes one result, straight from global memory.

use super::conv::{Convolution, Problem};
use super::image::Unrolled;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::shader::Shape;
use cubecl::prelude::*;

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem<'_>) -> Planned {
    let args = DirectConvArgs {
        convolution: problem.convolution(),
        shape: problem.output.shape().into(),
        unrolled: Unrolled::of(problem.windows),
    };
    let work = [problem.output.layout.numel(), problem.k()];
    let pass = Pass::new("conv_direct", conv_direct::expand, GROUP_SIZE, args);
    plan.run(
        pass.multiply_adds(work).loads(work),
        work[0].div_ceil(GROUP_SIZE),
    )
}

arguments! {
    struct DirectConv from DirectConvArgs {
        convolution: Convolution,
        shape: Shape,
    } comptime {
        unrolled: Unrolled,
    }
}

#[cube]
fn conv_direct(args: &DirectConv) {
    let convolution = &args.convolution;
    let unrolled = comptime![args.unrolled.clone()];
    let image = &convolution.image;
    if ABSOLUTE_POS < args.shape.count {
        let at = args.shape.coordinates(ABSOLUTE_POS);
        let group = at[1usize] / convolution.filters;
        let filter = at[1usize] % convolution.filters;
        let mut sum = 0f32;
        for channel in 0..convolution.channels {
            let input = image.channel(at[0usize], group * convolution.channels + channel);
            let weights = convolution.first_tap(group, filter, channel);
            for round in 0..image.rounds(unrolled.clone()) {
                for within in image.taps_of(round, unrolled.clone()) {
                    // A tap outside the image reads the first element and drops it.
                    let tap = image.tap(&at, &within);
                    let value = image
                        .memory
                        .load::<f32>(input + select(tap.inside, tap.offset, 0usize));
                    let position = weights + convolution.tap_strides.position(&within);
                    let weight = convolution.weight.load::<f32>(position);
                    sum = select(tap.inside, fma(value, weight, sum), sum);
                }
            }
        }
        let mut pixel = Sequence::<usize>::new();
        pixel.push(at[0usize]);
        #[unroll]
        for axis in 2..at.len().comptime() {
            pixel.push(at[axis]);
        }
        convolution.finish(at[1usize], convolution.pixel_strides.position(&pixel), sum);
    }
}
