//! From a graph's nodes to OpenVINO's layers. A node is claimed if it can be translated.
//!
//! A value's port may have a smaller shape than the value, from which it broadcasts. So a broadcast
//! is stored only where a layer needs that.
//!
//! OpenVINO computes i64 and u32 as i32. Here they are held as the nearest f32 instead, and only those
//! uses are claimed which that cannot change: indices, casts, and comparisons with small numbers.

mod attention;
mod indices;
mod layers;
mod map;
mod movement;
mod reduce;

use crate::NAME;
use crate::api::Type;
use crate::ir::{Builder, Constant, Ir, Port};
use tensorport_core::graph::{Graph, Node, Operation};
use tensorport_core::{Bindings, Claim, DType, Error, Op, Result, Scalar, TensorFact};

const MOST_AXES: usize = 6;

/// A result, or the reason for declining.
type Claimed<T = Port> = Result<T, String>;

fn require(condition: bool, reason: &str) -> Claimed<()> {
    condition.then_some(()).ok_or_else(|| reason.into())
}

pub(crate) struct Translation {
    /// After the subgraph's outputs, it has each gather's indices as f32.
    pub(crate) ir: Ir,
    /// The size of the axis that each of those points into.
    pub(crate) index_limits: Vec<usize>,
    /// An index of this size or more may have been rounded.
    pub(crate) exact: usize,
}

/// A node's operand.
struct Value {
    port: Port,
    dtype: DType,
    shape: Vec<usize>,
}

#[derive(Default)]
struct Translator {
    ir: Builder,
    values: Vec<Value>,
    parameters: usize,
    indices: Vec<(Port, usize)>,
}

/// The device's floats hold every whole number up to `exact`.
pub(crate) fn claim(graph: &Graph, exact: usize) -> Result<Vec<Claim>> {
    let mut translator = Translator::new(exact);
    let may_round = indices::may_round(graph, exact);
    let claim = |node: &Node| translator.add(graph, node, may_round[node.outputs[0]]);
    graph.nodes().iter().map(claim).collect()
}

pub(crate) fn subgraph(graph: &Graph, exact: usize) -> Result<Translation> {
    let mut translator = Translator::new(exact);
    for node in graph.nodes() {
        // It was claimed in the whole graph, where all of its readers could be seen.
        if let Claim::Declined(reason) = translator.add(graph, node, true)? {
            return Err(Error::backend(
                NAME,
                format!("{}: {reason}", node.operation),
            ));
        }
    }
    let Translator {
        mut ir,
        values,
        indices,
        ..
    } = translator;
    for &output in graph.outputs() {
        let output = ir.whole(&values[output]);
        ir.output(&output);
    }
    indices.iter().for_each(|(port, _)| ir.output(port));
    Ok(Translation {
        ir: ir.finish(),
        exact,
        index_limits: indices.iter().map(|it| it.1).collect(),
    })
}

pub(crate) fn is_rounded(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::U32)
}

fn element(dtype: DType) -> Claimed<Type> {
    match dtype {
        DType::Bool => Ok(Type::Boolean),
        DType::I32 => Ok(Type::I32),
        DType::F32 | DType::I64 | DType::U32 => Ok(Type::F32),
        _ => Err("it computes only in f32, i32 and bool".into()),
    }
}

impl Translator {
    fn new(exact: usize) -> Self {
        let mut translator = Self::default();
        translator.ir.exact = exact;
        translator
    }

    /// Defines the node's results. If it is declined they are inputs, as they would be in a subgraph.
    fn add(&mut self, graph: &Graph, node: &Node, may_round: bool) -> Result<Claim> {
        let facts = node.outputs.iter().map(|&it| &graph.values()[it]);
        let result = |it: &TensorFact| Ok((it.dtype(), it.shape(Bindings::NONE)?));
        let results: Vec<_> = facts.map(result).collect::<Result<_>>()?;
        let translated = self.translate(node, results[0].0, &results[0].1, may_round);
        for (dtype, shape) in results {
            let input = |_| self.ir.input(element(dtype).unwrap_or(Type::U8), &shape);
            let port = translated.clone().unwrap_or_else(input);
            self.values.push(Value { port, dtype, shape });
        }
        Ok(translated.map_or_else(Claim::Declined, |_| Claim::Claimed))
    }

