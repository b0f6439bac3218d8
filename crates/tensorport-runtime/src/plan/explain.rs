//! A plan as text.

use super::memory::{Role, SlotId};
use super::schedule::{Plan, Schedule};
use super::task::Task;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use tensorport_core::Op;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kernels, transfers, bytes) = (
            self.kernel_count(),
            self.transfer_count(),
            self.peak_memory(),
        );
        write!(
            f,
            "kernels: {kernels}, transfers: {transfers}, peak memory: {bytes} bytes"
        )?;
        for (number, task) in (1..).zip(&self.0.tasks) {
            let output = &self.0.slots[task.outputs[0]];
            write!(
                f,
                "\n{number:>4}  {}  {} -> {:?} {}",
                output.device,
                self.0.label(task),
                task.shape,
                output.dtype
            )?;
            if task.fused > 1 {
                write!(f, ", fusing {} ops", task.fused)?;
            }
            if task.inputs.iter().any(|&slot| self.0.is_packed(slot)) {
                f.write_str(", with packed weights")?;
            }
            if let Some(reason) = task.inputs.iter().find_map(|&it| self.0.why_plain(it)) {
                write!(f, ", with weights unpacked because {reason}")?;
            }
            if task.waits() {
                f.write_str(", after a wait")?;
            }
            if let Some((device, reason)) = &task.declined {
                write!(f, ", because {device} declined {reason}")?;
            }
        }
        write!(f, "{}", self.0.partition)?;
        self.0.write_updates(f)
    }
}

impl Schedule {
    pub(super) fn is_packed(&self, slot: SlotId) -> bool {
        let Role::Constant(tensor) = &self.slots[slot].role else {
            return false;
        };
        self.packer(slot).is_some()
            && tensor
                .memory("plan")
                .is_ok_and(|it| it.contents.is_packed())
    }

    /// Why a weight is not in the form that one of its kernels asks for.
    fn why_plain(&self, slot: SlotId) -> Option<&'static str> {
        match self.packers.get(slot)?.as_ref()? {
            Err(reason) => Some(reason),
            Ok(_) if self.is_packed(slot) => None,
            Ok(packer) => packer.obstacle(),
        }
    }

    /// What a task does, in a few words.
    pub(super) fn label(&self, task: &Task) -> String {
        let Some(ready) = &task.launch else {
            return format!("transfer from {}", self.slots[task.inputs[0]].device);
        };
        match &ready.prepared.request.op {
            Op::Map(_) if task.fused == 0 => "clear the status of indices".into(),
            Op::Copy if task.fused == 0 => "copy before an update".into(),
            op => op.to_string(),
        }
    }

    /// A line for the inputs that calls have had to copy, and one for the others that it updates.
    fn write_updates(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut by_copies = BTreeMap::<usize, Vec<usize>>::new();
        for (slot, copies) in self.slots.iter().zip(&self.copies) {
            if let Role::Input {
                position,
                updated: true,
            } = slot.role
            {
                by_copies
                    .entry(copies.load(Relaxed))
                    .or_default()
                    .push(position);
            }
        }
        by_copies.iter().try_for_each(|(copies, inputs)| match copies {
            0 => write!(f, "\ninputs {inputs:?} are updated in place, or copied if the caller keeps a clone"),
            _ => write!(f, "\ninputs {inputs:?} were copied in {copies} calls: the caller kept a clone, or gave a view"),
        })
    }
}
