//! `Gather` and `Scatter`.
//!
//! Both walk the indices in strips, check each, and move the whole run of elements that one index
//! serves. Threads share a gather's strips. A scatter runs on one thread, so that repeated indices
//! take effect in order.

use super::operands::{last, operands};
use crate::axes::{Axes, Axis, Strips};
use crate::block::{self, copy_element, reduce_columns, with_word};
use crate::cpu::Cpu;
use crate::memory::{Ptr, Scratch};
use crate::transfer::transfer;
use std::ops::Range;
use tensorport_core::op::ReduceOp;
use tensorport_core::{
    DType, Element, Error, Kernel, Launch, Layout, Request, Result, with_element,
};

const STRIP: usize = 2048;

/// Pairs each element of a tensor that has the indices' shape with the one that its index names.
struct Indexer {
    op: &'static str,
    /// Their operands are the plain tensor, the indices, and the indexed tensor but for its axis.
    strips: Strips,
    /// The innermost axis, if one index serves all of it. The strips then leave it out.
    inner: Option<Axis>,
    axis_size: usize,
    axis_stride: isize,
}

/// Some elements of the plain tensor, and the ones that they are paired with.
struct Run {
    /// The position of the first, and the step to the next.
    plain: (isize, isize),
    indexed: (isize, isize),
    len: usize,
}

impl Indexer {
    fn new(
        op: &'static str,
        plain: &Layout,
        indices: &Layout,
        indexed: &Layout,
        axis: usize,
    ) -> Result<Self> {
        let mut others = indexed.strides().to_vec();
        let axis_stride = std::mem::take(&mut others[axis]);
        let others = Layout::new(indices.shape(), &others, indexed.offset())?;
        let mut axes = Axes::new([plain, indices, &others], 0..indices.rank());
        let is_inner = |axis: &Axis| axis.strides[1] == 0 && axis.size <= STRIP;
        let inner = axes.list().last().is_some_and(is_inner).then(|| axes.pop());
        let strips = Strips::innermost(axes, STRIP / inner.as_ref().map_or(1, |axis| axis.size));
        Ok(Self {
            op,
            strips,
            inner,
            axis_size: indexed.shape()[axis],
            axis_stride,
        })
    }

    /// Visits the pairs of `strips` in row-major order, until an index is out of range.
    ///
    /// # Safety
    /// `indices` is the first element of the launch's indices.
    #[inline(always)]
    unsafe fn walk(
        &self,
        indices: Ptr,
        strips: Range<usize>,
        visit: impl FnMut(Run),
    ) -> Result<()> {
        // SAFETY: each arm reads the indices as the type of their dtype, which is one of these
        // three.
        unsafe {
            match indices.dtype {
                DType::I32 => self.walk_as::<i32>(indices.cast(), strips, visit),
                DType::U32 => self.walk_as::<u32>(indices.cast(), strips, visit),
                _ => self.walk_as::<i64>(indices.cast(), strips, visit),
            }
        }
    }

