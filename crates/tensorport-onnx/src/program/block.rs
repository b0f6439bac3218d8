//! A graph or a subgraph, with its constants folded and its ops looked up.

use crate::file::{Type, ValueId};
use crate::node::{Definition, Input, Node};
use crate::op::Import;
use crate::ops::host::HostForm;
use crate::segment::{Segment, Settings};
use crate::value::Operand;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use tensorport_runtime::{Compiled, Result, Tensor};

pub(crate) type CustomOp = Arc<dyn Fn(&Node) -> Result<Vec<Tensor>> + Send + Sync>;

/// By domain and name. ONNX's own domain is empty.
pub(crate) type CustomOps = FxHashMap<(String, String), CustomOp>;

/// The values that a later node reads.
pub(super) type Frame = FxHashMap<ValueId, Operand>;

pub(crate) struct Block {
    pub(super) inputs: Vec<(ValueId, Type)>,
    pub(super) outputs: Vec<(Input, Type)>,
    pub(super) steps: Arc<[NodeStep]>,
    /// The steps that read each variable, in order. The outputs count as one after the last.
    pub(super) readers: FxHashMap<ValueId, Vec<usize>>,
    /// By their first steps.
    pub(super) spans: Mutex<FxHashMap<usize, Arc<Span>>>,
    pub(super) settings: Arc<Settings>,
}

/// A node that runs.
pub(super) struct NodeStep {
    pub definition: Definition,
    pub action: Action,
    /// By the names of their attributes.
    pub subgraphs: Vec<(String, Block)>,
    /// The variables that its subgraphs read.
    pub captures: Vec<ValueId>,
    /// The variables that nothing reads after it.
    pub last_reads: Vec<ValueId>,
    /// Whether it is known to break a trace.
    pub is_eager: AtomicBool,
    /// If its op [reads sizes](crate::op::Op::reads_sizes), those that it was first traced with.
    pub traced_sizes: Option<OnceLock<Vec<i64>>>,
}

pub(super) enum Action {
    BuiltIn(Import, Option<HostForm>),
    Custom(CustomOp),
}

/// Steps that are traced together.
pub(super) struct Span {
    pub steps: Range<usize>,
    pub inputs: Vec<ValueId>,
    /// Those of them that nothing reads later.
    pub last_reads: Vec<ValueId>,
    pub segment: Segment,
}

/// How a block runs.
#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    /// As a part of this thread's trace.
    Traced,
    Segmented(Observer<'a>),
}

/// Is shown each call of a segment: a number that tells it from others, its function and its inputs.
pub(crate) type Observer<'a> = &'a dyn Fn(usize, &Compiled, &[Tensor]);

impl NodeStep {
    /// Its inputs that are no constants, and its captures.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        let inputs = self.definition.inputs.iter().filter_map(Input::variable);
        inputs.chain(self.captures.iter().copied())
    }
}
