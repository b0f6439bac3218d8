//! Where a plan's late index errors go, and which results they spoil.

use crate::lower::kernel_graph::{KernelGraph, Node, Provenance, ValueId, Work};
use crate::partition::Download;
use crate::tensor::Faults;
use crate::{DType, Device, Error, Result, Scalar, Tensor};
use tensorport_core::Op;
use tensorport_core::op::{Program, Step};

/// Each slot costs two launches a call. Beyond this many, a device's ops share one.
const MOST_SLOTS: usize = 8;

/// A set of a function's results. Those from the 128th on count as one.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Results(u128);

impl Results {
    fn only(result: usize) -> Self {
        Self(1 << result.min(127))
    }

    pub(super) fn contains(self, result: usize) -> bool {
        self.0 & Self::only(result).0 != 0
    }

    pub(super) fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// The results that depend on each value.
pub(super) fn dependents(graph: &KernelGraph) -> Vec<Results> {
    let mut dependents = vec![Results::default(); graph.values.len()];
    for (at, output) in graph.outputs.iter().enumerate() {
        dependents[output.value].add(Results::only(at));
    }
    for node in graph.nodes.iter().rev() {
        for output in &node.outputs {
            let results = dependents[output.value];
            node.reads()
                .for_each(|value| dependents[value].add(results));
        }
    }
    dependents
}

/// Gives each node that needs one a status slot, which a new first node clears. It returns the
/// slots, each with the results that it speaks for.
pub(super) fn add_slots(
    graph: &mut KernelGraph,
    dependents: &[Results],
) -> Result<Vec<(ValueId, Results)>> {
    let needs_slot = |node: &Node| {
        node.op().is_some_and(Op::checks_indices) && !graph.device(node).info().synchronous
    };
    let indexing = graph
        .nodes
        .iter()
        .enumerate()
        .filter(|(_, node)| needs_slot(node));
    let indexing: Vec<(usize, Device, Results)> = indexing
        .map(|(at, node)| {
            (
                at,
                graph.device(node).clone(),
                dependents[node.outputs[0].value],
            )
        })
        .collect();
    let mut distinct: Vec<u128> = indexing.iter().map(|(_, _, results)| results.0).collect();
    distinct.sort_unstable();
    distinct.dedup();

    let mut slots: Vec<(ValueId, Results)> = Vec::new();
    for (at, device, results) in indexing {
        let suits = |&(value, known): &(ValueId, Results)| {
            graph.values[value].device == device
                && (known == results || distinct.len() > MOST_SLOTS)
        };
        let slot = slots.iter().position(suits).unwrap_or_else(|| {
            slots.push((
                graph.add_value(&device, DType::U32, 1, Provenance::Computed),
                results,
            ));
            slots.len() - 1
        });
        slots[slot].1.add(results);
        graph.nodes[at].status = Some(slots[slot].0);
    }
    for &(value, _) in &slots {
        let op = Op::Map(Program::new(vec![(Step::Scalar(0), DType::U32)])?);
        let clear = graph.kernel(
            &op,
            [Scalar::from(0u32)].into(),
            Vec::new(),
            graph.whole(value)?,
        )?;
        let clear = match clear.kernel() {
            Some(_) => clear,
            None => upload_zero(graph, value)?.unwrap_or(clear),
        };
        graph.nodes.insert(0, Node { fused: 0, ..clear });
    }
    Ok(slots)
}

/// Clears a slot from the host, for a device that runs only subgraphs.
fn upload_zero(graph: &mut KernelGraph, slot: ValueId) -> Result<Option<Node>> {
    let Some(host) = graph.values[slot].device.host() else {
        return Ok(None);
    };
    let zero = Provenance::Constant(Tensor::from_slice(&[0u32], [1], &host)?);
    let zero = graph.add_value(&host, DType::U32, 1, zero);
    let (from, to) = (vec![graph.whole(zero)?], vec![graph.whole(slot)?]);
    Ok(Some(Node::new(
        Work::Transfer(Download::Ready),
        from,
        to,
        None,
    )))
}

/// The error that a status slot stands for. It names the indexing op, if only one call made them.
pub(super) fn error_of(graph: &KernelGraph, status: ValueId) -> Error {
    let mut reporters = graph
        .nodes
        .iter()
        .filter(|node| node.status == Some(status));
    let site = reporters.next().map(|node| node.site);
    let site = site.filter(|&site| reporters.all(|node| node.site.is_same(site)));
    match site.and_then(|site| site.label(true)) {
        Some(op) => Error::IndexOutOfRange {
            op,
            index: None,
            size: None,
        },
        None => Faults::SOME_INDEX,
    }
}
