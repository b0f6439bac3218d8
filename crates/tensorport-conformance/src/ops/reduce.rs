//! Reductions and scans.

use self::ReduceCall::*;
use crate::accumulator::{Accumulator, Reducer, reduce_all};
use crate::answer::{Answer, Sum};
use crate::array::Array;
use crate::call::{Call, Spec, methods};
use crate::case::{ALL, Cases, FLOATS, MODEL_FLOATS, NUMBERS, Refusal, SHAPE, WIDTHS, label};
use crate::input::{Input, View, x};
use crate::value::{Format, Value};
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Result, Tensor};

methods!(Reduction(axes: &[usize]) {
    Sum => sum(axes): ALL within 32,
    Prod => prod(axes): ALL within 4,
    Max => max(axes): ALL,
    Min => min(axes): ALL,
    Any => any(axes): ALL,
    All => all(axes): ALL,
    Mean => mean(axes): FLOATS within 32,
    Var => var(axes): FLOATS within 32,
    Std => std(axes): FLOATS within 32,
    Norm => norm(axes): FLOATS within 32,
    Logsumexp => logsumexp(axes): FLOATS within 32,
    Argmax => argmax(axes): ALL,
    Argmin => argmin(axes): ALL,
});

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum ReduceCall {
    Reduce(Reduction, Vec<usize>),
    Scan(Reducer, usize),
}

