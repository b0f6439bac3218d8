//! Keeps constant weights in the form that their kernel reads fastest, in place of the original.

use super::memory::{Role, Slot};
use super::task::Task;
use crate::device::{Allocation, Prepared};
use crate::tensor::{Contents, Format, Held, Original, Packed, covers};
use crate::{Error, Result};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_core::{Kernel, Op, Region};

/// A weight of so few bytes is packed whatever share of its function's weights it is.
const SMALL: usize = 256 << 10;

/// How a constant that some kernel can read packed gets that form, or why it does not.
pub(super) type Packing = Result<Packer, &'static str>;

/// Packs one constant of a plan, all of whose readers take one format.
pub(super) struct Packer {
    kernel: Arc<dyn Kernel>,
    input: usize,
    format: Format,
    /// If not, the plan still reads the form that another plan made.
    is_affordable: bool,
    /// Cleared once the kernel has said that it does as well without.
    is_wanted: AtomicBool,
}

/// The packing of each slot that could have one. A copy of up to `room` bytes is affordable.
pub(super) fn packers(slots: &[Slot], tasks: &[Task], room: usize) -> Result<Vec<Option<Packing>>> {
    let mut readers = Vec::from_iter(slots.iter().map(|_| SmallVec::<[_; 1]>::new()));
    for task in tasks {
        for (input, &slot) in task.inputs.iter().enumerate() {
            if let Role::Constant(_) = slots[slot].role {
                readers[slot].push((task, input));
            }
        }
    }
    let mut packers = Vec::with_capacity(slots.len());
    for (slot, readers) in slots.iter().zip(&readers) {
        packers.push(Packer::new(slot, readers, room.max(SMALL))?);
    }
    Ok(packers)
}

/// The most elements that a packed form may take, with its padding.
fn most_packed(len: usize) -> usize {
    len + len / 32 + 4096
}

impl Packer {
    fn new(slot: &Slot, readers: &[(&Task, usize)], room: usize) -> Result<Option<Packing>> {
        let wish = |&(task, input): &(&Task, usize)| {
            let ready = task.launch.as_ref()?;
            let request = &ready.prepared.request;
            // Kernels read these nearly as fast as they are, and a model's largest is one of them.
            let can_do_without =
                matches!(request.op, Op::Linear { .. }) && request.inputs[input].layout.is_dense();
            let layout = request.inputs[input].layout.clone();
            Some(Self {
                format: (ready.kernel.packing(input)?, layout),
                kernel: ready.kernel.clone(),
                input,
                is_affordable: slot.bytes() <= room || !can_do_without,
                is_wanted: true.into(),
            })
        };
        let (Role::Constant(tensor), Some(first)) = (&slot.role, readers.iter().find_map(wish))
        else {
            return Ok(None);
        };
        let agrees = |reader| wish(reader).is_some_and(|it| it.format == first.format);
        let contents = &tensor.memory("compile")?.contents;
        if let Contents::Small(_) = contents {
            return Ok(None);
        }
        Ok(Some(if contents.is_shared() {
            Err("code outside the runtime may write them")
        } else if readers.len() > 1 && !readers.iter().all(agrees) {
            Err("another kernel reads them in another way")
        } else if !covers(&first.format.1, contents.len())? {
            Err("they are only part of a tensor")
        } else {
            Ok(first)
        }))
    }

    /// Why it has not packed the weight, unless its kernel saw no gain.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        self.is_wanted
            .load(Relaxed)
            .then_some(match self.is_affordable {
                true => "they were read unpacked lately, or memory is short",
                false => "a second copy would take too much memory",
            })
    }

    /// The constant's `contents`, packed if they are or can be.
    pub(super) fn hold<'a>(&self, contents: &'a Contents) -> Result<Held<'a>> {
        contents.packed(&self.format, |plain| {
            if !(self.is_affordable && self.is_wanted.load(Relaxed)) {
                return Ok(None);
            }
            match self.pack(plain) {
                Err(Error::OutOfMemory { .. }) => Ok(None),
                packed => packed.inspect(|it| self.is_wanted.store(it.is_some(), Relaxed)),
            }
        })
    }

    fn pack(&self, plain: &Arc<Allocation>) -> Result<Option<Packed>> {
        let (device, dtype) = (plain.device(), plain.buffer().dtype());
        let regions = self.kernel.packed_regions(self.input)?;
        let Some(original) = original(plain, &regions)? else {
            return Ok(None);
        };
        let made = device.adopt(dtype.bytes_for(most_packed(plain.len())), || {
            // SAFETY: the kernel was prepared for this buffer's dtype, and for a view of it.
            unsafe { self.kernel.pack(self.input, plain.buffer()) }
        })?;
        let Some(allocation) = made else {
            return Ok(None);
        };
        let buffer = allocation.buffer();
        let is_held =
            |it: &Region| buffer.dtype() == dtype && it.packed.span().end <= buffer.capacity();
        if !regions.iter().all(is_held) {
            return Err(Error::backend(
                device,
                format!("{buffer:?} lacks its packed regions"),
            ));
        }
        if let Original::Unpacked(_) = original {
            plain.free_when_dropped();
        }
        Ok(Some(Packed {
            format: self.format.clone(),
            allocation,
            original,
        }))
    }
}

/// How `plain` would come back from such regions, unless packing would take too much memory.
fn original(plain: &Arc<Allocation>, regions: &[Region]) -> Result<Option<Original>> {
    let (device, dtype, len) = (plain.device(), plain.buffer().dtype(), plain.len());
    if regions.is_empty() {
        // Under a cap, a second copy of the weights could leave no room for the work.
        return Ok((!device.has_memory_limit()).then(|| Original::Kept(plain.clone())));
    }
    let fits = |it: &Region| {
        it.plain.shape() == it.packed.shape()
            && it.plain.span().end <= len
            && it.packed.span().end <= most_packed(len)
    };
    if !regions.iter().all(fits) || regions.iter().map(|it| it.plain.numel()).sum::<usize>() != len
    {
        return Ok(None);
    }
    let copies = regions
        .iter()
        .map(|it| device.prepare_copy(dtype, &it.packed, &it.plain));
    let copies: Vec<Arc<Prepared>> = copies.collect::<Result<_>>()?;
    Ok(copies
        .iter()
        .all(|copy| copy.kernel.is_ok())
        .then_some(Original::Unpacked(copies)))
}
