//! `WeightOnlyLinear` for few rows: the weights are expanded in registers as they stream in.
//!
//! A vector of bytes holds 1, 2 or 4 planes of codes. The rows of x are first put in the order in
//! which those come, so that no code needs a shuffle.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep the sums in registers"
)]

use super::operands::{last, operands};
use crate::simd::dot::{Dot, Floats, Words, widen};
use crate::{cpu::Cpu, gemm::Tiling, matrix::Matrix, transfer::Staged};
use crate::{memory::Scratch, simd::Isa, simd::with_level};
use bytemuck::Zeroable;
use pulp::Simd;
use std::array::from_fn;
use tensorport_core::{DType, Kernel, Launch, Request, Result};

/// With more rows, expanding the weights into memory for the float GEMM is faster.
const MOST_ROWS: usize = 32;
/// The columns whose scales are staged together.
const N_BLOCK: usize = 32;

pub struct WeightOnlyLinear {
    cpu: Cpu,
    lanes: usize,
    shape: Shape,
}

/// The shape of a row of codes.
#[derive(Clone, Copy)]
struct Shape {
    bits: usize,
    groups: usize,
    /// The vectors of bytes in a group.
    vectors: usize,
}

/// Some columns of the result, and what they are made of. All have dense rows.
#[derive(Clone, Copy)]
struct Block {
    shape: Shape,
    x: Matrix,
    codes: Matrix,
    scales: Matrix,
    zeros: Matrix,
    out: Matrix,
    cols: usize,
}

impl WeightOnlyLinear {
    /// There is none unless the rows are few, and each group is whole vectors of a dense row.
    pub fn new(cpu: Cpu, request: &Request, bits: usize) -> Option<Self> {
        let (x, codes) = (&request.inputs[0], &request.inputs[1].layout);
        let ([groups, bytes], strides) = (last(codes.shape(), 1), last(codes.strides(), 1));
        let lanes = Tiling::new(cpu.level, DType::F32).lanes;
        let is_dense = strides == [bytes as isize, 1] || (groups, strides[1]) == (1, 1);
        let suits = x.dtype != DType::F64 && x.layout.shape()[0] <= MOST_ROWS;
        (suits && is_dense && bytes.is_multiple_of(lanes)).then_some(Self {
            cpu,
            lanes,
            shape: Shape {
                bits,
                groups,
                vectors: bytes / lanes,
            },
        })
    }
}

impl Kernel for WeightOnlyLinear {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, request) = (operands(launch)?, launch.request());
        let (level, shape, lanes) = (self.cpu.level, self.shape, self.lanes);
        let [x, codes, scales, zeros] = from_fn(|at| {
            let strides = request.inputs[at].layout.strides();
            firsts[at].strided(strides[0], strides[1])
        });
        let [m, k] = last(request.inputs[0].layout.shape(), 1);
        let (n, planes) = (request.outputs[0].layout.shape()[1], 8 / shape.bits);
        let (out, ordered) = (firsts[4].pitched(n), Scratch::new(DType::F32, m * k)?);
        let ordered = ordered.ptr.pitched(k);
        // SAFETY: x and `ordered` have `m` rows of `k`, which is whole vectors of every plane.
        unsafe {
            let x = Staged::load(level, x, DType::F32, (m, k))?;
            for row in 0..m {
                let (from, to) = (
                    x.matrix.typed_row::<f32>(row),
                    ordered.typed_row::<f32>(row),
                );
                for first in (0..k).step_by(planes * lanes) {
                    for plane in 0..planes {
                        for lane in 0..lanes {
                            let value = *from.add(first + lane * planes + plane);
                            to.add(first + plane * lanes + lane).write(value);
                        }
                    }
                }
            }
        }
        let cycles = N_BLOCK * k * (m + 2) / lanes;
        self.cpu.threads.run(n.div_ceil(N_BLOCK), cycles, &|items| {
            for first in items.map(|item| item * N_BLOCK) {
                let (cols, out) = (N_BLOCK.min(n - first), out.at(0, first));
                // SAFETY: the weight has these rows, and the output's columns are this item's.
                unsafe {
                    let size = (cols, shape.groups);
                    let stage = |it: Matrix| Staged::load(level, it.at(first, 0), DType::F32, size);
                    let (scales, zeros) = (stage(scales)?, stage(zeros)?);
                    let sums = Staged::blank(out, DType::F32, (m, cols))?;
                    let block = Block {
                        shape,
                        x: ordered,
                        codes: codes.at(first, 0),
                        scales: scales.matrix,
                        zeros: zeros.matrix,
                        out: sums.matrix,
                        cols,
                    };
                    with_level!(level, simd => block.multiply(simd, m));
                    sums.store(level, out, (m, cols));
                }
            }
            Ok(())
        })
    }
}

