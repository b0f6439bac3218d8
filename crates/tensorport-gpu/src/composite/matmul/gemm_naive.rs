//! A naive GEMM in any dtype: for integers, f64 and tiny matrices.
//!
//! A thread computes one result straight from global memory. For a long k, several lanes split it
//! and reduce their sums.

use super::problem::{Gemm, Problem};
use crate::operand::Matrix;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::rows::{lanes_for, reduce_bits};
use crate::shader::{Bits, binary, cast, word};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, ReduceOp};

const K_PER_LANE: usize = 2048;

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem) -> Planned {
    let sizes = problem.sizes();
    let lanes = lanes_for(sizes[3], K_PER_LANE);
    let args = NaiveGemmArgs {
        gemm: problem.gemm([1; 3]),
        lanes,
    };
    let pass = Pass::new("gemm_naive", gemm_naive::expand, GROUP_SIZE, args);
    let groups = problem.output.layout.numel().div_ceil(GROUP_SIZE / lanes);
    plan.run(pass.multiply_adds(sizes).loads(sizes), groups)
}

arguments! {
    struct NaiveGemm from NaiveGemmArgs {
        gemm: Gemm,
        lanes: usize,
    }
}

#[cube]
fn element(matrix: &Matrix, row: usize, column: usize, #[comptime] dtype: DType) -> Bits {
    cast(
        matrix.memory.get(matrix.position(row, column)),
        matrix.memory.dtype().comptime(),
        dtype,
    )
}

#[cube]
fn gemm_naive(args: &NaiveGemm) {
    let gemm = &args.gemm;
    let count = gemm.batches.count * gemm.m * gemm.n;
    let number = min(ABSOLUTE_POS / args.lanes, count - 1usize);
    let lane = ABSOLUTE_POS % args.lanes;
    let column = number % gemm.n;
    let row = number / gemm.n % gemm.m;
    let batch = gemm.batches.coordinates(number / gemm.n / gemm.m);
    let lhs = gemm.lhs.at(&batch);
    let rhs = gemm.rhs.at(&batch);
    let dtype = comptime![lhs.memory.format.dtype.compute_dtype()];

    let mut sum = word(0u32);
    for at in range_stepped(lane, gemm.k, args.lanes) {
        let a = element(&lhs, row, at, dtype);
        let b = element(&rhs, column, at, dtype);
        sum = binary(
            BinaryOp::Add,
            sum,
            binary(BinaryOp::Mul, a, b, dtype),
            dtype,
        );
    }
    sum = reduce_bits(sum, args.lanes, ReduceOp::Sum, dtype);
    if ABSOLUTE_POS / args.lanes < count && lane == 0usize {
        sum = gemm.finish_bits(&batch, row, column, sum, dtype);
        let output = gemm.output.at(&batch);
        let stored = output.memory.dtype().comptime();
        output
            .memory
            .set(output.position(row, column), cast(sum, dtype, stored));
    }
}
