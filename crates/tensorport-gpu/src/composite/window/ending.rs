//! Where a convolution's sums go: past its bias, residual and activation, into a dense output.

use crate::compile::{Arguments, Shader, Start};
use crate::composite::activation::{Extras, activate};
use crate::composite::operand::{Lines, LinesExpand, optional};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View};
use crate::shader::{Divisor, Memory};
use cubecl::prelude::*;
use tensorport_core::op::Activation;

/// The host's side of [`Ending`]. The output and the residual are dense.
pub(super) struct Destination<'a> {
    pub output: &'a View,
    pub bias: Option<&'a View>,
    pub residual: Option<&'a View>,
    pub activation: Option<Activation>,
}

impl<'a> Destination<'a> {
    pub fn plain(output: &'a View) -> Self {
        Self { output, bias: None, residual: None, activation: None }
    }

    pub fn extras(&self) -> Extras {
        let (bias, residual) = (self.bias.is_some(), self.residual.is_some());
        Extras { bias, activation: self.activation, residual }
    }

    /// Gives what [`EndingExpand::take`] takes.
    pub fn bind(&self, pass: &mut Pass) {
        let plane: usize = self.output.shape()[2..].iter().product();
        let lanes = if (plane | self.output.layout.offset()).is_multiple_of(4) { 4 } else { 1 };
        self.bind_lanes(pass, lanes);
    }

    fn bind_lanes(&self, pass: &mut Pass, lanes: usize) {
        let shape = self.output.shape();
        pass.divisor(shape[1]).divisor(shape[2..].iter().product()).write(self.output, lanes);
        if let Some(bias) = self.bias {
            pass.read_lines(bias, 1);
        }
        if let Some(residual) = self.residual {
            pass.read(residual, lanes);
        }
    }

    /// Ends the sum of `parts`, which holds several tensors of the output's size.
    pub fn add_up(&self, plan: &mut Plan<'_>, parts: &View) -> Planned {
        let count = self.output.layout.numel();
        let mut pass = Pass::new(PartsShader(self.extras()), GROUP_SIZE);
        pass.read(parts, 1).size(parts.layout.numel() / count).size(count);
        self.bind_lanes(&mut pass, 1);
        plan.run(pass, count.div_ceil(GROUP_SIZE))
    }
}

#[derive(CubeType)]
pub(super) struct Ending {
    pub filters: Divisor,
    /// The pixels in one channel of one output.
    pub plane: Divisor,
    pub output: Memory,
    bias: ComptimeOption<Lines>,
    residual: ComptimeOption<Memory>,
    #[cube(comptime)]
    activation: Option<Activation>,
}

impl EndingExpand {
    pub fn take(arguments: &mut Arguments<'_>, extras: Extras) -> Self {
        Self {
            filters: arguments.divisor(),
            plane: arguments.divisor(),
            output: arguments.memory(),
            bias: optional(extras.bias, || LinesExpand::take(arguments)),
            residual: optional(extras.residual, || arguments.memory()),
            activation: extras.activation,
        }
    }
}

#[cube]
impl Ending {
    /// Turns a filter's sums into the values that go to `position`.
    pub fn apply(&self, values: &mut Array<f32>, filter: usize, position: usize) {
        let lanes = self.output.lanes().comptime();
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            let term = bias.memory.load::<f32>(filter * bias.step);
            #[unroll]
            for lane in 0..lanes {
                values[lane] += term;
            }
        }
        #[comptime]
        if let ComptimeOption::Some(residual) = &self.residual {
            let terms = residual.load_lanes::<f32>(position);
            #[unroll]
            for lane in 0..lanes {
                values[lane] += terms[lane];
            }
        }
        #[unroll]
        for lane in 0..lanes {
            values[lane] = activate(values[lane], comptime![self.activation]);
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PartsShader(Extras);

impl Shader for PartsShader {
    const START: Start = Start::Late;

    fn name(&self) -> &'static str {
        "add_up_parts"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let (sums, parts, count) = (arguments.memory(), arguments.size(), arguments.size());
        add_up_parts::expand(scope, &sums, parts, count, &EndingExpand::take(arguments, self.0));
    }
}

#[cube]
fn add_up_parts(sums: &Memory, parts: usize, count: usize, ending: &Ending) {
    if ABSOLUTE_POS < count {
        let mut value = Array::<f32>::new(1usize);
        for part in 0..parts {
            value[0usize] += sums.load::<f32>(part * count + ABSOLUTE_POS);
        }
        let channel = ending.plane.quotient(ABSOLUTE_POS);
        let filter = channel - ending.filters.quotient(channel) * ending.filters.size;
        ending.apply(&mut value, filter, ABSOLUTE_POS);
        ending.output.store_lanes::<f32>(ABSOLUTE_POS, &value);
    }
}
