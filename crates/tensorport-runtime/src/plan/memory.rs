//! Which buffer each value lives in.
//!
//! An update takes over its base's buffer when nothing else needs the old contents, and values
//! that are never needed at the same time share one.

use crate::lower::kernel_graph::{KernelGraph, Node, Provenance, Scalars, ValueId};
use crate::{DType, Device, Result, Tensor};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use tensorport_core::Op;

/// A position in [`Assignment::slots`].
pub(super) type SlotId = usize;

/// One buffer of a call.
pub(super) struct Slot {
    pub(super) device: Device,
    pub(super) dtype: DType,
    pub(super) len: usize,
    pub(super) role: Role,
}

pub(super) enum Role {
    /// The caller's tensor at this position. Random keys follow the caller's own inputs.
    Input {
        position: usize,
        updated: bool,
    },
    Constant(Tensor),
    /// Needed only during the call.
    Scratch,
    /// New at each call, because it is returned.
    Result,
}

impl Slot {
    pub(super) fn bytes(&self) -> usize {
        self.dtype.bytes_for(self.len)
    }
}

pub(super) struct Assignment {
    pub(super) slots: Vec<Slot>,
    /// For each value that is used.
    pub(super) slot_of: Vec<SlotId>,
}

/// Scratch slots of one device and dtype that hold no value, by length.
#[derive(Default)]
struct FreeSlots(BTreeSet<(usize, SlotId)>);

impl FreeSlots {
    fn take_closest(&mut self, len: usize) -> Option<SlotId> {
        let (longer, shorter) = (
            self.0.range((len, 0)..).next(),
            self.0.range(..(len, 0)).next_back(),
        );
        let closest = *longer
            .into_iter()
            .chain(shorter)
            .min_by_key(|it| it.0.abs_diff(len))?;
        self.0.remove(&closest);
        Some(closest.1)
    }
}

/// The position of the last node that reads each value. One that is `kept` outlives every node.
fn last_reads(graph: &KernelGraph, kept: &[ValueId]) -> Vec<Option<usize>> {
    let mut last = vec![None; graph.values.len()];
    for (at, node) in graph.nodes.iter().enumerate() {
        node.reads().for_each(|value| last[value] = Some(at));
    }
    kept.iter()
        .for_each(|&value| last[value] = Some(usize::MAX));
    last
}

/// Puts a copy before each update whose base must not be overwritten, and frees each update of an
/// unfilled value from its base.
fn protect_bases(graph: &mut KernelGraph, kept: &[ValueId]) -> Result<()> {
    let last = last_reads(graph, kept);
    let protected = Vec::with_capacity(graph.nodes.len());
    for (at, mut node) in std::mem::replace(&mut graph.nodes, protected)
        .into_iter()
        .enumerate()
    {
        if let Some(base) = node.base {
            let still_needed =
                last[base] != Some(at) || node.inputs.iter().any(|input| input.value == base);
            let value = &graph.values[base];
            if matches!(value.provenance, Provenance::Unfilled) {
                node.base = None;
            } else if still_needed || matches!(value.provenance, Provenance::Constant(_)) {
                let (device, dtype, len) = (value.device.clone(), value.dtype, value.len);
                let copy = graph.add_value(&device, dtype, len, Provenance::Computed);
                let (from, to) = (graph.whole(base)?, graph.whole(copy)?);
                let copying = graph.kernel(&Op::Copy, Scalars::new(), vec![from], to)?;
                graph.nodes.push(Node {
                    fused: 0,
                    ..copying
                });
                node.base = Some(copy);
            }
        }
        graph.nodes.push(node);
    }
    Ok(())
}

/// Gives a slot to every value that a node touches, and to those that are `kept` for the caller.
pub(super) fn assign(graph: &mut KernelGraph, kept: &[ValueId], reuse: bool) -> Result<Assignment> {
    protect_bases(graph, kept)?;
    let last = last_reads(graph, kept);
    // Whether a value's buffer, perhaps after updates, is returned.
    let mut returned = vec![false; graph.values.len()];
    kept.iter().for_each(|&value| returned[value] = true);
    for node in graph.nodes.iter().rev() {
        node.base
            .into_iter()
            .for_each(|base| returned[base] |= returned[node.outputs[0].value]);
    }

    let mut slots = Vec::<Slot>::with_capacity(graph.values.len());
    let mut slot_of = vec![SlotId::MAX; graph.values.len()];
    let new_slot = |slots: &mut Vec<Slot>, value: ValueId, role| {
        let value = &graph.values[value];
        slots.push(Slot {
            device: value.device.clone(),
            dtype: value.dtype,
            len: value.len,
            role,
        });
        slots.len() - 1
    };
    let mut positions = 0..;
    for (id, value) in graph.values.iter().enumerate() {
        let role = match &value.provenance {
            Provenance::Input | Provenance::RandomKey(_) => Role::Input {
                position: positions.next().unwrap_or(0),
                updated: false,
            },
            Provenance::Constant(tensor) => Role::Constant(tensor.clone()),
            Provenance::Unfilled => Role::Result,
            Provenance::Computed => continue,
        };
        if last[id].is_some() {
            slot_of[id] = new_slot(&mut slots, id, role);
        }
    }

    let mut free = FxHashMap::<(&Device, DType), FreeSlots>::default();
    for (at, node) in graph.nodes.iter().enumerate() {
        for output in node.outputs.iter().map(|output| output.value) {
            let value = &graph.values[output];
            let free = free.entry((&value.device, value.dtype)).or_default();
            slot_of[output] = match node.base {
                Some(base) => slot_of[base],
                None if returned[output] => new_slot(&mut slots, output, Role::Result),
                None => free
                    .take_closest(value.len)
                    .unwrap_or_else(|| new_slot(&mut slots, output, Role::Scratch)),
            };
            let slot = &mut slots[slot_of[output]];
            slot.len = slot.len.max(value.len);
            if let Role::Input { updated, .. } = &mut slot.role {
                *updated = true;
            }
        }
        let finished = node
            .inputs
            .iter()
            .filter(|input| last[input.value] == Some(at));
        let unread = node
            .outputs
            .iter()
            .filter(|output| last[output.value].is_none());
        for view in finished.chain(unread) {
            let (value, slot) = (&graph.values[view.value], slot_of[view.value]);
            if reuse && matches!(slots[slot].role, Role::Scratch) {
                let free = free.entry((&value.device, value.dtype)).or_default();
                free.0.insert((slots[slot].len, slot));
            }
        }
    }
    slots.shrink_to_fit();
    Ok(Assignment { slots, slot_of })
}
