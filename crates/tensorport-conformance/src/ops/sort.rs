//! Ops in which the values decide where each goes: sorting, top-k and compaction.

use self::SortCall::*;
use crate::answer::Answer;
use crate::array::{Array, for_each_index};
use crate::call::{Call, Spec};
use crate::case::{ALL, Cases, FLOATS, NUMBERS, SHAPE, WIDTHS, label};
use crate::input::{mask, x};
use crate::value::Value;
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum SortCall {
    Sort {
        axis: usize,
        descending: bool,
    },
    TopK {
        k: usize,
        axis: usize,
        largest: bool,
    },
    Nonzero,
    MaskedSelect,
}

impl Call for SortCall {
    fn spec(&self) -> Spec {
        Spec::new(match self {
            Sort { .. } => "sort",
            TopK { .. } => "topk",
            Nonzero => "nonzero",
            MaskedSelect => "masked_select",
        })
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        let both = |(values, positions)| vec![values, positions];
        Ok(match *self {
            Sort { axis, descending } => both(x[0].sort(axis, descending)?),
            TopK { k, axis, largest } => both(x[0].topk(k, axis, largest)?),
            Nonzero => vec![x[0].nonzero()?],
            MaskedSelect => vec![x[0].masked_select(&x[1])?],
        })
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        let results = match *self {
            Sort { axis, descending } => sort(&x[0], axis, descending, x[0].shape[axis]),
            TopK { k, axis, largest } => sort(&x[0], axis, largest, k),
            Nonzero => vec![nonzero(&x[0])],
            MaskedSelect => vec![masked_select(&x[0], &x[1])],
        };
        results.iter().map(Array::exact).collect()
    }
}

/// The first `keep` of each line in a stable order, with NaN as the largest; then their positions.
fn sort(x: &Array, axis: usize, descending: bool, keep: usize) -> Vec<Array> {
    let ascending = |a: Value, b: Value| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    let sorted = x.map_lines(x.dtype, axis, keep, |line| {
        let mut pairs: Vec<_> = line.iter().copied().zip(0..).collect();
        pairs.sort_by(|a, b| {
            if descending {
                ascending(b.0, a.0)
            } else {
                ascending(a.0, b.0)
            }
        });
        pairs
    });
    vec![
        sorted.map(x.dtype, |pair| pair.0),
        sorted.map(DType::I64, |pair| Value::Int(pair.1)),
    ]
}

fn nonzero(x: &Array) -> Array {
    let mut items = Vec::new();
    for_each_index(&x.shape, |index| {
        if x.at(index).is_true() {
            items.extend(index.iter().map(|&at| Value::Int(at as i128)));
        }
    });
    Array {
        dtype: DType::I64,
        shape: vec![items.len() / x.rank(), x.rank()],
        items,
    }
}

fn masked_select(x: &Array, mask: &Array) -> Array {
    let mut items = Vec::new();
    for_each_index(&x.shape, |index| {
        items.extend(mask.at(index).is_true().then(|| x.at(index)))
    });
    Array {
        dtype: x.dtype,
        shape: vec![items.len()],
        items,
    }
}

pub(super) fn add(cases: &mut Cases) {
    for (descending, way) in [(false, "up"), (true, "down")] {
        let sort = |axis| Sort { axis, descending };
        let top = |k, axis| TopK {
            k,
            axis,
            largest: descending,
        };
        cases.add(
            ALL,
            &format!("{way}-ties"),
            sort(1),
            &[x(&[3, 37]).whole(-2, 2)],
        );
        cases.add(
            ALL,
            &format!("{way}-special"),
            sort(1),
            &[x(&[3, 21]).spiked(3)],
        );
        cases.add(
            FLOATS,
            &format!("{way}-zeros"),
            sort(0),
            &[x(&[9]).values([0.0, -0.0, 1.0])],
        );
        cases.add(WIDTHS, &format!("{way}-axis-0"), sort(0), &[x(SHAPE)]);
        cases.add(
            NUMBERS,
            &format!("{way}-special"),
            top(5, 1),
            &[x(&[3, 21]).spiked(3)],
        );
        cases.add(&[F32], &format!("{way}-axis-0"), top(2, 0), &[x(SHAPE)]);
    }
    let sort = Sort {
        axis: 1,
        descending: false,
    };
    let top = |k| TopK {
        k,
        axis: 1,
        largest: true,
    };
    cases.add_views(ALL, "", sort.clone(), &[x(SHAPE)]);
    cases.add_views(NUMBERS, "", top(3), &[x(SHAPE)]);
    cases.add(ALL, "empty", sort.clone(), &[x(&[2, 0])]);
    cases.add(NUMBERS, "empty", top(0), &[x(&[2, 3])]);
    for shape in [[2, 1], [3, 64], [2, 257], [67, 9], [1, 4099]] {
        cases.add(&[I32, F32], &label(&shape), sort.clone(), &[x(&shape)]);
        cases.add(&[F32], &label(&shape), top(shape[1].min(40)), &[x(&shape)]);
    }
    cases.add_views(ALL, "", Nonzero, &[x(SHAPE).whole(0, 1)]);
    cases.add(ALL, "none", Nonzero, &[x(&[2, 3]).all(0)]);
    cases.add(ALL, "empty", Nonzero, &[x(&[2, 0])]);
    cases.add(
        FLOATS,
        "special",
        Nonzero,
        &[x(&[9]).values([-0.0, f64::NAN, 0.0, 0.25])],
    );
    cases.add(&[Bool], "long", Nonzero, &[x(&[9001])]);
    cases.add_views(ALL, "", MaskedSelect, &[x(SHAPE), mask(&[5, 7])]);
    cases.add(ALL, "empty", MaskedSelect, &[x(SHAPE), mask(&[7]).all(0)]);
}
