//! Ops over sliding windows: pooling, and which kernel suits a convolution or its transpose.

mod conv;
mod direct;
mod image;
mod implicit_gemm_register_tiles;
mod implicit_gemm_tensor_cores;
mod pool;
mod repack;

pub(super) use pool::pool;

use super::epilogue::Terms;
use crate::plan::{Plan, Planned, decline};
use conv::Problem;
use tensorport_core::{Op, op::Window};

/// With fewer filters than this in a group, most of a GEMM's tile would be wasted.
const FEW_FILTERS: usize = 8;
/// A thread that has more multiply-adds than this is too slow, however few the filters.
const MOST_DIRECT_K: usize = 1 << 12;

/// [`Op::Conv`] or [`Op::ConvTranspose`].
pub(super) fn convolve(plan: &mut Plan<'_>, windows: &[Window], groups: usize) -> Planned {
    let mut inputs = plan.inputs();
    let (residual, activation, transposed) = match plan.request.op {
        Op::Conv {
            residual,
            activation,
            ..
        } => (inputs.pop_if(|_| residual), activation, false),
        _ => (None, None, true),
    };
    if residual
        .as_ref()
        .is_some_and(|residual| !residual.layout.is_dense())
    {
        return decline("its residual is not dense");
    }
    let views = [plan.input(0), plan.output(0)].into_iter().chain(residual);
    for views in plan.split(views.collect(), 0..1)? {
        let (x, weight, output) = (&views[0], &inputs[1], &views[1]);
        let (bias, residual) = (inputs.get(2).cloned(), views.get(2).cloned());
        let terms = &Terms {
            bias,
            residual,
            activation,
            residual_first: true,
        };
        let problem = Problem {
            x,
            weight,
            terms,
            output,
            windows,
            groups,
            transposed,
        };
        if implicit_gemm_tensor_cores::suits(plan.target, &problem) {
            implicit_gemm_tensor_cores::run(plan, &problem)?;
        } else if problem.filters() >= FEW_FILTERS || problem.k() > MOST_DIRECT_K {
            implicit_gemm_register_tiles::run(plan, &problem)?;
        } else {
            direct::run(plan, &problem)?;
        }
    }
    Ok(())
}
