//! Linear layers on integers with scales and zero points.

use self::IntegerCall::*;
use super::layers::{activated, plus};
use super::unary::UnaryOp;
use crate::answer::{Answer, Sum};
use crate::array::{Array, replaced};
use crate::call::{Call, Spec};
use crate::case::{Cases, FLOATS, MODEL_FLOATS, Refusal, label};
use crate::input::{Input, View, x};
use crate::value::Value;
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Result, Tensor};

/// A quotient this near a tie may be rounded either way.
const NEAR_TIE: f64 = 1e-3;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum IntegerCall {
    /// Of x, its zero points, the weight and its zero points.
    IntegerLinear,
    /// Of x, the weight, its zero points and scales, a bias and a residual, with this activation.
    DynamicLinear(Option<UnaryOp>),
    /// Of x, the codes of so many bits, their zero points and their scales.
    WeightOnly(usize),
}

impl Call for IntegerCall {
    fn spec(&self) -> Spec {
        match self {
            IntegerLinear => Spec::new("integer_linear"),
            DynamicLinear(_) => Spec::new("dynamic_quantized_linear").within(32, 2),
            WeightOnly(_) => Spec::new("weight_only_linear").within(32, 2),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            IntegerLinear => x[0].integer_linear(&x[1], &x[2], &x[3])?,
            DynamicLinear(activation) => {
                let y = x[0].dynamic_quantized_linear(&x[1], &x[2], &x[3], x.get(4))?;
                let y = activation.map_or(Ok(y.clone()), |op| op.invoke(&y))?;
                x.get(5).map_or(Ok(y.clone()), |it| y.add(it))?
            }
            WeightOnly(bits) => x[0].weight_only_linear(&x[1], bits, &x[2], &x[3])?,
        }])
    }

    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let (last, weight) = (x[0].rank() - 1, &x[1 + usize::from(dtype.is_integer())]);
        let (k, shape) = (
            x[0].shape[last],
            replaced(&x[0].shape, last, weight.shape[0]),
        );
        let quantizer = matches!(self, DynamicLinear(_)).then(|| Quantizer::of(&x[0]));
        let dtype = if dtype.is_float() { dtype } else { I32 };
        vec![Array::build(dtype, &shape, |index| {
            let (row, col) = index.split_at(last);
            let first = x[0].position(&replaced(index, last, 0));
            let values = x[0].items[first..first + k].iter().enumerate();
            match (*self, &quantizer) {
                (DynamicLinear(activation), Some(quantizer)) => {
                    let (mut sum, mut slack) = (Sum::default(), 0.0);
                    for (at, value) in values {
                        let weight = weight.float(&[col[0], at]) - x[2].float(col);
                        let (value, error) = quantizer.round(value.float());
                        sum.add(value * weight * x[3].float(col));
                        slack += (error * weight * x[3].float(col)).abs();
                    }
                    let term = |at: usize| x.get(at).map_or(0.0, |it| it.float(index));
                    let y = Answer {
                        slack,
                        ..sum.running()
                    };
                    plus(activated(activation, plus(y, term(4))), term(5))
                }
                (WeightOnly(bits), _) => {
                    let sum = Sum::from_iter(values.map(|(at, value)| {
                        let (byte, shift) = (at * bits / 8, at * bits % 8);
                        let group = [col[0], byte / weight.shape[2]];
                        let byte = weight.items[col[0] * k * bits / 8 + byte].int();
                        let code = (byte >> shift) % (1 << bits);
                        value.float() * (code as f64 - x[2].float(&group)) * x[3].float(&group)
                    }));
                    sum.running().storing(sum.magnitude)
                }
                _ => {
                    let terms = values.map(|(at, value)| {
                        let weight = weight.at(&[col[0], at]).int() - x[3].at(col).int();
                        (value.int() - x[1].at(row).int()) * weight
                    });
                    Value::Int(terms.sum()).cast(I32).into()
                }
            }
        })]
    }
}

/// The step and the zero point of a whole array's codes.
struct Quantizer {
    step: f64,
    zero: f64,
}

