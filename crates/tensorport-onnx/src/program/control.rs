//! The ops that run subgraphs. Loops are not traced, nor is an `If` whose condition is on the device.

use super::block::{Block, Mode, NodeStep};
use crate::error::Result;
use crate::file::{Size, Type, ValueId};
use crate::node::Node;
use crate::op::Control;
use crate::ops::attention::flex_attention;
use crate::ops::view::resolve_axis;
use crate::value::{GRAPH_BREAK, Host, Number, Operand, invalid};
use tensorport_runtime::{self as runtime, DType, Device, Tensor};

/// A subgraph, with what it needs to run.
struct Body<'a> {
    block: &'a Block,
    captured: &'a [(ValueId, Operand)],
    mode: Mode<'a>,
}

impl NodeStep {
    pub(super) fn control(
        &self,
        op: Control,
        mut node: Node,
        captured: &[(ValueId, Operand)],
        mode: Mode,
    ) -> Result<Vec<Operand>> {
        let body = |name: &str| -> Result<Body> {
            let found = self.subgraphs.iter().find(|it| it.0 == name);
            let (_, block) = found.ok_or_else(|| invalid(format!("graph `{name}` is missing")))?;
            Ok(Body {
                block,
                captured,
                mode,
            })
        };
        match (op, mode) {
            (Control::If, _) if node.float(0)? != 0.0 => body("then_branch")?.run(Vec::new()),
            (Control::If, _) => body("else_branch")?.run(Vec::new()),
            (Control::FlexAttention, _) => {
                let modify = |name: &str, x: Tensor| match body(name) {
                    Ok(body) => Ok(body.apply(x)?),
                    Err(_) => Ok(x),
                };
                Ok(vec![Operand::Tensor(flex_attention(&node, &modify)?)])
            }
            (_, Mode::Traced) => Err(GRAPH_BREAK.into()),
            (Control::Loop, _) => repeat(&mut node, &body("body")?),
            (Control::Scan, _) if node.opset() < 9 => scan_batches(&node, &body("body")?),
            (Control::Scan, _) => scan(&node, &body("body")?),
            (Control::SequenceMap, _) => map_sequence(&node, &body("body")?),
        }
    }
}

impl Body<'_> {
    fn device(&self) -> &Device {
        &self.block.settings.device
    }

    fn run(&self, inputs: Vec<Operand>) -> Result<Vec<Operand>> {
        self.block.run(inputs, self.captured, self.mode)
    }

    /// Runs it as a function of one tensor.
    fn apply(&self, x: Tensor) -> Result<Tensor> {
        match &self.run(vec![Operand::Tensor(x)])?[..] {
            [y] => Ok(y.tensor(self.device())?),
            _ => Err(invalid("its graph must have one output").into()),
        }
    }

    /// Runs it, and moves its last outputs to the ends of `lists`. It gives the others.
    fn iterate(&self, inputs: Vec<Operand>, lists: &mut [Vec<Tensor>]) -> Result<Vec<Operand>> {
        let mut outputs = self.run(inputs)?;
        for (output, list) in outputs.drain(outputs.len() - lists.len()..).zip(lists) {
            list.push(output.tensor(self.device())?);
        }
        Ok(outputs)
    }

    /// An empty list for each output but the first `carried`.
    fn lists(&self, carried: usize) -> Result<Vec<Vec<Tensor>>> {
        let count = self.block.outputs.len().checked_sub(carried);
        let few = || invalid(format!("its graph must have at least {carried} outputs"));
        Ok(vec![Vec::new(); count.ok_or_else(few)?])
    }

    /// What an output was in each iteration, along a new axis.
    fn stack(&self, output: usize, list: &[Tensor], axis: i64) -> Result<Tensor> {
        if !list.is_empty() {
            return Ok(Tensor::stack(list, axis)?);
        }
        // With no iteration, only the declared type is left to go by.
        let declared = &self.block.outputs[output].1;
        let dtype = declared.element().and_then(|it| it.dtype());
        let size = |size: &Size| {
            if let Size::Fixed(size) = size {
                *size
            } else {
                0
            }
        };
        let mut shape = Vec::from_iter(declared_dims(declared).iter().map(size));
        shape.insert(resolve_axis(axis, shape.len() + 1)?, 0);
        Ok(Tensor::zeros(
            shape,
            dtype.unwrap_or(DType::F32),
            self.device(),
        )?)
    }

    /// The shape of an input that has one element. Files declare those as scalars or as lists.
    fn scalar_shape(&self, input: usize) -> &'static [usize] {
        match self.block.inputs.get(input) {
            Some((_, declared)) if declared_dims(declared).len() == 1 => &[1],
            _ => &[],
        }
    }
}

