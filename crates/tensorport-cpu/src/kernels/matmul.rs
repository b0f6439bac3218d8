//! `MatMul` and `Linear`.

use super::{last, operands};
use crate::axes::Axes;
use crate::backend::Cpu;
use crate::gemm::{Gemm, Product, Right};
use crate::matrix::{Matrix, clear};
use crate::memory::{Ptr, allocate};
use tensorport_core::op::Activation;
use tensorport_core::{Buffer, Kernel, Launch, Layout, Operand, Region, Request, Result};

/// The matrix on an operand's last two axes. A vector is a row that repeats.
fn matrix(first: Ptr, operand: &Operand) -> Matrix {
    let [row_stride, col_stride] = last(operand.layout.strides(), 0);
    first.strided(row_stride, col_stride)
}

pub struct MatMul {
    gemm: Gemm,
    batch: Axes,
    right: Placement,
    /// Whether a result of one column is computed as its transpose, to fill the vectors.
    transposed: bool,
}

impl MatMul {
    pub fn new(cpu: Cpu, request: &Request) -> Self {
        let (left, right) = (&request.inputs[0].layout, &request.inputs[1].layout);
        let ([rows, depth], [cols]) = (last(left.shape(), 1), last(right.shape(), 1));
        let strides: Vec<_> = request.operands().map(|operand| operand.layout.strides()).collect();
        let batch = Axes::new(left.shape(), &strides, 0..left.rank() - 2);
        let transposed = cols == 1 && rows > 1;
        let (sizes, strides) = if transposed {
            let [down, across] = last(left.strides(), 0);
            ([cols, rows, depth], [across, down])
        } else {
            ([rows, cols, depth], last(right.strides(), 0))
        };
        let gemm = Gemm::new(cpu, request.inputs[0].dtype, batch.count(), sizes, Some(strides));
        Self { gemm, batch, right: Placement { offset: right.offset(), strides }, transposed }
    }
}

impl Kernel for MatMul {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, request) = (operands(launch)?, launch.request());
        let operands = [&request.inputs[0], &request.inputs[1], &request.outputs[0]];
        let packed = launch.packed(1).map(Ptr::start_of).transpose()?;
        let product = |entry| {
            let mut positions = [0; 3];
            self.batch.advance(entry, &mut positions);
            let [left, right, out] =
                std::array::from_fn(|at| matrix(firsts[at].offset(positions[at]), operands[at]));
            if self.transposed {
                Product::new(right.transposed(), Right::Plain(left.transposed()), out.transposed())
            } else {
                Product::new(left, packed.map_or(Right::Plain(right), Right::Packed), out)
            }
        };
        // SAFETY: these are the launch's matrices, for which the product was planned.
        unsafe { self.gemm.run(&product) }
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        let is_one_matrix = self.batch.list().iter().all(|axis| axis.strides[1] == 0);
        (input == 1 && is_one_matrix && !self.transposed && self.gemm.reads_panels)
            .then_some("column panels")
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        // SAFETY: the caller promises that the buffer suits the input.
        self.packing(input).map_or(Ok(None), |_| unsafe { self.right.pack(&self.gemm, buffer) })
    }

    fn packed_regions(&self, _input: usize) -> Result<Vec<Region>> {
        self.right.regions(&self.gemm)
    }
}

/// Where the right-hand matrix lies in its buffer.
struct Placement {
    offset: usize,
    strides: [isize; 2],
}

impl Placement {
    fn regions(&self, gemm: &Gemm) -> Result<Vec<Region>> {
        let (width, depth) = (gemm.tiling.width, gemm.depth);
        let plain = Layout::new(&[depth, gemm.size.1], &self.strides, self.offset)?;
        Region::blocked(&plain, 1, width, &[width as isize, (depth * width) as isize])
    }

    /// # Safety
    /// `buffer` holds the right-hand matrix of `gemm` at this place.
    unsafe fn pack(&self, gemm: &Gemm, buffer: &Buffer) -> Result<Option<Buffer>> {
        // Dot products can read panels, but gain nothing from them.
        if gemm.by_dots {
            return Ok(None);
        }
        let (tiling, depth, cols) = (gemm.tiling, gemm.depth, gemm.size.1);
        let source =
            Ptr::start_of(buffer)?.skip(self.offset).strided(self.strides[0], self.strides[1]);
        let packed = allocate(tiling.dtype, tiling.room((depth, cols)))?;
        let (start, width) = (Ptr::start_of(&packed)?, tiling.width);
        if !cols.is_multiple_of(width) {
            let last = start.skip(cols / width * width * depth).pitched(width);
            // SAFETY: the room ends with this panel. Dot products read all of its width.
            unsafe { clear(tiling.level, last, (depth, width)) };
        }
        gemm.cpu.threads.run(cols.div_ceil(width), depth * width, &|panels| {
            let (first, end) = (panels.start * width, cols.min(panels.end * width));
            // SAFETY: these panels' columns lie within the source, and their room is this item's.
            unsafe {
                tiling.pack(start.skip(first * depth), source.at(0, first), (depth, end - first))
            };
            Ok(())
        })?;
        Ok(Some(packed))
    }
}

pub struct Linear {
    gemm: Gemm,
    weight: Placement,
    /// Which inputs these are.
    bias: Option<usize>,
    residual: Option<usize>,
    activation: Option<Activation>,
    /// As for [`MatMul`].
    transposed: bool,
}

impl Linear {
    pub fn new(
        cpu: Cpu,
        inputs: &[Operand],
        bias: bool,
        activation: Option<Activation>,
        residual: bool,
    ) -> Self {
        let weight = &inputs[1].layout;
        let ([rows, depth], [across, down]) =
            (last(inputs[0].layout.shape(), 1), last(weight.strides(), 0));
        let transposed = weight.shape()[0] == 1 && rows > 1;
        let (sizes, strides) = if transposed {
            let [across, down] = last(inputs[0].layout.strides(), 0);
            ([1, rows, depth], [down, across])
        } else {
            ([rows, weight.shape()[0], depth], [down, across])
        };
        Self {
            gemm: Gemm::new(cpu, inputs[0].dtype, 1, sizes, Some(strides)),
            weight: Placement { offset: weight.offset(), strides },
            bias: bias.then_some(2),
            residual: residual.then_some(2 + usize::from(bias)),
            activation,
            transposed,
        }
    }
}

impl Kernel for Linear {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let firsts = operands(launch)?;
        let input = |at: usize| matrix(firsts[at], &launch.request().inputs[at]);
        let packed = launch.packed(1).map(Ptr::start_of).transpose()?;
        let (left, right) = if self.transposed { (1, 0) } else { (0, 1) };
        let term = |at| if self.transposed { input(at).transposed() } else { input(at) };
        let product = |_| Product {
            left: input(left),
            right: packed.map_or(Right::Plain(input(right).transposed()), Right::Packed),
            out: firsts[firsts.len() - 1].pitched(self.gemm.size.1),
            bias: self.bias.map(term),
            activation: self.activation,
            residual: self.residual.map(term),
        };
        // SAFETY: these are the launch's matrices, for which the product was planned.
        unsafe { self.gemm.run(&product) }
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        (input == 1 && !self.transposed && self.gemm.reads_panels).then_some("row panels")
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        // SAFETY: the caller promises that the buffer suits the input.
        self.packing(input).map_or(Ok(None), |_| unsafe { self.weight.pack(&self.gemm, buffer) })
    }

    fn packed_regions(&self, _input: usize) -> Result<Vec<Region>> {
        self.weight.regions(&self.gemm)
    }
}
