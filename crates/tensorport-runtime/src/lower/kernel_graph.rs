//! A lowered graph: buffers, and the kernels that fill them. Views are layouts on the edges.

use crate::call_site;
use crate::device::Prepared;
use crate::partition::Download;
use crate::{DType, Device, Generator, Layout, Result, Scalar, Tensor};
use smallvec::SmallVec;
use std::sync::Arc;
use tensorport_core::graph::CallSite;
pub(crate) use tensorport_core::graph::ValueId;
use tensorport_core::{Kernel, Op, Operand};

/// The contents of one buffer. They never change: an update makes a new value.
pub(crate) struct Value {
    pub(crate) device: Device,
    pub(crate) dtype: DType,
    /// The number of elements.
    pub(crate) len: usize,
    pub(crate) provenance: Provenance,
}

pub(crate) enum Provenance {
    /// The caller's next tensor, made dense.
    Input,
    /// A captured tensor's storage.
    Constant(Tensor),
    /// Two `u32`, drawn anew at each call.
    RandomKey(Generator),
    /// Anything, until updates fill it.
    Unfilled,
    /// A node's output.
    Computed,
}

/// A view of a value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub(crate) value: ValueId,
    pub(crate) layout: Layout,
}

impl Access {
    /// Whether this reads each element of a node's dense `result` once, in order.
    pub(crate) fn is_whole(&self, result: &Self) -> bool {
        self.layout.is_dense() && self.layout.numel() == result.layout.numel()
    }
}

pub(crate) type Scalars = SmallVec<[Scalar; 1]>;

pub(crate) enum Work {
    /// An op, as the outputs' device prepared it for the node's views.
    Kernel {
        prepared: Arc<Prepared>,
        scalars: Scalars,
    },
    /// A copy of one whole value to another device.
    Transfer(Download),
}

pub(crate) struct Node {
    pub(crate) work: Work,
    pub(crate) inputs: Vec<Access>,
    pub(crate) outputs: Vec<Access>,
    /// For an update, the value that the output equals outside its view.
    pub(crate) base: Option<ValueId>,
    /// Where it reports an index that is out of range.
    pub(crate) status: Option<ValueId>,
    /// The device that declined this work, and why.
    pub(crate) declined: Option<(Device, String)>,
    /// How many traced ops it stands for: none, if planning added it.
    pub(crate) fused: usize,
    pub(crate) site: CallSite,
}

#[derive(Default)]
pub(crate) struct KernelGraph {
    pub(crate) values: Vec<Value>,
    /// In an order in which they can run.
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Access>,
    pub(crate) partition: super::Partition,
}

impl KernelGraph {
    pub(crate) fn add_value(
        &mut self,
        device: &Device,
        dtype: DType,
        len: usize,
        provenance: Provenance,
    ) -> ValueId {
        self.values.push(Value {
            device: device.clone(),
            dtype,
            len,
            provenance,
        });
        self.values.len() - 1
    }

    pub(crate) fn constants(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.values
            .iter_mut()
            .filter_map(|value| match &mut value.provenance {
                Provenance::Constant(tensor) => Some(tensor),
                _ => None,
            })
    }

    /// A view of all of a value.
    pub(crate) fn whole(&self, value: ValueId) -> Result<Access> {
        Ok(Access {
            value,
            layout: Layout::dense(&[self.values[value].len])?,
        })
    }

    /// The device on which a node's results are.
    pub(crate) fn device(&self, node: &Node) -> &Device {
        &self.values[node.outputs[0].value].device
    }

    /// How often each value is read by a node or returned.
    pub(crate) fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.values.len()];
        let returned = self.outputs.iter().map(|output| output.value);
        self.nodes
            .iter()
            .flat_map(Node::reads)
            .chain(returned)
            .for_each(|value| uses[value] += 1);
        uses
    }

    /// The position of the node that computes each value.
    pub(crate) fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            node.outputs
                .iter()
                .for_each(|output| producers[output.value] = Some(at));
        }
        producers
    }

    /// A node for an op that a pass made up, which its device may have declined.
    pub(crate) fn kernel(
        &self,
        op: &Op,
        scalars: Scalars,
        inputs: Vec<Access>,
        output: Access,
    ) -> Result<Node> {
        let Value { device, dtype, .. } = &self.values[output.value];
        let operands = inputs
            .iter()
            .map(|input| (self.values[input.value].dtype, &input.layout));
        let outputs = [Operand::new(*dtype, output.layout.clone())];
        let prepared = device.prepare(op, operands, &outputs, None)?;
        Ok(Node::new(
            Work::Kernel { prepared, scalars },
            inputs,
            vec![output],
            None,
        ))
    }

    /// Drops the nodes whose flag is set.
    pub(crate) fn remove_nodes(&mut self, removed: &[bool]) {
        let mut removed = removed.iter();
        self.nodes.retain(|_| removed.next() == Some(&false));
    }
}

impl Node {
    /// A node that nothing declined, and that stands for one traced op.
    pub(crate) fn new(
        work: Work,
        inputs: Vec<Access>,
        outputs: Vec<Access>,
        base: Option<ValueId>,
    ) -> Self {
        let (status, declined, site) = (None, None, call_site::current());
        Self {
            work,
            inputs,
            outputs,
            base,
            status,
            declined,
            fused: 1,
            site,
        }
    }

    pub(crate) fn op(&self) -> Option<&Op> {
        match &self.work {
            Work::Kernel { prepared, .. } => Some(&prepared.key.op),
            Work::Transfer(_) => None,
        }
    }

    /// Its kernel, unless it is a transfer or was declined.
    pub(crate) fn kernel(&self) -> Option<&Arc<dyn Kernel>> {
        match &self.work {
            Work::Kernel { prepared, .. } => prepared.kernel.as_ref().ok(),
            Work::Transfer(_) => None,
        }
    }

    /// This node in place of `first` and `others`, if its device has a kernel for it.
    pub(crate) fn fusing<'a>(
        self,
        first: &'a Self,
        others: impl IntoIterator<Item = &'a Self, IntoIter: Clone>,
    ) -> Option<Self> {
        let all = std::iter::once(first).chain(others);
        self.kernel().is_some().then(|| Self {
            declined: all.clone().find_map(|node| node.declined.clone()),
            fused: all.map(|node| node.fused).sum(),
            site: first.site,
            ..self
        })
    }

    /// Every value that the node needs, once for each mention.
    pub(crate) fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().map(|input| input.value).chain(self.base)
    }
}
