//! The element-wise ops with signatures of their own: selection, clamping, `lerp` and casts.

use self::ElementwiseCall::*;
use crate::accumulator::{Reducer, reduce_all};
use crate::answer::{Answer, pointwise};
use crate::array::Array;
use crate::call::{Call, Spec};
use crate::case::{ALL, Cases, FLOATS, NUMBERS, SHAPE};
use crate::input::{list, mask, x};
use crate::value::{Format, Value, special_values, width};
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum ElementwiseCall {
    Clamp(f64, f64),
    Lerp,
    /// Of the first choice, the condition and the second choice.
    Where,
    MaskedFill(f64),
    Cast(DType),
    Bitcast(DType),
}

impl Call for ElementwiseCall {
    fn spec(&self) -> Spec {
        match self {
            Clamp(..) => Spec::new("clamp").primitive(),
            Lerp => Spec::new("lerp").within(4, 1),
            Where => Spec::new("where_cond").primitive(),
            MaskedFill(_) => Spec::new("masked_fill"),
            Cast(_) => Spec::new("to_dtype"),
            Bitcast(_) => Spec::new("bitcast"),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Clamp(low, high) => x[0].clamp(low, high)?,
            Lerp => x[0].lerp(&x[1], &x[2])?,
            Where => x[1].where_cond(&x[0], &x[2])?,
            MaskedFill(value) => x[0].masked_fill(&x[1], value)?,
            Cast(to) => x[0].to_dtype(to)?,
            Bitcast(to) => x[0].bitcast(to)?,
        }])
    }

    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let number = |value: f64| Value::Float(value).cast(dtype);
        let result = if let Cast(to) | Bitcast(to) = *self {
            to
        } else {
            dtype
        };
        vec![pointwise(x, result, &|x| match *self {
            Clamp(low, high) => {
                let raised = reduce_all(Reducer::Max, dtype, &[x[0], number(low)]);
                reduce_all(Reducer::Min, dtype, &[raised.value, number(high)])
            }
            Lerp => {
                let [start, end, weight] = [0, 1, 2].map(|at| x[at].float());
                let scale = (start.abs() + end.abs()) * (1.0 + weight.abs());
                Answer::scaled(start + weight * (end - start), scale)
            }
            Where => if x[1].is_true() { x[0] } else { x[2] }.into(),
            MaskedFill(fill) => if x[1].is_true() { number(fill) } else { x[0] }.into(),
            Cast(to) => x[0].cast(to).into(),
            Bitcast(to) => Value::from_bits(to, x[0].to_bits(dtype)).into(),
        })]
    }
}

pub(super) fn add(cases: &mut Cases) {
    selection(cases);
    ALL.iter().for_each(|&to| casts(cases, to));
}

fn selection(cases: &mut Cases) {
    let spiked = || x(SHAPE).spiked(5);
    cases.add_views(ALL, "", Where, &[spiked(), mask(SHAPE), spiked()]);
    cases.add(
        ALL,
        "broadcast-all",
        Where,
        &[x(&[7]), mask(&[3, 1, 1]), x(&[5, 1])],
    );
    cases.add(ALL, "empty", Where, &[x(&[1]), mask(&[0]), x(&[1])]);

    cases.add_views(ALL, "", MaskedFill(1.0), &[spiked(), mask(SHAPE)]);
    cases.add(
        ALL,
        "larger-mask",
        MaskedFill(1.0),
        &[x(&[1, 7]), mask(SHAPE)],
    );
    cases.add(ALL, "empty", MaskedFill(1.0), &[x(&[0, 2]), mask(&[2])]);
    let hide = MaskedFill(f64::NEG_INFINITY);
    cases.add(FLOATS, "infinity", hide, &[spiked(), mask(&[5, 7])]);

    cases.add_views(
        FLOATS,
        "",
        Lerp,
        &[x(SHAPE), x(SHAPE), x(&[7]).between(-0.5, 1.5)],
    );
    cases.add(FLOATS, "empty", Lerp, &[x(&[0]), x(&[1]), x(&[])]);

    cases.add_views(NUMBERS, "", Clamp(1.0, 5.0), &[x(SHAPE).between(-2.0, 8.0)]);
    cases.add(NUMBERS, "special", Clamp(0.0, 1.0), &[x(SHAPE).spiked(3)]);
    cases.add(NUMBERS, "crossed", Clamp(2.0, 1.0), &[x(SHAPE)]);
    cases.add(NUMBERS, "empty", Clamp(0.0, 1.0), &[x(&[0])]);
}

fn casts(cases: &mut Cases, to: DType) {
    let name = format!("to-{to}");
    cases.add_views(ALL, &name, Cast(to), &[x(SHAPE).between(-300.0, 300.0)]);
    cases.add(ALL, &format!("{name}-empty"), Cast(to), &[x(&[0])]);
    for &from in ALL {
        let mut values = special_values(from);
        // The limits of every integer, and ties and overflow of the halves.
        let edges = [7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64].map(|bits| 1i128 << bits);
        let near = edges
            .iter()
            .flat_map(|edge| [-17, -16, -1, 0, 1, 3].map(|step| edge + step));
        values.extend(near.flat_map(|value| [value, -value]).map(Value::Int));
        if from.is_float() {
            let least = Format::of(F16).least_normal;
            values.extend([0.999, -0.999, least / 3.0, least / 2048.0, 1e38].map(Value::Float));
        }
        cases.add(
            &[from],
            &format!("{name}-special"),
            Cast(to),
            &[list(values)],
        );
        if from != to && from != Bool && to != Bool && width(from) == width(to) {
            // Bits that are NaN or denormal as a float need not survive arithmetic hardware.
            let floats = (1..40).map(|step| Value::Float(f64::from(step - 20) * 0.375));
            let float = if to.is_float() { to } else { from };
            let bits = floats.map(|value| value.cast(float).to_bits(float));
            let values = x(SHAPE).values(bits.map(|bits| Value::from_bits(from, bits)));
            let input = if float.is_float() { values } else { x(SHAPE) };
            cases.add_views(&[from], &name, Bitcast(to), &[input]);
        }
    }
}
