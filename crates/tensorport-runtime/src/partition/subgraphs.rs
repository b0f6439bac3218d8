//! Gathering the nodes that graph compilers claim into as few subgraphs as can run in turn.
//!
//! A node's level is the most subgraphs that any path to it has left. The claimed nodes of one
//! level and device make a subgraph, which runs after that level's other nodes. A path that leaves
//! a subgraph rises a level, and so never comes back: each is convex.
//!
//! A claimed view has no level. Each reader repeats it, so that only dense values cross an edge.

use crate::rewrite::{is_observable, live_nodes};
use crate::{Content, Graph, Result};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use tensorport_core::graph::{Node, Operation, ValueId};

/// One step of a graph that was split.
pub(crate) enum Part<'a> {
    Unclaimed(&'a Node),
    Subgraph(Subgraph),
}

/// Claimed nodes as a graph of their own, and the values of the whole graph at its edges.
pub(crate) struct Subgraph {
    pub(crate) graph: Graph,
    pub(crate) device: usize,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) parameters: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
}

/// A graph, and which of its nodes are claimed.
pub(crate) struct Split<'a> {
    graph: &'a Graph,
    is_claimed: &'a [bool],
    /// The position of the node that defines each value.
    producers: Vec<usize>,
    /// What each value is a claimed view of, or else itself.
    roots: Vec<ValueId>,
}

/// A level, and the device of its subgraph. The unclaimed nodes have none, and so come first.
type Place = (usize, Option<usize>);

impl<'a> Split<'a> {
    pub(crate) fn new(graph: &'a Graph, is_claimed: &'a [bool]) -> Self {
        let (mut producers, mut roots) = (Vec::new(), Vec::new());
        for (at, node) in graph.nodes().iter().enumerate() {
            producers.extend(node.outputs.iter().map(|_| at));
            match node.operation {
                Operation::View(_) if is_claimed[at] => roots.push(roots[node.inputs[0]]),
                _ => roots.extend(&node.outputs),
            }
        }
        Self {
            graph,
            is_claimed,
            producers,
            roots,
        }
    }

    /// The position of the node that defines `value`.
    pub(crate) fn producer(&self, value: ValueId) -> usize {
        self.producers[value]
    }

    /// The claimed views that lead from its root to `value`, the last one first.
    pub(crate) fn views(&self, value: ValueId) -> impl Iterator<Item = &'a Node> {
        let nodes = self.graph.nodes();
        let view = move |it: ValueId| (self.roots[it] != it).then(|| &nodes[self.producers[it]]);
        std::iter::successors(view(value), move |node| view(node.inputs[0]))
    }

    pub(crate) fn root(&self, value: ValueId) -> ValueId {
        self.roots[value]
    }

    /// The steps in an order in which they can run, without claimed views and dead nodes.
    pub(crate) fn parts(&self) -> Result<Vec<Part<'a>>> {
        let (nodes, places) = (self.graph.nodes(), self.places());
        let mut is_exported = vec![false; self.roots.len()];
        for &value in self.graph.outputs() {
            is_exported[self.roots[value]] = true;
        }
        let mut groups = BTreeMap::<Place, Vec<usize>>::new();
        for (at, place) in places.iter().enumerate() {
            let Some(place) = *place else { continue };
            groups.entry(place).or_default().push(at);
            for root in nodes[at].inputs.iter().map(|&it| self.roots[it]) {
                is_exported[root] |= places[self.producers[root]] != Some(place);
            }
        }
        let mut parts = Vec::new();
        for ((_, device), members) in groups {
            match device {
                None => parts.extend(members.iter().map(|&at| Part::Unclaimed(&nodes[at]))),
                Some(device) => parts.push(Part::Subgraph(self.extract(
                    &members,
                    device,
                    &is_exported,
                )?)),
            }
        }
        Ok(parts)
    }

    /// The place of each node that has one.
    fn places(&self) -> Vec<Option<Place>> {
        let is_live = live_nodes(self.graph, is_observable);
        let mut places: Vec<Option<Place>> = Vec::new();
        for (at, node) in self.graph.nodes().iter().enumerate() {
            let device = self.is_claimed[at].then_some(node.device);
            let sources = node.inputs.iter().map(|&it| self.producers[self.roots[it]]);
            let level = (sources.filter_map(|it| places[it]))
                .map(|(level, source)| level + usize::from(source.is_some() && source != device));
            let place = (level.max().unwrap_or(0), device);
            let is_root = self.roots[node.outputs[0]] == node.outputs[0];
            places.push((is_live[at] && is_root).then_some(place));
        }
        places
    }

    fn extract(&self, members: &[usize], device: usize, is_exported: &[bool]) -> Result<Subgraph> {
        let (nodes, facts) = (self.graph.nodes(), self.graph.values());
        let mut inside = BTreeSet::from_iter(members.iter().copied());
        for &input in members.iter().flat_map(|&at| &nodes[at].inputs) {
            inside.extend(self.views(input).map(|it| self.producers[it.outputs[0]]));
        }
        let (mut graph, mut moved) = (Graph::new(), FxHashMap::default());
        let (mut inputs, mut parameters, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        for node in inside.into_iter().map(|at| &nodes[at]) {
            for &value in &node.inputs {
                if moved.contains_key(&value) {
                    continue;
                }
                let is_constant = facts[value].content() != Content::Unknown;
                let (edge, source): (_, fn(String) -> Operation) =
                    match nodes[self.producers[value]].operation {
                        Operation::Parameter(_) if is_constant => {
                            (&mut parameters, Operation::Parameter)
                        }
                        _ => (&mut inputs, Operation::Input),
                    };
                let source = Node::new(source(edge.len().to_string()), []);
                moved.insert(value, graph.push(source, [facts[value].clone()])?[0]);
                edge.push(value);
            }
            let operands = Vec::from_iter(node.inputs.iter().map(|it| moved[it]));
            let results = node.outputs.iter().map(|&it| facts[it].clone());
            let results = graph.push(Node::new(node.operation.clone(), operands), results)?;
            moved.extend(node.outputs.iter().copied().zip(results.iter().copied()));
            outputs.extend(node.outputs.iter().filter(|&&it| is_exported[it]));
        }
        graph.set_outputs(outputs.iter().map(|it| moved[it]).collect())?;
        Ok(Subgraph {
            graph,
            device,
            inputs,
            parameters,
            outputs,
        })
    }
}
