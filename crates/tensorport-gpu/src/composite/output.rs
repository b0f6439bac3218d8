//! The dense output `[rows, filters, pixels..]` of a GEMM or a convolution, and split-K into one.

use crate::Capabilities;
use crate::compile::DependentLaunch;
use crate::composite::epilogue::{Epilogue, Terms};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::shader::{Divisor, Memory};
use cubecl::prelude::*;
use tensorport_core::DType;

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

/// How many splits' sums fit in one binding.
pub(super) fn most_splits(device: &Capabilities, output: &View) -> usize {
    let fitting = device.max_binding_bytes / (4 * output.layout.numel() as u64);
    fitting.try_into().unwrap_or(usize::MAX)
}

/// Has `gemm` write each split's sums, one after another along the first axis, and then adds them up
/// and applies the epilogue. A single split is given the output and the terms themselves.
pub(super) fn split_k(
    plan: &mut Plan<'_>,
    splits: usize,
    output: &View,
    terms: &Terms,
    gemm: impl FnOnce(&mut Plan<'_>, &View, &Terms) -> Planned,
) -> Planned {
    if splits == 1 {
        return gemm(plan, output, terms);
    }
    let stacked = [&[splits * output.shape()[0]], &output.shape()[1..]].concat();
    let partials = plan.scratch(DType::F32, &stacked)?;
    let none = Terms {
        residual_first: terms.residual_first,
        ..Terms::default()
    };
    gemm(plan, &partials, &none)?;
    let count = output.layout.numel();
    let args = SplitKReduceArgs {
        partials: partials.read(1),
        splits,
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
