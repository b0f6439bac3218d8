//! The ops that become a gather or a scatter.

use self::IndexingCall::*;
use crate::accumulator::{Accumulator, Reducer};
use crate::answer::Answer;
use crate::array::{Array, for_each_index, replaced};
use crate::call::{Call, Spec};
use crate::case::{ALL, Cases, MODEL_FLOATS, NUMBERS, Refusal, SHAPE, WIDTHS, label};
use crate::input::{View, indices, list, x};
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, ReduceOp, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum IndexingCall {
    IndexSelect(usize),
    Gather(usize),
    Scatter(usize, Option<Reducer>),
    IndexCopy(usize),
    IndexAdd(usize),
}

impl Call for IndexingCall {
    fn spec(&self) -> Spec {
        match self {
            IndexSelect(_) => Spec::new("index_select").primitive(),
            Gather(_) => Spec::new("gather").primitive(),
            Scatter(_, None) => Spec::new("scatter").primitive(),
            Scatter(_, Some(Reducer::Sum)) => Spec::new("scatter_add").primitive().within(32, 1),
            Scatter(_, Some(Reducer::Prod)) => Spec::new("scatter_prod").primitive().within(4, 1),
            Scatter(_, Some(Reducer::Max)) => Spec::new("scatter_max").primitive(),
            Scatter(_, Some(Reducer::Min)) => Spec::new("scatter_min").primitive(),
            IndexCopy(_) => Spec::new("index_copy"),
            IndexAdd(_) => Spec::new("index_add").within(32, 1),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            IndexSelect(axis) => x[0].index_select(axis, &x[1])?,
            Gather(axis) => x[0].gather(axis, &x[1])?,
            Scatter(axis, None) => x[0].clone().scatter(axis, &x[1], &x[2])?,
            Scatter(axis, Some(reducer)) => {
                let ops = [
                    ReduceOp::Sum,
                    ReduceOp::Product,
                    ReduceOp::Max,
                    ReduceOp::Min,
                ];
                x[0].clone()
                    .scatter_reduce(axis, &x[1], &x[2], ops[reducer as usize])?
            }
            IndexCopy(axis) => x[0].clone().index_copy(axis, &x[1], &x[2])?,
            IndexAdd(axis) => x[0].clone().index_add(axis, &x[1], &x[2])?,
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        let along = |axis| broadcast_indices(&x[1], axis, &x[0]);
        vec![match *self {
            IndexSelect(axis) => gather(&x[0], axis, &along(axis)).exact(),
            Gather(axis) => gather(&x[0], axis, &x[1]).exact(),
            Scatter(axis, combine) => scatter(&x[0], axis, &x[1], &x[2], combine),
            IndexCopy(axis) => scatter(&x[0], axis, &along(axis), &x[2], None),
            IndexAdd(axis) => scatter(&x[0], axis, &along(axis), &x[2], Some(Reducer::Sum)),
        }]
    }
}

/// A vector of indices, laid along `axis` and repeated across the other axes of `like`.
fn broadcast_indices(indices: &Array, axis: usize, like: &Array) -> Array {
    let shape = replaced(&like.shape, axis, indices.items.len());
    Array::build(indices.dtype, &shape, |index| indices.items[index[axis]])
}

fn gather(x: &Array, axis: usize, indices: &Array) -> Array {
    x.rearrange(&indices.shape, |index| {
        index[axis] = indices.at(index).int() as usize
    })
}

/// `target[i.., indices[i.., j, k..], k..] ⊕= source[i.., j, k..]`, in row-major order.
fn scatter(
    target: &Array,
    axis: usize,
    indices: &Array,
    source: &Array,
    combine: Option<Reducer>,
) -> Array<Answer> {
    let start = |value| {
        let mut accumulator = Accumulator::new(combine.unwrap_or(Reducer::Max), target.dtype);
        accumulator.push(value);
        accumulator
    };
    let mut result = target.map(target.dtype, start);
    for_each_index(&indices.shape, |index| {
        let mut to = index.to_vec();
        to[axis] = indices.at(index).int() as usize;
        let slot = &mut result.items[target.position(&to)];
        match combine {
            Some(_) => slot.push(source.at(index)),
            None => *slot = start(source.at(index)),
        }
    });
    result.map(target.dtype, |accumulator| accumulator.answer())
}

const INDEX_DTYPES: [DType; 3] = [I64, I32, U32];

pub(super) fn add(cases: &mut Cases) {
    gathers(cases);
    scatters(cases, None, ALL);
    Reducer::ALL
        .iter()
        .for_each(|&reducer| scatters(cases, Some(reducer), ALL));
    rows(cases);
    INDEX_DTYPES
        .into_iter()
        .for_each(|dtype| out_of_range(cases, dtype));
}

fn gathers(cases: &mut Cases) {
    let source = || x(SHAPE).spiked(9);
    cases.add_views(ALL, "", Gather(1), &[source(), indices(&[3, 9, 7], 5)]);
    cases.add_views(ALL, "", IndexSelect(1), &[source(), indices(&[9], 5)]);
    for (axis, dtype) in (0..3).flat_map(|axis| INDEX_DTYPES.map(|dtype| (axis, dtype))) {
        let label = format!("axis-{axis}-by-{dtype}");
        let picks = |shape: &[usize]| indices(shape, SHAPE[axis]).dtype(dtype);
        cases.add(
            WIDTHS,
            &label,
            Gather(axis),
            &[source(), picks(&replaced(SHAPE, axis, 3))],
        );
        cases.add(WIDTHS, &label, IndexSelect(axis), &[source(), picks(&[4])]);
    }
    cases.add(
        WIDTHS,
        "smaller-indices",
        Gather(1),
        &[source(), indices(&[2, 3, 4], 5)],
    );
    cases.add(ALL, "empty", Gather(1), &[source(), indices(&[3, 0, 7], 5)]);
    cases.add(ALL, "empty", IndexSelect(0), &[source(), indices(&[0], 3)]);
    for (table, count) in [([50, 64], 9), ([50, 1], 1031), ([97, 387], 263)] {
        let inputs = [x(&table), indices(&[count], table[0])];
        cases.add(
            WIDTHS,
            &format!("rows-of-{}", label(&table)),
            IndexSelect(0),
            &inputs,
        );
    }
    cases.add(
        &[F32],
        "big",
        Gather(1),
        &[x(&[131, 300]), indices(&[131, 777], 300)],
    );
}

fn scatters(cases: &mut Cases, combine: Option<Reducer>, dtypes: &[DType]) {
    let call = |axis| Scatter(axis, combine);
    let inputs = |target: &[usize], axis: usize, count: usize| {
        let shape = replaced(target, axis, count);
        let source = match combine {
            Some(Reducer::Prod) => x(&shape).between(0.9, 1.1),
            _ => x(&shape).between(-1.0, 2.0),
        };
        [x(target), indices(&shape, target[axis]), source]
    };
    cases.add_views(dtypes, "", call(1), &inputs(SHAPE, 1, 6));
    cases.add(dtypes, "empty", call(1), &inputs(SHAPE, 1, 0));
    for (axis, dtype) in [(0, I32), (2, U32), (2, I64)] {
        let [target, picks, source] = inputs(SHAPE, axis, 4);
        let label = format!("axis-{axis}-by-{dtype}");
        cases.add(
            WIDTHS,
            &label,
            call(axis),
            &[target, picks.dtype(dtype), source],
        );
    }
    let special = [x(SHAPE).spiked(5), indices(SHAPE, 7), x(SHAPE).spiked(5)];
    cases.add(dtypes, "special", call(2), &special);
    let smaller = [x(SHAPE), indices(&[2, 3, 4], 5), x(&[2, 3, 4])];
    cases.add(&[F32], "smaller-indices", call(1), &smaller);
    cases.add(dtypes, "crowded", call(0), &inputs(&[3], 0, 2051));
    cases.add(&[I32, F32], "big", call(1), &inputs(&[131, 90], 1, 521));
    let alternate = list((0..33).map(|at| 2 * at)).dtype(I64);
    cases.add(
        dtypes,
        "every-second",
        call(0),
        &[x(&[67]), alternate, x(&[33])],
    );
    let all_in_words = list((0..67).rev()).dtype(I64).view(View::Offset);
    cases.add(
        dtypes,
        "reversed",
        call(0),
        &[x(&[67]), all_in_words, x(&[67])],
    );
}

fn rows(cases: &mut Cases) {
    for call in [IndexCopy(1), IndexAdd(1)] {
        cases.add_views(
            NUMBERS,
            "",
            call.clone(),
            &[x(SHAPE), indices(&[6], 5), x(&[3, 6, 7])],
        );
        cases.add(
            NUMBERS,
            "one",
            call.clone(),
            &[x(&[3, 9, 16]), indices(&[1], 9), x(&[3, 1, 16])],
        );
        cases.add(
            NUMBERS,
            "empty",
            call,
            &[x(&[2, 3]), indices(&[0], 3), x(&[2, 0])],
        );
    }
    let rows = [
        x(&[11, 64]),
        indices(&[300], 11),
        x(&[300, 64]).between(0.5, 1.0),
    ];
    cases.add(MODEL_FLOATS, "rows", IndexAdd(0), &rows);
}

/// Each index is inside the buffer or far outside it, and always outside its own axis.
fn out_of_range(cases: &mut Cases, dtype: DType) {
    let bad: &[i128] = match dtype {
        I64 => &[3, -1, (1 << 32) + 1, i64::MIN as i128],
        I32 => &[3, -1, i32::MAX as i128],
        _ => &[3, u32::MAX as i128],
    };
    for &index in bad {
        let label = format!("refuses-{dtype}{index:+}");
        let picks = list([0, index, 1, 2]).dtype(dtype);
        let grid = || picks.clone().shaped(&[4, 1]);
        let calls = [
            (IndexSelect(1), vec![x(&[4, 3]), picks.clone()]),
            (Gather(1), vec![x(&[4, 3]), grid()]),
            (Scatter(1, None), vec![x(&[4, 3]), grid(), x(&[4, 1])]),
            (
                Scatter(1, Some(Reducer::Sum)),
                vec![x(&[4, 3]), grid(), x(&[4, 1])],
            ),
        ];
        for (call, inputs) in calls {
            cases
                .add(&[U8, F32], &label, call, &inputs)
                .refused(Refusal::Index);
        }
    }
    let from_nothing = [x(&[0, 2]), list([0]).dtype(dtype)];
    let label = format!("refuses-{dtype}-on-empty-axis");
    cases
        .add(&[F32], &label, IndexSelect(0), &from_nothing)
        .refused(Refusal::Index);
}
