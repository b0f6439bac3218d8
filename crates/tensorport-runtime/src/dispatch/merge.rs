//! Merging a request's axes, so that a kernel sees the lowest rank that its layouts allow.

use tensorport_core::{Layout, Op, Request, merge_axes};

/// The same work on the same positions, in the shapes that [`Op`] documents.
pub(crate) fn merged(request: &Request) -> Request {
    let mut request = request.clone();
    let Request { op, inputs, outputs, .. } = &mut request;
    let input_count = inputs.len();
    let mut all: Vec<&mut Layout> =
        inputs.iter_mut().chain(outputs).map(|it| &mut it.layout).collect();
    let rank = all[0].rank();
    match op {
        Op::Map(_) | Op::Copy => {
            merge_axes(&mut all, 0..rank);
        }
        Op::Reduce { axes, .. } | Op::MapReduce { axes, .. } | Op::Variance { axes, .. } => {
            let rows = rank - *axes;
            *axes = merge_axes(&mut all[..input_count], rows..rank);
            merge_axes(&mut all, 0..rows);
        }
        Op::MatMul => {
            merge_axes(&mut all, 0..rank - 2);
        }
        Op::Gather { axis } | Op::Scatter { axis, .. } => {
            merge_axes(&mut all, *axis + 1..rank);
            *axis = merge_axes(&mut all, 0..*axis);
        }
        Op::Norm { .. } => {
            all.drain(1..input_count);
            merge_axes(&mut all, 0..rank - 1);
        }
        Op::Softmax { .. }
        | Op::Rope { .. }
        | Op::ArgReduce { .. }
        | Op::Scan(_)
        | Op::Sort { .. }
        | Op::TopK { .. } => {
            merge_axes(&mut all, 0..rank - 1);
        }
        _ => {}
    }
    request
}
