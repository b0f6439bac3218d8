//! `Map` and `Copy`, tiled so that a program's values stay in L1.
//!
//! The output is cut into 2-D tiles, and a thread takes a range of them. A tile is part of one long
//! row, or several short rows, or a square if an input is transposed. The [`Interpreter`] computes
//! it. Large outputs are written with non-temporal stores.

use super::operands::operands;
use super::transpose::{self, TransposeBuffer};
use crate::axes::{Axes, Axis, Strips};
use crate::interpreter::{Interpreter, Machine, Tile};
use crate::{block::Stream, cpu::Cpu, memory::Ptr, transfer::transfer};
use smallvec::SmallVec;
use std::mem;
use tensorport_core::op::{Program, Step};
use tensorport_core::{Kernel, Launch, Layout, Operand, Result, Scalar};

/// The side of a tile in which some input is transposed.
const SQUARE: usize = 64;
/// The elements in a tile that needs no registers.
const COPY_TILE: usize = 8192;
/// Rows of this length are read where they lie, rather than gathered into taller tiles.
pub const LONG_ROW: usize = 128;

/// With this many elements, operands do not lie in a core's own caches.
const UNCACHED: usize = 1 << 18;
/// A result of this many bytes would leave L3 before it is read. Written in short
/// runs, one of half the size gains already.
const STREAMED_BYTES: usize = 32 << 20;

pub struct Map {
    cpu: Cpu,
    /// With none, the only input is copied or cast.
    program: Option<Interpreter>,
    rows: Strips,
    cols: Strips,
    cycles: usize,
    /// The inputs whose next tile most likely follows this one in memory, if any are prefetched.
    prefetched: Option<Vec<usize>>,
    /// Whether tiles go through a [`TransposeBuffer`].
    is_staged: bool,
    /// Whether the output is written through a [`Stream`].
    is_streamed: bool,
}

impl Map {
    pub fn new(cpu: Cpu, program: &Program, inputs: &[Operand], output: &Operand) -> Result<Self> {
        if let [(Step::Input(0), _)] | [(Step::Input(0), _), (Step::Cast(0), _)] = program.steps() {
            return Self::copy(cpu, &inputs[0].layout, output);
        }
        let layouts = std::iter::once(output)
            .chain(inputs)
            .map(|operand| &operand.layout);
        let axes = Axes::new(layouts, 0..output.layout.rank());
        Ok(Self::tiled(
            cpu,
            Some(Interpreter::new(program.steps(), inputs)),
            axes,
            output,
        ))
    }

    pub fn copy(cpu: Cpu, from: &Layout, output: &Operand) -> Result<Self> {
        let axes = Axes::in_order_of(&[&output.layout, from], 0..from.rank(), 0)?;
        Ok(Self::tiled(cpu, None, axes, output))
    }

    fn tiled(cpu: Cpu, program: Option<Interpreter>, mut axes: Axes, output: &Operand) -> Self {
        let area = program.as_ref().map_or(COPY_TILE, Interpreter::tile_len);
        let (across, count) = (axes.pop(), output.layout.numel());
        let mut is_staged = false;
        let (down, width, height) = if let Some(at) = transposed_axis(&axes, &across) {
            let down = axes.remove(at);
            is_staged = count >= UNCACHED && down.size >= SQUARE && across.size >= LONG_ROW;
            let width = across.size.min(SQUARE * SQUARE / down.size.min(SQUARE));
            let (height, width) = if is_staged {
                transpose::SIZE
            } else {
                (SQUARE * SQUARE / width, width)
            };
            (down, width, height)
        } else if across.size >= LONG_ROW && program.is_some() && has_gaps(&axes, &across) {
            (axes.pop(), area, 1)
        } else {
            let width = across.size.min(area);
            (tall_axis(&mut axes, width), width, area / width)
        };
        let cols = Strips::new(axes.none(), across, width);
        let rows = Strips::new(axes, down, height);
        let len = rows.length * cols.length;
        let cycles = 64
            + program
                .as_ref()
                .map_or(len / 2, |program| program.cycles(len));
        let continues = |input: &usize| {
            let (down, across) = (rows.axis.strides[input + 1], cols.axis.strides[input + 1]);
            across == 1 && (down != 0 || rows.axis.size == 1)
        };
        let gains = program
            .as_ref()
            .is_some_and(Interpreter::gains_from_prefetch);
        let prefetched = (gains && count >= UNCACHED && !is_staged)
            .then(|| (0..cols.axis.strides.len() - 1).filter(continues).collect());
        let is_streamed = Stream::EXISTS
            && output.dtype.bytes_for(count) >= STREAMED_BYTES / if is_staged { 2 } else { 1 }
            && cols.axis.strides[0] == 1
            && cols.length >= transpose::SIZE.1;
        Self {
            cpu,
            program,
            rows,
            cols,
            cycles,
            prefetched,
            is_staged,
            is_streamed,
        }
    }

