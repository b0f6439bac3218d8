//! Running a block's steps, and cutting them into segments.

use super::block::{Action, Block, Frame, Mode, NodeStep, Span};
use crate::error::{Error, Result};
use crate::file::ValueId;
use crate::node::{Input, Node};
use crate::op::Import;
use crate::segment::{Segment, Values};
use crate::value::{GRAPH_BREAK, Number, Operand, invalid};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tensorport_runtime::{self as runtime, Device, SymInt, guard};

impl Block {
    /// The outputs. `captured` has the variables of outer graphs that the block reads.
    pub(crate) fn run(
        &self,
        inputs: Vec<Operand>,
        captured: &[(ValueId, Operand)],
        mode: Mode,
    ) -> Result<Vec<Operand>> {
        if inputs.len() != self.inputs.len() {
            let (takes, given) = (self.inputs.len(), inputs.len());
            return Err(invalid(format!("its graph takes {takes} inputs, not {given}")).into());
        }
        let inputs = self.inputs.iter().map(|input| input.0).zip(inputs);
        let given = inputs.chain(captured.iter().cloned());
        let mut frame = Frame::from_iter(given.filter(|it| self.readers.contains_key(&it.0)));
        let mut at = 0;
        while let Some(step) = self.steps.get(at) {
            match mode {
                Mode::Segmented(observe) if !step.is_eager.load(Relaxed) => {
                    let span = self.span(at, &frame);
                    let inputs = span.inputs.iter().filter_map(|id| frame.get_key_value(id));
                    let inputs = inputs.map(|(&id, value)| (id, value.clone())).collect();
                    match span.segment.prepare(inputs) {
                        Ok(call) => {
                            observe(
                                std::ptr::from_ref(step).addr(),
                                &call.compiled,
                                &call.inputs,
                            );
                            // An input that nothing else holds can be updated in place.
                            span.last_reads.iter().for_each(|id| drop(frame.remove(id)));
                            frame.extend(call.run()?);
                            at = span.steps.end;
                        }
                        Err(error) if is_break(&error) && self.next_eager(at) < span.steps.end => {
                            self.spans.lock().remove(&at);
                        }
                        Err(error) => return Err(error),
                    }
                }
                _ => {
                    step.run(&mut frame, &self.settings.device, mode)?;
                    at += 1;
                }
            }
        }
        let output = |(output, _): &(Input, _)| Ok(fetch(output, &frame)?.unwrap_or(Operand::None));
        self.outputs.iter().map(output).collect()
    }

    fn next_eager(&self, start: usize) -> usize {
        let is_traced = |step: &&NodeStep| !step.is_eager.load(Relaxed);
        start + self.steps[start..].iter().take_while(is_traced).count()
    }

    /// The steps from `start` to the next that is known to break a trace.
    fn span(&self, start: usize, frame: &Frame) -> Arc<Span> {
        let mut spans = self.spans.lock();
        let span = spans.entry(start).or_insert_with(|| {
            // Another thread may have found just now that the first breaks.
            let steps = start..self.next_eager(start + 1);
            let readers = |id: &ValueId| self.readers.get(id).map_or(&[][..], Vec::as_slice);
            let is_read = |id: &ValueId| {
                let next = readers(id).partition_point(|&reader| reader < start);
                readers(id).get(next).is_some_and(|it| steps.contains(it))
            };
            let mut inputs = Vec::from_iter(frame.keys().copied().filter(is_read));
            inputs.sort_unstable();
            let is_last = |id: &ValueId| readers(id).last().is_some_and(|it| steps.contains(it));
            let last_reads = inputs.iter().copied().filter(is_last).collect();
            let (all, range) = (self.steps.clone(), steps.clone());
            let device = self.settings.device.clone();
            let function = move |inputs| trace(&all[range.clone()], inputs, &device);
            let segment = Segment::new(&self.settings, function);
            Arc::new(Span {
                steps,
                inputs,
                last_reads,
                segment,
            })
        });
        span.clone()
    }
}