fn declared_dims(declared: &Type) -> &[Size] {
    match declared {
        Type::Tensor {
            dims: Some(dims), ..
        } => dims,
        _ => &[],
    }
}

/// `Loop`. What changes between iterations is on the device, so that one plan serves them all.
fn repeat(node: &mut Node, body: &Body) -> Result<Vec<Operand>> {
    let (device, count) = (node.device(), node.input_count().saturating_sub(2));
    let trips = if node.has_input(0) {
        node.int(0)?
    } else {
        i64::MAX
    };
    let mut goes_on = !node.has_input(1) || node.float(1)? != 0.0;
    let carried = (2..2 + count).map(|input| node.take(input));
    let mut carried = carried.collect::<Result<Vec<_>, _>>()?;
    let mut lists = body.lists(1 + count)?;
    let condition = Host::new(
        DType::Bool,
        body.scalar_shape(1),
        vec![Number::Known(true.into())],
    );
    let mut trip = 0;
    while goes_on && trip < trips {
        let number = Tensor::from_slice(&[trip], body.scalar_shape(0), device)?;
        let mut inputs = vec![Operand::Tensor(number), Operand::Host(condition.clone())];
        for value in carried {
            inputs.push(match value {
                Operand::Host(host) => Operand::Tensor(host.tensor(device)?),
                other => other,
            });
        }
        carried = body.iterate(inputs, &mut lists)?;
        goes_on = match &carried.remove(0).read()?[..] {
            [condition] => condition.scalar()?.get(),
            _ => return Err(invalid("its graph's condition must have one element").into()),
        };
        trip += 1;
    }
    for (at, list) in lists.iter().enumerate() {
        carried.push(Operand::Tensor(body.stack(1 + count + at, list, 0)?));
    }
    Ok(carried)
}

fn scan(node: &Node, body: &Body) -> Result<Vec<Operand>> {
    let (states, mut scanned) = scan_inputs(node, 0)?;
    let setting = |name: &str, at: usize| -> Result<i64> {
        let all: Vec<i64> = node.attribute_or(name, Vec::new())?;
        Ok(all.get(at).copied().unwrap_or(0))
    };
    for (at, input) in scanned.iter_mut().enumerate() {
        *input = input.movedim(setting("scan_input_axes", at)?, 0)?;
        if setting("scan_input_directions", at)? != 0 {
            *input = input.flip(0)?;
        }
    }
    let (mut outputs, lists) = fold(body, states, &scanned)?;
    for (at, mut list) in lists.into_iter().enumerate() {
        if setting("scan_output_directions", at)? != 0 {
            list.reverse();
        }
        outputs.push(body.stack(outputs.len(), &list, setting("scan_output_axes", at)?)?);
    }
    Ok(outputs.into_iter().map(Operand::Tensor).collect())
}

