//! A `Map` of one step over a few dense elements, where tiling would cost more than the step.
//!
//! It is one vectorised loop on the calling thread, with its registers on the stack.

use super::operands::first_element;
use crate::transfer::fill;
use crate::{interpreter::compute, memory::Ptr, simd::Level};
use std::mem::MaybeUninit;
use tensorport_core::op::{Program, Step};
use tensorport_core::{DType, Kernel, Launch, Request, Result};

const MAX_LEAVES: usize = 3;
const MAX_LEN: usize = 256;

pub struct SmallMap {
    level: Level,
    leaves: Vec<(Step, DType)>,
    step: Step,
    len: usize,
}

impl SmallMap {
    pub fn new(level: Level, request: &Request, program: &Program) -> Option<Self> {
        let (&(step, _), leaves) = program.steps().split_last()?;
        let len = request.outputs[0].layout.numel();
        let is_plain = |&(leaf, _): &(Step, DType)| match leaf {
            Step::Input(input) => request.inputs[input].layout.is_contiguous(),
            leaf => matches!(leaf, Step::Scalar(_) | Step::Constant(_)),
        };
        let is_small = len <= MAX_LEN && leaves.len() <= MAX_LEAVES;
        (is_small && !step.is_leaf() && leaves.iter().all(is_plain)).then(|| Self {
            level,
            leaves: leaves.to_vec(),
            step,
            len,
        })
    }
}

impl Kernel for SmallMap {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (request, size) = (launch.request(), (1, self.len));
        let out = Ptr::start_of(launch.outputs()[0])?;
        let mut registers = [MaybeUninit::<[u64; MAX_LEN]>::uninit(); MAX_LEAVES];
        let mut values = [out; MAX_LEAVES];
        // SAFETY: the operands are dense, and they and the registers hold `len` elements.
        unsafe {
            for (at, &(leaf, dtype)) in self.leaves.iter().enumerate() {
                values[at] = Ptr::new(registers[at].as_mut_ptr(), dtype);
                let register = values[at].pitched(0);
                match leaf {
                    Step::Input(input) => {
                        values[at] = first_element(launch.inputs()[input], &request.inputs[input])?;
                    }
                    Step::Scalar(scalar) => {
                        fill(self.level, register, launch.scalars()[scalar], size)
                    }
                    Step::Constant(value) => fill(self.level, register, value, size),
                    _ => {}
                }
            }
            compute(self.level, self.step, out, &values, self.len);
        }
        Ok(())
    }
}
