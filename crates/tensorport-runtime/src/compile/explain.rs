//! A plan as text.

use super::memory::{Role, SlotId};
use super::plan::{Plan, Schedule, Step};
use std::fmt;
use tensorport_core::Op;
use tensorport_core::op::{self, Program};

/// A long program is cut after this many instructions.
const SHOWN_INSTRUCTIONS: usize = 12;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kernels, transfers, bytes) =
            (self.kernel_count(), self.transfer_count(), self.peak_memory());
        write!(f, "kernels: {kernels}, transfers: {transfers}, peak memory: {bytes} bytes")?;
        for (number, step) in (1..).zip(&self.0.steps) {
            let output = &self.0.slots[step.outputs[0]];
            write!(
                f,
                "\n{number:>4}  {}  {} -> {:?} {}",
                output.device,
                self.0.label(step),
                step.shape,
                output.dtype
            )?;
            if step.fused > 1 {
                write!(f, ", fusing {} ops", step.fused)?;
            }
            if step.inputs.iter().any(|&slot| self.0.is_packed(slot)) {
                f.write_str(", with packed weights")?;
            }
            if let Some((device, reason)) = &step.declined {
                write!(f, ", because {device} declined {reason}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Schedule {
    fn is_packed(&self, slot: SlotId) -> bool {
        let Role::Constant(tensor) = &self.slots[slot].role else { return false };
        self.packer(slot).is_some() && tensor.memory("plan").is_ok_and(|it| it.contents.is_packed())
    }

    /// What a step does, in a few words.
    pub(super) fn label(&self, step: &Step) -> String {
        let Some(ready) = &step.launch else {
            return format!("transfer from {}", self.slots[step.inputs[0]].device);
        };
        let op = &ready.prepared.request.op;
        let details = match op {
            Op::Map(_) if step.fused == 0 => return "clear the status of indices".into(),
            Op::Copy if step.fused == 0 => return "copy before an update".into(),
            Op::Map(program) => instructions(program),
            Op::Reduce { op, .. } | Op::Scan(op) => vec![format!("{op:?}")],
            Op::MapReduce { program, op, .. } => {
                [instructions(program), vec![format!("{op:?}")]].concat()
            }
            Op::Linear { bias, activation, residual }
            | Op::FusedConv { bias, activation, residual, .. } => {
                let activation = activation.map(|activation| format!("{activation:?}"));
                let parts =
                    [bias.then(|| "bias".into()), activation, residual.then(|| "residual".into())];
                parts.into_iter().flatten().collect()
            }
            _ => Vec::new(),
        };
        match details.is_empty() {
            true => op.name().into(),
            false => format!("{}({})", op.name(), details.join(" ").to_lowercase()),
        }
    }
}

fn instructions(program: &Program) -> Vec<String> {
    let mut names = program.steps().iter().filter_map(|(step, dtype)| match step {
        op::Step::Unary(op, _) => Some(format!("{op:?}")),
        op::Step::Binary(op, ..) => Some(format!("{op:?}")),
        op::Step::Compare(op, ..) => Some(format!("{op:?}")),
        op::Step::Select(..) => Some("select".into()),
        op::Step::Cast(_) | op::Step::Bitcast(_) => Some(dtype.to_string()),
        op::Step::Input(_) | op::Step::Scalar(_) | op::Step::Constant(_) | op::Step::Index => None,
    });
    let mut shown: Vec<_> = names.by_ref().take(SHOWN_INSTRUCTIONS).collect();
    shown.extend(names.next().map(|_| "…".into()));
    shown
}
