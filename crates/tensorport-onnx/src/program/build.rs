//! From a file's graph to a block: dropping dead nodes, loading weights and folding constants.

use super::batch_norm::Steps;
use super::block::{Action, Block, CustomOps, Frame, Mode, NodeStep};
use crate::error::{Error, Result};
use crate::file::{self, Attribute, ElementType, Graph, Initializer, Port, ValueId};
use crate::node::{Definition, Input, load};
use crate::op::{Control, Import, Op};
use crate::ops;
use crate::segment::Settings;
use crate::value::{Operand, invalid};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::{Arc, OnceLock};
use tensorport_runtime::untraced;

/// Folding may make this many elements, and [`FOLDS_PER_WEIGHT`] more for each that the file holds.
const MOST_FOLDED: usize = 1 << 28;
const FOLDS_PER_WEIGHT: usize = 8;

/// Initialisers that have been loaded.
pub(crate) type Initializers = FxHashMap<ValueId, Operand>;

/// The block takes the graph's inputs, and then `overridden`. With `kept`, it shares the
/// initialisers of other blocks, and without, each lives only as long as a step needs it.
pub(crate) fn build(
    graph: &Graph,
    overridden: &[&Port],
    custom: &CustomOps,
    settings: &Arc<Settings>,
    kept: Option<&mut Initializers>,
) -> Result<Block> {
    let mut builder = Builder {
        custom,
        settings,
        kept,
        initializers: FxHashMap::default(),
        constants: FxHashMap::default(),
        reads_left: FxHashMap::default(),
        types: FxHashMap::default(),
        room: MOST_FOLDED,
    };
    for graph in graph.with_subgraphs() {
        for (id, initializer) in &graph.initializers {
            builder.initializers.insert(*id, initializer);
            builder.types.insert(*id, initializer.element());
            let folds = initializer.numel().saturating_mul(FOLDS_PER_WEIGHT);
            builder.room = builder.room.saturating_add(folds);
        }
        let types = graph
            .inputs
            .iter()
            .filter_map(|it| Some((it.id, it.ty.element()?)));
        builder
            .types
            .extend(types.filter(|it| it.1.unpacked().is_some()));
        let inputs = graph
            .nodes
            .iter()
            .flat_map(|node| node.inputs.iter().flatten());
        for &id in inputs.chain(graph.outputs.iter().map(|output| &output.id)) {
            *builder.reads_left.entry(id).or_default() += 1;
        }
    }
    for port in overridden {
        builder.initializers.remove(&port.id);
    }
    untraced(|| builder.block(graph, overridden))
}

struct Builder<'a> {
    custom: &'a CustomOps,
    settings: &'a Arc<Settings>,
    kept: Option<&'a mut Initializers>,
    /// Each is loaded when it is first read.
    initializers: FxHashMap<ValueId, &'a Initializer>,
    /// Each is dropped at its last read, so that a weight does not outlive what it is folded into.
    constants: FxHashMap<ValueId, Operand>,
    reads_left: FxHashMap<ValueId, usize>,
    types: FxHashMap<ValueId, ElementType>,
    /// How many more elements folding may make.
    room: usize,
}

