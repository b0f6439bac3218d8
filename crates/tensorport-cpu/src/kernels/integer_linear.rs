//! `IntegerLinear` and `DynamicQuantizedLinear`: an [`IGemm`] and its epilogue.

use super::operands::{last, operands};
use crate::gemm::{Tiling, add};
use crate::igemm::{Epilogue, IGemm, Lhs, Quantizer};
use crate::matrix::{Matrix, Size};
use crate::transfer::{Staged, transfer};
use crate::{block::activate, cpu::Cpu, simd::Level, simd::with_level};
use std::ops::Range;
use tensorport_core::{Buffer, DType, Kernel, Launch, Op, Region, Request, Result};

pub struct IntegerLinear(IGemm);

impl IntegerLinear {
    pub fn new(cpu: Cpu, request: &Request) -> Self {
        Self(IGemm::new(cpu, request))
    }
}

impl Kernel for IntegerLinear {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (Self(gemm), firsts, request) = (self, operands(launch)?, launch.request());
        // A vector is a row that repeats.
        let input = |at: usize| {
            let [down, across] = last(request.inputs[at].layout.strides(), 0);
            firsts[at].strided(down, across)
        };
        let [m, k] = last(request.inputs[0].layout.shape(), 1);
        let (level, n) = (gemm.cpu.level, request.outputs[0].layout.shape()[1]);
        let out = firsts[firsts.len() - 1].pitched(n);
        let store = |rows: Range<usize>, cols: Range<usize>, sums| {
            let corner = out.at(rows.start, cols.start);
            // SAFETY: these rows and columns lie within the output, and are this call's alone.
            unsafe { transfer(level, corner, sums, (rows.len(), cols.len())) };
            Ok(())
        };
        let Op::DynamicQuantizedLinear {
            bias,
            activation,
            residual,
        } = request.op
        else {
            let x = Lhs::Integers(input(0), input(2).transposed());
            let epilogue = Epilogue {
                apply: &store,
                out,
                residual: None,
            };
            // SAFETY: these are the operands of an `IntegerLinear`, for which the GEMM was planned.
            return unsafe { gemm.run(launch, x, input(3), &epilogue) };
        };
        // SAFETY: x has this size, and the scales and the bias have one f32 for each column.
        let (quantizer, scales, bias) = unsafe {
            let vector = |at| Staged::load(level, input(at), DType::F32, (1, n));
            let quantizer = Quantizer::spanning(&gemm.cpu, input(0), (m, k))?;
            (quantizer, vector(3)?, bias.then(|| vector(4)).transpose()?)
        };
        let (scales, bias) = (scales.matrix, bias.as_ref().map(|it| it.matrix));
        let residual = residual.then(|| input(request.inputs.len() - 1));
        let apply = |rows: Range<usize>, cols: Range<usize>, sums: Matrix| {
            let (size, pitch) = ((rows.len(), cols.len()), sums.row_stride as usize);
            let corner = |matrix: Matrix| matrix.at(rows.start, cols.start);
            let floats = sums.start.typed(DType::F32).pitched(pitch);
            // SAFETY: the sums and their padding are written, and any bits are an f32. Their rows
            // and columns lie within the other operands.
            unsafe {
                let scaling = (quantizer.step, corner(scales), bias.map(corner));
                rescale(level, sums, size, scaling);
                if let Some(activation) = activation {
                    activate(level, activation, floats.start, size.0 * pitch);
                }
                add(
                    Tiling::new(level, DType::F32),
                    floats,
                    residual.map(corner),
                    size,
                )?;
            }
            store(rows, cols, floats)
        };
        let epilogue = Epilogue {
            apply: &apply,
            out,
            residual,
        };
        // SAFETY: these are the launch's operands, for which the GEMM was planned.
        unsafe {
            gemm.run(
                launch,
                Lhs::Floats(input(0), quantizer),
                input(2),
                &epilogue,
            )
        }
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        self.0.packing(input)
    }

    unsafe fn pack(&self, _: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        // SAFETY: only the weight has a packing, so `buffer` holds it.
        unsafe { self.0.pack(buffer).map(Some) }
    }

    fn packed_regions(&self, _: usize) -> Result<Vec<Region>> {
        self.0.packed_regions()
    }
}

/// Replaces each i32 by the f32 `sum × (step × scale) + bias`.
///
/// # Safety
/// `sums` holds `size` in dense rows, and the scales and the bias are one dense row of f32s each.
unsafe fn rescale(
    level: Level,
    sums: Matrix,
    (rows, cols): Size,
    (step, scales, bias): (f32, Matrix, Option<Matrix>),
) {
    // SAFETY: each slice is one of the caller's rows, and the sums lie apart from the others.
    unsafe {
        let scales = scales.start.slice::<f32>(cols);
        let bias = bias.map(|it| it.start.slice::<f32>(cols));
        with_level!(level, _simd => {
            for row in 0..rows {
                let sums = std::slice::from_raw_parts_mut(sums.typed_row::<i32>(row), cols);
                // With no index to check, these loops are vectorised.
                let pairs = sums.iter_mut().zip(scales);
                match bias {
                    Some(bias) => for ((sum, scale), bias) in pairs.zip(bias) {
                        *sum = (*sum as f32 * (step * scale) + bias).to_bits() as i32;
                    },
                    None => for (sum, scale) in pairs {
                        *sum = (*sum as f32 * (step * scale)).to_bits() as i32;
                    },
                }
            }
        });
    }
}