    fn translate(
        &mut self,
        node: &Node,
        dtype: DType,
        shape: &[usize],
        may_round: bool,
    ) -> Claimed {
        let (ir, x) = (
            &mut self.ir,
            Vec::from_iter(node.inputs.iter().map(|&it| &self.values[it])),
        );
        let operands = x.iter().map(|it| (it.dtype, &it.shape[..]));
        for (dtype, shape) in operands.chain([(dtype, shape)]) {
            element(dtype)?;
            require(shape.len() <= MOST_AXES, "an operand has more than 6 axes")?;
            let fits = (1..=i32::MAX as usize).contains(&shape.iter().product());
            require(fits, "an operand is empty, or has 2³¹ elements")?;
        }
        match &node.operation {
            Operation::Input(_) => Ok(ir.input(element(dtype)?, shape)),
            Operation::Parameter(_) => {
                self.parameters += 1;
                let constant = Constant::Parameter(self.parameters - 1);
                Ok(ir.constant(constant, element(dtype)?, shape))
            }
            Operation::View(view) => ir.view(x[0], view, shape),
            _ if is_rounded(dtype) && !(may_round && dtype == DType::I64) => {
                Err(format!("it cannot give {dtype}"))
            }
            Operation::Contiguous | Operation::Compute(Op::Copy, _) => Ok(x[0].port.clone()),
            &Operation::Concat(axis) => {
                let pieces = Vec::from_iter(x.iter().map(|it| ir.whole(it)));
                Ok(ir.concat(&pieces, axis))
            }
            Operation::Assign(part) => {
                let (target, source) = (ir.whole(x[0]), ir.whole(x[1]));
                ir.assign(&target, part, source)
            }
            &Operation::Compute(Op::Gather { axis }, _) => {
                let (result, indices) = ir.gather(x[0], x[1], axis)?;
                self.indices.push((indices, x[0].shape[axis]));
                Ok(result)
            }
            Operation::Compute(Op::Map(program), scalars) => ir.map(program, &x, scalars),
            Operation::Compute(op, scalars) => {
                let is_logical =
                    dtype == DType::Bool && matches!(op, Op::Reduce { .. } | Op::MapReduce { .. });
                require(
                    dtype == DType::F32 || is_logical,
                    "it has this op only in f32",
                )?;
                ir.compute(op, &x, scalars, shape)
            }
            _ => Err("it has no such op".into()),
        }
    }
}

impl Builder {
    /// An op that gives f32, or a reduction of bools. Any other composite comes again as its decomposition.
    fn compute(&mut self, op: &Op, x: &[&Value], scalars: &[Scalar], shape: &[usize]) -> Claimed {
        match *op {
            Op::Reduce { op, .. } => self.reduce(op, &x[0].port, &x[0].shape, shape),
            Op::MapReduce {
                ref program, op, ..
            } => {
                let mapped = self.map(program, x, scalars)?;
                self.reduce(op, &mapped, &x[0].shape, shape)
            }
            Op::MatMul => Ok(self.batched_matmul(x[0], x[1], shape)),
            Op::Linear {
                activation: None,
                residual: false,
                ..
            } => Ok(self.linear(x, shape)),
            Op::Softmax { log: false } => Ok(self.softmax(x[0])),
            Op::Norm {
                centered: true,
                weight,
                ..
            } => Ok(self.layer_norm(x, weight, scalars[0].get())),
            Op::Attention {
                mask,
                causal,
                lengths,
            } => {
                let lengths = x.last().copied().filter(|_| lengths);
                self.attention(x, mask.then(|| x[3]), causal, lengths, scalars[0].get())
            }
            Op::Conv {
                ref windows,
                groups,
                residual: false,
                activation: None,
                ..
            } => Ok(self.conv(x, windows, groups, false, shape)),
            Op::ConvTranspose {
                ref windows,
                groups,
                ..
            } => Ok(self.conv(x, windows, groups, true, shape)),
            Op::Pool { op, ref windows } => self.pool(op, x[0], windows, shape),
            _ => Err("it has no such op".into()),
        }
    }
}
