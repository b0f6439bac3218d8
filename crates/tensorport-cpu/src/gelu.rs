//! The five steps of a GELU in one pass. Each rounds as it would alone, so no result changes.

use crate::memory::Ptr;
use crate::simd::{Level, math::erf, with_level};
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, Step, UnaryOp};

/// `x × gain × (erf(x × slope) + lift)`. Each field is the number of a step.
#[derive(Clone, Copy)]
pub struct Gelu {
    pub x: usize,
    /// The gain, the slope and the lift, each of which is the same for every element.
    constants: [usize; 3],
    /// The steps that need not run, because nothing else reads them.
    pub inner: [usize; 4],
}

impl Gelu {
    /// The one that ends with step `last`, if there is one.
    pub fn find(steps: &[(Step, DType)], last: usize, uniform: &[bool]) -> Option<Self> {
        let with_constant = |at: usize, wanted| match steps[at].0 {
            Step::Binary(op, value, constant) if op == wanted && uniform[constant] => {
                Some((value, constant))
            }
            _ => None,
        };
        let (Step::Binary(BinaryOp::Mul, gained, lifted), DType::F32) = steps[last] else {
            return None;
        };
        let (x, gain) = with_constant(gained, BinaryOp::Mul)?;
        let (curve, lift) = with_constant(lifted, BinaryOp::Add)?;
        let Step::Unary(UnaryOp::Erf, sloped) = steps[curve].0 else { return None };
        let (same_x, slope) = with_constant(sloped, BinaryOp::Mul)?;

        let inner = [gained, sloped, curve, lifted];
        let reads = steps.iter().flat_map(|(step, _)| step.operands());
        let is_private = reads.filter(|value| inner.contains(value)).count() == inner.len();
        let constants = [gain, slope, lift];
        (x == same_x && !uniform[x] && is_private).then_some(Self { x, constants, inner })
    }

    /// # Safety
    /// `values` are the results of the steps before, and `out` holds `len` f32s apart from them.
    pub unsafe fn run(&self, level: Level, out: Ptr, values: &[Ptr], len: usize) {
        let (out, x) = (out.cast::<f32>(), values[self.x].cast::<f32>());
        // SAFETY: `x` and `out` hold `len` f32s, and each constant at least one.
        unsafe {
            let [gain, slope, lift] = self.constants.map(|at| *values[at].cast::<f32>());
            with_level!(level, simd => for at in 0..len {
                let x = *x.add(at);
                out.add(at).write(x * gain * (erf(simd, x * slope) + lift));
            });
        }
    }
}