impl Quantizer {
    fn of(x: &Array) -> Self {
        let values = || x.items.iter().map(|it| it.float());
        let (low, high) = (values().fold(0.0, f64::min), values().fold(0.0, f64::max));
        let step = match values().all(f64::is_finite) {
            false => f64::NAN,
            true if low == high => 1.0,
            true => (high - low) / 255.0,
        };
        let zero = (-low / step).round_ties_even();
        Self { step, zero }
    }

    /// What the code of `value` stands for, and how far a device's may be from that.
    fn round(&self, value: f64) -> (f64, f64) {
        let quotient = value / self.step;
        let code = (quotient.round_ties_even() + self.zero).clamp(0.0, 255.0);
        let is_clear = (quotient.fract().abs() - 0.5).abs() > NEAR_TIE;
        let error = if is_clear { 0.0 } else { self.step };
        ((code - self.zero) * self.step, error)
    }
}

/// Sizes `[m, k, n]`: every height of register tile, parts of words and panels, and several blocks.
const SIZES: [[usize; 3]; 7] = [
    [1, 64, 32],
    [1, 1, 1],
    [3, 5, 33],
    [8, 130, 17],
    [11, 31, 70],
    [17, 258, 48],
    [151, 18, 131],
];

fn bytes(dtype: DType, shape: &[usize]) -> Input {
    let least = if dtype == I8 { -128 } else { 0 };
    x(shape).dtype(dtype).whole(least, least + 255)
}

pub(super) fn add(cases: &mut Cases) {
    for dtype in [U8, I8] {
        integer(cases, dtype);
        dynamic(cases, dtype);
    }
    weight_only(cases);
}

fn integer(cases: &mut Cases, dtype: DType) {
    let inputs = |other, rows: &[usize], k, n| {
        let x = bytes(dtype, &[rows, &[k]].concat());
        [
            x,
            bytes(dtype, rows),
            bytes(other, &[n, k]),
            bytes(other, &[n]),
        ]
    };
    let (dtypes, call) = (&[dtype], IntegerLinear);
    cases.add_views(dtypes, "", call, &inputs(I8, &[2, 3], 37, 35));
    for other in [U8, I8] {
        for [m, k, n] in SIZES {
            let name = format!("{other}-{}", label(&[m, k, n]));
            cases.add(dtypes, &name, call, &inputs(other, &[m], k, n));
        }
        let mut packed = inputs(other, &[7], 67, 41);
        packed[2] = packed[2].clone().view(View::Transposed);
        cases
            .add(dtypes, &format!("compiled-{other}"), call, &packed)
            .compiled();
        // Any two such products overflow an i16, and their sum is beyond the integers of f32.
        for (name, end) in [("low", 0), ("high", 255)] {
            let all = |it, shape: &[usize], code: i128| {
                x(shape)
                    .dtype(it)
                    .all(code - if it == I8 { 128 } else { 0 })
            };
            let [x, weight] = [dtype, other].map(|it| all(it, &[2, 301], end));
            let [x_zero, zero] = [dtype, other].map(|it| all(it, &[], 255 - end));
            cases
                .add(
                    dtypes,
                    &format!("edge-{other}-{name}"),
                    call,
                    &[x, x_zero, weight, zero],
                )
                .gives(&[2, 2], [301i128 * 255 * 255]);
        }
    }
    // Weights of 7 bits may take a faster path, for which 65 is just too large.
    for (least, most) in [(-64, 64), (-65, 64), (-64, 65)] {
        let mut small = inputs(I8, &[7], 67, 41);
        small[0] = small[0].clone().values([-1i128, -1, -1, 127, 127, 127, 3]);
        small[2] = small[2]
            .clone()
            .values([least, least, least, most, most, most, 5i128, 0]);
        cases
            .add(
                dtypes,
                &format!("compiled-from{least}-to{most}"),
                call,
                &small,
            )
            .compiled();
    }
    cases.add(dtypes, "vector", call, &inputs(I8, &[], 9, 3));
    cases.add(dtypes, "empty", call, &inputs(I8, &[0], 9, 3));
    cases.add(dtypes, "empty-rows", call, &inputs(I8, &[2], 0, 3));
    cases
        .add(dtypes, "long", call, &inputs(I8, &[300], 4100, 3))
        .large();
    let refused = inputs(I16, &[2], 4, 3);
    cases
        .add(dtypes, "refuses-i16", call, &refused)
        .refused(Refusal::DType);
    let mut refused = inputs(I8, &[2], 4, 3);
    refused[2] = bytes(I8, &[3, 5]);
    cases
        .add(dtypes, "refuses-width", call, &refused)
        .refused(Refusal::Shape);
}

