//! A vectorised interpreter: it runs a scalar program over a tile, one step at a time.
//!
//! Each value lives in a register that holds a tile, small enough to stay in L1. Dense inputs are
//! read where they lie, and the last step writes straight to its destination.

use crate::axes::chunks;
use crate::block::{self, Arithmetic, Stream};
use crate::gelu::Gelu;
use crate::matrix::{Matrix, Size};
use crate::memory::{CACHE_LINE, Ptr, Scratch};
use crate::simd::{Level, prefetch_bytes, with_level};
use crate::transfer::fill;
use smallvec::{SmallVec, smallvec};
use std::mem;
use tensorport_core::op::{BinaryOp, Step, UnaryOp};
use tensorport_core::{DType, Operand, Result, Scalar};

/// Prefetching more elements of each operand at once would stall the step that it should hide behind.
const PREFETCH_CHUNK: usize = 256;
/// A shorter row is not worth a loop of its own.
const SHORT_ROW: usize = 32;

struct Instruction {
    step: Step,
    dtype: DType,
    /// Where its register starts, in bytes for each element of a tile.
    register: usize,
    /// Whether it has one value everywhere, and so is computed once for many tiles.
    uniform: bool,
    /// Whether it is a broadcast input, which keeps its register in case the next tile is the same.
    repeats: bool,
    /// For arithmetic whose right operand is an input that nothing else reads, and for that operand:
    /// the input. If it has one value in each row, it needs no register.
    by_rows: Option<usize>,
    /// The run of steps that ends here, and is computed in this one's place.
    gelu: Option<Gelu>,
    /// Whether it is within such a run.
    is_absorbed: bool,
}

impl Instruction {
    /// Roughly the time for each element, in quarters of a cycle.
    fn cost(&self) -> usize {
        match self.step {
            _ if self.uniform || self.is_absorbed => 0,
            _ if self.gelu.is_some() => 7,
            Step::Binary(BinaryOp::Pow | BinaryOp::Rem | BinaryOp::Atan2, ..) => 80,
            Step::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not, _) => 1,
            Step::Unary(..) => 6,
            _ => 1,
        }
    }
}

