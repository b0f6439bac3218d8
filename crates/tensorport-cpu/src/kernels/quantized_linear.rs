//! `QuantizedLinear`, and `GatedLinear` on quantised weights: a [`QGemm`] and its epilogue.

use super::operands::{last, operands};
use crate::block::{activate, reduce_columns};
use crate::gemm::{Tiling, add};
use crate::qgemm::{Operands, QGemm, Segment, Weight};
use crate::{cpu::Cpu, matrix::Matrix, transfer::transfer};
use std::ops::Range;
use tensorport_core::op::{Activation, ReduceOp};
use tensorport_core::{BlockFormat, Buffer, DType, Kernel, Launch, Op, Region, Request, Result};

pub struct QuantizedLinear {
    gemm: QGemm,
    /// Which inputs these are.
    bias: Option<usize>,
    residual: Option<usize>,
    activation: Option<Activation>,
}

impl QuantizedLinear {
    pub fn new(cpu: Cpu, request: &Request, format: BlockFormat) -> Option<Self> {
        let (inputs, bias, activation, residual) = match request.op {
            Op::QuantizedLinear {
                bias,
                activation,
                residual,
                ..
            } => (1..2, bias, activation, residual),
            Op::GatedLinear { activation, .. } => (1..3, false, Some(activation), false),
            _ => return None,
        };
        Some(Self {
            gemm: QGemm::new(cpu, format, request, inputs)?,
            bias: bias.then_some(2),
            residual: residual.then_some(2 + usize::from(bias)),
            activation,
        })
    }
}

impl Kernel for QuantizedLinear {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, request) = (operands(launch)?, launch.request());
        // A vector is a row that repeats.
        let input = |at: usize| {
            let [down, across] = last(request.inputs[at].layout.strides(), 0);
            firsts[at].strided(down, across)
        };
        let (x, bias, residual) = (input(0), self.bias.map(input), self.residual.map(input));
        let [m, n] = last(request.outputs[0].layout.shape(), 1);
        let out = firsts[firsts.len() - 1].pitched(n);
        let level = self.gemm.cpu.level;
        let tiling = Tiling::new(level, DType::F32);
        let epilogue = |rows: Range<usize>, cols: Range<usize>, products: &[Matrix]| {
            let (sums, size) = (products[0], (rows.len(), cols.len()));
            let corner = |matrix: Matrix| matrix.at(rows.start, cols.start);
            let padded_len = rows.len() * sums.row_stride as usize;
            // SAFETY: the products are `padded_len` written f32s. Their rows and columns lie within
            // the other operands, and are this call's alone.
            unsafe {
                add(tiling, sums, bias.map(corner), size)?;
                if let Some(activation) = self.activation {
                    activate(level, activation, sums.start, padded_len);
                }
                if let Some(&up) = products.get(1) {
                    reduce_columns(level, ReduceOp::Product, sums.start, up, (1, padded_len));
                }
                add(tiling, sums, residual.map(corner), size)?;
                transfer(level, corner(out), sums, size);
            }
            Ok(())
        };
        let operands = Operands {
            segments: &[Segment {
                matrix: 0,
                rows: 0..m,
            }],
            x: &|row| x.at(row, 0),
            epilogue: &epilogue,
        };
        // SAFETY: these are the launch's operands, for which the GEMM was planned.
        unsafe { self.gemm.run(launch, &operands) }
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        Some(self.gemm.weight(input)?.packing)
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        // SAFETY: `buffer` suits this input.
        let pack = |weight: &Weight| unsafe { weight.pack(&self.gemm.cpu, buffer) };
        self.gemm.weight(input).map(pack).transpose()
    }

    fn packed_regions(&self, input: usize) -> Result<Vec<Region>> {
        self.gemm
            .weight(input)
            .map_or(Ok(Vec::new()), Weight::regions)
    }
}
