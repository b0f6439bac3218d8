//! Convolution and its transpose: what their shaders take, and the one for few filters in a group.

use super::ending::Destination;
use super::{Image, ImageExpand, Unrolled, bind_image, squares, tensor_cores};
use crate::compile::{Arguments, Shader};
use crate::composite::activation::Extras;
use crate::composite::operand::{Lines, LinesExpand, optional};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, decline};
use crate::shader::{Memory, Shape, Strides};
use cubecl::prelude::*;
use tensorport_core::op::Window;

/// With fewer filters than this in a group, most of a square would be wasted.
const FEW_FILTERS: usize = 8;
/// A thread that has more products than this is too slow, however few the filters.
const MOST_PRODUCTS: usize = 1 << 12;

pub(in crate::composite) fn convolve(
    plan: &mut Plan<'_>,
    windows: &[Window],
    groups: usize,
    transposed: bool,
) -> Planned {
    let inputs = plan.inputs();
    for views in plan.split(vec![plan.input(0), plan.output(0)], 0..1)? {
        let operands = Operands {
            x: &views[0],
            weight: &inputs[1],
            bias: inputs.get(2),
            output: &views[1],
            windows,
            groups,
            transposed,
        };
        let products = operands.weight.layout.numel() / operands.output.shape()[1];
        if tensor_cores::suits(plan.target, &operands) {
            let to = Destination { bias: operands.bias, ..Destination::plain(operands.output) };
            tensor_cores::run(plan, &operands, &to)?;
        } else if operands.filters() >= FEW_FILTERS || products > MOST_PRODUCTS {
            squares::run(plan, &operands)?;
        } else {
            let mut pass =
                Pass::new(DirectShader(operands.form(), Unrolled::of(windows)), GROUP_SIZE);
            operands.bind(&mut pass);
            pass.shape(operands.output.shape()).loads([operands.output.layout.numel(), products]);
            plan.run(pass, operands.output.layout.numel().div_ceil(GROUP_SIZE))?;
        }
    }
    Ok(())
}

/// Only tensor cores are so fast that another pass over the result counts.
pub(in crate::composite) fn convolve_fused(
    plan: &mut Plan<'_>,
    windows: &[Window],
    groups: usize,
    extras: Extras,
) -> Planned {
    let (inputs, output) = (plan.inputs(), &plan.output(0));
    let (x, weight, bias) = (&inputs[0], &inputs[1], extras.bias.then(|| &inputs[2]));
    let operands = Operands { x, weight, bias, output, windows, groups, transposed: false };
    let residual = inputs.last().filter(|_| extras.residual);
    if residual.is_some_and(|residual| !residual.layout.is_dense()) {
        return decline("its residual is not dense");
    }
    let to = Destination { output, bias, residual, activation: extras.activation };
    match tensor_cores::suits(plan.target, &operands) {
        true => tensor_cores::run(plan, &operands, &to),
        false => decline("only the kernel for tensor cores has an epilogue"),
    }
}

/// The host's side of [`Convolution`].
pub(super) struct Operands<'a> {
    pub x: &'a View,
    pub weight: &'a View,
    pub bias: Option<&'a View>,
    pub output: &'a View,
    pub windows: &'a [Window],
    pub groups: usize,
    pub transposed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Form {
    pub transposed: bool,
    pub bias: bool,
}

impl Operands<'_> {
    pub fn form(&self) -> Form {
        Form { transposed: self.transposed, bias: self.bias.is_some() }
    }

    /// The output channels of one group.
    pub fn filters(&self) -> usize {
        self.output.shape()[1] / self.groups
    }

    pub fn taps(&self) -> usize {
        self.windows.iter().map(|window| window.size).product()
    }

    /// Gives what [`ConvolutionExpand::take`] takes.
    pub fn bind(&self, pass: &mut Pass) {
        bind_image(pass, self.x, 1, self.windows);
        pass.multiply_adds([
            self.output.layout.numel(),
            self.x.shape()[1] / self.groups,
            self.taps(),
        ]);
        let steps = self.weight.strides();
        let group_step = steps[0] * (self.weight.shape()[0] / self.groups) as isize;
        let (filter, channel) = if self.transposed { (1, 0) } else { (0, 1) };
        pass.size(self.filters()).size(self.x.shape()[1] / self.groups).read(self.weight, 1);
        pass.stride(group_step).stride(steps[filter]).stride(steps[channel]).strides(&steps[2..]);
        if let Some(bias) = self.bias {
            pass.read_lines(bias, 1);
        }
        let steps = self.output.strides();
        pass.write(self.output, 1).stride(steps[1]).strides(&[&steps[..1], &steps[2..]].concat());
    }
}

