//! Matmul and linear layers: which GEMM or GEMV kernel suits a problem.

mod gemm_naive;
mod gemm_register_tiles;
mod gemm_tensor_cores;
mod gemv_split_k;
mod problem;

use super::epilogue::Terms;
use super::register_tiles::TileSize;
use crate::operand::{broadcast, round_rank, transposed};
use crate::plan::{Plan, Planned, View};
use problem::Problem;
use tensorport_core::{DType, op::Activation};

/// With m or n no larger than this, reading the other operand is all the work.
const MOST_GEMV_ROWS: usize = 8;
/// With this many multiply-adds or fewer, any other kernel would be mostly idle.
const TINY: usize = 1024;
/// From this k on, a few tiles are better served by split-K.
const LONG_K: usize = 1 << 14;

pub(super) fn matmul(plan: &mut Plan<'_>) -> Planned {
    let mut views = [plan.input(0), transposed(&plan.input(1))?, plan.output(0)];
    round_rank(&mut views, 2)?;
    let [lhs, rhs, output] = views;
    run(
        plan,
        Problem {
            lhs,
            rhs,
            terms: Terms::default(),
            output,
        },
    )
}

pub(super) fn linear(
    plan: &mut Plan<'_>,
    bias: bool,
    activation: Option<Activation>,
    residual: bool,
) -> Planned {
    let stacked = |view: View| broadcast(&view, &[&[1], view.shape()].concat());
    let output = stacked(plan.output(0))?;
    let term = |at| broadcast(&plan.input(at), output.shape());
    let terms = Terms {
        bias: bias.then(|| term(2)).transpose()?,
        residual: residual.then(|| term(2 + usize::from(bias))).transpose()?,
        activation,
        residual_first: false,
    };
    let (lhs, rhs) = (stacked(plan.input(0))?, stacked(plan.input(1))?);
    run(
        plan,
        Problem {
            lhs,
            rhs,
            terms,
            output,
        },
    )
}

fn run(plan: &mut Plan<'_>, problem: Problem) -> Planned {
    if let Some(axis) = problem.axis_to_cut(plan)? {
        return problem
            .halves(plan, axis)?
            .into_iter()
            .try_for_each(|half| run(plan, half));
    }
    let [batches, m, n, k] = problem.sizes();
    let few_tiles = TileSize::SMALL.tiles(batches, m, n) < plan.target.compute_units as usize;
    let needs_split_k = few_tiles && k >= LONG_K;
    let tiny = (m * n).saturating_mul(k) <= TINY && problem.terms.activation.is_none();
    if tiny || problem.lhs.dtype.compute_dtype() != DType::F32 {
        gemm_naive::run(plan, &problem)
    } else if m.min(n) > 1 && !needs_split_k && gemm_tensor_cores::suits(plan.target, &problem) {
        gemm_tensor_cores::run(plan, &problem)
    } else if m.min(n) > MOST_GEMV_ROWS && !needs_split_k {
        gemm_register_tiles::run(plan, &problem)
    } else if m <= n {
        gemv_split_k::run(plan, &problem)
    } else {
        let swapped = problem.map_results(transposed)?;
        gemv_split_k::run(
            plan,
            &Problem {
                lhs: problem.rhs,
                rhs: problem.lhs,
                ..swapped
            },
        )
    }
}
