//! Arithmetic, comparisons, logic and casts.

use super::common::{choice, in_floats, widened};
use crate::file::ElementType;
use crate::node::Node;
use crate::op::{Op, one};
use tensorport_runtime::{DType, Result, Scalar, Tensor};

/// An import from a method of two operands, and the method that takes them the other way round.
/// An operand that the host knows goes in as a scalar.
macro_rules! binary {
    ($method:ident $(, $flipped:ident)?) => {
        |node: &Node| {
            if let Some(right) = scalar(node, 1, 0)? {
                return node.tensor(0)?.$method(right);
            }
            $(if let Some(left) = scalar(node, 0, 1)? {
                return node.tensor(1)?.$flipped(left);
            })?
            node.tensor(0)?.$method(node.tensor(1)?)
        }
    };
}

pub(super) const OPS: &[Op] = &[
    one("Abs", |node| node.tensor(0)?.abs()),
    one("Acos", |node| node.tensor(0)?.acos()),
    one("Acosh", |node| node.tensor(0)?.acosh()),
    one("Add", binary!(add, add)),
    one("And", binary!(logical_and)),
    one("Asin", |node| node.tensor(0)?.asin()),
    one("Asinh", |node| node.tensor(0)?.asinh()),
    one("Atan", |node| node.tensor(0)?.atan()),
    one("Atanh", |node| node.tensor(0)?.atanh()),
    one("BitCast", bit_cast),
    one("BitShift", bit_shift),
    one("BitwiseAnd", binary!(bitwise_and)),
    one("BitwiseNot", |node| node.tensor(0)?.bitwise_not()),
    one("BitwiseOr", binary!(bitwise_or)),
    one("BitwiseXor", binary!(bitwise_xor)),
    one("Cast", |node| {
        cast(
            node,
            ElementType(node.attribute::<i64>("to")?.try_into().unwrap_or(0)),
        )
    }),
    one("CastLike", |node| cast(node, node.element_type(1)?)),
    one("Ceil", |node| node.tensor(0)?.ceil()),
    one("Clip", clip),
    one("Cos", |node| node.tensor(0)?.cos()),
    one("Cosh", |node| node.tensor(0)?.cosh()),
    one("Div", binary!(div, rdiv)),
    one("Equal", binary!(eq, eq)),
    one("Erf", |node| node.tensor(0)?.erf()),
    one("Exp", |node| node.tensor(0)?.exp()),
    one("Expm1", |node| node.tensor(0)?.expm1()),
    one("Floor", |node| node.tensor(0)?.floor()),
    one("Greater", binary!(gt, lt)),
    one("GreaterOrEqual", binary!(ge, le)),
    one("IsInf", is_inf),
    one("IsNaN", |node| node.tensor(0)?.isnan()),
    one("Less", binary!(lt, gt)),
    one("LessOrEqual", binary!(le, ge)),
    one("Log", |node| node.tensor(0)?.log()),
    one("Log1p", |node| node.tensor(0)?.log1p()),
    one("Max", |node| fold(node, |all, next| all.maximum(next))),
    one("Mean", |node| {
        fold(node, |all, next| all.add(next))?.div(node.input_count() as u64)
    }),
    one("Min", |node| fold(node, |all, next| all.minimum(next))),
    one("Mod", modulo),
    one("Mul", binary!(mul, mul)),
    one("Neg", |node| node.tensor(0)?.neg()),
    one("Not", |node| node.tensor(0)?.logical_not()),
    one("Or", binary!(logical_or)),
    one("Pow", pow),
    one("Reciprocal", |node| node.tensor(0)?.reciprocal()),
    one("Round", |node| node.tensor(0)?.round()),
    one("Sign", sign),
    one("Sin", |node| node.tensor(0)?.sin()),
    one("Sinh", |node| node.tensor(0)?.sinh()),
    one("Sqrt", |node| node.tensor(0)?.sqrt()),
    one("Sub", binary!(sub, rsub)),
    one("Sum", |node| fold(node, |all, next| all.add(next))),
    one("Tan", |node| node.tensor(0)?.tan()),
    one("Tanh", |node| node.tensor(0)?.tanh()),
    one("Where", choose),
    one("Xor", binary!(logical_xor)),
];

/// The one element of an input, if the host knows it and it can stand in beside another input.
fn scalar(node: &Node, input: usize, beside: usize) -> Result<Option<Scalar>> {
    let Some(value) = node.scalar(input) else {
        return Ok(None);
    };
    let fits = value.dtype() == node.dtype(beside)?
        && node.dims_of(input)?.len() <= node.dims_of(beside)?.len();
    Ok(fits.then_some(value))
}

