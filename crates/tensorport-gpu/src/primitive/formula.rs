//! A scalar program over strided inputs, as a part of a kernel: this is how element-wise ops fuse.

use crate::Capabilities;
use crate::plan::{LaunchScalar, Planned, Reach, Slot, View, arguments, decline};
use crate::shader::{self, Bits, BitsExpand, Memory, Strides, from_size};
use cubecl::prelude::*;
use rustc_hash::FxHashMap;
use tensorport_core::op::{BinaryOp, Program, ReduceOp, Step, UnaryOp};
use tensorport_core::{DType, Layout};

/// A longer program takes shorter vectors, since it would gain little and compile slowly.
const MOST_UNROLLED_STEPS: usize = 512;

/// The program that gives its one input.
pub(super) fn identity(dtype: DType) -> Planned<Program> {
    Ok(Program::new(vec![(Step::Input(0), dtype)])?)
}

/// Declines a program that computes with f64 on a device that cannot.
pub(super) fn check(program: &Program, target: &Capabilities) -> Planned {
    let steps = program.steps();
    let computes = |&(step, dtype): &(Step, DType)| match step {
        Step::Unary(UnaryOp::Neg | UnaryOp::Abs, _) => false,
        Step::Binary(BinaryOp::Min | BinaryOp::Max, ..) => false,
        Step::Unary(..) | Step::Binary(..) => dtype == DType::F64,
        Step::Cast(from) => match (steps[from].1, dtype) {
            (DType::F64, DType::F64 | DType::Bool) => false,
            (from, to) => from == DType::F64 || to == DType::F64,
        },
        _ => false,
    };
    if !target.has_float64() && steps.iter().any(computes) {
        return decline("it has no f64 arithmetic");
    }
    Ok(())
}

/// Declines a reduction that computes with f64 on a device that cannot.
pub(super) fn check_reduce(op: ReduceOp, dtype: DType, target: &Capabilities) -> Planned {
    let steps = vec![
        (Step::Input(0), dtype),
        (Step::Binary(op.binary(), 0, 0), dtype),
    ];
    if dtype == DType::F64 {
        check(&Program::new(steps)?, target)
    } else {
        Ok(())
    }
}

/// The program's operands: its inputs, and then the numbers of the elements if it reads them.
pub(super) fn operands(
    program: &Program,
    inputs: Vec<View>,
    shape: &[usize],
) -> Planned<Vec<View>> {
    let mut views = inputs;
    if program.steps().iter().any(|&(step, _)| step == Step::Index) {
        let layout = Layout::dense(shape)?;
        views.push(View {
            slot: Slot::Positions,
            dtype: DType::U8,
            layout,
        });
    }
    Ok(views)
}

/// The positions of the launch's scalars that a program reads, in the order of its steps.
fn scalars(program: &Program) -> impl Iterator<Item = usize> {
    program.steps().iter().filter_map(|&(step, _)| match step {
        Step::Scalar(at) => Some(at),
        _ => None,
    })
}

/// The vector size that makes 16 bytes of the widest operand, and a word of the narrowest if it
/// may.
pub(super) fn ideal_vec_size(program: &Program, views: &[View]) -> usize {
    let widths = || {
        views
            .iter()
            .filter(|view| view.slot != Slot::Positions)
            .map(View::width)
    };
    let wanted = (16 / widths().max().unwrap_or(4)).max(4 / widths().min().unwrap_or(4));
    let affordable = (MOST_UNROLLED_STEPS / program.steps().len()).max(2);
    wanted.min(1 << affordable.ilog2())
}

impl FormulaArgs {
    /// Each operand is read `vec_size` elements at a time, along the axis that `axis_of` gives.
    pub fn new(
        program: &Program,
        operands: &[View],
        vec_size: usize,
        axis_of: impl Fn(usize) -> usize,
    ) -> Self {
        let (mut inputs, mut counters) = (Vec::new(), Vec::new());
        for (at, view) in operands.iter().enumerate() {
            let axis = axis_of(at);
            let (stride, strides) = (view.stride(axis), view.strides().into());
            if view.slot == Slot::Positions {
                let (first, _reach) = (view.layout.offset(), view.layout.span().end);
                counters.push(CounterArgs {
                    first,
                    stride,
                    strides,
                    _reach,
                });
            } else {
                let memory = view.read(if view.is_vectorizable(axis, vec_size) {
                    vec_size
                } else {
                    1
                });
                let is_broadcast = vec_size > 1 && stride == 0;
                inputs.push(InputArgs {
                    memory,
                    stride,
                    strides,
                    is_broadcast,
                });
            }
        }
        let scalars = scalars(program).map(LaunchScalar).collect();
        Self {
            inputs,
            counters,
            scalars,
            program: program.clone(),
            vec_size,
        }
    }
}

arguments! {
    pub(super) struct Input from InputArgs {
        memory: Memory,
        /// Between the elements of a vector.
        stride: usize,
        strides: Strides,
    } comptime {
        /// Whether all elements of a vector have one value.
        is_broadcast: bool,
    }
}

#[cube]
impl Input {
    pub fn dtype(&self) -> comptime_type!(DType) {
        intrinsic!(|_| self.memory.format.dtype)
    }

    pub fn load(&self, at: &Sequence<usize>, #[comptime] vec_size: usize) -> Sequence<Bits> {
        let position = self.strides.position(at);
        if self.memory.vec_size().comptime() == vec_size {
            self.memory.load_bits(position)
        } else {
            let first = self.memory.get(position);
            let mut values = Sequence::<Bits>::new();
            #[unroll]
            for i in 0..vec_size {
                if comptime![i == 0 || self.is_broadcast] {
                    values.push(first);
                } else {
                    values.push(self.memory.get(position + self.stride * i));
                }
            }
            values
        }
    }
}

