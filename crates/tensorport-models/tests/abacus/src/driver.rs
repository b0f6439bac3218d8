//! The host's side: it accounts for memory, and turns launches into commands.

use super::card::{self, Address, Command, Job, ROW};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use tensorport_core::{
    Backend, Buffer, DType, Error, Kernel, Launch, Offer, Op, Operand, Request, Result,
};

/// How many commands may wait, which bounds the work in flight.
const QUEUE_DEPTH: usize = 64;

#[derive(Clone)]
pub(crate) struct Driver {
    queue: mpsc::SyncSender<Command>,
    free_cells: Arc<AtomicUsize>,
}

/// The handle inside each buffer.
struct Block {
    address: Address,
    cells: usize,
    driver: Driver,
}

impl Drop for Block {
    /// The release waits in the queue behind the work that needs the block.
    fn drop(&mut self) {
        let _ = self.driver.send(Command::Release(self.address));
        self.driver.free_cells.fetch_add(self.cells, Relaxed);
    }
}

fn address(buffer: &Buffer) -> Result<Address> {
    Ok(buffer.downcast::<Block>()?.address)
}

fn lost<T>(_: T) -> Error {
    Error::device_lost("abacus", "the card stopped answering")
}

impl Driver {
    pub(crate) fn start(cells: usize) -> Result<Self> {
        let (queue, commands) = mpsc::sync_channel(QUEUE_DEPTH);
        let thread = std::thread::Builder::new().spawn(|| card::serve(commands));
        thread.map_err(|error| Error::backend("abacus", error))?;
        Ok(Self {
            queue,
            free_cells: Arc::new(cells.into()),
        })
    }

    fn send(&self, command: Command) -> Result<()> {
        self.queue.send(command).map_err(lost)
    }
}

// SAFETY: the card checks every access, and each kernel is built from its request.
unsafe impl Backend for Driver {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        static NEXT_ADDRESS: AtomicUsize = AtomicUsize::new(0);
        let cells = len.checked_next_multiple_of(ROW).unwrap_or(usize::MAX);
        let taken = self
            .free_cells
            .try_update(Relaxed, Relaxed, |free| free.checked_sub(cells));
        taken.map_err(|_| Error::out_of_memory("abacus", dtype.bytes_for(len)))?;
        let address = Address(NEXT_ADDRESS.fetch_add(1, Relaxed));
        self.send(Command::Reserve(address, cells))?;
        Ok(Buffer::new(
            dtype,
            len,
            Block {
                address,
                cells,
                driver: self.clone(),
            },
        ))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        let cell = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |cell, &byte| cell << 8 | u64::from(byte))
        };
        let cells = bytes
            .chunks(buffer.dtype().bytes_for(1))
            .map(cell)
            .collect();
        self.send(Command::Write(address(buffer)?, cells))
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        let (width, (reply, answer)) = (buffer.dtype().bytes_for(1), mpsc::channel());
        self.send(Command::Read(
            address(buffer)?,
            start..start + bytes.len() / width,
            reply,
        ))?;
        for (element, cell) in bytes.chunks_mut(width).zip(answer.recv().map_err(lost)?) {
            element.copy_from_slice(&cell.to_le_bytes()[..width]);
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let (reply, answer) = mpsc::channel();
        self.send(Command::Signal(reply))?;
        answer.recv().map_err(lost)
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        let fits = |operand: &Operand| {
            operand.layout.is_contiguous() && operand.layout.offset().is_multiple_of(ROW)
        };
        Ok(match &request.op {
            Op::Copy => Offer::kernel(self.clone()),
            op if !op.is_primitive() => Offer::decline("the card has no such unit"),
            Op::Map(program) if !program.is_single_step() => {
                Offer::decline("the card runs one instruction at a time")
            }
            _ if !request.operands().all(fits) => {
                Offer::decline("operands must be dense, and start on a row")
            }
            _ => Offer::kernel(self.clone()),
        })
    }
}

/// There is nothing to compile, so the driver is its own kernel.
impl Kernel for Driver {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        self.send(Command::Run(Box::new(Job {
            request: launch.request().clone(),
            inputs: launch
                .inputs()
                .iter()
                .map(|it| address(it))
                .collect::<Result<_>>()?,
            output: address(launch.outputs()[0])?,
            scalars: launch.scalars().into(),
            status: launch.status().map(address).transpose()?,
        })))
    }
}
