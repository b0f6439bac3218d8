//! The card itself: a thread that owns the memory, and obeys commands in order.

mod units;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender};
use tensorport_core::{Op, Operand, Request, Scalar};
use units::Run;

/// Blocks are whole rows of this many cells, and the arithmetic unit starts only on a row.
pub(crate) const ROW: usize = 64;

/// One element of any dtype, as its bits.
pub(crate) type Cell = u64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Address(pub(crate) usize);

pub(crate) enum Command {
    Reserve(Address, usize),
    Release(Address),
    Write(Address, Vec<Cell>),
    Read(Address, Range<usize>, Sender<Vec<Cell>>),
    Signal(Sender<()>),
    Run(Box<Job>),
}

pub(crate) struct Job {
    pub(crate) request: Request,
    pub(crate) inputs: Vec<Address>,
    pub(crate) output: Address,
    pub(crate) scalars: Vec<Scalar>,
    pub(crate) status: Option<Address>,
}

type Memory = HashMap<Address, Vec<Cell>>;

/// Like real hardware, it hangs up on a command that breaks its rules.
pub(crate) fn serve(commands: Receiver<Command>) {
    let mut memory = Memory::new();
    let _ = commands
        .into_iter()
        .try_for_each(|command| obey(command, &mut memory));
}

fn obey(command: Command, memory: &mut Memory) -> Option<()> {
    match command {
        Command::Reserve(address, cells) => drop(memory.insert(address, vec![0; cells])),
        Command::Release(address) => drop(memory.remove(&address)?),
        Command::Write(address, cells) => {
            memory
                .get_mut(&address)?
                .get_mut(..cells.len())?
                .copy_from_slice(&cells);
        }
        Command::Read(address, cells, reply) => {
            reply.send(memory.get(&address)?.get(cells)?.into()).ok()?;
        }
        Command::Signal(reply) => reply.send(()).ok()?,
        Command::Run(job) => {
            let mut output = memory.remove(&job.output)?;
            let found_bad_index = run(&job, memory, &mut output)?;
            memory.insert(job.output, output);
            if found_bad_index {
                memory.get_mut(&job.status?)?[0] = 1;
            }
        }
    }
    Some(())
}

/// Gives whether an index was out of range.
fn run(job: &Job, memory: &Memory, block: &mut [Cell]) -> Option<bool> {
    let Request {
        op,
        inputs,
        outputs,
        ..
    } = &job.request;
    let output = &outputs[0];
    if *op == Op::Copy {
        let source = memory.get(&job.inputs[0])?;
        for (from, to) in inputs[0].layout.positions().zip(output.layout.positions()) {
            block[to] = source[from];
        }
        return Some(false);
    }
    let inputs = inputs.iter().zip(&job.inputs).map(|(operand, address)| {
        Some(Run {
            operand,
            cells: memory.get(address)?.get(aligned_run(operand)?)?,
        })
    });
    let (inputs, cells) = (
        inputs.collect::<Option<Vec<_>>>()?,
        &mut block[aligned_run(output)?],
    );
    match *op {
        Op::Map(ref program) => units::map(program, &inputs, &job.scalars, cells),
        Op::Reduce { op, .. } => units::reduce(op, &inputs[0], cells),
        Op::MatMul => units::multiply(&inputs[0], &inputs[1], cells),
        Op::Gather { axis } => return Some(units::gather(axis, &inputs[0], &inputs[1], cells)),
        Op::Scatter { axis, combine, .. } => {
            return Some(units::scatter(
                axis, combine, &inputs[0], &inputs[1], output, cells,
            ));
        }
        _ => return None,
    }
    Some(false)
}

fn aligned_run(Operand { layout, .. }: &Operand) -> Option<Range<usize>> {
    (layout.is_contiguous() && layout.offset().is_multiple_of(ROW)).then(|| layout.span())
}
