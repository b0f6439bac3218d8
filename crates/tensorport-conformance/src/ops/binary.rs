//! Element-wise functions of two values, and broadcasting.

use self::BinaryCall::*;
use crate::answer::{Answer, pointwise};
use crate::array::Array;
use crate::call::{Call, Spec, methods};
use crate::case::{ALL, BITS, Cases, FLOATS, INTEGERS, NUMBERS, SHAPE, WIDTHS, label};
use crate::input::{Input, View, list, x};
use crate::value::{Value, special_values, width};
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Result, Tensor, TensorOrScalar};

methods!(BinaryOp(other: impl TensorOrScalar) {
    Add => add(other): ALL,
    Sub => sub(other): NUMBERS,
    Rsub => rsub(other): NUMBERS,
    Mul => mul(other): ALL,
    Div => div(other): NUMBERS within 4,
    Rdiv => rdiv(other): NUMBERS within 4,
    FloorDivide => floor_divide(other): NUMBERS within 4,
    Fmod => fmod(other): NUMBERS,
    Remainder => remainder(other): NUMBERS,
    Pow => pow(other): NUMBERS within 4,
    Atan2 => atan2(other): FLOATS within 8,
    Maximum => maximum(other): ALL,
    Minimum => minimum(other): ALL,
    Eq => eq(other): ALL,
    Ne => ne(other): ALL,
    Lt => lt(other): ALL,
    Le => le(other): ALL,
    Gt => gt(other): ALL,
    Ge => ge(other): ALL,
    LogicalAnd => logical_and(other): ALL,
    LogicalOr => logical_or(other): ALL,
    LogicalXor => logical_xor(other): ALL,
    BitwiseAnd => bitwise_and(other): BITS,
    BitwiseOr => bitwise_or(other): BITS,
    BitwiseXor => bitwise_xor(other): BITS,
    BitwiseLeftShift => bitwise_left_shift(other): INTEGERS,
    BitwiseRightShift => bitwise_right_shift(other): INTEGERS,
});

impl BinaryOp {
    /// Whether it gives `bool` from any dtype.
    pub fn compares(self) -> bool {
        use BinaryOp::*;
        matches!(
            self,
            Eq | Ne | Lt | Le | Gt | Ge | LogicalAnd | LogicalOr | LogicalXor
        )
    }
}

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum BinaryCall {
    Binary(BinaryOp),
    WithScalar(BinaryOp, f64),
}

impl Call for BinaryCall {
    fn spec(&self) -> Spec {
        let (Binary(op) | WithScalar(op, _)) = *self;
        op.spec().primitive()
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Binary(op) => op.invoke(&x[0], &x[1])?,
            WithScalar(op, scalar) => op.invoke(&x[0], scalar)?,
        }])
    }

    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let (Binary(op) | WithScalar(op, _)) = *self;
        let result = if op.compares() { Bool } else { dtype };
        vec![pointwise(x, result, &|x| match *self {
            Binary(_) => of_values(op, dtype, x[0], x[1]),
            WithScalar(_, scalar) => of_values(op, dtype, x[0], Value::Float(scalar).cast(dtype)),
        })]
    }
}

fn of_values(op: BinaryOp, dtype: DType, a: Value, b: Value) -> Answer {
    use BinaryOp::*;
    let truth = match op {
        Eq => a == b,
        Ne => a != b,
        Lt => a < b,
        Le => a <= b,
        Gt => a > b,
        Ge => a >= b,
        LogicalAnd => a.is_true() && b.is_true(),
        LogicalOr => a.is_true() || b.is_true(),
        LogicalXor => a.is_true() != b.is_true(),
        Rsub => return of_values(Sub, dtype, b, a),
        Rdiv => return of_values(Div, dtype, b, a),
        Maximum => return if b > a || b.is_nan() { b } else { a }.into(),
        Minimum => return if b < a || b.is_nan() { b } else { a }.into(),
        _ if dtype.is_float() => return of_floats(op, a.float(), b.float()),
        _ => {
            return Value::Int(of_integers(op, width(dtype), a.int(), b.int()))
                .cast(dtype)
                .into();
        }
    };
    Value::from(truth).into()
}

fn of_integers(op: BinaryOp, width: u32, a: i128, b: i128) -> i128 {
    use BinaryOp::*;
    let shift = u32::try_from(b).map_or(width, |shift| shift.min(width));
    let rounds_down = || a % b != 0 && (a < 0) != (b < 0);
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        Div | FloorDivide | Fmod | Remainder if b == 0 => 0,
        Div => a / b,
        FloorDivide => a / b - i128::from(rounds_down()),
        Fmod => a % b,
        Remainder => a % b + if rounds_down() { b } else { 0 },
        Pow if b < 0 && a.abs() != 1 => 0,
        Pow => (0..64).rev().fold(1, |power: i128, bit| {
            let factor = if b.unsigned_abs() >> bit & 1 == 1 {
                a
            } else {
                1
            };
            power.wrapping_mul(power).wrapping_mul(factor)
        }),
        BitwiseAnd => a & b,
        BitwiseOr => a | b,
        BitwiseXor => a ^ b,
        BitwiseLeftShift => a << shift,
        BitwiseRightShift => a >> shift,
        _ => a,
    }
}