/// A program whose values have been given registers.
pub struct Interpreter {
    instructions: Vec<Instruction>,
    /// The bytes that all registers take for each element of a tile.
    footprint: usize,
}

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
    pub fn new(steps: &[(Step, DType)], inputs: &[Operand]) -> Self {
        let uniforms = uniforms(steps, inputs);
        let gelus: Vec<_> = (0..steps.len()).map(|at| Gelu::find(steps, at, &uniforms)).collect();
        let reads = |at: usize| steps[at].0.operands().chain(gelus[at].map(|gelu| gelu.x));
        let mut last_use: Vec<usize> = (0..steps.len()).collect();
        for at in 0..steps.len() {
            reads(at).for_each(|value| last_use[value] = at);
        }
        let mut this = Self { instructions: Vec::with_capacity(steps.len()), footprint: 0 };
        let mut free: Vec<(usize, usize)> = Vec::new();
        for (at, &(step, dtype)) in steps.iter().enumerate() {
            let uniform = uniforms[at];
            // Two steps for one input would each take the other's tile for their own.
            let is_first = || !steps[..at].contains(&(step, dtype));
            let repeats =
                matches!(step, Step::Input(it) if inputs[it].layout.may_overlap() && is_first());
            let width = dtype.bytes_for(1);
            let spare = free
                .iter()
                .rposition(|&(_, spare)| spare == width)
                .filter(|_| !uniform && !repeats);
            let register = spare.map(|spare| free.remove(spare).0).unwrap_or_else(|| {
                this.footprint += width;
                this.footprint - width
            });
            this.instructions.push(Instruction {
                step,
                dtype,
                register,
                uniform,
                repeats,
                by_rows: None,
                gelu: gelus[at],
                is_absorbed: gelus.iter().flatten().any(|gelu| gelu.inner.contains(&at)),
            });
            for value in reads(at) {
                let Instruction { dtype, register, uniform, repeats, .. } =
                    this.instructions[value];
                if !uniform && !repeats && last_use[value] == at {
                    last_use[value] = usize::MAX;
                    free.push((register, dtype.bytes_for(1)));
                }
            }
        }
        this.mark_row_operands(steps);
        this
    }

    fn mark_row_operands(&mut self, steps: &[(Step, DType)]) {
        let mut uses = vec![0; steps.len()];
        steps.iter().flat_map(|(step, _)| step.operands()).for_each(|value| uses[value] += 1);
        for (at, &(step, dtype)) in steps.iter().enumerate() {
            if let Step::Binary(op, _, right) = step
                && let (Step::Input(input), 1) = (steps[right].0, uses[right])
                && Arithmetic::of(op, dtype).is_some()
                && !self.instructions[right].uniform
            {
                self.instructions[at].by_rows = Some(input);
                self.instructions[right].by_rows = Some(input);
            }
        }
    }

    /// How many elements a tile should have, for the registers to stay in L1. About
    /// half of them are never touched: those of dense inputs, of constants and of the last step.
    pub fn tile_len(&self) -> usize {
        let most = if self.computed().count() > 1 { 2048 } else { 4096 };
        (48 * 1024 / self.footprint).next_multiple_of(128).clamp(512, most)
    }

    /// Roughly the cycles that `elements` take.
    pub fn cycles(&self, elements: usize) -> usize {
        let quarters: usize = self.instructions.iter().map(Instruction::cost).sum();
        elements.saturating_mul(quarters.max(1)) / 4
    }

    /// Whether it has a step during which memory would be idle, and others that wait for it.
    pub fn gains_from_prefetch(&self) -> bool {
        self.computed().count() > 1 && self.computed().any(|it| it.cost() > 1)
    }

    fn computed(&self) -> impl Iterator<Item = &Instruction> {
        self.instructions.iter().filter(|it| !it.step.is_leaf() && !it.is_absorbed)
    }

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
        let mut machine = Machine { program: self, level, registers, padded, values, held };
        let size = (1, capacity);
        for instruction in &self.instructions {
            let register = machine.register(instruction);
            let row = register.pitched(0);
            // SAFETY: the register holds `capacity` elements, as do the uniform ones before it.
            unsafe {
                match instruction.step {
                    _ if !instruction.uniform => {}
                    Step::Input(input) => {
                        block::copy(level, row, inputs[input].strided(0, 0), size)
                    }
                    Step::Scalar(scalar) => fill(level, row, scalars[scalar], size),
                    Step::Constant(value) => fill(level, row, value, size),
                    step => compute(level, step, register, &machine.values, capacity),
                }
            }
            machine.values.push(register);
        }
        Ok(machine)
    }
}

/// Whether each step has one value everywhere.
fn uniforms(steps: &[(Step, DType)], inputs: &[Operand]) -> Vec<bool> {
    let mut uniforms = Vec::with_capacity(steps.len());
    for (step, _) in steps {
        uniforms.push(match *step {
            Step::Input(input) => inputs[input].layout.span().len() == 1,
            Step::Index => false,
            _ => step.operands().all(|value| uniforms[value]),
        });
    }
    uniforms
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
        self.registers.ptr.skip(instruction.register * self.padded).typed(instruction.dtype)
    }

    /// Computes a tile and says where it lies, dense. If it can, it uses `destination`, through any
    /// `stream`. During a slow step, it prefetches a tile's length from each of `ahead`, which need not
    /// be valid.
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
                && instruction.gelu.is_none()
                && let Some(op) = Arithmetic::of(op, instruction.dtype)
            {
                // SAFETY: the operands hold the tile, and are not in the output.
                unsafe {
                    stream.compute(level, op, to, [self.values[a], self.values[b]], size.0 * size.1)
                };
                return to;
            }
            let wanted = wanted.filter(|_| stream.is_none());
            let mut result = wanted.unwrap_or_else(|| self.register(instruction));
            // SAFETY: `result` holds the tile, and is the register of no value that is still needed.
            unsafe {
                match instruction.step {
                    _ if let Some(gelu) = instruction.gelu => {
                        gelu.run(level, result, &self.values, size.0 * size.1);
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
                        for chunk in chunks(size.0 * size.1, PREFETCH_CHUNK) {
                            for operand in ahead {
                                let first = operand.skip(chunk.start).cast::<u8>();
                                prefetch_bytes(first, operand.dtype.bytes_for(chunk.len()));
                            }
                            let [out, x] = [result, self.values[a]].map(|it| it.skip(chunk.start));
                            block::unary(level, op, out, x, chunk.len());
                        }
                        ahead = &[];
                    }
                    step => compute(level, step, result, &self.values, size.0 * size.1),
                }
            }
            self.values[at] = result;
        }
        self.values[last]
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
