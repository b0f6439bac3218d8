//! Running a prepared program on tiles.

use super::program::{Instruction, Interpreter};
use super::superinstruction::Superinstruction;
use crate::axes::chunks;
use crate::block::{self, Arithmetic, Stream};
use crate::matrix::{Matrix, Size};
use crate::memory::{CACHE_LINE, Ptr, Scratch};
use crate::simd::{Level, prefetch_bytes, with_level};
use crate::transfer::fill;
use smallvec::{SmallVec, smallvec};
use std::{mem, ops::Range};
use tensorport_core::op::Step;
use tensorport_core::{DType, Result, Scalar};

/// Prefetching more elements of each operand at once would stall the step that it should hide
/// behind.
const PREFETCH_CHUNK: usize = 256;
/// A shorter row is not worth a loop of its own.
const SHORT_ROW: usize = 32;

/// Where a tile lies in each operand.
pub struct Tile<'a> {
    pub size: Size,
    /// The first element of each input.
    pub inputs: &'a [Ptr],
    /// These three give the element's number first, and then a figure for each input.
    pub positions: &'a [isize],
    pub row_strides: &'a [isize],
    pub col_strides: &'a [isize],
}

impl Tile<'_> {
    #[inline]
    pub fn input(&self, input: usize) -> Matrix {
        self.place(self.inputs[input], input + 1)
    }

    /// The tile within an operand that starts at `first`.
    #[inline]
    pub fn place(&self, first: Ptr, operand: usize) -> Matrix {
        let start = first.offset(self.positions[operand]);
        start.strided(self.row_strides[operand], self.col_strides[operand])
    }
}

impl Interpreter {
    /// Sets up registers for tiles of up to `capacity` elements, and computes the uniform values.
    ///
    /// # Safety
    /// `inputs` point to the first elements of the operands that this was made for.
    #[inline]
    pub unsafe fn start(
        &self,
        level: Level,
        capacity: usize,
        inputs: &[Ptr],
        scalars: &[Scalar],
    ) -> Result<Machine<'_>> {
        let padded = capacity.next_multiple_of(CACHE_LINE);
        let registers = Scratch::new(DType::U8, self.footprint.saturating_mul(padded))?;
        let values = SmallVec::with_capacity(self.instructions.len());
        let held = smallvec![None; inputs.len()];
        let mut machine = Machine {
            program: self,
            level,
            registers,
            padded,
            values,
            held,
        };
        for instruction in &self.instructions {
            let size = (1, if instruction.is_single { 1 } else { capacity });
            let register = machine.register(instruction);
            let row = register.pitched(0);
            // SAFETY: the register holds `size`, and the uniform ones that it reads at least that.
            unsafe {
                match instruction.step {
                    _ if !instruction.uniform => {}
                    Step::Input(input) => {
                        block::copy(level, row, inputs[input].strided(0, 0), size)
                    }
                    Step::Scalar(scalar) => fill(level, row, scalars[scalar], size),
                    Step::Constant(value) => fill(level, row, value, size),
                    step => compute(level, step, register, &machine.values, size.1),
                }
            }
            machine.values.push(register);
        }
        Ok(machine)
    }
}

/// One thread's registers for a program.
pub struct Machine<'a> {
    program: &'a Interpreter,
    level: Level,
    registers: Scratch,
    /// The elements from one register to the next.
    padded: usize,
    /// Where each step's result lies for the current tile.
    values: SmallVec<[Ptr; 12]>,
    /// For each input that repeats, the position and the size of the tile in its register.
    held: SmallVec<[Option<(isize, Size)>; 4]>,
}