fn dynamic(cases: &mut Cases, dtype: DType) {
    let inputs = |[m, k, n]: [usize; 3]| {
        let (weight, scales) = (bytes(dtype, &[n, k]), x(&[n]).between(0.001, 0.01));
        [
            x(&[m, k]),
            weight,
            bytes(dtype, &[n]),
            scales,
            x(&[n]),
            x(&[m, n]),
        ]
    };
    let (plain, name) = (DynamicLinear(None), |kind: &str| format!("{kind}-{dtype}"));
    cases.add_views(&[F32], &name("weight"), plain, &inputs([5, 37, 35])[..5]);
    for size in SIZES {
        cases.add(&[F32], &name(&label(&size)), plain, &inputs(size)[..4]);
    }
    for (activation, count) in [(UnaryOp::Relu, 4), (UnaryOp::Gelu, 5), (UnaryOp::Silu, 6)] {
        let (call, kind) = (DynamicLinear(Some(activation)), format!("compiled-{count}"));
        cases
            .add(&[F32], &name(&kind), call, &inputs([9, 70, 45])[..count])
            .compiled();
    }
    for (kind, x) in [
        ("edge-positive", x(&[3, 20]).between(1.0, 2.0)),
        ("edge-negative", x(&[3, 20]).between(-2.0, -1.0)),
        ("edge-zeros", x(&[3, 20]).all(0.0)),
        ("special-nan", x(&[3, 20]).values([1.0, -2.0, f64::NAN])),
        ("special-inf", x(&[3, 20]).values([1.0, f64::NEG_INFINITY])),
        ("empty", x(&[0, 20])),
    ] {
        cases.add(
            &[F32],
            &name(kind),
            plain,
            &[&[x], &inputs([3, 20, 5])[1..5]].concat(),
        );
    }
}

fn weight_only(cases: &mut Cases) {
    let inputs = |bits: usize, [m, groups, bytes, n]: [usize; 4]| {
        let zeros = x(&[n, groups]).dtype(U8).whole(0, (1 << bits) - 1);
        let (codes, scales) = (self::bytes(U8, &[n, groups, bytes]), x(&[n, groups]));
        [x(&[m, groups * bytes * 8 / bits]), codes, zeros, scales]
    };
    cases.add_views(FLOATS, "", WeightOnly(4), &inputs(4, [3, 2, 16, 5]));
    for bits in [2, 4, 8] {
        let (call, name) = (WeightOnly(bits), |kind: &str| format!("{kind}-{bits}-bits"));
        for size in [[1, 3, 16, 35], [9, 1, 48, 3], [2, 5, 3, 4], [66, 2, 16, 7]] {
            cases.add(
                MODEL_FLOATS,
                &name(&label(&size)),
                call,
                &inputs(bits, size),
            );
        }
        let mut floats = inputs(bits, [5, 2, 32, 19]);
        floats[2] = x(&[]);
        cases
            .add(&[F32], &name("compiled"), call, &floats)
            .compiled();
    }
    cases.add(
        &[F32],
        "empty-rows",
        WeightOnly(4),
        &inputs(4, [2, 0, 16, 3]),
    );
    let other = inputs(4, [2, 1, 16, 3]);
    cases
        .add(&[F32], "refuses-bits", WeightOnly(3), &other)
        .refused(Refusal::Argument);
    cases
        .add(&[F32], "refuses-width", WeightOnly(8), &other)
        .refused(Refusal::Shape);
}
