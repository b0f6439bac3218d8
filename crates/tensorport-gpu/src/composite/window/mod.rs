//! Ops over sliding windows: pooling, and which kernel suits a convolution or its transpose.

mod conv;
mod direct;
mod image;
mod implicit_gemm_register_tiles;
mod implicit_gemm_tensor_cores;
mod output;
mod pool;
mod repack;

pub(super) use pool::pool;

use super::epilogue::Terms;
use crate::plan::{Plan, Planned, decline};
use conv::Problem;
use tensorport_core::op::{Activation, Window};

/// With fewer filters than this in a group, most of a GEMM's tile would be wasted.
const FEW_FILTERS: usize = 8;
/// A thread that has more multiply-adds than this is too slow, however few the filters.
const MOST_DIRECT_K: usize = 1 << 12;

pub(super) fn convolve(
    plan: &mut Plan<'_>,
    windows: &[Window],
    groups: usize,
    transposed: bool,
) -> Planned {
    let inputs = plan.inputs();
    let terms = &Terms {
        bias: inputs.get(2).cloned(),
        residual_first: true,
        ..Terms::default()
    };
    for views in plan.split(vec![plan.input(0), plan.output(0)], 0..1)? {
        let (x, weight, output) = (&views[0], &inputs[1], &views[1]);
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

/// Only tensor cores are so fast that another pass over the result counts.
pub(super) fn convolve_fused(
    plan: &mut Plan<'_>,
    windows: &[Window],
    groups: usize,
    bias: bool,
    residual: bool,
    activation: Option<Activation>,
) -> Planned {
    let (inputs, output) = (plan.inputs(), &plan.output(0));
    let residual = inputs.last().filter(|_| residual).cloned();
    if residual
        .as_ref()
        .is_some_and(|residual| !residual.layout.is_dense())
    {
        return decline("its residual is not dense");
    }
    let bias = bias.then(|| inputs[2].clone());
    let terms = &Terms {
        bias,
        residual,
        activation,
        residual_first: true,
    };
    let (x, weight) = (&inputs[0], &inputs[1]);
    let problem = Problem {
        x,
        weight,
        terms,
        output,
        windows,
        groups,
        transposed: false,
    };
    match implicit_gemm_tensor_cores::suits(plan.target, &problem) {
        true => implicit_gemm_tensor_cores::run(plan, &problem),
        false => decline("only the kernel for tensor cores has an epilogue"),
    }
}