fn fold(node: &Node, combine: fn(Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
    (1..node.input_count()).try_fold(node.tensor(0)?, |all, input| {
        combine(all, node.tensor(input)?)
    })
}

fn cast(node: &Node, to: ElementType) -> Result<Tensor> {
    let x = node.tensor(0)?;
    let Some((dtype, bits)) = to.unpacked().zip(to.bits()) else {
        return Err(node.invalid(format!("tensors have no dtype {to}")));
    };
    if bits >= 8 {
        return x.to_dtype(dtype);
    }
    // A packed integer has a byte of its own, into which its low bits are extended.
    let spare = 8 - bits as u8;
    let byte = x.to_dtype(DType::I32)?.to_dtype(dtype)?;
    let wrapped = byte.bitwise_left_shift(spare)?.bitwise_right_shift(spare)?;
    if !x.dtype().is_float() {
        return Ok(wrapped);
    }
    // ONNX leaves a float that is out of range undefined, and its reference gives 0.
    wrapped
        .to_dtype(x.dtype())?
        .eq(x.trunc()?)?
        .where_cond(wrapped, 0)
}

fn bit_cast(node: &Node) -> Result<Tensor> {
    let as_byte = |dtype| {
        if dtype == DType::Bool {
            DType::U8
        } else {
            dtype
        }
    };
    let (x, to) = (node.tensor(0)?, node.attribute("to")?);
    x.to_dtype(as_byte(x.dtype()))?
        .bitcast(as_byte(to))?
        .to_dtype(to)
}

fn bit_shift(node: &Node) -> Result<Tensor> {
    node.attribute::<&str>("direction")?;
    match choice(node, "direction", &[("LEFT", true), ("RIGHT", false)])? {
        true => node.tensor(0)?.bitwise_left_shift(node.tensor(1)?),
        false => node.tensor(0)?.bitwise_right_shift(node.tensor(1)?),
    }
}

fn clip(node: &Node) -> Result<Tensor> {
    let mut x = node.tensor(0)?;
    if let Some(min) = node
        .optional_attribute("min")?
        .map(f32::into)
        .or(scalar(node, 1, 0)?)
    {
        x = x.clamp_min(min)?;
    } else if let Some(min) = node.optional_tensor(1)? {
        x = x.clamp_min(min)?;
    }
    if let Some(max) = node
        .optional_attribute("max")?
        .map(f32::into)
        .or(scalar(node, 2, 0)?)
    {
        x = x.clamp_max(max)?;
    } else if let Some(max) = node.optional_tensor(2)? {
        x = x.clamp_max(max)?;
    }
    Ok(x)
}

fn is_inf(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    match (
        node.attribute_or("detect_negative", true)?,
        node.attribute_or("detect_positive", true)?,
    ) {
        (true, true) => x.isinf(),
        (true, false) => x.eq(f64::NEG_INFINITY),
        (false, true) => x.eq(f64::INFINITY),
        (false, false) => x.isinf()?.zeros_like(),
    }
}

fn modulo(node: &Node) -> Result<Tensor> {
    match node.attribute_or("fmod", 0i64)? {
        0 => node.tensor(0)?.remainder(node.tensor(1)?),
        1 => node.tensor(0)?.fmod(node.tensor(1)?),
        other => Err(node.invalid(format!("attribute `fmod` is {other}, and not 0 or 1"))),
    }
}

/// The exponent may have any dtype, and the result has that of the base.
fn pow(node: &Node) -> Result<Tensor> {
    let base = node.tensor(0)?;
    let adds_no_axis = node.dims_of(1)?.len() <= base.rank();
    match node
        .scalar(1)
        .filter(|_| adds_no_axis)
        .map(Scalar::get::<f64>)
    {
        Some(2.0) => base.square(),
        Some(3.0) => widened(&base)?
            .square()?
            .mul(widened(&base)?)?
            .to_dtype(base.dtype()),
        Some(exponent) if base.dtype().is_float() => base.pow(exponent),
        _ => {
            let exponent = node.tensor(1)?;
            let raise = |base: &Tensor| base.pow(exponent.to_dtype(base.dtype())?);
            match base.dtype().is_float() || exponent.dtype().is_float() {
                true => in_floats(&base, raise),
                false => raise(&base),
            }
        }
    }
}

/// Unlike PyTorch's, it keeps NaN.
fn sign(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    x.isnan()?.where_cond(&x, x.sign()?)
}

fn choose(node: &Node) -> Result<Tensor> {
    let condition = node.tensor(0)?;
    match (scalar(node, 1, 2)?, scalar(node, 2, 1)?) {
        (Some(then), _) => condition.where_cond(then, node.tensor(2)?),
        (_, Some(otherwise)) => condition.where_cond(node.tensor(1)?, otherwise),
        _ => condition.where_cond(node.tensor(1)?, node.tensor(2)?),
    }
}