    /// # Safety
    /// As for [`walk`](Self::walk).
    #[inline(always)]
    unsafe fn walk_as<Index: Copy + Into<i64>>(
        &self,
        indices: *const Index,
        strips: Range<usize>,
        mut visit: impl FnMut(Run),
    ) -> Result<()> {
        let [plain_step, index_step, indexed_step] = last(&self.strips.axis.strides, 0);
        let (axis_size, axis_stride) = (self.axis_size, self.axis_stride);
        let offset_at = |position: isize| {
            // SAFETY: each position that this is given is one of the indices'.
            let index: i64 = unsafe { *indices.offset(position) }.into();
            ((index as u64) < axis_size as u64)
                .then(|| index as isize * axis_stride)
                .ok_or(index)
        };
        let refuse = |index| Error::index_out_of_range(self.op, index, axis_size);
        let inner = self
            .inner
            .as_ref()
            .map(|axis| (axis.size, last(&axis.strides, 0)));
        let mut walk = self.strips.walk(strips);
        while let Some((&[plain, first_index, indexed], len)) = walk.next() {
            // Each use has a loop of its own, in which a length of 1 is a constant.
            macro_rules! visit_runs {
                ($count:expr, $len:expr, $plain_step:expr, $indexed_step:expr) => {
                    for at in 0..$count as isize {
                        let offset = offset_at(first_index + at * index_step).map_err(refuse)?;
                        let plain = (plain + at * plain_step, $plain_step);
                        let indexed = (indexed + at * indexed_step + offset, $indexed_step);
                        visit(Run {
                            plain,
                            indexed,
                            len: $len,
                        });
                    }
                };
            }
            match inner {
                Some((size, [plain_step, _, indexed_step])) => {
                    visit_runs!(len, size, plain_step, indexed_step)
                }
                None if index_step == 0 => visit_runs!(1, len, plain_step, indexed_step),
                None => visit_runs!(len, 1, plain_step, indexed_step),
            }
        }
        Ok(())
    }
}

/// # Safety
/// Both sides hold `len` elements as wide as `Word`, from their positions on and at their steps.
#[inline(always)]
unsafe fn copy_run<Word: Copy>(
    cpu: &Cpu,
    (to, (to_at, to_step)): (Ptr, (isize, isize)),
    (from, (at, step)): (Ptr, (isize, isize)),
    len: usize,
) {
    // SAFETY: each branch touches only the run's `len` elements. A run is never empty, so the
    // second has at least two.
    unsafe {
        if len == 1 {
            to.cast::<Word>()
                .offset(to_at)
                .write(*from.cast::<Word>().offset(at));
        } else if (to_step, step) == (1, 1) && len <= 4 {
            // The first two and the last two, which is quicker than a call.
            let (to, from) = (
                to.cast::<Word>().offset(to_at),
                from.cast::<Word>().offset(at),
            );
            to.copy_from_nonoverlapping(from, 2);
            to.add(len - 2)
                .copy_from_nonoverlapping(from.add(len - 2), 2);
        } else if (to_step, step) == (1, 1) {
            let from = from.cast::<Word>().offset(at);
            to.cast::<Word>()
                .offset(to_at)
                .copy_from_nonoverlapping(from, len);
        } else {
            let to = to.offset(to_at).strided(0, to_step);
            transfer(cpu.level, to, from.offset(at).strided(0, step), (1, len));
        }
    }
}

pub struct Gather {
    cpu: Cpu,
    indexer: Indexer,
}

impl Gather {
    pub fn new(cpu: Cpu, request: &Request, axis: usize) -> Result<Self> {
        let (source, indices) = (&request.inputs[0].layout, &request.inputs[1].layout);
        let indexer = Indexer::new("gather", &request.outputs[0].layout, indices, source, axis)?;
        Ok(Self { cpu, indexer })
    }
}

impl Kernel for Gather {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let operands = operands(launch)?;
        let (source, indices, output) = (operands[0], operands[1], operands[2]);
        let Indexer { strips, inner, .. } = &self.indexer;
        let cycles = 32 + strips.length * inner.as_ref().map_or(1, |axis| axis.size + 8);
        // SAFETY: the indexer checks each index, and each strip of the output belongs to one item.
        self.cpu.threads.run(strips.count(), cycles, &|items| unsafe {
            with_word!(output.width(), Word => self.indexer.walk(indices, items, #[inline(always)] move |run| {
                copy_run::<Word>(&self.cpu, (output, run.plain), (source, run.indexed), run.len);
            }))
        })
    }
}

pub struct Scatter {
    cpu: Cpu,
    indexer: Indexer,
    combine: Option<ReduceOp>,
    unique: bool,
}

