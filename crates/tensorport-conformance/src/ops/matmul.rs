//! Matrix multiplication, and linear layers with their epilogues.

use self::MatMulCall::*;
use super::unary::{UnaryOp, of_float};
use crate::answer::{Answer, Sum};
use crate::array::{Array, common_shape};
use crate::call::{Call, Spec};
use crate::case::{Cases, FLOATS, MODEL_FLOATS, NUMBERS, label};
use crate::input::{View, x};
use crate::value::Value;
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Activation, Device, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum MatMulCall {
    MatMul,
    /// Of `x`, the weight, the bias and a residual, which only `compile` fuses.
    Linear(Option<UnaryOp>),
}

impl Call for MatMulCall {
    fn spec(&self) -> Spec {
        match self {
            MatMul => Spec::new("matmul").primitive().within(32, 1),
            Linear(_) => Spec::new("linear").within(32, 4),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            MatMul => x[0].matmul(&x[1])?,
            Linear(activation) => invoke_linear(x, activation)?,
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        vec![match *self {
            MatMul => matmul(&x[0], &x[1]),
            Linear(activation) => linear(x, activation),
        }]
    }
}

fn invoke_linear(inputs: &[Tensor], activation: Option<UnaryOp>) -> Result<Tensor> {
    let (x, weight, bias) = (&inputs[0], &inputs[1], inputs.get(2));
    let result = match activation {
        None => x.linear(weight, bias),
        Some(UnaryOp::Relu) => x.linear_activated(weight, bias, Activation::Relu),
        Some(UnaryOp::Gelu) => x.linear_activated(weight, bias, Activation::Gelu),
        Some(UnaryOp::GeluTanh) => x.linear_activated(weight, bias, Activation::GeluTanh),
        Some(UnaryOp::Silu) => x.linear_activated(weight, bias, Activation::Silu),
        Some(other) => other.invoke(&x.linear(weight, bias)?),
    }?;
    inputs
        .get(3)
        .map_or(Ok(result.clone()), |residual| result.add(residual))
}

fn matmul(lhs: &Array, rhs: &Array) -> Array<Answer> {
    // A vector is a matrix of one row on the left, or of one column on the right.
    if let [k] = lhs.shape[..] {
        let mut product = matmul(&lhs.clone().reshaped(&[1, k]), rhs);
        product
            .shape
            .remove(product.rank().saturating_sub(rhs.rank().min(2)));
        return product;
    }
    if let [k] = rhs.shape[..] {
        let mut product = matmul(lhs, &rhs.clone().reshaped(&[k, 1]));
        product.shape.pop();
        return product;
    }
    let (lhs_batch, lhs_matrix) = lhs.shape.split_at(lhs.rank() - 2);
    let (rhs_batch, rhs_matrix) = rhs.shape.split_at(rhs.rank() - 2);
    let (m, k, n) = (lhs_matrix[0], lhs_matrix[1], rhs_matrix[1]);
    let shape = [&common_shape(&[lhs_batch, rhs_batch])[..], &[m, n]].concat();
    Array::build(lhs.dtype, &shape, |index| {
        let (batch, cell) = index.split_at(index.len() - 2);
        let row = lhs.position(&[batch, &[cell[0], 0]].concat());
        let column = rhs.position(&[batch, &[0, cell[1]]].concat());
        let pairs = (0..k).map(|at| (lhs.items[row + at], rhs.items[column + at * n]));
        if lhs.dtype.is_float() {
            return pairs
                .map(|(a, b)| a.float() * b.float())
                .collect::<Sum>()
                .running();
        }
        let products = pairs.map(|(a, b)| a.int().wrapping_mul(b.int()));
        Value::Int(products.fold(0, i128::wrapping_add))
            .cast(lhs.dtype)
            .into()
    })
}

/// `activation(x · weightᵀ + bias) + residual`. A device may store each step on the way.
fn linear(inputs: &[Array], activation: Option<UnaryOp>) -> Array<Answer> {
    let (x, weight, bias, residual) = (&inputs[0], &inputs[1], inputs.get(2), inputs.get(3));
    let product = matmul(x, &weight.permute(&[1, 0]));
    Array::build(x.dtype, &product.shape, |index| {
        let extra = |array: Option<&Array>| array.map_or(0.0, |array| array.float(index));
        let (product, bias, residual) = (product.at(index), extra(bias), extra(residual));
        let sum = product.value.float() + bias;
        let activated = activation.map_or(sum, |op| of_float(op, sum).value.float());
        Answer::scaled(
            activated + residual,
            product.scale + bias.abs() + residual.abs(),
        )
        .storing(product.stored.max(sum.abs()))
    })
}

pub(super) fn add(cases: &mut Cases) {
    matmul_cases(cases);
    sizes(cases);
    linear_cases(cases);
}

fn matmul_cases(cases: &mut Cases) {
    cases.add_views(NUMBERS, "", MatMul, &[x(&[2, 5, 7]), x(&[2, 7, 3])]);
    for view in &View::ALL[1..] {
        let (lhs, rhs) = (x(&[24, 40]), x(&[40, 32]));
        let inputs = [lhs.clone().view(*view), rhs.clone()];
        cases.add(&[BF16, F32], &format!("left-{view}"), MatMul, &inputs);
        cases.add(
            &[BF16, F32],
            &format!("right-{view}"),
            MatMul,
            &[lhs, rhs.view(*view)],
        );
    }
    let shapes: [(&[usize], &[usize]); 11] = [
        (&[7], &[7]),
        (&[7], &[2, 7, 3]),
        (&[2, 3, 7], &[7]),
        (&[2, 3, 7], &[7, 5]),
        (&[3, 7], &[2, 7, 5]),
        (&[3, 1, 2, 4], &[1, 5, 4, 6]),
        (&[2, 1, 3, 1, 2, 3], &[2, 1, 2, 3, 2]),
        (&[300, 2, 2], &[300, 2, 2]),
        (&[3, 0], &[0, 2]),
        (&[0, 3], &[3, 2]),
        (&[0, 2, 3], &[3, 2]),
    ];
    for (lhs, rhs) in shapes {
        let label = format!("{}-by-{}", label(lhs), label(rhs));
        cases.add(&[I32, F16, F32], &label, MatMul, &[x(lhs), x(rhs)]);
    }
    cases.add(
        FLOATS,
        "special",
        MatMul,
        &[x(&[19, 9]).spiked(40), x(&[9, 21]).spiked(40)],
    );
    let zeros = [x(&[5, 9]).all(0), x(&[9, 21]).spiked(9)];
    cases.add(FLOATS, "zero-times-nan", MatMul, &zeros);
    let positive = [
        x(&[3, 3001]).between(0.5, 1.0),
        x(&[3001, 5]).between(0.5, 1.0),
    ];
    cases.add(FLOATS, "accumulates", MatMul, &positive);
}

/// Sizes `[m, k, n]` for the GEMV, small, tiled and threaded paths, with and without tails.
fn sizes(cases: &mut Cases) {
    let sizes = [
        [1, 1, 1],
        [1, 576, 192],
        [1, 515, 263],
        [4, 130, 70],
        [263, 67, 1],
        [17, 1, 33],
        [16, 16, 16],
        [33, 31, 65],
        [64, 64, 64],
        [128, 64, 256],
        [9, 1100, 50],
        [131, 270, 141],
    ];
    for [m, k, n] in sizes {
        let label = label(&[m, k, n]);
        let dtypes = if m * k * n > 1 << 20 {
            &[BF16, F32]
        } else {
            MODEL_FLOATS
        };
        cases.add(dtypes, &label, MatMul, &[x(&[m, k]), x(&[k, n])]);
        cases.add(
            dtypes,
            &label,
            Linear(None),
            &[x(&[m, k]), x(&[n, k]), x(&[n])],
        );
    }
    cases.add(
        &[I8, I64, F64],
        "tiled",
        MatMul,
        &[x(&[67, 45]), x(&[45, 71])],
    );
    let batched = [
        x(&[2, 3, 37, 32]),
        x(&[2, 3, 32, 70]).view(View::Transposed),
    ];
    cases.add(MODEL_FLOATS, "batched", MatMul, &batched);
}

fn linear_cases(cases: &mut Cases) {
    cases.add_views(
        FLOATS,
        "",
        Linear(None),
        &[x(&[2, 5, 7]), x(&[9, 7]), x(&[9])],
    );
    cases.add(FLOATS, "no-bias", Linear(None), &[x(&[5, 7]), x(&[9, 7])]);
    cases.add(
        FLOATS,
        "vector",
        Linear(None),
        &[x(&[7]), x(&[9, 7]), x(&[9])],
    );
    cases.add(
        FLOATS,
        "empty",
        Linear(None),
        &[x(&[0, 7]), x(&[9, 7]), x(&[9])],
    );
    cases.add(
        FLOATS,
        "no-features",
        Linear(None),
        &[x(&[2, 0]), x(&[9, 0]), x(&[9])],
    );
    for activation in [
        UnaryOp::Relu,
        UnaryOp::Gelu,
        UnaryOp::GeluTanh,
        UnaryOp::Silu,
    ] {
        let (call, name) = (Linear(Some(activation)), activation.spec().name);
        for [m, k, n] in [[1, 40, 37], [35, 24, 72]] {
            let inputs = [x(&[m, k]), x(&[n, k]).between(-0.5, 0.5), x(&[n])];
            cases.add(
                MODEL_FLOATS,
                &format!("{name}-{}", label(&[m, k, n])),
                call.clone(),
                &inputs,
            );
        }
        let inputs = [x(&[2, 2]).values([f64::NAN, 1.0, 1.0, 1.0]), x(&[3, 2])];
        cases.add(FLOATS, &format!("{name}-nan"), call.clone(), &inputs);
        let bias = x(&[72]).values([f64::NEG_INFINITY, 0.0, f64::INFINITY]);
        cases.add(
            FLOATS,
            &format!("{name}-infinite"),
            call,
            &[x(&[35, 24]), x(&[72, 24]), bias],
        );
    }
}
