//! The instructions that shaders work out from bits, over far more values than a suite's case has.

use crate::harness::{DEVICES, Data, check, dense, run, scramble};
use crate::sampled;
use tensorport_core::DType::{self, *};
use tensorport_core::op::{BinaryOp, Program, Step, UnaryOp};
use tensorport_core::{Op, Scalar};

/// Odd, so that each shader has one lane and compiles quickly.
const COUNT: usize = 65_537;

/// Special values in every pairing, then any bits, and numbers of every modest size.
fn sample(dtype: DType, at: usize, operand: usize) -> Scalar {
    const SPECIAL: [f64; 16] = {
        let (infinity, nan) = (f64::INFINITY, f64::NAN);
        [
            0., -0., 1., -1., 2., -2., 0.5, -0.5, 3., -3., 31., 64., 65_520., infinity, -infinity,
            nan,
        ]
    };
    let random = |salt: usize| scramble(scramble(at) + 4 * operand + salt) as u64;
    let bits = random(0) << 40 ^ random(1) << 20 ^ random(2);
    match at {
        _ if dtype.bytes_for(1) <= 2 && operand == 0 => Scalar::from_bits(dtype, at as u64),
        ..256 => Scalar::from(SPECIAL[(at >> (4 * operand)) % 16]).cast(dtype),
        _ if random(3) % 3 == 0 => Scalar::from_bits(dtype, bits),
        _ if dtype.is_float() => {
            let fraction = bits as i32 as f64 / f64::from(i32::MAX);
            Scalar::from(fraction * 2f64.powi((random(3) % 16) as i32 - 8)).cast(dtype)
        }
        _ => Scalar::from(bits as i64 >> (random(3) % 64)).cast(dtype),
    }
}

/// The first operands for which the device's result is not `close` to the definition's.
fn mismatch(
    step: Step,
    (from, to): (DType, DType),
    close: impl Fn(Scalar, Scalar, Scalar) -> bool,
) -> Option<String> {
    let (_, backend) = DEVICES.last()?;
    let steps = vec![(Step::Input(0), from), (Step::Input(1), from), (step, to)];
    let inputs = [0, 1].map(|side| Data::of(from, dense(&[COUNT]), |at| sample(from, at, side)));
    let op = Op::Map(Program::new(steps).unwrap());
    let (bytes, _) = run(&**backend, &op, &inputs, &Data::new(to, dense(&[COUNT])));
    bytes
        .chunks(to.bytes_for(1))
        .take(COUNT)
        .enumerate()
        .find_map(|(at, bytes)| {
            let bits = bytes
                .iter()
                .rev()
                .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let (found, a, b) = (
                Scalar::from_bits(to, bits),
                sample(from, at, 0),
                sample(from, at, 1),
            );
            let exact = |value: Scalar| {
                if from.is_float() {
                    value.cast(F64)
                } else {
                    value
                }
            };
            let expected = match step {
                Step::Unary(op, _) => exact(a).unary(op),
                Step::Binary(op, ..) => exact(a).binary(op, b),
                _ => a,
            };
            let expected = expected.cast(to);
            let both_nan = found.get::<f64>().is_nan() && expected.get::<f64>().is_nan();
            // A driver may take a denormal for zero.
            let denormal =
                |value: Scalar| value.dtype() == F32 && value.get::<f32>().is_subnormal();
            let excused =
                !matches!(step, Step::Cast(_)) && [a, b, expected].into_iter().any(denormal);
            (found != expected && !both_nan && !excused && !close(a, found, expected))
                .then(|| format!("{step:?} of {a:?} and {b:?} gave {found:?}, not {expected:?}"))
        })
}

fn assert_none(mismatches: impl Iterator<Item = Option<String>>) {
    let failures: Vec<_> = mismatches.flatten().collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

fn within(epsilons: f64, found: Scalar, expected: Scalar) -> bool {
    let (found, expected) = (found.get::<f64>(), expected.get::<f64>());
    (found / expected - 1.0).abs() <= epsilons * f64::from(f32::EPSILON)
}

#[test]
fn functions_of_f32_are_accurate() {
    use UnaryOp::*;
    let whole = [Floor, Ceil, Round, Trunc].map(|op| (op, 0.0));
    let others = [
        Sqrt, Exp, Expm1, Log, Log1p, Log2, Log10, Sin, Cos, Tanh, Erf,
    ]
    .map(|op| (op, 4.0));
    assert_none(whole.into_iter().chain(others).map(|(op, epsilons)| {
        mismatch(Step::Unary(op, 0), (F32, F32), |x, found, expected| {
            let growth = if matches!(op, Exp | Expm1) {
                x.get::<f64>().abs().min(100.0)
            } else {
                0.0
            };
            within(epsilons * (1.0 + growth), found, expected)
        })
    }));
}

#[test]
fn functions_of_two_f32_are_accurate() {
    use BinaryOp::*;
    let bounds = [
        (Min, 0.0),
        (Max, 0.0),
        (Rem, 0.0),
        (Div, 2.5),
        (Atan2, 4.0),
        (Pow, 4.0),
    ];
    assert_none(bounds.into_iter().map(|(op, epsilons)| {
        mismatch(Step::Binary(op, 0, 1), (F32, F32), |_, found, expected| {
            let growth = if op == Pow {
                expected.get::<f64>().abs().ln().abs().min(100.0)
            } else {
                0.0
            };
            within(epsilons * (1.0 + growth), found, expected)
        })
    }));
}

#[test]
fn integers_are_exact() {
    use BinaryOp::*;
    assert_none(sampled([I64, U64, I32, I8]).flat_map(|dtype| {
        [Add, Sub, Mul, Div, Rem, Pow, Min, Shl, Shr]
            .map(|op| mismatch(Step::Binary(op, 0, 1), (dtype, dtype), |_, _, _| false))
    }));
}

/// A compiler simplifies what is done with a constant, and not always rightly.
#[test]
fn constants_are_folded_rightly() {
    use BinaryOp::*;
    for (dtype, op) in [I64, U32, F32]
        .into_iter()
        .flat_map(|it| [(it, Mul), (it, Rem), (it, Div)])
    {
        for (value, [left, right]) in [(1, [0, 1]), (1, [1, 0]), (-1, [0, 1])] {
            let constant = Step::Constant(Scalar::from(value).cast(dtype));
            let steps = [Step::Input(0), constant, Step::Binary(op, left, right)];
            let program = Program::new(steps.map(|step| (step, dtype)).into()).unwrap();
            let value = |at| Scalar::from([0.5, 2.0, 4.0, 1.0][at % 4]).cast(dtype);
            let input = Data::of(dtype, dense(&[3]), value);
            check(Op::Map(program), &[input], &Data::new(dtype, dense(&[3])));
        }
    }
}

#[test]
fn casts_are_exact() {
    let others = DType::ALL
        .iter()
        .filter(|dtype| ![F64, F32, Bool].contains(dtype));
    let pairs = others.flat_map(|&other| [(F32, other), (other, F32)]);
    assert_none(pairs.map(|pair| mismatch(Step::Cast(0), pair, |_, _, _| false)));
}
