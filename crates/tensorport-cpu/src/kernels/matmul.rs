//! `MatMul` and `Linear`, as a batch of [GEMMs](crate::gemm), and the prepacking of a constant rhs.

use super::operands::{last, operands};
use crate::gemm::{Gemm, Operands, Rhs};
use crate::memory::{Ptr, allocate};
use crate::{axes::Axes, cpu::Cpu, transfer::clear};
use tensorport_core::op::Activation;
use tensorport_core::{Buffer, Kernel, Launch, Layout, Op, Region, Request, Result};

pub struct MatMul {
    gemm: Gemm,
    batch: Axes,
    /// Where the rhs starts in its buffer, and its strides along k and n.
    rhs_offset: usize,
    rhs_strides: [isize; 2],
    /// The packed form's name. A linear layer's weight is `[n, k]`, so its rows make the panels.
    panels: &'static str,
    /// Whether an n of 1 is computed as `outᵀ = rhsᵀ × lhsᵀ`, to fill the vectors.
    transposed: bool,
    /// Which inputs these are.
    bias: Option<usize>,
    residual: Option<usize>,
    activation: Option<Activation>,
}

impl MatMul {
    pub fn new(cpu: Cpu, request: &Request) -> Self {
        let (lhs, rhs, out) = (&request.inputs[0], &request.inputs[1], &request.outputs[0]);
        let ([m, k], [n]) = (last(lhs.layout.shape(), 1), last(out.layout.shape(), 1));
        let [down, across] = last(rhs.layout.strides(), 0);
        let (rhs_strides, bias, activation, residual) = match request.op {
            Op::Linear {
                bias,
                activation,
                residual,
            } => ([across, down], bias, activation, residual),
            _ => ([down, across], false, None, false),
        };
        let transposed = n == 1 && m > 1;
        let (sizes, strides) = if transposed {
            let [down, across] = last(lhs.layout.strides(), 0);
            ([n, m, k], [across, down])
        } else {
            ([m, n, k], rhs_strides)
        };
        let batch = Axes::new(
            [lhs, rhs, out].map(|it| &it.layout),
            0..lhs.layout.rank() - 2,
        );
        Self {
            gemm: Gemm::new(cpu, lhs.dtype, batch.count(), sizes, Some(strides)),
            batch,
            rhs_offset: rhs.layout.offset(),
            rhs_strides,
            panels: if request.op == Op::MatMul {
                "column panels"
            } else {
                "row panels"
            },
            transposed,
            bias: bias.then_some(2),
            residual: residual.then_some(2 + usize::from(bias)),
            activation,
        }
    }
}

impl Kernel for MatMul {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, request) = (operands(launch)?, launch.request());
        let packed = launch.packed(1).map(Ptr::start_of).transpose()?;
        // The matrix on an operand's last two axes. A vector is a row that repeats.
        let matrix = |first: Ptr, layout: &Layout| {
            let [down, across] = last(layout.strides(), 0);
            if self.transposed {
                first.strided(across, down)
            } else {
                first.strided(down, across)
            }
        };
        let term = |input: usize| matrix(firsts[input], &request.inputs[input].layout);
        let operands = |entry| {
            let mut at = [0; 3];
            self.batch.advance(entry, &mut at);
            let lhs = matrix(firsts[0].offset(at[0]), &request.inputs[0].layout);
            let rhs = firsts[1]
                .offset(at[1])
                .strided(self.rhs_strides[0], self.rhs_strides[1]);
            let (lhs, rhs) = if self.transposed {
                (rhs.transposed(), lhs)
            } else {
                (lhs, rhs)
            };
            Operands {
                lhs,
                rhs: packed.map_or(Rhs::Strided(rhs), Rhs::Packed),
                out: matrix(
                    firsts[firsts.len() - 1].offset(at[2]),
                    &request.outputs[0].layout,
                ),
                bias: self.bias.map(term),
                shortcut: None,
                activation: self.activation,
                residual: self.residual.map(term),
            }
        };
        // SAFETY: these are the launch's matrices, for which the GEMM was planned.
        unsafe { self.gemm.run(&operands) }
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        let is_one_matrix = self.batch.list().iter().all(|axis| axis.strides[1] == 0);
        (input == 1 && is_one_matrix && !self.transposed && self.gemm.reads_panels)
            .then_some(self.panels)
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        let Gemm {
            ref cpu,
            tiling,
            size: (_, n),
            k,
            is_dot_gemv,
            ..
        } = self.gemm;
        // Dot products can read panels, but gain nothing from them.
        if is_dot_gemv || self.packing(input).is_none() {
            return Ok(None);
        }
        let [k_stride, n_stride] = self.rhs_strides;
        let rhs = Ptr::start_of(buffer)?
            .skip(self.rhs_offset)
            .strided(k_stride, n_stride);
        let packed = allocate(buffer.dtype(), tiling.packed_len((k, n)))?;
        let (start, width) = (Ptr::start_of(&packed)?, tiling.width);
        if !n.is_multiple_of(width) {
            let last = start.skip(n / width * width * k).pitched(width);
            // SAFETY: the buffer ends with this panel. Its whole width is read.
            unsafe { clear(tiling.level, last, (k, width)) };
        }
        cpu.threads.run(n.div_ceil(width), k * width, &|panels| {
            let (first, end) = (panels.start * width, n.min(panels.end * width));
            // SAFETY: `buffer` holds these columns of the rhs, and their panels are this item's.
            unsafe { tiling.pack(start.skip(first * k), rhs.at(0, first), (k, end - first)) };
            Ok(())
        })?;
        Ok(Some(packed))
    }

    fn packed_regions(&self, _input: usize) -> Result<Vec<Region>> {
        let Gemm {
            tiling,
            size: (_, n),
            k,
            ..
        } = self.gemm;
        let plain = Layout::new(&[k, n], &self.rhs_strides, self.rhs_offset)?;
        let strides = [tiling.width as isize, (k * tiling.width) as isize];
        Region::blocked(&plain, 1, tiling.width, &strides)
    }
}