impl Machine<'_> {
    #[inline]
    fn register(&self, instruction: &Instruction) -> Ptr {
        self.registers
            .ptr
            .skip(instruction.register * self.padded)
            .typed(instruction.dtype)
    }

    /// Computes a tile and says where it lies, dense. If it can, it uses `destination`, through any
    /// `stream`. During a slow step, it prefetches a tile's length from each of `ahead`, which need
    /// not be valid.
    ///
    /// # Safety
    /// The tile lies within its inputs and fits the capacity. `destination` has room for it.
    #[inline]
    pub unsafe fn run(
        &mut self,
        tile: &Tile<'_>,
        destination: Option<Ptr>,
        stream: Option<&Stream>,
        mut ahead: &[Ptr],
    ) -> Ptr {
        let (level, size) = (self.level, tile.size);
        let last = self.program.instructions.len() - 1;
        for (at, instruction) in self.program.instructions.iter().enumerate() {
            if instruction.uniform || instruction.is_absorbed {
                continue;
            }
            let wanted = destination.filter(|_| at == last);
            let row_values = instruction.by_rows.map(|input| tile.input(input));
            let row_values = row_values
                .filter(|it| it.col_stride == 0 && size.1 >= SHORT_ROW && stream.is_none());
            if let (Some(to), Some(stream), Step::Binary(op, a, b)) =
                (wanted, stream, instruction.step)
                && instruction.superinstruction.is_none()
                && let Some(op) = Arithmetic::of(op, instruction.dtype)
            {
                // SAFETY: the operands hold the tile, and are not in the output.
                unsafe {
                    stream.compute(
                        level,
                        op,
                        to,
                        [self.values[a], self.values[b]],
                        size.0 * size.1,
                    )
                };
                return to;
            }
            let wanted = wanted.filter(|_| stream.is_none());
            let mut result = wanted.unwrap_or_else(|| self.register(instruction));
            // SAFETY: `result` holds the tile, and is the register of no value that is still
            // needed.
            unsafe {
                match instruction.step {
                    _ if let Some(Superinstruction::Chain(chain)) =
                        &instruction.superinstruction =>
                    {
                        chain.run(level, result, &self.values, size.0 * size.1);
                    }
                    _ if let Some(Superinstruction::Function(fused)) =
                        &instruction.superinstruction =>
                    {
                        prefetching(mem::take(&mut ahead), size.0 * size.1, |chunk| {
                            fused.run(level, result, &self.values, chunk);
                        });
                    }
                    Step::Input(_) if row_values.is_some() => {}
                    Step::Binary(op, a, _)
                        if let Some((op, right)) =
                            Arithmetic::of(op, instruction.dtype).zip(row_values) =>
                    {
                        op.by_rows(level, result, self.values[a], right, size);
                    }
                    // One element of a uniform register does, and leaves the cache to the others.
                    Step::Binary(op, a, b)
                        if self.program.instructions[b].uniform
                            && let Some(op) = Arithmetic::of(op, instruction.dtype) =>
                    {
                        let right = self.values[b].strided(0, 0);
                        op.by_rows(level, result, self.values[a], right, (1, size.0 * size.1));
                    }
                    Step::Input(input) => match tile.input(input) {
                        source if source.is_dense(size) => result = source.start,
                        source => {
                            let place = Some((tile.positions[input + 1], size));
                            let is_kept = instruction.repeats && wanted.is_none();
                            if !is_kept || mem::replace(&mut self.held[input], place) != place {
                                block::copy(level, result.pitched(size.1), source, size);
                            }
                        }
                    },
                    Step::Index => number_elements(level, result, tile),
                    Step::Unary(op, a) if !ahead.is_empty() && instruction.cost() > 1 => {
                        prefetching(mem::take(&mut ahead), size.0 * size.1, |chunk| {
                            let [out, x] = [result, self.values[a]].map(|it| it.skip(chunk.start));
                            block::unary(level, op, out, x, chunk.len());
                        });
                    }
                    step => compute(level, step, result, &self.values, size.0 * size.1),
                }
            }
            self.values[at] = result;
        }
        self.values[last]
    }
}

/// Calls `compute` on chunks of `0..len`, and before each prefetches that chunk of all `operands`.
#[inline(always)]
fn prefetching(operands: &[Ptr], len: usize, compute: impl Fn(Range<usize>)) {
    for chunk in chunks(
        len,
        if operands.is_empty() {
            len
        } else {
            PREFETCH_CHUNK
        },
    ) {
        for operand in operands {
            let first = operand.skip(chunk.start).cast::<u8>();
            prefetch_bytes(first, operand.dtype.bytes_for(chunk.len()));
        }
        compute(chunk);
    }
}

/// Runs a step that is no leaf, on `values` of the steps before it.
///
/// # Safety
/// `out` and the step's operands hold `len` elements, and `out` overlaps none of them.
#[inline]
pub unsafe fn compute(level: Level, step: Step, out: Ptr, values: &[Ptr], len: usize) {
    // SAFETY: each block holds `len` elements, and `Program::new` checked that the step accepts
    // their dtypes.
    unsafe {
        match step {
            Step::Unary(op, a) => block::unary(level, op, out, values[a], len),
            Step::Binary(op, a, b) => block::binary(level, op, out, values[a], values[b], len),
            Step::Compare(op, a, b) => block::compare(level, op, out, values[a], values[b], len),
            Step::Select(a, b, c) => {
                block::select(level, out, [values[a], values[b], values[c]], len);
            }
            Step::Cast(a) => block::cast(level, out, values[a], len),
            Step::Bitcast(a) => block::cast(level, out, values[a].typed(out.dtype), len),
            Step::Input(_) | Step::Scalar(_) | Step::Constant(_) | Step::Index => {}
        }
    }
}

/// Writes each element's number in row-major order.
///
/// # Safety
/// `out` holds the tile, as u32 or i64.
unsafe fn number_elements(level: Level, out: Ptr, tile: &Tile<'_>) {
    let ((rows, cols), step) = (tile.size, tile.col_strides[0]);
    for row in 0..rows {
        let first = tile.positions[0] + row as isize * tile.row_strides[0];
        let out = out.skip(row * cols);
        macro_rules! count {
            ($T:ty) => {{
                let mut number = first as $T;
                for col in 0..cols {
                    // SAFETY: the row and the column are within the tile, which `out` holds.
                    unsafe { out.cast::<$T>().add(col).write(number) };
                    number = number.wrapping_add(step as $T);
                }
            }};
        }
        with_level!(level, _simd => if out.dtype == DType::U32 { count!(u32) } else { count!(i64) });
    }
}
