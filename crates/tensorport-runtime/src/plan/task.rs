//! One step of a plan: a kernel launch or a transfer, over numbered buffers.

use super::memory::{Assignment, SlotId};
use crate::device::Prepared;
use crate::lower::kernel_graph::{Access, Node, Scalars, Work};
use crate::partition::Download;
use crate::{Device, Error, Result};
use smallvec::SmallVec;
use std::sync::Arc;
use tensorport_core::Kernel;
use tensorport_core::graph::CallSite;

type Slots = SmallVec<[SlotId; 4]>;

pub(super) struct Task {
    /// `None` moves the input to the output's device.
    pub(super) launch: Option<KernelLaunch>,
    /// How such a transfer gets its bytes.
    pub(super) download: Option<Download>,
    pub(super) inputs: Slots,
    pub(super) outputs: Slots,
    pub(super) shape: SmallVec<[usize; 4]>,
    pub(super) declined: Option<(Device, String)>,
    pub(super) fused: usize,
    pub(super) site: CallSite,
}

/// A kernel, with all that its launch needs but the call's buffers.
pub(super) struct KernelLaunch {
    pub(super) kernel: Arc<dyn Kernel>,
    pub(super) prepared: Arc<Prepared>,
    pub(super) scalars: Scalars,
    pub(super) status: Option<SlotId>,
}

impl Task {
    pub(super) fn waits(&self) -> bool {
        self.download == Some(Download::AfterWait)
    }

    pub(super) fn new(node: Node, memory: &Assignment) -> Result<Self> {
        let slots = |views: &[Access]| views.iter().map(|it| memory.slot_of[it.value]).collect();
        let (inputs, outputs): (Slots, Slots) = (slots(&node.inputs), slots(&node.outputs));
        let (launch, download) = match node.work {
            Work::Transfer(download) => (None, Some(download)),
            Work::Kernel { prepared, scalars } => {
                let kernel = prepared
                    .kernel
                    .clone()
                    .map_err(|reason| Error::Unsupported {
                        op: prepared.key.op.name().into(),
                        device: memory.slots[outputs[0]].device.to_string(),
                        reason,
                    })?;
                let status = node.status.map(|value| memory.slot_of[value]);
                (
                    Some(KernelLaunch {
                        kernel,
                        prepared,
                        scalars,
                        status,
                    }),
                    None,
                )
            }
        };
        Ok(Self {
            launch,
            download,
            inputs,
            outputs,
            shape: SmallVec::from_slice(node.outputs[0].layout.shape()),
            declined: node.declined,
            fused: node.fused,
            site: node.site,
        })
    }
}
