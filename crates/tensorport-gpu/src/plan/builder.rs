//! A plan while passes are added to it.

use super::pass::{Pass, PlannedDispatch};
use super::{Planned, Slot, View, decline};
use crate::Capabilities;
use std::ops::Range;
use tensorport_core::{DType, Layout, Region, Request};

/// Work is cut into no more passes than this, which only a vast broadcast would need.
pub(super) const MOST_PASSES: usize = 1 << 16;
pub(super) const TOO_MANY_PASSES: &str = "it needs more than 65,536 launches";

/// The passes that compute one request, in order.
pub(crate) struct Plan<'a> {
    pub request: &'a Request,
    pub target: &'a Capabilities,
    pub(super) dispatches: Vec<PlannedDispatch>,
    pub(super) scratch_bytes: Vec<usize>,
    pub(super) packings: Vec<Packing>,
}

/// Dispatches that only rearrange one input into one scratch buffer. For a constant, they run once.
pub(super) struct Packing {
    pub input: usize,
    pub form: &'static str,
    pub dispatches: Range<usize>,
    pub scratch: Slot,
    pub dtype: DType,
    pub len: usize,
    pub regions: Vec<Region>,
    /// See [`Plan::unless_packed`].
    pub plain_only: Range<usize>,
    pub packed_only: Range<usize>,
}

impl Packing {
    /// Takes its buffer out of the sizes of a launch's scratch.
    pub fn free(&self, scratch_bytes: &mut [usize]) {
        if let Slot::Scratch(at) = self.scratch {
            scratch_bytes[at] = 0;
        }
    }

    pub fn skips(&self, dispatch: usize, is_packed: bool) -> bool {
        match is_packed {
            true => self.dispatches.contains(&dispatch) || self.plain_only.contains(&dispatch),
            false => self.packed_only.contains(&dispatch),
        }
    }
}

impl<'a> Plan<'a> {
    pub fn new(request: &'a Request, target: &'a Capabilities) -> Self {
        Self {
            request,
            target,
            dispatches: Vec::new(),
            scratch_bytes: Vec::new(),
            packings: Vec::new(),
        }
    }

    pub fn input(&self, at: usize) -> View {
        let operand = &self.request.inputs[at];
        View {
            slot: Slot::Input(at),
            dtype: operand.dtype,
            layout: operand.layout.clone(),
        }
    }

    pub fn inputs(&self) -> Vec<View> {
        (0..self.request.inputs.len())
            .map(|at| self.input(at))
            .collect()
    }

    pub fn output(&self, at: usize) -> View {
        let operand = &self.request.outputs[at];
        View {
            slot: Slot::Output(at),
            dtype: operand.dtype,
            layout: operand.layout.clone(),
        }
    }

    /// The word that is set to 1 when an index is out of range.
    pub fn status(&self) -> Planned<View> {
        Ok(View {
            slot: Slot::Status,
            dtype: DType::U32,
            layout: Layout::dense(&[1])?,
        })
    }

    /// A dense tensor in a buffer of its own, which holds anything at the start of each launch.
    pub fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Planned<View> {
        let layout = Layout::dense(shape)?;
        self.scratch_bytes.push(dtype.bytes_for(layout.numel()));
        Ok(View {
            slot: Slot::Scratch(self.scratch_bytes.len() - 1),
            dtype,
            layout,
        })
    }

    /// The new scratch that `fill` makes of nothing but `input`. `form` names its arrangement,
    /// and the regions say where each element goes.
    pub fn packed(
        &mut self,
        input: usize,
        form: &'static str,
        fill: impl FnOnce(&mut Self) -> Planned<(View, Vec<Region>)>,
    ) -> Planned<View> {
        let first = self.dispatches.len();
        let (view, regions) = fill(self)?;
        let (dispatches, len) = (first..self.dispatches.len(), view.layout.numel());
        self.packings.push(Packing {
            input,
            form,
            plain_only: 0..0,
            packed_only: 0..0,
            dispatches,
            scratch: view.slot,
            dtype: view.dtype,
            len,
            regions,
        });
        Ok(view)
    }

    /// For a kernel that reads too little of an input to pack it at each launch. A launch that has
    /// the last [`packed`](Self::packed) input runs the passes that were added since, and any
    /// other runs those of `instead`.
    pub fn unless_packed(&mut self, instead: impl FnOnce(&mut Self) -> Planned) -> Planned {
        let first = self.dispatches.len();
        instead(self)?;
        if let Some(packing) = self.packings.last_mut() {
            packing.plain_only = first..self.dispatches.len();
            packing.packed_only = packing.dispatches.start..first;
            packing.free(&mut self.scratch_bytes);
        }
        Ok(())
    }

    /// Appends a pass of `groups` groups, or declines if it is over one of the device's limits.
    /// One with too much work for a dispatch is cut into equal ranges of groups.
    pub fn run(&mut self, pass: Pass, groups: usize) -> Planned {
        if groups == 0 {
            return Ok(());
        }
        let work_each = pass.work.div_ceil(groups as u64).max(1);
        let fitting = (self.target.max_work / work_each).clamp(1, groups as u64) as usize;
        let count = groups.div_ceil(fitting);
        if self.dispatches.len() + count > MOST_PASSES {
            return decline(TOO_MANY_PASSES);
        }
        let each = groups.div_ceil(count);
        for first in (0..groups).step_by(each) {
            let range = first..groups.min(first + each);
            let work = work_each.saturating_mul(range.len() as u64);
            self.dispatches
                .push(pass.dispatch(self.target, range, work)?);
        }
        Ok(())
    }
}