impl Builder<'_> {
    fn block(&mut self, graph: &Graph, overridden: &[&Port]) -> Result<Block> {
        let (nodes, live) = live_nodes(graph);
        let mut steps = Steps::new(graph, &self.settings.device);
        for node in nodes {
            let step = self.step(node, &live).map_err(|error| match error {
                Error::Runtime(cause) => Error::Node {
                    node: node.to_string(),
                    cause: cause.into(),
                },
                of_subgraph => of_subgraph,
            })?;
            step.into_iter().for_each(|step| steps.push(node, step));
        }
        let mut steps = steps.all;
        let outputs = graph
            .outputs
            .iter()
            .map(|it| Ok((self.input(Some(it.id))?, it.ty.clone())));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;

        let mut readers = FxHashMap::<_, Vec<_>>::default();
        let reads = steps
            .iter()
            .enumerate()
            .flat_map(|(at, it)| it.reads().map(move |id| (id, at)));
        let returned = outputs
            .iter()
            .filter_map(|it| Some((it.0.variable()?, steps.len())));
        reads
            .chain(returned)
            .for_each(|(id, at)| readers.entry(id).or_default().push(at));
        for (&id, readers) in &readers {
            if let Some(step) = readers.last().and_then(|&last| steps.get_mut(last)) {
                step.last_reads.push(id);
            }
        }
        let inputs = graph.inputs.iter().chain(overridden.iter().copied());
        Ok(Block {
            inputs: inputs.map(|input| (input.id, input.ty.clone())).collect(),
            outputs,
            steps: steps.into(),
            readers,
            spans: Default::default(),
            settings: self.settings.clone(),
        })
    }

    /// `None` if the node's outputs have become constants.
    fn step(&mut self, node: &file::Node, live: &FxHashSet<ValueId>) -> Result<Option<NodeStep>> {
        let (action, op) = self.action(node)?;
        let inputs = node
            .inputs
            .iter()
            .map(|&id| self.input(id))
            .collect::<Result<_>>()?;
        let types = node
            .inputs
            .iter()
            .map(|&id| self.types.get(&id?).copied())
            .collect();
        if let (Some(&Some(id)), Some(element)) = (node.outputs.first(), self.sub_byte_type(node)) {
            self.types.insert(id, element);
        }
        let outputs = node
            .outputs
            .iter()
            .map(|id| id.filter(|id| live.contains(id)))
            .collect();
        let device = &self.settings.device;
        let definition = Definition::new(node, inputs, types, outputs, device)?;
        let (mut subgraphs, mut captures) = (Vec::new(), Vec::new());
        for (name, attribute) in &node.attributes {
            if let Attribute::Graph(graph) = attribute {
                let block = self.block(graph, &[])?;
                captures.extend(
                    graph
                        .captures
                        .iter()
                        .filter(|id| block.readers.contains_key(id)),
                );
                subgraphs.push((name.clone(), block));
            }
        }
        let is_loop =
            matches!(action, Action::BuiltIn(Import::Control(op), _) if op != Control::If);
        let step = NodeStep {
            definition,
            action,
            subgraphs,
            captures,
            last_reads: Vec::new(),
            is_eager: is_loop.into(),
            traced_sizes: op.is_some_and(|it| it.reads_sizes).then(OnceLock::new),
        };
        // A node that fails is left to do so when it runs, which in a branch may be never.
        let mut results = Frame::default();
        if op.is_some_and(|it| it.folds)
            && (self.room > 0 || node.inputs.is_empty())
            && step.reads().next().is_none()
            && step.run(&mut results, device, Mode::Traced).is_ok()
        {
            let made = results.values().filter_map(|it| match it {
                Operand::Tensor(tensor) if !node.inputs.is_empty() => Some(tensor.numel()),
                _ => None,
            });
            self.room = made.fold(self.room, usize::saturating_sub);
            self.constants.extend(results);
            return Ok(None);
        }
        Ok(Some(step))
    }

    /// The type of the node's first output, if that has under 8 bits, which its tensor cannot tell.
    fn sub_byte_type(&self, node: &file::Node) -> Option<ElementType> {
        let of_input = |at: usize| self.types.get(node.inputs.get(at)?.as_ref()?).copied();
        let named = |name| match node.attribute(name)? {
            &Attribute::Int(code @ 1..) => Some(ElementType(code.try_into().ok()?)),
            Attribute::Tensor(value) => Some(value.element()),
            _ => None,
        };
        let element = match &*node.op_type {
            "Constant" | "ConstantOfShape" => named("value"),
            "Cast" => named("to"),
            "CastLike" => of_input(1),
            "QuantizeLinear" => named("output_dtype").or_else(|| of_input(2)),
            "Concat" | "Expand" | "Flatten" | "Gather" | "Identity" | "Pad" | "Reshape"
            | "Slice" | "Squeeze" | "Transpose" | "Unsqueeze" => of_input(0),
            _ => None,
        };
        element.filter(|it| it.unpacked().is_some() && it.bits() < Some(8))
    }

    /// What the node does, and its line in the table unless it is the user's.
    fn action(&self, node: &file::Node) -> Result<(Action, Option<&'static Op>)> {
        if let Some(custom) = self
            .custom
            .get(&(node.domain.clone(), node.op_type.clone()))
        {
            return Ok((Action::Custom(custom.clone()), None));
        }
        let op = ops::find(&node.domain, &node.op_type, node.opset);
        let op = op.ok_or_else(|| invalid("its op is not supported"))?;
        let host_form = ops::host::form(op.name).filter(|_| node.domain.is_empty());
        Ok((Action::BuiltIn(op.import, host_form), Some(op)))
    }

    fn input(&mut self, id: Option<ValueId>) -> Result<Input> {
        let Some(id) = id else {
            return Ok(Input::Absent);
        };
        if let Some(initializer) = self.initializers.remove(&id) {
            let known = self.kept.as_ref().and_then(|kept| kept.get(&id)).cloned();
            let value = known.map_or_else(|| load(initializer, &self.settings.device), Ok)?;
            if let Some(kept) = &mut self.kept {
                kept.insert(id, value.clone());
            }
            self.constants.insert(id, value);
        }
        let reads_left = self.reads_left.entry(id).or_insert(1);
        *reads_left -= 1;
        let constant = match reads_left {
            0 => self.constants.remove(&id),
            _ => self.constants.get(&id).cloned(),
        };
        Ok(constant.map_or(Input::Variable(id), |it| Input::Constant(Some(it).into())))
    }
}

/// The nodes that the outputs depend on, in order, and the values that those and the outputs read.
fn live_nodes(graph: &Graph) -> (Vec<&file::Node>, FxHashSet<ValueId>) {
    let mut live = FxHashSet::from_iter(graph.outputs.iter().map(|output| output.id));
    let mut nodes = Vec::new();
    for node in graph.nodes.iter().rev() {
        if node.outputs.iter().flatten().any(|id| live.contains(id)) {
            live.extend(node.reads());
            nodes.push(node);
        }
    }
    nodes.reverse();
    (nodes, live)
}
