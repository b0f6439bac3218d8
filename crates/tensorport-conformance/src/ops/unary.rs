//! Element-wise functions of one value.

use self::UnaryCall::Unary;
use crate::answer::{Answer, pointwise};
use crate::array::Array;
use crate::call::{Call, Spec, methods};
use crate::case::{ALL, BITS, Cases, FLOATS, NUMBERS, SHAPE};
use crate::input::{Input, list, x};
use crate::value::{Value, special_values};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use tensorport_runtime::{DType, Device, Result, Tensor};

methods!(UnaryOp() {
    Neg => neg(): NUMBERS,
    Abs => abs(): NUMBERS,
    Sign => sign(): NUMBERS,
    Square => square(): NUMBERS,
    Floor => floor(): NUMBERS,
    Ceil => ceil(): NUMBERS,
    Round => round(): NUMBERS,
    Trunc => trunc(): NUMBERS,
    Frac => frac(): FLOATS,
    Reciprocal => reciprocal(): FLOATS within 4,
    Sqrt => sqrt(): FLOATS within 4,
    Rsqrt => rsqrt(): FLOATS within 4,
    Exp => exp(): FLOATS within 4,
    Exp2 => exp2(): FLOATS within 4,
    Expm1 => expm1(): FLOATS within 8,
    Log => log(): FLOATS within 4,
    Log1p => log1p(): FLOATS within 8,
    Log2 => log2(): FLOATS within 4,
    Log10 => log10(): FLOATS within 4,
    Sin => sin(): FLOATS within 8,
    Cos => cos(): FLOATS within 8,
    Tan => tan(): FLOATS within 8,
    Asin => asin(): FLOATS within 8,
    Acos => acos(): FLOATS within 4,
    Atan => atan(): FLOATS within 8,
    Sinh => sinh(): FLOATS within 8,
    Cosh => cosh(): FLOATS within 8,
    Tanh => tanh(): FLOATS within 8,
    Asinh => asinh(): FLOATS within 8,
    Acosh => acosh(): FLOATS within 4,
    Atanh => atanh(): FLOATS within 8,
    Erf => erf(): FLOATS within 8,
    Relu => relu(): NUMBERS,
    Sigmoid => sigmoid(): FLOATS within 8,
    LogSigmoid => log_sigmoid(): FLOATS within 8,
    Gelu => gelu(): FLOATS within 8,
    GeluTanh => gelu_tanh(): FLOATS within 8,
    Silu => silu(): FLOATS within 8,
    Softplus => softplus(): FLOATS within 8,
    Mish => mish(): FLOATS within 8,
    LeakyRelu => leaky_relu(Self::LEAKY_SLOPE): FLOATS,
    Elu => elu(Self::ELU_ALPHA): FLOATS within 8,
    Hardsigmoid => hardsigmoid(): FLOATS within 4,
    Hardswish => hardswish(): FLOATS within 8,
    Isnan => isnan(): ALL,
    Isinf => isinf(): ALL,
    Isfinite => isfinite(): ALL,
    LogicalNot => logical_not(): ALL,
    BitwiseNot => bitwise_not(): BITS,
});

impl UnaryOp {
    pub const LEAKY_SLOPE: f64 = 0.125;
    pub const ELU_ALPHA: f64 = 1.5;

    /// Whether it gives `bool` from any dtype.
    pub fn is_predicate(self) -> bool {
        matches!(
            self,
            Self::Isnan | Self::Isinf | Self::Isfinite | Self::LogicalNot
        )
    }
}

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum UnaryCall {
    Unary(UnaryOp),
}

impl Call for UnaryCall {
    fn spec(&self) -> Spec {
        let Unary(op) = *self;
        op.spec().primitive()
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        let Unary(op) = *self;
        Ok(vec![op.invoke(&x[0])?])
    }

    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let Unary(op) = *self;
        let result = if op.is_predicate() {
            DType::Bool
        } else {
            dtype
        };
        vec![pointwise(x, result, &|x| of_value(op, dtype, x[0]))]
    }
}

fn of_value(op: UnaryOp, dtype: DType, x: Value) -> Answer {
    let truth = match op {
        UnaryOp::Isnan => x.is_nan(),
        UnaryOp::Isinf => x.float().is_infinite(),
        UnaryOp::Isfinite => x.float().is_finite(),
        UnaryOp::LogicalNot => !x.is_true(),
        UnaryOp::BitwiseNot if dtype == DType::Bool => !x.is_true(),
        _ if dtype.is_float() => return of_float(op, x.float()),
        _ => return Value::Int(of_integer(op, x.int())).cast(dtype).into(),
    };
    Value::from(truth).into()
}

