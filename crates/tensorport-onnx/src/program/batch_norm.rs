//! Folds a batch norm or a constant scale into the convolution before it, as a model is loaded.
//!
//! `compile` would do the same, but the model would keep the old weights for its next trace.

use super::block::{Action, NodeStep};
use crate::file::{self, Attribute, Graph, ValueId};
use crate::node::Input;
use crate::value::Operand;
use rustc_hash::FxHashMap;
use tensorport_runtime::{DType, Device, Result, Tensor};

/// The steps of one graph so far.
pub(super) struct Steps<'a> {
    pub all: Vec<NodeStep>,
    device: &'a Device,
    reads: FxHashMap<ValueId, usize>,
    /// The step of each convolution, by its result, if one node reads that.
    convolutions: FxHashMap<ValueId, usize>,
}

impl<'a> Steps<'a> {
    pub fn new(graph: &Graph, device: &'a Device) -> Self {
        let mut reads = FxHashMap::default();
        let returned = graph.outputs.iter().map(|output| output.id);
        for id in graph
            .nodes
            .iter()
            .flat_map(file::Node::reads)
            .chain(returned)
        {
            *reads.entry(id).or_default() += 1;
        }
        Self {
            all: Vec::new(),
            device,
            reads,
            convolutions: FxHashMap::default(),
        }
    }

    /// Adds the step that runs `node`, unless an earlier one takes over its work.
    pub fn push(&mut self, node: &file::Node, step: NodeStep) {
        let is_standard = node.domain.is_empty() && matches!(step.action, Action::BuiltIn(..));
        let result = match node.outputs[..] {
            [Some(id)] if is_standard => id,
            _ => return self.all.push(step),
        };
        if node.op_type == "Conv" && self.reads.get(&result) == Some(&1) {
            self.convolutions.insert(result, self.all.len());
        }
        if self.fold(node, &step).is_none() {
            self.all.push(step);
        }
    }

    /// Operands that do not fit are left for the node to refuse when it runs.
    fn fold(&mut self, node: &file::Node, step: &NodeStep) -> Option<()> {
        let inputs = &step.definition.inputs;
        let (side, &at) = (inputs.iter().enumerate())
            .find_map(|(side, it)| Some((side, self.convolutions.get(&it.variable()?)?)))?;
        let constant = |input: &Input| match input {
            Input::Constant(value) => value.lock().as_ref()?.tensor(self.device).ok(),
            _ => None,
        };
        let conv = &mut self.all[at].definition;
        // Scaled weights could leave f16's range.
        let weight =
            constant(conv.inputs.get(1)?).filter(|it| it.rank() > 2 && it.dtype() != DType::F16)?;
        let filters = weight.shape()[0];
        let bias = match conv.inputs.get(2) {
            None | Some(Input::Absent) => {
                Tensor::zeros([filters], weight.dtype(), self.device).ok()?
            }
            Some(bias) => constant(bias).filter(|it| it.shape() == [filters])?,
        };
        let folded = match (&*node.op_type, side, &inputs[..]) {
            ("Mul", _, [_, _]) => scaled(&weight, &bias, &constant(&inputs[1 - side])?),
            ("BatchNormalization", 0, [_, a, b, c, d])
                if node
                    .attribute("training_mode")
                    .is_none_or(|it| matches!(it, Attribute::Int(0))) =>
            {
                let epsilon = match node.attribute("epsilon") {
                    None => 1e-5,
                    Some(&Attribute::Float(epsilon)) => epsilon.into(),
                    Some(_) => return None,
                };
                normalized(
                    &weight,
                    &bias,
                    [constant(a)?, constant(b)?, constant(c)?, constant(d)?],
                    epsilon,
                )
            }
            _ => return None,
        };
        let folded = folded
            .ok()?
            .map(|it| Input::Constant(Some(Operand::Tensor(it)).into()));
        conv.inputs.splice(1.., folded);
        conv.outputs.clone_from(&step.definition.outputs);
        Some(())
    }
}

/// The weight and the bias of a convolution whose result is multiplied by `scale`.
fn scaled(weight: &Tensor, bias: &Tensor, scale: &Tensor) -> Result<[Tensor; 2]> {
    let mut per_channel = vec![1; weight.rank()];
    per_channel[1] = bias.numel();
    let scale = scale.broadcast_to(per_channel)?.transpose(0, 1)?;
    Ok([weight.mul(&scale)?, bias.mul(scale.flatten(0, -1)?)?])
}

/// The same for a batch norm. A filter is scaled as a channel with no mean and no shift is.
fn normalized(
    weight: &Tensor,
    bias: &Tensor,
    [scale, shift, mean, variance]: [Tensor; 4],
    epsilon: f64,
) -> Result<[Tensor; 2]> {
    let normalize = |x: &Tensor, mean: &Tensor, shift| {
        let normal = x
            .unsqueeze(0)?
            .batch_norm(mean, &variance, Some(&scale), shift, epsilon)?;
        normal.squeeze(0)
    };
    Ok([
        normalize(weight, &mean.zeros_like()?, None)?,
        normalize(bias, &mean, Some(&shift))?,
    ])
}
