//! Lays what a convolution sums side by side in runs of 16 bytes, which is how tensor cores are fed.

use super::{Axis, AxisExpand, conv::Operands};
use crate::compile::{Arguments, Shader, Start};
use crate::composite::warp::RUN;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View};
use crate::shader::{Bits, Memory, Shape, Strides, choose, word};
use cubecl::prelude::*;
use tensorport_core::{Region, op::Window};

const ONE_TAP: Window = Window { size: 1, stride: 1, padding: 0, dilation: 1 };
const CHANNELS: Window = Window { size: RUN, stride: RUN, ..ONE_TAP };

/// The same convolution, between operands whose elements are runs, on a last axis. The weight is
/// `[runs, taps.., filters]` in memory.
pub(super) struct Runs {
    pub x: View,
    pub weight: View,
    pub windows: Vec<Window>,
}

impl Runs {
    /// A run holds channels. Where those are so few that it would be mostly zeros, as in a
    /// network's first layer, it holds one line of a window.
    pub fn of(plan: &mut Plan<'_>, operands: &Operands<'_>) -> Planned<Self> {
        let Operands { x, weight, output, transposed, .. } = *operands;
        let (mut windows, last, channels) = (operands.windows.to_vec(), x.rank() - 1, x.shape()[1]);
        let line = windows[last - 2];
        if !transposed && (2 * channels..=RUN).contains(&line.size) {
            windows[last - 2] = ONE_TAP;
            let taps = Window { size: line.size, ..ONE_TAP };
            let weight = pack(plan, "runs of taps", weight, last, taps, 1)?;
            let x = gather(plan, x, last, line, output.shape()[last], false)?;
            return Ok(Self { x, weight, windows });
        }
        let (mut order, count) = (Vec::from_iter(0..=last), channels.div_ceil(RUN));
        order.swap(0, usize::from(transposed));
        let form = if transposed { "runs of the first axis" } else { "runs of the second axis" };
        let weight = pack(plan, form, &weight.permute(&order)?, 1, CHANNELS, count)?;
        Ok(Self { x: gather(plan, x, 1, CHANNELS, count, false)?, weight, windows })
    }
}

/// [`gather`]s the weight, turned, as the plan's packed input.
fn pack(
    plan: &mut Plan<'_>,
    form: &'static str,
    weight: &View,
    axis: usize,
    window: Window,
    count: usize,
) -> Planned<View> {
    plan.packed(1, form, |plan| {
        let runs = gather(plan, weight, axis, window, count, true)?;
        let mut strides = runs.strides()[..weight.rank()].to_vec();
        strides.rotate_right(1);
        Ok((runs, Region::blocked(&weight.layout, axis, RUN, &strides)?))
    })
}

/// Scratch in which `axis` counts `count` windows, each of which is a run. Zeros fill the rest.
/// If it is `turned`, the first axis comes last.
fn gather(
    plan: &mut Plan<'_>,
    view: &View,
    axis: usize,
    window: Window,
    count: usize,
    turned: bool,
) -> Planned<View> {
    let (mut shape, mut strides) = (view.shape().to_vec(), view.strides().to_vec());
    let (length, step) = (shape[axis], strides[axis]);
    (shape[axis], strides[axis]) = (count, 0);
    let mut stored = shape.clone();
    stored.rotate_left(usize::from(turned));
    let runs = plan.scratch(view.dtype, &[&stored[..], &[RUN]].concat())?;
    let mut steps = runs.strides()[..shape.len()].to_vec();
    steps.rotate_right(usize::from(turned));

    let mut pass = Pass::new(RunShader { axis, size: window.size }, GROUP_SIZE);
    pass.read(&view.as_bits(), 1).strides(&strides).size(length).stride(step);
    pass.size(window.stride).size(window.dilation).size(window.padding);
    pass.reach(window.padding.saturating_mul(2).saturating_add(length + RUN));
    pass.write(&runs.as_bits(), RUN).strides(&steps).shape(&shape);
    plan.run(pass, (runs.layout.numel() / RUN).div_ceil(GROUP_SIZE))?;
    Ok(runs)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RunShader {
    axis: usize,
    /// The taps of a window.
    size: usize,
}

impl Shader for RunShader {
    const START: Start = Start::Late;

    fn name(&self) -> &'static str {
        "gather_runs"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let (input, strides) = (arguments.memory(), arguments.strides());
        let along = AxisExpand::take(arguments);
        let (output, steps, shape) = (arguments.memory(), arguments.strides(), arguments.shape());
        gather_runs::expand(scope, &input, &strides, along, &output, &steps, &shape, *self);
    }
}

#[cube]
fn gather_runs(
    input: &Memory,
    strides: &Strides,
    along: Axis,
    output: &Memory,
    steps: &Strides,
    shape: &Shape,
    #[comptime] shader: RunShader,
) {
    if ABSOLUTE_POS < shape.count {
        let at = shape.coordinates(ABSOLUTE_POS);
        let origin = strides.position(&at);
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for lane in 0..RUN {
            if comptime![lane < shader.size] {
                let source = along.source(at[shader.axis], lane, false);
                let value = input.get(origin + min(source, along.size - 1usize) * along.step);
                values.push(choose(source < along.size, value, word(0u32)));
            } else {
                values.push(word(0u32));
            }
        }
        output.store_bits(steps.position(&at), &values);
    }
}
