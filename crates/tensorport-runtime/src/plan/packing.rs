//! Keeps constant weights in the form that their kernel reads fastest, in place of the original.

use super::memory::{Role, Slot};
use super::task::Task;
use crate::device::{Allocation, Prepared};
use crate::tensor::{Contents, Format, Held, Original, Packed};
use crate::{Error, Layout, Result};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_core::{Kernel, Region};

/// A weight of so few bytes is packed whatever share of its function's weights it is.
const SMALL: usize = 256 << 10;

/// Packs one constant of a plan, all of whose readers take one format.
pub(super) struct Packer {
    kernel: Arc<dyn Kernel>,
    input: usize,
    format: Format,
    /// If not, the plan still reads the form that another plan made.
    may_pack: AtomicBool,
}

/// The packer of each slot that has one. A weight of up to `room` bytes may be packed.
pub(super) fn packers(slots: &[Slot], tasks: &[Task], room: usize) -> Result<Vec<Option<Packer>>> {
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

fn format((task, input): (&Task, usize)) -> Option<Format> {
    let ready = task.launch.as_ref()?;
    Some((
        ready.kernel.packing(input)?,
        ready.prepared.request.inputs[input].layout.clone(),
    ))
}

/// Whether `layout` names every one of `len` elements, each once or by broadcasting.
fn covers(layout: &Layout, len: usize) -> Result<bool> {
    let mut broadcast = (0..layout.rank()).filter(|&axis| layout.strides()[axis] == 0);
    let once = broadcast.try_fold(layout.clone(), |once, axis| once.slice(axis, 0..1, 1))?;
    Ok(once.numel() == len && !once.may_overlap())
}

/// The most elements that a packed form may take, with its padding.
fn most_packed(len: usize) -> usize {
    len + len / 32 + 4096
}

impl Packer {
    fn new(slot: &Slot, readers: &[(&Task, usize)], room: usize) -> Result<Option<Self>> {
        let (Role::Constant(tensor), &[(task, input), ..]) = (&slot.role, readers) else {
            return Ok(None);
        };
        let (Some(ready), Some(wanted)) = (&task.launch, format((task, input))) else {
            return Ok(None);
        };
        let is_agreed = readers[1..]
            .iter()
            .all(|&it| format(it).as_ref() == Some(&wanted));
        if !is_agreed || !covers(&wanted.1, tensor.memory("compile")?.contents.len())? {
            return Ok(None);
        }
        // A kernel that packs into scratch memory takes that room at each launch otherwise.
        let scratch: usize = ready.kernel.scratch(false).iter().sum();
        let may_pack = (slot.bytes() <= room.max(scratch)).into();
        Ok(Some(Self {
            kernel: ready.kernel.clone(),
            input,
            format: wanted,
            may_pack,
        }))
    }

    /// The constant's `contents`, packed if they are or can be.
    pub(super) fn hold<'a>(&self, contents: &'a Contents) -> Result<Held<'a>> {
        contents.packed(&self.format, |plain| {
            if !self.may_pack.load(Relaxed) {
                return Ok(None);
            }
            match self.pack(plain) {
                Ok(packed) => {
                    self.may_pack.store(packed.is_some(), Relaxed);
                    Ok(packed)
                }
                Err(Error::OutOfMemory { .. }) => Ok(None),
                Err(error) => Err(error),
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
