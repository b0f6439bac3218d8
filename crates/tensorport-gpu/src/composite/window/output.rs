//! The dense output of a convolution on tensor cores, and the second pass of any one's split-K.

use crate::compile::DependentLaunch;
use crate::composite::epilogue::{Epilogue, Terms};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::shader::{Divisor, Memory};
use cubecl::prelude::*;

arguments! {
    /// The residual is dense too, so one position serves both.
    pub(super) struct Output from OutputArgs {
        pub filters: Divisor,
        /// The pixels in one channel of one image.
        pub plane: Divisor,
        pub memory: Memory,
        epilogue: Epilogue,
        bias_stride: usize,
    }
}

impl OutputArgs {
    pub fn new(output: &View, terms: &Terms, vec_size: usize) -> Self {
        Self {
            filters: output.shape()[1],
            plane: output.shape()[2..].iter().product(),
            memory: output.write(vec_size),
            epilogue: terms.epilogue(vec_size),
            bias_stride: terms.bias.as_ref().map_or(0, |bias| bias.stride(0)),
        }
    }
}

#[cube]
impl Output {
    /// Turns a filter's sums into the values that go to `position`.
    pub fn finish(&self, values: &mut Array<f32>, filter: usize, position: usize) {
        self.epilogue
            .apply(values, filter * self.bias_stride, position);
    }
}

/// Sums `partials`, which holds several tensors of the output's size, and applies the epilogue.
pub(super) fn reduce_splits(
    plan: &mut Plan<'_>,
    partials: &View,
    output: &View,
    terms: &Terms,
) -> Planned {
    let count = output.layout.numel();
    let args = SplitKReduceArgs {
        partials: partials.read(1),
        splits: partials.layout.numel() / count,
        count,
        output: OutputArgs::new(output, terms, 1),
    };
    let pass = Pass::new("split_k_reduce", split_k_reduce::expand, GROUP_SIZE, args);
    plan.run(
        pass.dependent_launch(DependentLaunch::Off),
        count.div_ceil(GROUP_SIZE),
    )
}

arguments! {
    struct SplitKReduce from SplitKReduceArgs {
        partials: Memory,
        splits: usize,
        count: usize,
        output: Output,
    }
}

/// A thread has one element of the output.
#[cube]
fn split_k_reduce(args: &SplitKReduce) {
    let output = &args.output;
    if ABSOLUTE_POS < args.count {
        let mut value = Array::<f32>::new(1usize);
        for split in 0..args.splits {
            value[0usize] += args.partials.load::<f32>(split * args.count + ABSOLUTE_POS);
        }
        let channel = output.plane.quotient(ABSOLUTE_POS);
        let filter = channel - output.filters.quotient(channel) * output.filters.size;
        output.finish(&mut value, filter, ABSOLUTE_POS);
        output.memory.store_vector::<f32>(ABSOLUTE_POS, &value);
    }
}
