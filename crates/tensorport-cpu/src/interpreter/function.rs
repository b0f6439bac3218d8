//! A superinstruction: a slow function and the arithmetic around it, in one loop.
//!
//! Activations are mostly of this form, and their arithmetic then needs no passes of its own.
//! Each step still rounds as it would alone, so no result changes.

use crate::block::two_chains;
use crate::memory::Ptr;
use crate::simd::{Level, math, with_level};
use std::ops::Range;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, Step, StepId, UnaryOp};

/// A value, and the uniform one that multiplies it, if any does.
type Scaled = (StepId, Option<StepId>);

/// `factor × (function(argument) + bias)` in f32, where the bias is uniform.
#[derive(Clone, Copy)]
pub struct Function {
    function: UnaryOp,
    argument: Scaled,
    bias: Option<StepId>,
    factor: Option<Scaled>,
}

impl Function {
    /// The one that ends with step `last`. It takes in only steps that nothing else `uses`.
    pub fn find(
        steps: &[(Step, DType)],
        last: StepId,
        uniform: &[bool],
        uses: &[usize],
    ) -> Option<Self> {
        let can_absorb = |at: StepId| !uniform[at] && (at == last || uses[at] == 1);
        let either_order = |at: StepId, wanted| {
            let orders = match steps[at].0 {
                Step::Binary(op, a, b) if op == wanted && can_absorb(at) => Some([(a, b), (b, a)]),
                _ => None,
            };
            orders.into_iter().flatten()
        };
        let split_uniform = |at, op| match either_order(at, op).find(|&(_, b)| uniform[b]) {
            Some((value, uniform)) => (value, Some(uniform)),
            None => (at, None),
        };
        let around = |sum, factor: Option<StepId>| {
            let (call, bias) = split_uniform(sum, BinaryOp::Add);
            let (Step::Unary(function, argument), DType::F32) = steps[call] else {
                return None;
            };
            let argument = split_uniform(argument, BinaryOp::Mul);
            let factor = factor.map(|factor| split_uniform(factor, BinaryOp::Mul));
            let has_loop = matches!(
                function,
                UnaryOp::Exp | UnaryOp::Log | UnaryOp::Tanh | UnaryOp::Erf
            );
            let found = Self {
                function,
                argument,
                bias,
                factor,
            };
            (has_loop && can_absorb(call) && found.is_faster()).then_some(found)
        };
        let with_factor = |(sum, factor)| around(sum, Some(factor));
        either_order(last, BinaryOp::Mul)
            .find_map(with_factor)
            .or_else(|| around(last, None))
    }

    /// A step costs about half as much in the loop as in a pass of its own. A scale or a bias that
    /// the program lacks costs that too, so most of them must be there.
    fn is_faster(self) -> bool {
        let in_loop = if self.factor.is_some() { 4 } else { 2 };
        let absorbed = self.operands().count() - 1;
        2 * absorbed > in_loop
    }

    /// The values that it reads.
    pub fn operands(self) -> impl Iterator<Item = StepId> {
        let scaled = [Some(self.argument), self.factor].into_iter().flatten();
        scaled
            .flat_map(|(value, scale)| [Some(value), scale])
            .chain([self.bias])
            .flatten()
    }

    /// # Safety
    /// `out` and the `values` of its operands hold these `elements`, and `out` overlaps none of
    /// them.
    pub unsafe fn run(&self, level: Level, out: Ptr, values: &[Ptr], elements: Range<usize>) {
        let first = |block: Ptr| block.cast::<f32>().wrapping_add(elements.start);
        let (out, len) = (first(out), elements.len());
        // SAFETY: all operands are f32, as the function is, and each index is below `len`.
        unsafe {
            // Multiplying by 1 and adding -0 change no value, not even the sign of a zero.
            let uniform = |step: Option<StepId>| step.map(|step| *values[step].cast::<f32>());
            let scaled =
                |(value, scale): Scaled| (first(values[value]), uniform(scale).unwrap_or(1.0));
            let ((x, x_scale), factor) = (scaled(self.argument), self.factor.map(scaled));
            let bias = uniform(self.bias).unwrap_or(-0.0);
            macro_rules! run {
                ($function:path) => {
                    with_level!(level, simd => match factor {
                        None => two_chains(out, len, #[inline(always)] move |at| {
                            $function(simd, *x.add(at) * x_scale) + bias
                        }),
                        Some((y, y_scale)) => two_chains(out, len, #[inline(always)] move |at| {
                            *y.add(at) * y_scale * ($function(simd, *x.add(at) * x_scale) + bias)
                        }),
                    })
                };
            }
            match self.function {
                UnaryOp::Exp => run!(math::exp),
                UnaryOp::Log => run!(math::log),
                UnaryOp::Tanh => run!(math::tanh),
                _ => run!(math::erf),
            }
        }
    }
}
