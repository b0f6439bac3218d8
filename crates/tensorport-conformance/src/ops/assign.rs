//! Ops that copy tensors into parts of another: concatenation, and assignment to slices.

use self::AssignCall::*;
use crate::answer::Answer;
use crate::array::{Array, for_each_index, replaced};
use crate::call::{Call, Spec};
use crate::case::{ALL, Cases, SHAPE, WIDTHS};
use crate::input::{View, x};
use tensorport_runtime::{DType, Device, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum AssignCall {
    Cat(usize),
    Stack(usize),
    CopyFrom,
    SliceAssign {
        axis: usize,
        start: usize,
    },
    SliceScatter {
        axis: usize,
        start: usize,
        step: usize,
    },
}

impl Call for AssignCall {
    fn spec(&self) -> Spec {
        match self {
            Cat(_) => Spec::new("cat").primitive(),
            Stack(_) => Spec::new("stack"),
            CopyFrom => Spec::new("copy_from").primitive(),
            SliceAssign { .. } => Spec::new("slice_assign").primitive(),
            SliceScatter { .. } => Spec::new("slice_scatter"),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Cat(axis) => Tensor::cat(x, axis)?,
            Stack(axis) => Tensor::stack(x, axis)?,
            CopyFrom => x[0].clone().copy_from(&x[1])?,
            SliceAssign { axis, start } => {
                let mut ranges: Vec<_> = x[0].shape()[..axis].iter().map(|&size| 0..size).collect();
                ranges.push(start..start + x[1].shape()[axis]);
                x[0].clone().slice_assign(&ranges, &x[1])?
            }
            SliceScatter { axis, start, step } => {
                x[0].clone().slice_scatter(&x[1], axis, start.., step)?
            }
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        let result = match *self {
            Cat(axis) => cat(x, axis),
            Stack(axis) => stack(x, axis),
            CopyFrom => x[1].rearrange(&x[0].shape, |_| {}),
            SliceAssign { axis, start } => assign(&x[0], axis, start, 1, &x[1]),
            SliceScatter { axis, start, step } => assign(&x[0], axis, start, step, &x[1]),
        };
        vec![result.exact()]
    }
}

fn cat(pieces: &[Array], axis: usize) -> Array {
    let length = pieces.iter().map(|piece| piece.shape[axis]).sum();
    let shape = replaced(&pieces[0].shape, axis, length);
    let (mut joined, mut start) = (Array::build(pieces[0].dtype, &shape, |_| 0.into()), 0);
    for piece in pieces {
        joined = assign(&joined, axis, start, 1, piece);
        start += piece.shape[axis];
    }
    joined
}

fn stack(pieces: &[Array], axis: usize) -> Array {
    let mut pieces = pieces.to_vec();
    pieces
        .iter_mut()
        .for_each(|piece| piece.shape.insert(axis, 1));
    cat(&pieces, axis)
}

/// Replaces every `step`th element of `axis`, from `start` on, for as long as `source` lasts.
fn assign(x: &Array, axis: usize, start: usize, step: usize, source: &Array) -> Array {
    let mut result = x.clone();
    for_each_index(&source.shape, |index| {
        let to = replaced(index, axis, start + index[axis] * step);
        result.items[x.position(&to)] = source.at(index);
    });
    result
}

pub(super) fn add(cases: &mut Cases) {
    joins(cases);
    assignments(cases);
}

fn joins(cases: &mut Cases) {
    let pieces = [x(&[3, 5, 1]), x(SHAPE), x(&[3, 5, 0]), x(&[3, 5, 3])];
    cases.add_views(ALL, "", Cat(2), &pieces);
    cases.add(
        ALL,
        "first-axis",
        Cat(0),
        &[x(&[1, 3]), x(&[2, 3]), x(&[4, 3])],
    );
    cases.add(ALL, "middle-axis", Cat(1), &[x(&[2, 1, 8]), x(&[2, 3, 8])]);
    cases.add(ALL, "empty", Cat(1), &[x(&[0, 2]), x(&[0, 3])]);
    cases.add(WIDTHS, "many", Cat(1), &vec![x(&[2, 1]); 37]);
    cases.add(WIDTHS, "big", Cat(1), &[x(&[257, 301]), x(&[257, 64])]);

    cases.add_views(ALL, "", Stack(3), &[x(SHAPE), x(SHAPE), x(SHAPE)]);
    cases.add(ALL, "empty", Stack(1), &[x(&[2, 0]), x(&[2, 0])]);
    cases.add(
        ALL,
        "rank-0",
        Stack(0),
        &[x(&[]), x(&[]).view(View::Offset)],
    );
    for axis in 0..2 {
        cases.add(
            WIDTHS,
            &format!("axis-{axis}"),
            Stack(axis),
            &[x(&[2, 3]), x(&[2, 3])],
        );
    }
}

fn assignments(cases: &mut Cases) {
    cases.add_views(ALL, "", CopyFrom, &[x(SHAPE), x(&[5, 7])]);
    cases.add(
        ALL,
        "rank-0",
        CopyFrom,
        &[x(SHAPE), x(&[]).view(View::Offset)],
    );
    cases.add(ALL, "empty", CopyFrom, &[x(&[0, 3]), x(&[3])]);
    let deep = [
        x(&[2, 3, 1, 2, 2, 3, 2]),
        x(&[3, 1, 1, 2, 1, 2]).view(View::Offset),
    ];
    cases.add(WIDTHS, "rank-7", CopyFrom, &deep);

    let assign = |axis, start| SliceAssign { axis, start };
    cases.add_views(ALL, "", assign(2, 1), &[x(SHAPE), x(&[3, 5, 3])]);
    cases.add(ALL, "empty", assign(0, 2), &[x(SHAPE), x(&[0, 5, 7])]);
    cases.add(
        ALL,
        "cache-row",
        assign(1, 5),
        &[x(&[2, 9, 16]), x(&[2, 1, 16])],
    );
    let alternate = SliceScatter {
        axis: 2,
        start: 1,
        step: 2,
    };
    cases.add_views(ALL, "", alternate.clone(), &[x(SHAPE), x(&[3, 5, 3])]);
    cases.add(ALL, "empty", alternate, &[x(&[3, 5, 1]), x(&[3, 5, 0])]);
    // Every way in which a run can start and end inside a 32-bit word.
    for (start, length) in (0..4).flat_map(|start| [1, 2, 3, 4, 9].map(|length| (start, length))) {
        let label = format!("{length}-at-{start}");
        cases.add(WIDTHS, &label, assign(0, start), &[x(&[14]), x(&[length])]);
    }
}