impl Block {
    /// # Safety
    /// `x` and `out` have `m` rows, and the weight's matrices `cols` rows of this shape.
    #[inline(always)]
    unsafe fn multiply<D: Dot>(self, dot: D, m: usize) {
        // SAFETY: each tile starts within the block, and has only rows that `x` has.
        unsafe {
            for row in (0..m / 4).map(|tile| 4 * tile) {
                for col in (0..self.cols).step_by(2) {
                    self.tile::<D, 4, 2>(dot, row, col);
                }
            }
            for row in m / 4 * 4..m {
                for col in (0..self.cols).step_by(4) {
                    self.tile::<D, 1, 4>(dot, row, col);
                }
            }
        }
    }

    /// A tile that reaches beyond the last column repeats it.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply), and there are `ROWS` rows from `first_row` on.
    #[inline(always)]
    unsafe fn tile<D: Dot, const ROWS: usize, const COLS: usize>(
        self,
        dot: D,
        first_row: usize,
        first_col: usize,
    ) {
        let (simd, Shape { bits, .. }) = (dot.simd(), self.shape);
        let (shift, mask) = (
            simd.splat_u32s(bits as u32),
            simd.splat_u32s((1 << bits) - 1),
        );
        let cols: [usize; COLS] = from_fn(|at| (first_col + at).min(self.cols - 1));
        let x: [*mut f32; ROWS] = from_fn(|at| self.x.typed_row(first_row + at));
        let mut sums = [[Floats::<D>::zeroed(); COLS]; ROWS];
        let (mut byte, mut at) = (0, 0);
        // SAFETY: `group`, `byte` and `at` each pass once along a row of their matrices.
        unsafe {
            for group in 0..self.shape.groups {
                for _ in 0..self.shape.vectors {
                    let mut bytes = [Words::<D>::zeroed(); COLS];
                    for col in 0..COLS {
                        let from = self.codes.typed_row::<u8>(cols[col]).add(byte);
                        bytes[col] = widen::<D, u8>(from);
                    }
                    for _ in 0..8 / bits {
                        for col in 0..COLS {
                            let number = |it: Matrix| *it.typed_row::<f32>(cols[col]).add(group);
                            let codes = dot.to_floats(simd.and_u32s(bytes[col], mask));
                            let centred = simd.sub_f32s(codes, simd.splat_f32s(number(self.zeros)));
                            let weights =
                                simd.mul_f32s(centred, simd.splat_f32s(number(self.scales)));
                            for row in 0..ROWS {
                                let x = x[row].add(at).cast::<Floats<D>>().read_unaligned();
                                sums[row][col] = simd.fma_f32s(x, weights, sums[row][col]);
                            }
                            bytes[col] = simd.wrapping_dyn_shr_u32s(bytes[col], shift);
                        }
                        at += D::LANES;
                    }
                    byte += D::LANES;
                }
            }
            for row in 0..ROWS {
                for col in 0..COLS {
                    let place = self.out.typed_row::<f32>(first_row + row).add(cols[col]);
                    place.write(simd.reduce_sum_f32s(sums[row][col]));
                }
            }
        }
    }
}
