//! Matmul and linear layers: which GEMM or GEMV kernel suits a problem.

mod gemm_naive;
mod gemm_register_tiles;
mod gemm_tensor_cores;
mod gemv_split_k;
mod problem;

use super::epilogue::Terms;
use super::register_tiles::TileSize;
use crate::operand::{broadcast, round_rank, transposed};
use crate::plan::{Plan, Planned, View, decline};
use gemv_split_k::Fused;
use problem::Problem;
use tensorport_core::{DType, Op, op::Activation};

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
    let problem = layer(plan, bias, activation, residual)?;
    run(plan, problem)
}

/// A gated linear unit, or a layer of floats after an RMS norm, for one row. With more, the passes
/// that this saves are a small part of the time.
pub(super) fn fused_gemv(plan: &mut Plan<'_>) -> Planned {
    let inputs = plan.inputs();
    let (op, norm) = match &plan.request.op {
        Op::Normed(op) => (&**op, inputs.last().cloned()),
        op => (op, None),
    };
    let (problem, up) = match *op {
        Op::Linear {
            bias,
            activation,
            residual,
        } => (layer(plan, bias, activation, residual)?, None),
        Op::GatedLinear {
            format: None,
            activation,
        } => (
            layer(plan, false, Some(activation), false)?,
            Some(stacked(&inputs[2])?),
        ),
        _ => return decline("there is no portable kernel for it"),
    };
    let fused = Fused { norm, up };
    let mut weights = [&problem.rhs]
        .into_iter()
        .chain(&fused.norm)
        .chain(&fused.up);
    if problem.sizes()[1] > 1 || weights.any(|view| view.strides()[view.rank() - 1] != 1) {
        return decline("it is fused only for one row, and weights with contiguous rows");
    }
    gemv_split_k::run(plan, &problem, &fused)
}

fn stacked(view: &View) -> Planned<View> {
    broadcast(view, &[&[1], view.shape()].concat())
}

/// The linear layer whose operands are the plan's first inputs.
fn layer(
    plan: &Plan<'_>,
    bias: bool,
    activation: Option<Activation>,
    residual: bool,
) -> Planned<Problem> {
    let output = stacked(&plan.output(0))?;
    let term = |at| broadcast(&plan.input(at), output.shape());
    let terms = Terms {
        bias: bias.then(|| term(2)).transpose()?,
        residual: residual.then(|| term(2 + usize::from(bias))).transpose()?,
        activation,
        residual_first: false,
    };
    Ok(Problem {
        lhs: stacked(&plan.input(0))?,
        rhs: stacked(&plan.input(1))?,
        terms,
        output,
    })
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
        gemv_split_k::run(plan, &problem, &Fused::default())
    } else {
        let swapped = problem.map_results(transposed)?;
        gemv_split_k::run(
            plan,
            &Problem {
                lhs: problem.rhs,
                rhs: problem.lhs,
                ..swapped
            },
            &Fused::default(),
        )
    }
}
