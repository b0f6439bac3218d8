//! The host's side of a kernel: which shaders run, on what, and in how many groups.
//!
//! Making a plan is arithmetic on layouts. Nothing is compiled or allocated until it runs.

mod pass;
mod run;
mod split;
mod view;

pub(crate) use pass::Pass;
pub(crate) use run::{Context, PlanKernel, record};
pub(crate) use view::{Slot, View, merge_axes, pad_rank, pad_to};

use crate::{Capabilities, Language};
use pass::Step;
use std::ops::Range;
use tensorport_core::{DType, Error, Layout, Region, Request};

/// The threads in a group, unless a shader has reason to differ. Every device allows this many.
pub(crate) const GROUP_SIZE: usize = 256;

/// Work is cut into no more passes than this, which only a vast broadcast would need.
const MOST_PASSES: usize = 1 << 16;
const TOO_MANY_PASSES: &str = "it needs more than 65,536 launches";

/// Why a request has no plan on this device.
#[derive(Debug)]
pub(crate) struct Decline(pub String);

impl From<Error> for Decline {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

/// A result that may be a refusal.
pub(crate) type Planned<T = ()> = Result<T, Decline>;

/// A refusal, for this reason.
pub(crate) fn decline<T>(reason: impl Into<String>) -> Planned<T> {
    Err(Decline(reason.into()))
}

/// The passes that compute one request, in order.
pub(crate) struct Plan<'a> {
    pub request: &'a Request,
    pub target: &'a Capabilities,
    steps: Vec<Step>,
    scratch_bytes: Vec<usize>,
    packing: Option<Packing>,
}

/// Steps that only rearrange one input into one scratch buffer. For a constant, they run once.
struct Packing {
    input: usize,
    form: &'static str,
    steps: Range<usize>,
    scratch: Slot,
    dtype: DType,
    len: usize,
    regions: Vec<Region>,
}

impl<'a> Plan<'a> {
    pub fn new(request: &'a Request, target: &'a Capabilities) -> Self {
        Self { request, target, steps: Vec::new(), scratch_bytes: Vec::new(), packing: None }
    }

    pub fn input(&self, at: usize) -> View {
        let operand = &self.request.inputs[at];
        View { slot: Slot::Input(at), dtype: operand.dtype, layout: operand.layout.clone() }
    }

    pub fn inputs(&self) -> Vec<View> {
        (0..self.request.inputs.len()).map(|at| self.input(at)).collect()
    }

    pub fn output(&self, at: usize) -> View {
        let operand = &self.request.outputs[at];
        View { slot: Slot::Output(at), dtype: operand.dtype, layout: operand.layout.clone() }
    }

    /// The word that is set to 1 when an index is out of range.
    pub fn status(&self) -> Planned<View> {
        Ok(View { slot: Slot::Status, dtype: DType::U32, layout: Layout::dense(&[1])? })
    }

    /// A dense tensor in a buffer of its own, which holds anything at the start of each launch.
    pub fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Planned<View> {
        let layout = Layout::dense(shape)?;
        self.scratch_bytes.push(dtype.bytes_for(layout.numel()));
        Ok(View { slot: Slot::Scratch(self.scratch_bytes.len() - 1), dtype, layout })
    }

    /// The new scratch that `fill` makes of nothing but `input`. `form` names its arrangement,
    /// and the regions say where each element goes.
    pub fn packed(
        &mut self,
        input: usize,
        form: &'static str,
        fill: impl FnOnce(&mut Self) -> Planned<(View, Vec<Region>)>,
    ) -> Planned<View> {
        let first = self.steps.len();
        let (view, regions) = fill(self)?;
        let (steps, len) = (first..self.steps.len(), view.layout.numel());
        self.packing = Some(Packing {
            input,
            form,
            steps,
            scratch: view.slot,
            dtype: view.dtype,
            len,
            regions,
        });
        Ok(view)
    }

    /// Appends a pass of `groups` groups, or declines if it is over one of the device's limits.
    /// One with too much work for a dispatch is cut into equal ranges of groups.
    pub fn run(&mut self, pass: Pass, groups: usize) -> Planned {
        if groups == 0 {
            return Ok(());
        }
        let work_each = pass.work.div_ceil(groups as u64).max(1);
        let fitting = (self.target.max_work / work_each).clamp(1, groups as u64) as usize;
        let dispatches = groups.div_ceil(fitting);
        if self.steps.len() + dispatches > MOST_PASSES {
            return decline(TOO_MANY_PASSES);
        }
        let each = groups.div_ceil(dispatches);
        for first in (0..groups).step_by(each) {
            let range = first..groups.min(first + each);
            let work = work_each.saturating_mul(range.len() as u64);
            self.steps.push(pass.step(self.target, range, work)?);
        }
        Ok(())
    }
}

impl Capabilities {
    /// Whether shaders may use `i64` and `u64` as types, rather than as pairs of words.
    pub(crate) fn has_int64(&self) -> bool {
        self.language != Language::Wgsl
    }

    /// Whether shaders may use `f64`. WGSL has none of its functions, and no promise of accuracy.
    pub(crate) fn has_float64(&self) -> bool {
        self.language != Language::Wgsl
    }

    /// Whether a kernel can be launched before the one ahead of it has ended.
    pub(crate) fn starts_kernels_early(&self) -> bool {
        self.language == Language::Cuda && self.compute_capability >= 90
    }

    /// How many threads a shuffle is sure to reach: 1 without subgroups.
    pub(crate) fn shuffle_width(&self) -> u32 {
        self.subgroup_sizes.as_ref().map_or(1, |sizes| *sizes.start())
    }
}
