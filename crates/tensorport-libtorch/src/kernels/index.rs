//! Gathers and scatters.

use super::{
    array::{Array, Failure},
    cast::widen_half,
    instruction, unsigned,
};
use crate::TchResult;
use crate::memory::Memory;
use tch::Tensor;
use tensorport_core::op::ReduceOp;
use tensorport_core::{DType, Error, Launch, Layout};

/// The indices as i64, all in range. LibTorch's CUDA context does not survive one that is not.
pub(super) fn checked(
    op: &'static str,
    indices: &Array<'_>,
    size: usize,
    launch: &Launch<'_>,
) -> Result<Tensor, Failure> {
    let mut distinct = unsigned::to_i64(&indices.distinct()?, indices.dtype)?;
    let is_bad = distinct
        .f_lt(0)?
        .f_logical_or(&distinct.f_ge(size as i64)?)?;
    let any_bad = is_bad.f_any()?;
    if let Some(status) = launch.status() {
        let mut flag = status
            .downcast::<Memory>()?
            .unflipped(&Layout::dense(&[1])?)?;
        flag.f_copy_(&flag.f_masked_fill(&any_bad, 1)?)?;
        distinct = distinct.f_masked_fill(&is_bad, 0)?;
    } else if any_bad.f_int64_value(&[])? != 0 {
        let first = distinct.f_masked_select(&is_bad)?.f_int64_value(&[0])?;
        return Err(Error::index_out_of_range(op, first, size).into());
    }
    Ok(distinct.f_expand(indices.shape(), false)?)
}

pub(super) fn gather(source: &Array<'_>, indices: &Tensor, axis: usize) -> TchResult {
    source.whole()?.f_gather(axis as i64, indices, false)
}

pub(super) struct Scatter {
    pub(super) combine: Option<ReduceOp>,
    pub(super) unique: bool,
    /// Whether LibTorch applies repeated indices one after another, and not in a race.
    pub(super) is_in_order: bool,
}

impl Scatter {
    pub(super) fn run(
        &self,
        output: &Array<'_>,
        source: &Array<'_>,
        indices: &Tensor,
        axis: i64,
    ) -> TchResult<()> {
        let (mut target, dtype) = (output.view.shallow_clone(), output.dtype);
        let Some(op) = self.combine else {
            let (indices, updates) = match self.is_in_order {
                true => (indices.shallow_clone(), source.whole()?),
                false => self.settle_repeats(indices, source.whole()?, dtype, axis)?,
            };
            return target.f_scatter_(axis, &indices, &updates).map(drop);
        };
        let is_own_dtype =
            !dtype.is_half() && !unsigned::is_held_signed(dtype) && dtype != DType::Bool;
        if self.is_in_order && is_own_dtype {
            let name = match op {
                ReduceOp::Sum => "sum",
                ReduceOp::Product => "prod",
                ReduceOp::Max => "amax",
                ReduceOp::Min => "amin",
            };
            let updates = source.whole()?;
            return target
                .f_internal_scatter_reduce_(axis, indices, &updates, name, true)
                .map(drop);
        }
        let (indices, updates) = self.settle_repeats(indices, source.wide()?, dtype, axis)?;
        let current = widen_half(&target.f_gather(axis, &indices, false)?)?;
        let totals = instruction::binary(op.binary(), dtype, &current, &updates)?;
        target
            .f_scatter_(axis, &indices, &totals.f_to_kind(target.f_kind()?)?)
            .map(drop)
    }

    /// Gives every update the final value for its index, so that their order no longer matters.
    fn settle_repeats(
        &self,
        indices: &Tensor,
        updates: Tensor,
        dtype: DType,
        axis: i64,
    ) -> TchResult<(Tensor, Tensor)> {
        if self.unique {
            return Ok((indices.shallow_clone(), updates));
        }
        let swap_axes = |x: &Tensor| x.f_transpose(axis, -1)?.f_contiguous();
        let (sorted, order) = swap_axes(indices)?.f_sort_stable(true, -1, false)?;
        let totals = swap_axes(&updates)?.f_gather(-1, &order, false)?;
        if let Some(op) = self.combine {
            // Each pass doubles how far back in its run of equal indices an element has seen.
            let length = updates.size()[axis as usize];
            for reach in (0..i64::BITS)
                .map(|pass| 1 << pass)
                .take_while(|&reach| reach < length)
            {
                let earlier = |x: &Tensor| x.f_narrow(-1, 0, length - reach);
                let later = |x: &Tensor| x.f_narrow(-1, reach, length - reach);
                let (before, mut here) = (earlier(&totals)?, later(&totals)?);
                let folded = instruction::binary(op.binary(), dtype, &before, &here)?;
                let is_same_run = earlier(&sorted)?.f_eq_tensor(&later(&sorted)?)?;
                here.f_copy_(&folded.f_where_self(&is_same_run, &here)?)?;
            }
        }
        let run_ends = sorted.f_searchsorted(&sorted, false, true, "right", None::<Tensor>)?;
        let finals = totals.f_gather(-1, &run_ends.f_sub_scalar(1)?, false)?;
        Ok((swap_axes(&sorted)?, swap_axes(&finals)?))
    }
}