arguments! {
    /// The numbers of the elements.
    struct Counter from CounterArgs {
        first: usize,
        stride: usize,
        strides: Strides,
        _reach: Reach,
    }
}

#[cube]
impl Counter {
    fn number(&self, at: &Sequence<usize>, #[comptime] i: usize) -> Bits {
        from_size(self.first + self.strides.position(at) + self.stride * i)
    }
}

arguments! {
    /// A program and all that it reads.
    pub(super) struct Formula from FormulaArgs {
        pub inputs: Sequence<Input>,
        /// One if the program reads [`Step::Index`], else none.
        counters: Sequence<Counter>,
        scalars: Sequence<Bits>,
    } comptime {
        #[allow(dead_code, reason = "only the expanded form of this type reads it")]
        program: Program,
        pub vec_size: usize,
    }
}

#[cube]
impl Formula {
    pub fn dtype(&self) -> comptime_type!(DType) {
        intrinsic!(|_| self.program.dtype())
    }

    /// A vector of results, from the element at these coordinates on.
    pub fn evaluate(&self, at: &Sequence<usize>) -> Sequence<Bits> {
        self.apply(&self.load(at), at)
    }

    /// A vector of each input.
    pub fn load(&self, at: &Sequence<usize>) -> Sequence<Sequence<Bits>> {
        let mut inputs = Sequence::<Sequence<Bits>>::new();
        #[unroll]
        for input in 0..self.inputs.len() {
            inputs.push(self.inputs[input].load(at, comptime![self.vec_size]));
        }
        inputs
    }

    /// As [`evaluate`](Self::evaluate), with each input loaded already.
    pub fn apply(&self, inputs: &Sequence<Sequence<Bits>>, at: &Sequence<usize>) -> Sequence<Bits> {
        let mut results = Sequence::<Bits>::new();
        #[unroll]
        for i in 0..comptime![self.vec_size] {
            let number = if self.counters.len().comptime() == 0usize {
                shader::word(0u32)
            } else {
                self.counters[0usize].number(at, i)
            };
            results.push(self.run(inputs, &self.scalars, number, i));
        }
        results
    }

    fn run(
        &self,
        inputs: &Sequence<Sequence<Bits>>,
        scalars: &Sequence<Bits>,
        number: Bits,
        #[comptime] i: usize,
    ) -> Bits {
        intrinsic!(|scope| {
            let own = |vector: SequenceExpand<Bits>| vector.into_iter().nth(i);
            let inputs: Vec<_> = inputs.iter_cloned().filter_map(own).collect();
            expand_program(scope, &self.program, &inputs, scalars.iter_cloned(), number)
        })
    }
}

fn expand_program(
    scope: &Scope,
    program: &Program,
    inputs: &[BitsExpand],
    mut scalars: impl Iterator<Item = BitsExpand>,
    number: BitsExpand,
) -> BitsExpand {
    let steps = program.steps();
    let hide = |value: BitsExpand| BitsExpand {
        low: shader::opaque::expand(scope, value.low),
        ..value
    };
    // For each step, the first that computes the same.
    let (mut firsts, mut seen) = (Vec::new(), FxHashMap::default());
    let mut values: Vec<BitsExpand> = Vec::with_capacity(steps.len());
    for (at, &(step, dtype)) in steps.iter().enumerate() {
        let step = step.map_operands(|operand| firsts[operand]);
        firsts.push(*seen.entry((step, dtype)).or_insert(at));
        values.push(match step {
            Step::Input(input) => inputs[input],
            Step::Scalar(_) => scalars.next().expect("each such step was given a scalar"),
            // Compilers take 0 × x and x - x for 0, and infinity and NaN for impossible.
            Step::Constant(value) if dtype.is_float() && !value.get::<f64>().is_normal() => {
                hide(shader::constant::expand(scope, value))
            }
            Step::Binary(op @ (BinaryOp::Sub | BinaryOp::Div), a, b) if a == b => {
                shader::binary::expand(scope, op, values[a], hide(values[b]), dtype)
            }
            // CubeCL takes x % 1 for x.
            Step::Binary(op @ BinaryOp::Rem, a, b) if matches!(steps[b].0, Step::Constant(_)) => {
                shader::binary::expand(scope, op, values[a], hide(values[b]), dtype)
            }
            Step::Constant(value) => shader::constant::expand(scope, value),
            Step::Index => shader::cast::expand(scope, number, DType::U64, dtype),
            Step::Unary(op, a) => shader::unary::expand(scope, op, values[a], dtype),
            Step::Binary(op, a, b) => {
                shader::binary::expand(scope, op, values[a], values[b], dtype)
            }
            Step::Compare(op, a, b) => {
                let holds = shader::compare::expand(scope, op, values[a], values[b], steps[a].1);
                shader::truth::expand(scope, holds)
            }
            Step::Select(a, b, c) => select_by::expand(scope, values[a], values[b], values[c]),
            Step::Cast(a) => shader::cast::expand(scope, values[a], steps[a].1, dtype),
            Step::Bitcast(a) if shader::is_pair(dtype) => values[a],
            Step::Bitcast(a) => shader::wrap::expand(scope, values[a].low, dtype),
        });
    }
    values[steps.len() - 1]
}

#[cube]
fn select_by(condition: Bits, then: Bits, otherwise: Bits) -> Bits {
    shader::choose(condition.low != 0u32, then, otherwise)
}
