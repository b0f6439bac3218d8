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
    /// Each with its number for that input. Some may read the form, but not make it.
    readers: SmallVec<[(Arc<dyn Kernel>, usize); 1]>,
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
        let format = |&(task, input): &(&Task, usize)| {
            let ready = task.launch.as_ref()?;
            Some((
                ready.kernel.packing(input)?,
                ready.prepared.request.inputs[input].layout.clone(),
            ))
        };
        let (Role::Constant(tensor), Some(wanted)) = (&slot.role, readers.iter().find_map(format))
        else {
            return Ok(None);
        };
        let obstacle = match &tensor.memory("compile")?.contents {
            Contents::Small(_) => return Ok(None),
            contents if contents.is_shared() => Some("code outside the runtime may write them"),
            _ if readers
                .iter()
                .any(|it| format(it).as_ref() != Some(&wanted)) =>
            {
                Some("another kernel reads them in another way")
            }
            contents if !covers(&wanted.1, contents.len())? => {
                Some("they are only part of a tensor")
            }
            _ => None,
        };
        let launches = || {
            readers
                .iter()
                .filter_map(|&(task, input)| Some((task.launch.as_ref()?, input)))
        };
        // Kernels read such a weight nearly as fast as it is, and a model's largest is one.
        let can_do_without = wanted.1.is_dense()
            && launches().all(|(it, _)| matches!(it.prepared.request.op, Op::Linear { .. }));
        let packer = Self {
            readers: launches()
                .map(|(it, input)| (it.kernel.clone(), input))
                .collect(),
            format: wanted,
            is_affordable: slot.bytes() <= room || !can_do_without,
            is_wanted: true.into(),
        };
        Ok(Some(obstacle.map_or(Ok(packer), Err)))
    }

    /// Why it has not packed the weight, unless its kernel saw no gain.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        self.is_wanted
            .load(Relaxed)
            .then_some(match self.is_affordable {
                true => "they were mapped or read unpacked lately, or memory is short",
                false => "a second copy would take too much memory",
            })
    }

    /// The constant's `contents`, packed if they are or can be.
    pub(super) fn hold<'a>(&self, contents: &'a Contents) -> Result<Held<'a>> {
        contents.packed(&self.format, |plain| {
            if !(self.is_affordable && self.is_wanted.load(Relaxed)) {
                return Ok(None);
            }
            let pack =
                |(kernel, input): &(Arc<_>, _)| self.pack(&**kernel, *input, plain).transpose();
            match self.readers.iter().find_map(pack).transpose() {
                Err(Error::OutOfMemory { .. }) => Ok(None),
                packed => packed.inspect(|it| self.is_wanted.store(it.is_some(), Relaxed)),
            }
        })
    }

    fn pack(
        &self,
        kernel: &dyn Kernel,
        input: usize,
        plain: &Arc<Allocation>,
    ) -> Result<Option<Packed>> {
        let (device, dtype) = (plain.device(), plain.buffer().dtype());
        let regions = kernel.packed_regions(input)?;
        let Some(original) = original(plain, &regions)? else {
            return Ok(None);
        };
        let made = device.adopt(dtype.bytes_for(most_packed(plain.len())), || {
            // SAFETY: the kernel was prepared for this buffer's dtype, and for a view of it.
            unsafe { kernel.pack(input, plain.buffer()) }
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
