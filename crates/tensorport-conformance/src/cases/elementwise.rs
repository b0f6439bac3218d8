//! Cases of the ops that become a `Map`.

use super::label;
use crate::call::{Binary, Call, Distribution, Unary};
use crate::case::{ALL, Cases, FLOATS, INTEGERS, NUMBERS, WIDTHS};
use crate::input::{Input, View, list, mask, special_values, x};
use crate::value::{Format, Value, width};
use tensorport_core::DType::{self, *};

/// Its count is odd, so that the last word of a narrow dtype is only partly used.
const SHAPE: &[usize] = &[3, 5, 7];

pub(super) fn add(cases: &mut Cases) {
    Unary::ALL.iter().for_each(|&op| unary(cases, op));
    Binary::ALL.iter().for_each(|&op| binary(cases, op));
    sizes(cases);
    broadcasts(cases);
    selection(cases);
    ALL.iter().for_each(|&to| casts(cases, to));
    creation(cases);
    draws(cases);
}

/// Values for which `op` is mostly finite.
pub(super) fn in_domain(op: Unary, shape: &[usize]) -> Input {
    use Unary::*;
    match op {
        Sqrt | Rsqrt | Log | Log2 | Log10 => x(shape).between(0.01, 9.0),
        Log1p | Asin | Acos | Atanh => x(shape).between(-0.99, 0.99),
        Acosh => x(shape).between(1.0, 9.0),
        _ => x(shape).between(-6.0, 6.0),
    }
}

fn unary(cases: &mut Cases, op: Unary) {
    let (call, dtypes) = (Call::Unary(op), op.dtypes());
    cases.add_views(dtypes, "", call.clone(), &[in_domain(op, SHAPE)]);
    cases.add(dtypes, "wide", call.clone(), &[x(&[1027]).wide()]);
    cases.add(dtypes, "empty", call.clone(), &[x(&[2, 0, 3])]);
    for &dtype in dtypes {
        cases.add(&[dtype], "special", call.clone(), &[list(special_values(dtype))]);
    }
}

pub(super) fn operands(op: Binary, left: &[usize], right: &[usize]) -> [Input; 2] {
    match op {
        Binary::Pow => [x(left).between(0.1, 4.0), x(right)],
        Binary::BitwiseLeftShift | Binary::BitwiseRightShift => [x(left), x(right).whole(0, 33)],
        _ if op.compares() => [x(left).whole(-2, 2), x(right).whole(-2, 2)],
        _ => [x(left), x(right)],
    }
}

fn binary(cases: &mut Cases, op: Binary) {
    let (call, dtypes) = (Call::Binary(op), op.dtypes());
    cases.add_views(dtypes, "", call.clone(), &operands(op, SHAPE, SHAPE));
    cases.add(dtypes, "wide", call.clone(), &[x(&[1027]).wide(), x(&[1027]).wide()]);
    cases.add(dtypes, "empty", call.clone(), &[x(&[0, 3]), x(&[1, 3])]);
    cases.add(dtypes, "outer", call.clone(), &operands(op, &[5, 1], &[19]));
    for &dtype in dtypes {
        let values = special_values(dtype);
        let lefts = values.iter().flat_map(|&value| vec![value; values.len()]);
        let rights = values.repeat(values.len());
        cases.add(&[dtype], "special", call.clone(), &[list(lefts), list(rights)]);
        let scalars: &[f64] = match dtype {
            Bool => &[],
            _ if dtype.is_float() => &[2.0, 3.0, 0.5, -1.0, 0.0],
            _ => &[2.0, 3.0, 0.0],
        };
        for &scalar in scalars {
            let call = Call::WithScalar(op, scalar);
            cases.add(&[dtype], &format!("scalar{scalar:+}"), call, &[list(values.clone())]);
        }
    }
}

/// Lengths around every vector width, and shapes that are tiled and shared among threads.
fn sizes(cases: &mut Cases) {
    let add = Call::Binary(Binary::Add);
    for length in [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 255, 256, 257, 1024, 4099] {
        let shape = [length];
        cases.add(NUMBERS, &label(&shape), add.clone(), &[x(&shape), x(&shape)]);
        cases.add(WIDTHS, &label(&shape), Call::Binary(Binary::Lt), &[x(&shape), x(&shape)]);
    }
    cases.add(NUMBERS, "rank-0", add.clone(), &[x(&[]).view(View::Offset), x(&[])]);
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
        cases.add(WIDTHS, &format!("aligned-{view}"), add.clone(), &pair(&[2, 32, 64]));
        cases.add(&[F32], &format!("big-{view}"), add.clone(), &pair(&[389, 521]));
    }
    let big = [389, 521];
    cases.add(&[U8, BF16], "big", add.clone(), &[x(&big), x(&big)]);
    cases.add(&[U8, BF16], "big-transposed", add, &[x(&big).view(View::Transposed), x(&big)]);
    for op in [Unary::Exp, Unary::Tanh, Unary::Gelu] {
        cases.add(&[F32], "big", Call::Unary(op), &[in_domain(op, &[131_101])]);
    }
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
    for (left, right) in pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        let label = format!("{}-with-{}", label(left), label(right));
        cases.add(WIDTHS, &label, Call::Binary(Binary::Sub), &[x(left), x(right)]);
    }
}