impl Scatter {
    pub fn new(
        cpu: Cpu,
        request: &Request,
        axis: usize,
        combine: Option<ReduceOp>,
        unique: bool,
    ) -> Result<Self> {
        let (source, indices) = (&request.inputs[0].layout, &request.inputs[1].layout);
        let indexer = Indexer::new("scatter", source, indices, &request.outputs[0].layout, axis)?;
        Ok(Self {
            cpu,
            indexer,
            combine,
            unique,
        })
    }

    /// # Safety
    /// `source` and `indices` are a launch's, and `output` is laid out as its output.
    unsafe fn combine<T: Element, Total: Element>(
        &self,
        op: ReduceOp,
        [source, indices, output]: [Ptr; 3],
    ) -> Result<()> {
        let vectorises = T::DTYPE == Total::DTYPE && !T::DTYPE.is_half();
        // SAFETY: the indexer checks each index.
        unsafe {
            self.indexer.walk(
                indices,
                0..self.indexer.strips.count(),
                |Run {
                     plain,
                     indexed,
                     len,
                 }| {
                    if vectorises && len > 1 && (plain.1, indexed.1) == (1, 1) {
                        let (totals, values) = (output.offset(indexed.0), source.offset(plain.0));
                        return reduce_columns(
                            self.cpu.level,
                            op,
                            totals,
                            values.pitched(0),
                            (1, len),
                        );
                    }
                    for at in 0..len as isize {
                        let total = output.cast::<Total>().offset(indexed.0 + at * indexed.1);
                        let value = *source.cast::<T>().offset(plain.0 + at * plain.1);
                        *total = (*total).binary(op.binary(), value.cast());
                    }
                },
            )
        }
    }

    /// Accumulates halves in an f32 copy of the output, and rounds back those that changed.
    ///
    /// # Safety
    /// These are a launch's operands, of which the output has `len` elements.
    unsafe fn combine_widely(
        &self,
        op: ReduceOp,
        [source, indices, output]: [Ptr; 3],
        len: usize,
    ) -> Result<()> {
        let wide = Scratch::new(DType::F32, len)?;
        let (level, operands) = (self.cpu.level, [source, indices, wide.ptr]);
        // SAFETY: the output is dense, so `wide` is laid out as it is.
        unsafe {
            block::cast(level, wide.ptr, output, len);
            match output.dtype {
                DType::F16 => self.combine::<half::f16, f32>(op, operands)?,
                _ => self.combine::<half::bf16, f32>(op, operands)?,
            }
            self.indexer
                .walk(indices, 0..self.indexer.strips.count(), |run| {
                    let indexed =
                        |first: Ptr| first.offset(run.indexed.0).strided(0, run.indexed.1);
                    let distinct = if run.indexed.1 == 0 { 1 } else { run.len };
                    transfer(level, indexed(output), indexed(wide.ptr), (1, distinct));
                })
        }
    }
}

impl Kernel for Scatter {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let operands = operands(launch)?;
        let operands @ [source, indices, output] = [operands[0], operands[1], operands[2]];
        let all = 0..self.indexer.strips.count();
        // SAFETY: these are the launch's operands, and the indexer checks each index.
        unsafe {
            match self.combine {
                Some(op @ (ReduceOp::Sum | ReduceOp::Product))
                    if output.dtype.is_half() && !self.unique =>
                {
                    self.combine_widely(op, operands, launch.request().outputs[0].layout.numel())
                }
                Some(op) => with_element!(output.dtype, T => self.combine::<T, T>(op, operands),
                    _ => Err(Error::invalid_argument("scatter", "the dtype is unknown"))),
                None => with_word!(output.width(), Word => self.indexer.walk(indices, all, |run| {
                    if run.indexed.1 == 0 {
                        // One index is repeated along the run, so its last value wins.
                        let last = run.plain.0 + (run.len as isize - 1) * run.plain.1;
                        copy_element(output.offset(run.indexed.0), source.offset(last));
                    } else {
                        let (to, from) = ((output, run.indexed), (source, run.plain));
                        copy_run::<Word>(&self.cpu, to, from, run.len);
                    }
                })),
            }
        }
    }
}