#[derive(CubeType)]
pub(super) struct Convolution {
    pub image: Image,
    /// The output channels of one group.
    pub filters: usize,
    /// The input channels of one group.
    pub channels: usize,
    pub weight: Memory,
    group_step: usize,
    filter_step: usize,
    channel_step: usize,
    pub tap_steps: Strides,
    bias: ComptimeOption<Lines>,
    output: Memory,
    output_channel_step: usize,
    /// Along the batch and the spatial axes.
    pub pixel_steps: Strides,
}

impl ConvolutionExpand {
    pub fn take(scope: &Scope, arguments: &mut Arguments<'_>, form: Form) -> Self {
        Self {
            image: ImageExpand::take(scope, arguments, form.transposed),
            filters: arguments.size(),
            channels: arguments.size(),
            weight: arguments.memory(),
            group_step: arguments.size(),
            filter_step: arguments.size(),
            channel_step: arguments.size(),
            tap_steps: arguments.strides(),
            bias: optional(form.bias, || LinesExpand::take(arguments)),
            output: arguments.memory(),
            output_channel_step: arguments.size(),
            pixel_steps: arguments.strides(),
        }
    }
}

#[cube]
impl Convolution {
    /// The position of a weight's first tap. The filter and the channel count within the group.
    pub fn first_tap(&self, group: usize, filter: usize, channel: usize) -> usize {
        group * self.group_step + filter * self.filter_step + channel * self.channel_step
    }

    /// Adds any bias to a sum and stores it, at a position that `pixel_steps` gave.
    pub fn finish(&self, channel: usize, pixel: usize, sum: f32) {
        let mut value = sum;
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            value += bias.memory.load::<f32>(channel * bias.step);
        }
        self.output.store::<f32>(pixel + channel * self.output_channel_step, value);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DirectShader(Form, Unrolled);

impl Shader for DirectShader {
    fn name(&self) -> &'static str {
        "convolve_directly"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let convolution = ConvolutionExpand::take(scope, arguments, self.0);
        convolve_directly::expand(scope, &convolution, &arguments.shape(), self.1.clone());
    }
}

#[cube]
fn convolve_directly(convolution: &Convolution, shape: &Shape, #[comptime] unrolled: Unrolled) {
    let image = &convolution.image;
    if ABSOLUTE_POS < shape.count {
        let at = shape.coordinates(ABSOLUTE_POS);
        let group = at[1usize] / convolution.filters;
        let filter = at[1usize] % convolution.filters;
        let mut sum = 0f32;
        for channel in 0..convolution.channels {
            let input = image.channel(at[0usize], group * convolution.channels + channel);
            let weights = convolution.first_tap(group, filter, channel);
            for turn in 0..image.turns(unrolled.clone()) {
                for within in image.taps_of(turn, unrolled.clone()) {
                    // A tap outside the image reads the first element and drops it.
                    let tap = image.tap(&at, &within);
                    let value =
                        image.memory.load::<f32>(input + select(tap.inside, tap.offset, 0usize));
                    let position = weights + convolution.tap_steps.position(&within);
                    let weight = convolution.weight.load::<f32>(position);
                    sum = select(tap.inside, fma(value, weight, sum), sum);
                }
            }
        }
        let rank = at.len().comptime();
        let mut pixel = Sequence::<usize>::new();
        pixel.push(at[0usize]);
        #[unroll]
        for axis in 2..rank {
            pixel.push(at[axis]);
        }
        convolution.finish(at[1usize], convolution.pixel_steps.position(&pixel), sum);
    }
}