impl Call for ReduceCall {
    fn spec(&self) -> Spec {
        use Reduction::{Max, Min, Prod, Sum};
        match self {
            Reduce(op @ (Sum | Prod | Max | Min), _) => op.spec().primitive(),
            Reduce(op, _) => op.spec(),
            Scan(Reducer::Sum, _) => Spec::new("cumsum").within(32, 1),
            Scan(Reducer::Prod, _) => Spec::new("cumprod").within(4, 1),
            Scan(Reducer::Max, _) => Spec::new("cummax"),
            Scan(Reducer::Min, _) => Spec::new("cummin"),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Reduce(op, ref axes) => op.invoke(&x[0], axes)?,
            Scan(Reducer::Sum, axis) => x[0].cumsum(axis)?,
            Scan(Reducer::Prod, axis) => x[0].cumprod(axis)?,
            Scan(Reducer::Max, axis) => x[0].cummax(axis)?,
            Scan(Reducer::Min, axis) => x[0].cummin(axis)?,
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        vec![match *self {
            Reduce(op, ref axes) => reduce_axes(&x[0], op, axes),
            Scan(reducer, axis) => scan(&x[0], reducer, axis),
        }]
    }
}

/// Sums and products of `bool` and integers are i64, but those of u64 stay so.
fn reduced_dtype(reducer: Reducer, dtype: DType) -> DType {
    if matches!(reducer, Reducer::Sum | Reducer::Prod) && !dtype.is_float() && dtype != DType::U64 {
        DType::I64
    } else {
        dtype
    }
}

fn reduce_axes(x: &Array, op: Reduction, axes: &[usize]) -> Array<Answer> {
    let kept: Vec<_> = (0..x.rank()).filter(|axis| !axes.contains(axis)).collect();
    let shape: Vec<_> = kept.iter().map(|&axis| x.shape[axis]).collect();
    let reduced = axes.iter().map(|&axis| x.shape[axis]).product();
    let rows = x
        .permute(&[&kept, axes].concat())
        .reshaped(&[shape.iter().product(), reduced]);
    let dtype = match op {
        Reduction::Sum | Reduction::Prod => reduced_dtype(Reducer::Sum, x.dtype),
        Reduction::Any | Reduction::All => DType::Bool,
        Reduction::Argmax | Reduction::Argmin => DType::I64,
        _ => x.dtype,
    };
    rows.map_lines(dtype, 1, 1, |row| vec![reduce_row(op, dtype, row)])
        .reshaped(&shape)
}

fn reduce_row(op: Reduction, dtype: DType, row: &[Value]) -> Answer {
    let sum = || row.iter().map(|value| value.float()).collect::<Sum>();
    match op {
        Reduction::Sum if dtype.is_float() => Answer::scaled(sum().total(), sum().magnitude),
        Reduction::Sum => reduce_all(Reducer::Sum, dtype, row),
        Reduction::Prod => reduce_all(Reducer::Prod, dtype, row),
        Reduction::Max => reduce_all(Reducer::Max, dtype, row),
        Reduction::Min => reduce_all(Reducer::Min, dtype, row),
        Reduction::Mean => Answer::scaled(sum().mean(), sum().magnitude / row.len() as f64),
        Reduction::Var | Reduction::Std => {
            let mean = sum().mean();
            let squares: Sum = row
                .iter()
                .map(|value| (value.float() - mean).powi(2))
                .collect();
            let variance = squares.total() / row.len().saturating_sub(1) as f64;
            let std_dev = variance.sqrt();
            match op {
                Reduction::Var => {
                    // Even equal values deviate from a mean that was rounded.
                    let drift = 32.0 * Format::of(dtype.compute_dtype()).epsilon * mean.abs();
                    Answer::scaled(variance, variance + (std_dev + drift) * mean.abs())
                }
                _ => Answer::scaled(std_dev, std_dev + mean.abs()),
            }
        }
        Reduction::Norm => {
            let squares: Sum = row.iter().map(|value| value.float().powi(2)).collect();
            Value::Float(squares.total().sqrt()).into()
        }
        Reduction::Logsumexp => {
            let top = row
                .iter()
                .map(|value| value.float())
                .fold(f64::NEG_INFINITY, f64::max);
            let shift = if top.is_finite() { top } else { 0.0 };
            let sum: Sum = row
                .iter()
                .map(|value| (value.float() - shift).exp())
                .collect();
            Answer::scaled(shift + sum.total().ln(), shift.abs() + 1.0)
        }
        Reduction::Any => Value::from(row.iter().any(|value| value.is_true())).into(),
        Reduction::All => Value::from(row.iter().all(|value| value.is_true())).into(),
        Reduction::Argmax | Reduction::Argmin => {
            let reducer = if op == Reduction::Argmax {
                Reducer::Max
            } else {
                Reducer::Min
            };
            let mut extreme = Accumulator::new(reducer, dtype);
            row.iter().for_each(|&value| extreme.push(value));
            let first = row
                .iter()
                .position(|&value| value.is_nan() || Some(value) == extreme.value);
            Value::Int(first.unwrap_or(0) as i128).into()
        }
    }
}

fn scan(x: &Array, reducer: Reducer, axis: usize) -> Array<Answer> {
    let dtype = reduced_dtype(reducer, x.dtype);
    x.map_lines(dtype, axis, x.shape[axis], |line| {
        let mut accumulator = Accumulator::new(reducer, dtype);
        let step = |&value| {
            accumulator.push(value);
            accumulator.answer()
        };
        line.iter().map(step).collect()
    })
}

pub(super) fn add(cases: &mut Cases) {
    Reduction::ALL
        .iter()
        .for_each(|&op| reduction_cases(cases, op));
    reduction_sizes(cases);
    Reducer::ALL
        .into_iter()
        .for_each(|reducer| scan_cases(cases, reducer));
}

pub(crate) fn reduce(op: Reduction, axes: &[usize]) -> ReduceCall {
    Reduce(op, axes.to_vec())
}

/// Values that expose a wrong reduction: products stay in range, and extremes repeat.
pub(crate) fn reduction_input(op: Reduction, shape: &[usize]) -> Input {
    match op {
        Reduction::Prod => x(shape).between(0.8, 1.25),
        Reduction::Argmax | Reduction::Argmin => x(shape).whole(-3, 3),
        Reduction::Any => x(shape).values((0..23).map(|at| i32::from(at == 9))),
        Reduction::All => x(shape).values((0..23).map(|at| i32::from(at != 9))),
        _ => x(shape),
    }
}

fn reduction_cases(cases: &mut Cases, op: Reduction) {
    let (dtypes, input) = (op.dtypes(), [reduction_input(op, SHAPE)]);
    cases.add_views(dtypes, "", reduce(op, &[2]), &input);
    cases.add_views(&[F32], "axis-0", reduce(op, &[0]), &input);
    cases.add(dtypes, "axis-1", reduce(op, &[1]), &input);
    cases.add(dtypes, "one-element", reduce(op, &[1]), &[x(&[5, 1])]);
    cases.add(dtypes, "rank-0", reduce(op, &[]), &[x(&[])]);
    cases.add(dtypes, "no-rows", reduce(op, &[1]), &[x(&[0, 3])]);
    cases.add(dtypes, "outer-axes", reduce(op, &[0, 2]), &input);
    cases.add(dtypes, "all-axes", reduce(op, &[0, 1, 2]), &input);
    let deep = [reduction_input(op, &[2, 3, 2, 2, 3, 2]).view(View::Permuted)];
    cases.add(&[F32], "rank-6", reduce(op, &[0, 2, 4]), &deep);
    let empty = cases.add(dtypes, "empty", reduce(op, &[1]), &[x(&[2, 0])]);
    if matches!(
        op,
        Reduction::Max | Reduction::Min | Reduction::Argmax | Reduction::Argmin
    ) {
        empty.refused(Refusal::Shape);
    }
    for (shape, axis) in [([40, 3], 1), ([24, 70], 1), ([70, 24], 0), ([9, 1100], 1)] {
        let input = match op {
            Reduction::Prod => x(&shape).values((0..211).map(|at| match at {
                17 => f64::NAN,
                101 => f64::INFINITY,
                150 => 0.0,
                _ => -1.0,
            })),
            _ => x(&shape).spiked(shape[axis]),
        };
        cases.add(
            dtypes,
            &format!("special-{}", label(&shape)),
            reduce(op, &[axis]),
            &[input],
        );
    }
    for (name, value) in [("lowest", f64::NEG_INFINITY), ("highest", f64::INFINITY)] {
        cases.add(dtypes, name, reduce(op, &[1]), &[x(&[2, 37]).all(value)]);
    }
    // A kernel that pads with zeros, rather than the reduction's identity, fails one of these.
    cases.add(
        dtypes,
        "negative",
        reduce(op, &[1]),
        &[x(&[3, 5]).whole(-3, -1)],
    );
    cases.add(
        dtypes,
        "positive",
        reduce(op, &[1]),
        &[x(&[3, 5]).whole(1, 3)],
    );
}

fn reduction_sizes(cases: &mut Cases) {
    use Reduction::*;
    let shapes: [(&[usize], usize); 12] = [
        (&[3, 32], 1),
        (&[3, 33], 1),
        (&[5, 257], 1),
        (&[4, 1024], 1),
        (&[2, 4099], 1),
        (&[1031, 3], 1),
        (&[1031, 3], 0),
        (&[64, 128], 0),
        (&[3, 67, 37], 1),
        (&[140_009], 0),
        (&[263, 521], 1),
        (&[263, 521], 0),
    ];
    for (shape, axis) in shapes {
        let is_big = shape.iter().product::<usize>() > 100_000;
        let dtypes = if is_big { &[BF16, F32] } else { WIDTHS };
        let label = format!("{}-axis-{axis}", label(shape));
        for op in [Sum, Max, Argmin] {
            cases.add(dtypes, &label, reduce(op, &[axis]), &[x(shape)]);
        }
    }
    // Positive terms add up to far more than a 16-bit accumulator can count.
    for (shape, axis) in [([2, 9001], 1), ([9001, 2], 0)] {
        let label = format!("accumulates-axis-{axis}");
        for op in [Sum, Mean, Var, Logsumexp] {
            cases.add(
                FLOATS,
                &label,
                reduce(op, &[axis]),
                &[x(&shape).between(0.5, 2.0)],
            );
        }
    }
    cases.add(
        &[F16],
        "sum-overflows",
        reduce(Mean, &[0]),
        &[x(&[300]).between(900.0, 1000.0)],
    );
    for op in [Var, Std] {
        cases.add(
            &[F32],
            "far-from-zero",
            reduce(op, &[1]),
            &[x(&[3, 70]).between(999.0, 1001.0)],
        );
    }
    let late = (0..70_001).map(|at| {
        if at == 69_990 || at == 69_999 {
            f64::NAN
        } else {
            1.0
        }
    });
    for op in [Max, Min, Argmax, Argmin] {
        let input = [x(&[70_001]).values(late.clone())];
        cases.add(MODEL_FLOATS, "late-nan", reduce(op, &[0]), &input);
    }
    cases.add(
        &[F32],
        "long-tie",
        reduce(Argmax, &[0]),
        &[x(&[70_001]).whole(0, 999)],
    );
}

fn scan_cases(cases: &mut Cases, reducer: Reducer) {
    let input = |shape: &[usize]| match reducer {
        Reducer::Prod => [x(shape).between(0.95, 1.05)],
        _ => [x(shape).between(-0.5, 2.0)],
    };
    let dtypes = if matches!(reducer, Reducer::Sum | Reducer::Prod) {
        ALL
    } else {
        NUMBERS
    };
    cases.add_views(dtypes, "", Scan(reducer, 2), &input(SHAPE));
    cases.add(dtypes, "axis-0", Scan(reducer, 0), &input(SHAPE));
    cases.add(dtypes, "empty", Scan(reducer, 1), &input(&[2, 0]));
    cases.add(FLOATS, "special", Scan(reducer, 1), &[x(&[9, 6]).spiked(6)]);
    for shape in [[3, 1], [3, 33], [2, 256], [3, 1027], [131, 5], [1, 9001]] {
        cases.add(
            &[I32, F16, BF16, F32],
            &label(&shape),
            Scan(reducer, 1),
            &input(&shape),
        );
    }
    cases.add(
        &[I64],
        "long",
        Scan(reducer, 0),
        &[x(&[70_001]).values([1, 3, -1, 5, 7])],
    );
}
