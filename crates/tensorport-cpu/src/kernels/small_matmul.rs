//! Batched GEMM for matrices so small that packing one would take longer than multiplying it.
//!
//! Threads share the batch. Each matmul is a naive triple loop, which reads its operands in place.

use super::operands::{last, operands};
use crate::axes::{Axes, Strips};
use crate::cpu::Cpu;
use tensorport_core::{DType, Kernel, Launch, Request, Result};

const MOST_MULTIPLICATIONS: usize = 256;

pub struct SmallMatMul {
    cpu: Cpu,
    batch: Strips,
    /// m, k and n.
    sizes: [usize; 3],
    /// The row stride and the column stride of lhs and rhs.
    strides: [[isize; 2]; 2],
}

impl SmallMatMul {
    pub fn new(cpu: &Cpu, request: &Request) -> Option<Self> {
        let (lhs, rhs) = (&request.inputs[0].layout, &request.inputs[1].layout);
        let ([m, k], [n]) = (last(lhs.shape(), 1), last(rhs.shape(), 1));
        let is_small = (m * k).saturating_mul(n) <= MOST_MULTIPLICATIONS;
        (is_small && request.inputs[0].dtype == DType::F32).then(|| {
            let layouts = request.operands().map(|it| &it.layout);
            Self {
                cpu: cpu.clone(),
                batch: Strips::innermost(Axes::new(layouts, 0..lhs.rank() - 2), 1),
                sizes: [m, k, n],
                strides: [lhs, rhs].map(|layout| last(layout.strides(), 0)),
            }
        })
    }
}

impl Kernel for SmallMatMul {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let firsts = operands(launch)?;
        let [m, k, n] = self.sizes.map(|size| size as isize);
        let [[lhs_down, lhs_across], [rhs_down, rhs_across]] = self.strides;
        self.cpu.threads.run(
            self.batch.count(),
            2 * self.sizes.iter().product::<usize>(),
            &|entries| {
                let mut walk = self.batch.walk(entries);
                while let Some((positions, _)) = walk.next() {
                    let [lhs, rhs, out] =
                        [0, 1, 2].map(|at| firsts[at].cast::<f32>().wrapping_offset(positions[at]));
                    for row in 0..m {
                        for col in 0..n {
                            // SAFETY: these are the elements of one entry, whose output is this
                            // item's.
                            unsafe {
                                let term = |at: isize| {
                                    *lhs.offset(row * lhs_down + at * lhs_across)
                                        * *rhs.offset(at * rhs_down + col * rhs_across)
                                };
                                out.offset(row * n + col)
                                    .write((0..k).fold(0.0, |sum, at| sum + term(at)));
                            }
                        }
                    }
                }
                Ok(())
            },
        )
    }
}
