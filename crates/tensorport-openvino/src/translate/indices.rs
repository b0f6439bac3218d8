//! Finding the i64 results that serve only as indices, such as ONNX's negative ones made positive.
//!
//! Those may be computed in f32: every number on the way to a valid index is then exact, and an
//! index that was rounded is still out of range.

use tensorport_core::graph::{Graph, Operation};
use tensorport_core::op::{BinaryOp, Program, Step};
use tensorport_core::{DType, Op, Scalar};

/// For each value, whether it may be rounded without changing any result of `graph`, by floats that
/// hold every whole number up to `exact`.
pub(super) fn may_round(graph: &Graph, exact: usize) -> Vec<bool> {
    // The largest magnitude at which each value must be exact.
    let mut reach = vec![0; graph.values().len()];
    graph
        .outputs()
        .iter()
        .for_each(|&it| reach[it] = usize::MAX);
    for node in graph.nodes().iter().rev() {
        let result = node.outputs[0];
        let own = match &node.operation {
            Operation::View(_) | Operation::Contiguous => Some(0),
            Operation::Compute(Op::Map(program), scalars) => offset(program, scalars),
            _ => None,
        };
        reach[result] = own.map_or(usize::MAX, |it| it.saturating_add(reach[result]));
        for (at, &input) in node.inputs.iter().enumerate() {
            let needed = match node.operation {
                Operation::Compute(Op::Gather { axis }, _) if at == 1 => {
                    graph.values()[node.inputs[0]].dims()[axis].fixed()
                }
                _ => Some(reach[result]),
            };
            reach[input] = needed.unwrap_or(usize::MAX).max(reach[input]);
        }
    }
    reach.into_iter().map(|it| it < exact).collect()
}

/// The most that a program moves an i64, if all that it does is to add numbers and to select.
fn offset(program: &Program, scalars: &[Scalar]) -> Option<usize> {
    let size =
        |at| usize::try_from(literal(program, scalars, at)?.get::<i64>().unsigned_abs()).ok();
    let moves = |total: usize, &(step, _): &(Step, DType)| match step {
        Step::Binary(BinaryOp::Add, _, number) => total.checked_add(size(number)?),
        Step::Input(_) | Step::Scalar(_) | Step::Constant(_) | Step::Select(..) => Some(total),
        _ => None,
    };
    let total = program.steps().iter().try_fold(0, moves);
    total.filter(|_| program.dtype() == DType::I64)
}

/// The value of a step that is a plain number.
pub(super) fn literal(program: &Program, scalars: &[Scalar], at: usize) -> Option<Scalar> {
    match program.steps()[at].0 {
        Step::Scalar(slot) => Some(scalars[slot]),
        Step::Constant(value) => Some(value),
        _ => None,
    }
}