fn selection(cases: &mut Cases) {
    let spiked = || x(SHAPE).spiked(5);
    cases.add_views(ALL, "", Call::Where, &[spiked(), mask(SHAPE), spiked()]);
    cases.add(ALL, "broadcast-all", Call::Where, &[x(&[7]), mask(&[3, 1, 1]), x(&[5, 1])]);
    cases.add(ALL, "empty", Call::Where, &[x(&[1]), mask(&[0]), x(&[1])]);

    cases.add_views(ALL, "", Call::MaskedFill(1.0), &[spiked(), mask(SHAPE)]);
    cases.add(ALL, "larger-mask", Call::MaskedFill(1.0), &[x(&[1, 7]), mask(SHAPE)]);
    cases.add(ALL, "empty", Call::MaskedFill(1.0), &[x(&[0, 2]), mask(&[2])]);
    let hide = Call::MaskedFill(f64::NEG_INFINITY);
    cases.add(FLOATS, "infinity", hide, &[spiked(), mask(&[5, 7])]);

    cases.add_views(FLOATS, "", Call::Lerp, &[x(SHAPE), x(SHAPE), x(&[7]).between(-0.5, 1.5)]);
    cases.add(FLOATS, "empty", Call::Lerp, &[x(&[0]), x(&[1]), x(&[])]);

    cases.add_views(NUMBERS, "", Call::Clamp(1.0, 5.0), &[x(SHAPE).between(-2.0, 8.0)]);
    cases.add(NUMBERS, "special", Call::Clamp(0.0, 1.0), &[x(SHAPE).spiked(3)]);
    cases.add(NUMBERS, "crossed", Call::Clamp(2.0, 1.0), &[x(SHAPE)]);
    cases.add(NUMBERS, "empty", Call::Clamp(0.0, 1.0), &[x(&[0])]);
}

fn casts(cases: &mut Cases, to: DType) {
    let name = format!("to-{to}");
    cases.add_views(ALL, &name, Call::Cast(to), &[x(SHAPE).between(-300.0, 300.0)]);
    cases.add(ALL, &format!("{name}-empty"), Call::Cast(to), &[x(&[0])]);
    for &from in ALL {
        let mut values = special_values(from);
        // The limits of every integer, and ties and overflow of the halves.
        let edges = [7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64].map(|bits| 1i128 << bits);
        let near = edges.iter().flat_map(|edge| [-17, -16, -1, 0, 1, 3].map(|step| edge + step));
        values.extend(near.flat_map(|value| [value, -value]).map(Value::Int));
        if from.is_float() {
            let least = Format::of(F16).least_normal;
            values.extend([0.999, -0.999, least / 3.0, least / 2048.0, 1e38].map(Value::Float));
        }
        cases.add(&[from], &format!("{name}-special"), Call::Cast(to), &[list(values)]);
        if from != to && from != Bool && to != Bool && width(from) == width(to) {
            // Bits that are NaN or denormal as a float need not survive arithmetic hardware.
            let floats = (1..40).map(|step| Value::Float(f64::from(step - 20) * 0.375));
            let float = if to.is_float() { to } else { from };
            let bits = floats.map(|value| value.cast(float).to_bits(float));
            let values = x(SHAPE).values(bits.map(|bits| Value::from_bits(from, bits)));
            let input = if float.is_float() { values } else { x(SHAPE) };
            cases.add_views(&[from], &name, Call::Bitcast(to), &[input]);
        }
    }
}

fn draws(cases: &mut Cases) {
    for (seed, count) in [(0, 0), (1, 1), (u64::MAX, 1031)] {
        let (draw, label) =
            (|distribution| Call::Draw { distribution, seed, count }, label(&[count]));
        cases.add(FLOATS, &label, draw(Distribution::Uniform), &[]);
        cases.add(FLOATS, &label, draw(Distribution::Normal), &[]);
        cases.add(NUMBERS, &label, draw(Distribution::Whole(3, 100)), &[]);
        cases.add(
            &[I64],
            &format!("{label}-wide"),
            draw(Distribution::Whole(-1 << 40, 1 << 50)),
            &[],
        );
    }
}

fn creation(cases: &mut Cases) {
    for shape in [&[][..], &[0, 2], &[1], SHAPE, &[70_001]] {
        cases.add(ALL, &label(shape), Call::Full(shape.to_vec(), 1.0), &[]);
    }
    cases.add(FLOATS, "nan", Call::Full(vec![5], f64::NAN), &[]);
    cases.add(NUMBERS, "counting", Call::Arange(0.0, 101.0, 1.0), &[]);
    cases.add(NUMBERS, "empty", Call::Arange(3.0, 3.0, 1.0), &[]);
    cases.add(INTEGERS, "stepping", Call::Arange(5.0, 99.0, 7.0), &[]);
    cases.add(&[I8, I32, I64, F32], "falling", Call::Arange(9.0, -20.0, -3.0), &[]);
    cases.add(FLOATS, "fractions", Call::Arange(-1.0, 2.1, 0.25), &[]);
    cases.add(&[I32, I64, BF16, F32], "long", Call::Arange(0.0, 70_001.0, 1.0), &[]);
    for steps in [0, 1, 2, 37] {
        cases.add(FLOATS, &label(&[steps]), Call::Linspace(-1.0, 2.5, steps), &[]);
        cases.add(ALL, &label(&[steps]), Call::Eye(steps), &[]);
    }
}
