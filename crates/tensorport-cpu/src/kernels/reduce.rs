//! `Reduce` and `MapReduce`, as a two-pass reduction where there are few results.
//!
//! An item is a strip of results. Its thread computes tiles of the program's values and reduces
//! them into the strip's accumulators, vectorised along whichever axis is nearer to dense. With few
//! strips, each is split into parts, and the calling thread combines the partial results in order.

use super::{map::LONG_ROW, operands::operands};
use crate::axes::{Axes, Strips};
use crate::block::{accumulator_dtype, reduce_columns, reduce_rows};
use crate::interpreter::{Interpreter, Machine, Tile};
use crate::memory::{Ptr, Scratch};
use crate::transfer::{fill, transfer};
use crate::{cpu::Cpu, threads::share};
use std::ops::Range;
use tensorport_core::op::{ReduceOp, Step};
use tensorport_core::{DType, Kernel, Launch, Layout, Operand, Result, Scalar};

/// A reduction with fewer strips than this is cut into parts, so that threads can share it.
const WANTED_ITEMS: usize = 64;
/// The fewest elements in such a part.
const SMALLEST_PART: usize = 32 * 1024;
/// An axis shorter than this fills no vectors.
const SHORT_AXIS: usize = 16;
/// So many accumulators leave room in L1 for the rows that stream past them.
const WIDEST_STRIP: usize = 2048;
/// The fewest rows in a tile that is reduced where it lies.
const IN_PLACE_ROWS: usize = 16;

pub struct Reduce {
    cpu: Cpu,
    program: Interpreter,
    op: ReduceOp,
    /// In the accumulators' dtype.
    identity: Scalar,
    /// Their operands are the element's number, the inputs and the output.
    kept: Strips,
    reduced: Strips,
    /// Whether the reduced axis runs along a tile's rows, rather than down its columns.
    along_rows: bool,
    /// Whether tiles are rows of the input itself, and need no registers.
    in_place: bool,
    /// Into how many parts each strip is split. The shape alone decides, so threads change no bit.
    parts: usize,
    cycles: usize,
}

impl Reduce {
    pub fn new(
        cpu: Cpu,
        steps: &[(Step, DType)],
        op: ReduceOp,
        axes: usize,
        inputs: &[Operand],
    ) -> Result<Self> {
        let (mut steps, last) = (steps.to_vec(), steps.len() - 1);
        let dtype = steps[last].1;
        if dtype.is_half() {
            steps.push((Step::Cast(last), DType::F32));
        }
        let program = Interpreter::new(&steps, inputs);

        let shape = inputs[0].layout.shape();
        let split = shape.len() - axes;
        let (numbers, results) = (Layout::dense(shape)?, Layout::dense(&shape[..split])?);
        let counts = steps.iter().any(|(step, _)| *step == Step::Index);
        let uncounted = Layout::new(shape, &vec![0; shape.len()], 0)?;
        let output = Layout::new(shape, &[results.strides(), &vec![0; axes]].concat(), 0)?;
        let mut layouts = vec![if counts { &numbers } else { &uncounted }];
        layouts.extend(inputs.iter().map(|input| &input.layout));
        layouts.push(&output);

        let spans = inputs.iter().map(|input| input.layout.span().len());
        let largest = 1 + spans
            .enumerate()
            .max_by_key(|&(_, span)| span)
            .map_or(0, |(at, _)| at);
        let mut kept = Axes::in_order_of(&layouts, 0..split, largest)?;
        let mut reduced = Axes::in_order_of(&layouts, split..shape.len(), largest)?;
        let (keep, reduce) = (kept.pop(), reduced.pop());
        let along_rows = if keep.size.min(reduce.size) < SHORT_AXIS {
            reduce.size >= keep.size.min(SHORT_AXIS)
        } else {
            reduce.distance(largest) <= keep.distance(largest)
        };
        let across = if along_rows { &reduce } else { &keep };
        let in_place =
            steps.len() == 1 && across.strides[1] == 1 && matches!(steps[0].0, Step::Input(0));
        let area = if steps.len() == 1 {
            4096
        } else {
            program.tile_len()
        };
        let width = across.size.min(if along_rows {
            area
        } else {
            area.min(WIDEST_STRIP)
        });
        let height = match () {
            () if in_place => (area / width).max(IN_PLACE_ROWS),
            () if width >= 2 * LONG_ROW => 1,
            () => area / width,
        };
        let (keep_length, reduce_length) = if along_rows {
            (height, width)
        } else {
            (width, height)
        };
        let kept = Strips::new(kept, keep, keep_length);
        let reduced = Strips::new(reduced, reduce, reduce_length);

        let per_strip = numbers.numel() / kept.count();
        let parts = (WANTED_ITEMS / kept.count()).min(per_strip / SMALLEST_PART);
        let parts = parts.clamp(1, reduced.count());
        let cycles = program.cycles(per_strip / parts) + 100;
        let identity = op.identity(accumulator_dtype(op, dtype));
        Ok(Self {
            cpu,
            program,
            op,
            identity,
            kept,
            reduced,
            along_rows,
            in_place,
            parts,
            cycles,
        })
    }

