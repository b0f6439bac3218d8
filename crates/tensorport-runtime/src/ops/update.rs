//! Copies, into a new tensor or into part of the caller's own.

use crate::graph::{Operation, Slice};
use crate::lower::update;
use crate::op_error::{invalid_shape, shape_mismatch};
use crate::trace::Tracer;
use crate::{Bindings, Result, Tensor};
use std::ops::RangeBounds;
use tensorport_core::Op;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The same values side by side in row-major order, copied only if they are not already.
    pub fn contiguous(&self) -> Result<Self> {
        if let Some(tracer) = Tracer::of_placeholder(self) {
            let fact = self.symbolic_fact();
            return tracer.record_one(Operation::Contiguous, [self], self.device(), fact);
        }
        if self.is_contiguous() {
            Ok(self.clone())
        } else {
            self.copy()
        }
    }

    /// The same values, contiguous in storage of their own.
    pub fn copy(&self) -> Result<Self> {
        let Some(tracer) = Tracer::of([self]) else {
            return self.copy_for(&[]);
        };
        let copy = Operation::Compute(Op::Copy, Vec::new());
        tracer.record_one(copy, [self], self.device(), self.symbolic_fact())
    }

    /// A dense copy, to be updated from `sources`. It is a placeholder if one of those is.
    pub(super) fn copy_for(&self, sources: &[&Self]) -> Result<Self> {
        let sources = sources.iter().copied().chain([self]);
        let target = Self::unfilled(self.shape(), self.dtype(), self.device(), sources)?;
        let whole = target.layout.clone();
        update(&Op::Copy, &[self], target, whole)
    }

    /// Contiguous from the start of a buffer.
    pub(crate) fn dense(&self) -> Result<Self> {
        if self.layout.is_dense() {
            Ok(self.clone())
        } else {
            self.copy()
        }
    }

    /// Replaces every value with that of `source`, which is broadcast to this shape. It does not
    /// wait, and reuses this tensor's memory if nothing else holds it.
    pub fn copy_from(self, source: &Self) -> Result<Self> {
        self.expect_like(source)?;
        self.write(&[], source)
    }

    /// Replaces the part that `ranges` select on the first axes with `source`, which is broadcast
    /// to it. It works in place if nothing else holds this tensor.
    ///
    /// ```
    /// # use tensorport_ndarray as _;
    /// # use tensorport_runtime::*;
    /// # let device = Device::auto()?;
    /// let one = Tensor::ones([], DType::I32, &device)?;
    /// let x = Tensor::zeros([2, 3], DType::I32, &device)?.slice_assign(&[1..2, 0..2], &one)?;
    /// assert_eq!(x.to_vec::<i32>()?, [0, 0, 0, 1, 1, 0]);
    /// # Ok::<(), tensorport_runtime::Error>(())
    /// ```
    pub fn slice_assign(self, ranges: &[impl RangeBounds<usize>], source: &Self) -> Result<Self> {
        self.expect_like(source)?;
        if ranges.len() > self.rank() {
            return Err(invalid_shape(
                self.shape(),
                format!("{} ranges are too many", ranges.len()),
            ));
        }
        let part: Vec<_> = ranges
            .iter()
            .enumerate()
            .map(|(axis, range)| self.part(axis, range, 1))
            .collect();
        self.write(&part, source)
    }

    /// Replaces `self.slice(axis, range, step)` with `source`, which is broadcast to it. It works in
    /// place if nothing else holds this tensor.
    pub fn slice_scatter(
        self,
        source: &Self,
        axis: impl crate::Axis,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Self> {
        self.expect_like(source)?;
        let axis = self.axis(axis)?;
        let part = self.part(axis, &range, step);
        self.write(&[part], source)
    }

    /// This tensor, with `source` broadcast into `part`.
    fn write(self, part: &[Slice], source: &Self) -> Result<Self> {
        let narrow = |view: Self, slice: &Slice| view.sliced(slice.clone());
        let dims = part.iter().try_fold(self.clone(), narrow)?.dims();
        self.assign(part, &source.expanded(&dims)?)
    }

    /// Runs or traces the copy of `source` into `part`, whose shape it must have.
    pub(crate) fn assign(mut self, part: &[Slice], source: &Self) -> Result<Self> {
        self.expect_like(source)?;
        if let Some(tracer) = Tracer::of([&self, source]) {
            let (inputs, fact) = ([&self, source], self.symbolic_fact());
            return tracer.record_one(Operation::Assign(part.into()), inputs, self.device(), fact);
        }
        if !self.is_writable() {
            self = self.copy_for(&[source])?;
        }
        let narrow = |layout, slice: &Slice| slice.apply(&layout, Bindings::NONE);
        let part = part.iter().try_fold(self.layout.clone(), narrow)?;
        if part.shape() != source.shape() {
            let rule = "the source must have the shape of the part that it replaces";
            return Err(shape_mismatch(part.shape(), source.shape(), rule));
        }
        update(&Op::Copy, &[source], self, part)
    }
}