fn of_floats(op: BinaryOp, a: f64, b: f64) -> Answer {
    use BinaryOp::*;
    let fmod = || a % b;
    let rounds_down = || fmod() != 0.0 && (fmod() < 0.0) != (b < 0.0);
    let value = match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        FloorDivide if b == 0.0 => a / b,
        FloorDivide => ((a - fmod()) / b).round() - f64::from(rounds_down()),
        Fmod => fmod(),
        Remainder if rounds_down() => fmod() + b,
        Remainder => fmod(),
        Pow => a.powf(b),
        Atan2 => a.atan2(b),
        _ => a,
    };
    let exponent = if op == Pow && value.is_normal() {
        value.abs().ln().abs()
    } else {
        0.0
    };
    Answer::scaled(value, value.abs() * (1.0 + exponent))
}

pub(super) fn add(cases: &mut Cases) {
    BinaryOp::ALL.iter().for_each(|&op| op_cases(cases, op));
    sizes(cases);
    broadcasts(cases);
}

pub(crate) fn operands(op: BinaryOp, lhs: &[usize], rhs: &[usize]) -> [Input; 2] {
    match op {
        BinaryOp::Pow => [x(lhs).between(0.1, 4.0), x(rhs)],
        BinaryOp::BitwiseLeftShift | BinaryOp::BitwiseRightShift => [x(lhs), x(rhs).whole(0, 33)],
        _ if op.compares() => [x(lhs).whole(-2, 2), x(rhs).whole(-2, 2)],
        _ => [x(lhs), x(rhs)],
    }
}

fn op_cases(cases: &mut Cases, op: BinaryOp) {
    let (call, dtypes) = (Binary(op), op.dtypes());
    cases.add_views(dtypes, "", call.clone(), &operands(op, SHAPE, SHAPE));
    cases.add(
        dtypes,
        "wide",
        call.clone(),
        &[x(&[1027]).wide(), x(&[1027]).wide()],
    );
    cases.add(dtypes, "empty", call.clone(), &[x(&[0, 3]), x(&[1, 3])]);
    cases.add(dtypes, "outer", call.clone(), &operands(op, &[5, 1], &[19]));
    for &dtype in dtypes {
        let values = special_values(dtype);
        let lhs = values.iter().flat_map(|&value| vec![value; values.len()]);
        let rhs = values.repeat(values.len());
        cases.add(&[dtype], "special", call.clone(), &[list(lhs), list(rhs)]);
        let scalars: &[f64] = match dtype {
            Bool => &[],
            _ if dtype.is_float() => &[2.0, 3.0, 0.5, -1.0, 0.0],
            _ => &[2.0, 3.0, 0.0],
        };
        for &scalar in scalars {
            let call = WithScalar(op, scalar);
            cases.add(
                &[dtype],
                &format!("scalar{scalar:+}"),
                call,
                &[list(values.clone())],
            );
        }
    }
}

/// Lengths around every vector width, and shapes that are tiled and shared among threads.
fn sizes(cases: &mut Cases) {
    let add = Binary(BinaryOp::Add);
    for length in [
        1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 255, 256, 257, 1024, 4099,
    ] {
        let shape = [length];
        cases.add(
            NUMBERS,
            &label(&shape),
            add.clone(),
            &[x(&shape), x(&shape)],
        );
        cases.add(
            WIDTHS,
            &label(&shape),
            Binary(BinaryOp::Lt),
            &[x(&shape), x(&shape)],
        );
    }
    cases.add(
        NUMBERS,
        "rank-0",
        add.clone(),
        &[x(&[]).view(View::Offset), x(&[])],
    );
    let deep = [2, 1, 3, 2, 1, 2, 2, 3, 1, 2];
    cases.add(
        WIDTHS,
        "rank-10",
        add.clone(),
        &[x(&deep).view(View::Permuted), x(&[1, 3, 1, 2, 3, 2, 2])],
    );
    for view in View::ALL {
        // Aligned rows reach the vectorised forms of strided kernels.
        let pair = |shape: &[usize]| [x(shape).view(view), x(shape)];
        cases.add(
            WIDTHS,
            &format!("aligned-{view}"),
            add.clone(),
            &pair(&[2, 32, 64]),
        );
        cases.add(
            &[F32],
            &format!("big-{view}"),
            add.clone(),
            &pair(&[389, 521]),
        );
    }
    let big = [389, 521];
    cases.add(&[U8, BF16], "big", add.clone(), &[x(&big), x(&big)]);
    cases.add(
        &[U8, BF16],
        "big-transposed",
        add,
        &[x(&big).view(View::Transposed), x(&big)],
    );
}

fn broadcasts(cases: &mut Cases) {
    let pairs: [(&[usize], &[usize]); 10] = [
        (&[6, 37], &[37]),
        (&[6, 37], &[6, 1]),
        (&[6, 37], &[]),
        (&[8, 64], &[64]),
        (&[8, 64], &[8, 1]),
        (&[67, 3], &[3]),
        (&[2, 5, 4, 8], &[5, 1, 1]),
        (&[3, 1, 2, 1, 5], &[4, 1, 3, 1]),
        (&[0], &[1]),
        (&[2, 1, 3], &[0, 1]),
    ];
    for (lhs, rhs) in pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        let label = format!("{}-with-{}", label(lhs), label(rhs));
        cases.add(WIDTHS, &label, Binary(BinaryOp::Sub), &[x(lhs), x(rhs)]);
    }
}