    /// Sets `totals` to the reduction of `tiles`, for the strip of `len` results at `origin`.
    ///
    /// # Safety
    /// `inputs` are a launch's, `machine` was started on them, and `totals` holds `len`.
    unsafe fn reduce(
        &self,
        machine: &mut Machine<'_>,
        inputs: &[Ptr],
        (origin, len): (&[isize], usize),
        tiles: Range<usize>,
        totals: Ptr,
    ) {
        let (level, op) = (self.cpu.level, self.op);
        let (keep, reduce) = (&self.kept.axis.strides[..], &self.reduced.axis.strides[..]);
        let (row_strides, col_strides) = if self.along_rows {
            (keep, reduce)
        } else {
            (reduce, keep)
        };
        let positions = &mut self.kept.outer.origin()[..];
        // SAFETY: each tile lies within the inputs, and has `len` results.
        unsafe {
            fill(level, totals.pitched(0), self.identity, (1, len));
            for index in tiles {
                positions.copy_from_slice(origin);
                let count = self.reduced.advance(index, positions);
                let size = if self.along_rows {
                    (len, count)
                } else {
                    (count, len)
                };
                let tile = Tile {
                    size,
                    inputs,
                    positions,
                    row_strides,
                    col_strides,
                };
                let reduce = if self.along_rows {
                    reduce_rows
                } else {
                    reduce_columns
                };
                let values = match self.in_place {
                    true => tile.input(0),
                    false => machine.run(&tile, None, None, &[]).pitched(size.1),
                };
                reduce(level, op, totals, values, size);
            }
        }
    }

    /// # Safety
    /// `output` is a launch's, and `totals` holds the results of the strip at `origin`.
    unsafe fn store(&self, output: Ptr, (origin, len): (&[isize], usize), totals: Ptr) {
        let last = origin.len() - 1;
        let target = output
            .offset(origin[last])
            .strided(0, self.kept.axis.strides[last]);
        // SAFETY: the strip's `len` results lie in the output at this stride, and `totals` holds as
        // many.
        unsafe { transfer(self.cpu.level, target, totals.pitched(0), (1, len)) }
    }
}

impl Kernel for Reduce {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let operands = operands(launch)?;
        let (inputs, outputs) = operands.split_at(launch.inputs().len());
        let (level, dtype, parts) = (self.cpu.level, self.identity.dtype(), self.parts);
        let (strips, length) = (self.kept.count(), self.kept.length);
        let partials = (parts > 1).then(|| Scratch::new(dtype, strips * parts * length));
        let partials = partials.transpose()?;
        let partial = |item| {
            partials
                .as_ref()
                .map(|partials| partials.ptr.skip(item * length))
        };

        let threads = &self.cpu.threads;
        // SAFETY: each item has its own results, or its own partial ones.
        threads.run(strips * parts, self.cycles, &|items| unsafe {
            let capacity = if self.in_place {
                1
            } else {
                length * self.reduced.length
            };
            let mut machine = self
                .program
                .start(level, capacity, inputs, launch.scalars())?;
            let totals = Scratch::new(dtype, length)?;
            let origin = &mut self.kept.outer.origin()[..];
            for item in items {
                origin.fill(0);
                let len = self.kept.advance(item / parts, origin);
                let tiles = share(self.reduced.count(), parts, item % parts);
                self.reduce(&mut machine, inputs, (origin, len), tiles, totals.ptr);
                match partial(item) {
                    Some(partial) => crate::block::cast(level, partial, totals.ptr, len),
                    None => self.store(outputs[0], (origin, len), totals.ptr),
                }
            }
            Ok(())
        })?;

        for (strip, totals) in (0..strips).map_while(|strip| Some((strip, partial(strip * parts)?)))
        {
            let origin = &mut self.kept.outer.origin()[..];
            let len = self.kept.advance(strip, origin);
            // SAFETY: every part has been written, and the threads are done.
            unsafe {
                for part in 1..parts {
                    reduce_columns(
                        level,
                        self.op,
                        totals,
                        totals.skip(part * length).pitched(0),
                        (1, len),
                    );
                }
                self.store(outputs[0], (origin, len), totals);
            }
        }
        Ok(())
    }
}