/// Opset 8's `Scan`, in which each entry of a batch has a length of its own.
fn scan_batches(node: &Node, body: &Body) -> Result<Vec<Operand>> {
    let (states, scanned) = scan_inputs(node, 1)?;
    let (batch, longest) = (scanned[0].size(0)?, scanned[0].size(1)?);
    let lengths = node.optional_ints(0)?;
    let directions: Vec<i64> = node.attribute_or("directions", Vec::new())?;
    let mut entries = body.lists(0)?;
    for entry in 0..batch {
        let length = match &lengths {
            None => Some(longest),
            Some(all) => all.get(entry).and_then(|&it| it.try_into().ok()),
        };
        let length = length.ok_or_else(|| invalid(format!("entry {entry} has no length")))?;
        let part = |(at, input): (usize, &Tensor)| {
            let part = input.select(0, entry)?.narrow(0, 0, length)?;
            if directions.get(at) > Some(&0) {
                part.flip(0)
            } else {
                Ok(part)
            }
        };
        let parts: Vec<_> = scanned
            .iter()
            .enumerate()
            .map(part)
            .collect::<Result<_, _>>()?;
        let states = states.iter().map(|state| state.select(0, entry));
        let (mut outputs, lists) = fold(body, states.collect::<Result<_, _>>()?, &parts)?;
        for list in lists {
            let stacked = body.stack(outputs.len(), &list, 0)?;
            let mut padding = vec![(0, 0); stacked.rank()];
            padding[0].1 = longest - length;
            outputs.push(stacked.pad(&padding, 0)?);
        }
        entries
            .iter_mut()
            .zip(outputs)
            .for_each(|(all, output)| all.push(output));
    }
    (entries
        .iter()
        .map(|all| Ok(Operand::Tensor(Tensor::stack(all, 0)?))))
    .collect()
}

/// The states, and the inputs to scan, of which there is at least one.
fn scan_inputs(node: &Node, first: usize) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let inputs = (first..node.input_count()).map(|input| node.tensor(input));
    let mut states = inputs.collect::<Result<Vec<_>, _>>()?;
    let count: usize = node.attribute("num_scan_inputs")?;
    if !(1..=states.len()).contains(&count) {
        return Err(invalid(format!("it cannot scan {count} of {} inputs", states.len())).into());
    }
    let scanned = states.split_off(states.len() - count);
    Ok((states, scanned))
}

/// Runs `body` along the first axis of `scanned`. It gives the last states, and the other outputs.
fn fold(
    body: &Body,
    mut states: Vec<Tensor>,
    scanned: &[Tensor],
) -> Result<(Vec<Tensor>, Vec<Vec<Tensor>>)> {
    let lengths: Vec<_> = scanned
        .iter()
        .map(|it| it.size(0))
        .collect::<Result<_, _>>()?;
    let mut lists = body.lists(states.len())?;
    for at in 0..common_length(&lengths)? {
        let slices = scanned.iter().map(|input| input.select(0, at));
        let inputs = states.into_iter().map(Ok).chain(slices);
        let inputs = inputs
            .map(|it| it.map(Operand::Tensor))
            .collect::<Result<_, _>>()?;
        let outputs = body.iterate(inputs, &mut lists)?;
        states = (outputs.iter().map(|it| it.tensor(body.device()))).collect::<Result<_, _>>()?;
    }
    Ok((states, lists))
}

fn common_length(lengths: &[usize]) -> runtime::Result<usize> {
    let first = lengths
        .first()
        .filter(|&first| lengths.iter().all(|it| it == first));
    (first.copied())
        .ok_or_else(|| invalid(format!("its inputs must have one length, not {lengths:?}")))
}

/// `SequenceMap`. An input that is no sequence is the same in every iteration.
fn map_sequence(node: &Node, body: &Body) -> Result<Vec<Operand>> {
    let inputs = (0..node.input_count()).map(|input| node.operand(input));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let lengths = Vec::from_iter(inputs.iter().filter_map(|input| match input {
        Operand::Sequence(tensors) => Some(tensors.len()),
        _ => None,
    }));
    let mut lists = body.lists(0)?;
    for at in 0..common_length(&lengths)? {
        let element = |&input: &&Operand| match input {
            Operand::Sequence(tensors) => Operand::Tensor(tensors[at].clone()),
            other => other.clone(),
        };
        body.iterate(inputs.iter().map(element).collect(), &mut lists)?;
    }
    Ok((lists.into_iter().map(|list| Operand::Sequence(list.into()))).collect())
}