fn of_integer(op: UnaryOp, x: i128) -> i128 {
    match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign => x.signum(),
        UnaryOp::Square => x.wrapping_mul(x),
        UnaryOp::Relu => x.max(0),
        UnaryOp::BitwiseNot => !x,
        _ => x,
    }
}

pub(crate) fn of_float(op: UnaryOp, x: f64) -> Answer {
    use UnaryOp::*;
    let sigmoid = || 1.0 / (1.0 + (-x).exp());
    let softplus = |x: f64| {
        if x > 0.0 {
            x + (-x).exp().ln_1p()
        } else {
            x.exp().ln_1p()
        }
    };
    let hard_sigmoid = (x + 3.0).clamp(0.0, 6.0) / 6.0;
    let value = match op {
        Neg => -x,
        Abs => x.abs(),
        Sign => f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
        Square => x * x,
        Relu => x.clamp(0.0, f64::INFINITY),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round_ties_even(),
        Trunc => x.trunc(),
        Frac => x - x.trunc(),
        Reciprocal => 1.0 / x,
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Exp => x.exp(),
        Exp2 => x.exp2(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log1p => x.ln_1p(),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Asinh => libm::asinh(x),
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Erf => libm::erf(x),
        Sigmoid => sigmoid(),
        Gelu => x / 2.0 * libm::erfc(-x * FRAC_1_SQRT_2),
        GeluTanh => x / 2.0 * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Silu => x * sigmoid(),
        Softplus => softplus(x),
        LogSigmoid => -softplus(-x),
        Mish => x * softplus(x).tanh(),
        LeakyRelu if x < 0.0 => x * UnaryOp::LEAKY_SLOPE,
        Elu if x < 0.0 => x.exp_m1() * UnaryOp::ELU_ALPHA,
        Hardsigmoid => hard_sigmoid,
        Hardswish => x * hard_sigmoid,
        LeakyRelu | Elu | Isnan | Isinf | Isfinite | LogicalNot | BitwiseNot => x,
    };
    // Beyond this an exponential has left the range of every dtype, and amplifies nothing more.
    let size = x.abs().min(750.0);
    let scale = match op {
        Exp | Exp2 | Sinh | Cosh => value.abs() * (1.0 + size),
        Expm1 | LogSigmoid => value.abs() * (1.0 + x.max(0.0).min(size)),
        Sigmoid | Silu | Softplus | Mish => value.abs() * (1.0 + (-x).max(0.0).min(size)),
        Log | Log2 | Log10 | Acos | Acosh | Hardsigmoid => 1.0,
        Sin | Cos => x.abs().max(1.0),
        Tan => x.abs().max(1.0) * (1.0 + value * value),
        Gelu | GeluTanh | Hardswish => x.abs().min(10.0),
        _ => 0.0,
    };
    Answer::scaled(value, scale)
}

pub(super) fn add(cases: &mut Cases) {
    UnaryOp::ALL.iter().for_each(|&op| op_cases(cases, op));
    for op in [UnaryOp::Exp, UnaryOp::Tanh, UnaryOp::Gelu] {
        cases.add(
            &[DType::F32],
            "big",
            Unary(op),
            &[in_domain(op, &[131_101])],
        );
    }
}

/// Values for which `op` is mostly finite.
pub(crate) fn in_domain(op: UnaryOp, shape: &[usize]) -> Input {
    use UnaryOp::*;
    match op {
        Sqrt | Rsqrt | Log | Log2 | Log10 => x(shape).between(0.01, 9.0),
        Log1p | Asin | Acos | Atanh => x(shape).between(-0.99, 0.99),
        Acosh => x(shape).between(1.0, 9.0),
        _ => x(shape).between(-6.0, 6.0),
    }
}

fn op_cases(cases: &mut Cases, op: UnaryOp) {
    let (call, dtypes) = (Unary(op), op.dtypes());
    cases.add_views(dtypes, "", call.clone(), &[in_domain(op, SHAPE)]);
    cases.add(dtypes, "wide", call.clone(), &[x(&[1027]).wide()]);
    cases.add(dtypes, "empty", call.clone(), &[x(&[2, 0, 3])]);
    for &dtype in dtypes {
        cases.add(
            &[dtype],
            "special",
            call.clone(),
            &[list(special_values(dtype))],
        );
    }
}