    /// # Safety
    /// The pointers are the first elements of operands that would suit a launch.
    pub unsafe fn run(&self, inputs: &[Ptr], output: Ptr, scalars: &[Scalar]) -> Result<()> {
        let (level, per_row) = (self.cpu.level, self.cols.count());
        let capacity = if self.is_staged { 1 } else { self.rows.length } * self.cols.length;
        let (row_strides, col_strides) = (&self.rows.axis.strides[..], &self.cols.axis.strides[..]);
        // SAFETY: each tile lies within every operand, and belongs to one item.
        self.cpu
            .threads
            .run(self.rows.count() * per_row, self.cycles, &|items| unsafe {
                let machine = self
                    .program
                    .as_ref()
                    .map(|it| it.start(level, capacity, inputs, scalars));
                let stream = self.is_streamed.then(Stream::new);
                let mut worker = Worker {
                    map: self,
                    machine: machine.transpose()?,
                    stream,
                    output,
                };
                let stage = self
                    .is_staged
                    .then(|| TransposeBuffer::new(inputs, row_strides, col_strides));
                let stage = stage.transpose()?;
                let positions = &mut self.rows.outer.origin()[..];
                let mut bands = self
                    .rows
                    .walk(items.start / per_row..items.end.div_ceil(per_row));
                let (mut col, mut left) = (items.start % per_row, items.len());
                while let Some((origin, rows)) = bands.next() {
                    for col in (mem::take(&mut col)..per_row).take(left) {
                        left -= 1;
                        positions
                            .iter_mut()
                            .zip(origin)
                            .for_each(|(position, start)| *position = *start);
                        let size = (rows, self.cols.advance(col, positions));
                        let tile = Tile {
                            size,
                            inputs,
                            positions,
                            row_strides,
                            col_strides,
                        };
                        match &stage {
                            Some(stage) => stage.rows(level, &tile, |row| worker.write(row)),
                            None => worker.write(&tile),
                        }
                    }
                }
                Ok(())
            })
    }
}

/// What one thread needs for its tiles.
struct Worker<'a> {
    map: &'a Map,
    machine: Option<Machine<'a>>,
    stream: Option<Stream>,
    output: Ptr,
}

impl Worker<'_> {
    /// # Safety
    /// The tile lies within every operand, fits the machine, and is this thread's alone.
    #[inline]
    unsafe fn write(&mut self, tile: &Tile<'_>) {
        let (size, target) = (tile.size, tile.place(self.output, 0));
        let mut ahead = SmallVec::<[Ptr; 4]>::new();
        if let Some(prefetched) = &self.map.prefetched {
            ahead.extend(
                prefetched
                    .iter()
                    .map(|&input| tile.input(input).start.skip(size.0 * size.1)),
            );
            ahead.extend(self.stream.is_none().then_some(target.start));
        }
        if self.map.is_staged && self.stream.is_none() {
            transpose::prefetch_below(target, size.1);
        }
        let direct = target.is_dense(size).then_some(target.start);
        // SAFETY: the tile is within the operands, its result has its size, and `target` is written
        // by this thread alone. Tiles do not overlap, so no streamed element is touched again.
        unsafe {
            let result = match &mut self.machine {
                None => tile.input(0),
                Some(machine) => machine
                    .run(tile, direct, self.stream.as_ref(), &ahead)
                    .pitched(size.1),
            };
            match &self.stream {
                _ if result.start.cast::<u8>() == target.start.cast() => {}
                Some(stream) if result.dtype() == target.dtype() && result.col_stride == 1 => {
                    (0..size.0)
                        .for_each(|row| stream.write(target.row(row), result.row(row), size.1));
                }
                _ => transfer(self.map.cpu.level, target, result, size),
            }
        }
    }
}

/// An axis along which some input is dense, though it is not along `across`.
fn transposed_axis(axes: &Axes, across: &Axis) -> Option<usize> {
    let scattered = |operand: &usize| across.strides[*operand].unsigned_abs() > 1;
    let dense_axis = |operand| {
        axes.list()
            .iter()
            .rposition(|axis| axis.distance(operand) == 1)
    };
    (1..across.strides.len())
        .filter(scattered)
        .find_map(dense_axis)
}

/// Whether some operand's rows would have to be gathered to make a tile of several.
fn has_gaps(axes: &Axes, across: &Axis) -> bool {
    let is_gapped = |(&down, &step): (&isize, &isize)| {
        step != 0 && down != 0 && down != step * across.size as isize
    };
    axes.list()
        .last()
        .is_none_or(|down| down.strides.iter().zip(&across.strides).any(is_gapped))
}

/// Removes the innermost axis that makes rows of `width` into a tile of a fair size.
fn tall_axis(axes: &mut Axes, width: usize) -> Axis {
    match axes
        .list()
        .iter()
        .rposition(|axis| axis.size * width >= LONG_ROW)
    {
        Some(at) => axes.remove(at),
        None => axes.pop(),
    }
}

impl Kernel for Map {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let operands = operands(launch)?;
        let (inputs, outputs) = operands.split_at(launch.inputs().len());
        // SAFETY: these are the launch's operands.
        unsafe { self.run(inputs, outputs[0], launch.scalars()) }
    }
}