/// The values that `steps` define for later ones.
fn trace(steps: &[NodeStep], inputs: Values, device: &Device) -> Result<Values> {
    // A sequence may grow at each call, as in a loop, so whatever reads one from outside is a break.
    let is_traced = |input: &(_, Operand)| !matches!(input.1, Operand::Sequence(_));
    let mut frame = Frame::from_iter(inputs.into_iter().filter(is_traced));
    for step in steps {
        let result = match step.has_new_sizes(&frame) {
            true => Err(GRAPH_BREAK.into()),
            false => step.run(&mut frame, device, Mode::Traced),
        };
        result.inspect_err(|error| {
            step.is_eager.fetch_or(is_break(error), Relaxed);
        })?;
    }
    let defined = steps.iter().flat_map(|step| &step.definition.outputs);
    Ok((defined.flatten().filter_map(|id| frame.remove_entry(id))).collect())
}

fn is_break(error: &Error) -> bool {
    let is_trace = |cause: &_| matches!(cause, runtime::Error::Trace { .. });
    match error {
        Error::Node { cause, .. } => is_trace(cause),
        Error::Runtime(cause) => is_trace(cause),
        _ => false,
    }
}

fn fetch(input: &Input, frame: &Frame) -> runtime::Result<Option<Operand>> {
    match input {
        Input::Absent => Ok(None),
        Input::Constant(value) => Ok(value.lock().clone()),
        Input::Variable(id) => frame.get(id).cloned().map(Some).ok_or(GRAPH_BREAK),
    }
}

impl NodeStep {
    /// Whether it reads sizes, and they are not those of its first trace.
    fn has_new_sizes(&self, frame: &Frame) -> bool {
        let Some(first) = &self.traced_sizes else {
            return false;
        };
        let mut sizes = Vec::new();
        for operand in self.reads().filter_map(|id| frame.get(&id)) {
            match operand {
                Operand::Host(host) => sizes.extend(host.elements().iter().map(Number::int)),
                other => sizes.extend(other.dims().iter().flatten().map(SymInt::from)),
            }
        }
        let sizes = Vec::from_iter(sizes.into_iter().flat_map(guard::hint));
        *first.get_or_init(|| sizes.clone()) != sizes
    }

    /// Adds its outputs to `frame`, and takes away what nothing reads after it.
    pub(super) fn run(&self, frame: &mut Frame, device: &Device, mode: Mode) -> Result<()> {
        self.define(frame, device, mode)
            .map_err(|error| match error {
                Error::Runtime(cause) => Error::Node {
                    node: self.definition.label.clone(),
                    cause: cause.into(),
                },
                of_subgraph => of_subgraph,
            })
    }

    fn define(&self, frame: &mut Frame, device: &Device, mode: Mode) -> Result<()> {
        let inputs = self.definition.inputs.iter().map(|it| fetch(it, frame));
        let mut node = Node::new(&self.definition, inputs.collect::<Result<_, _>>()?, device);
        node.is_eager = matches!(mode, Mode::Segmented(_));
        let capture = |id: &ValueId| Some((*id, frame.get(id)?.clone()));
        let captured: Option<Values> = self.captures.iter().map(capture).collect();
        let captured = captured.ok_or(GRAPH_BREAK)?;
        self.last_reads.iter().for_each(|id| drop(frame.remove(id)));

        let tensors = |all: Vec<_>| all.into_iter().map(Operand::Tensor).collect();
        let outputs = match &self.action {
            Action::Custom(import) => {
                let placed = import(&node)?.into_iter().map(|it| it.to_device(device));
                tensors(placed.collect::<Result<_, _>>()?)
            }
            Action::BuiltIn(import, host_form) => {
                match (host_form.and_then(|it| it(&node)), import) {
                    (Some(host), _) => vec![Operand::Host(host)],
                    (_, Import::One(import)) => vec![Operand::Tensor(import(&node)?)],
                    (_, Import::Many(import)) => tensors(import(&node)?),
                    (_, Import::Operands(import)) => import(&mut node)?,
                    (_, &Import::Control(op)) => self.control(op, node, &captured, mode)?,
                }
            }
        };
        let mut outputs = outputs.into_iter();
        for (at, id) in self.definition.outputs.iter().enumerate() {
            match (id, outputs.next()) {
                (Some(id), Some(value)) => drop(frame.insert(*id, value)),
                (Some(_), None) => return Err(invalid(format!("it has no output {at}")).into()),
                (None, _) => {}
            }
        }
        Ok(())
    }
}
