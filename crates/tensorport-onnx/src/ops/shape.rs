//! Ops that give sizes, or make a tensor from sizes and constants.

use crate::file::Attribute;
use crate::node::Node;
use crate::op::{Op, operands};
use crate::value::{Host, Number, Operand, invalid, sizes};
use tensorport_runtime::graph::View;
use tensorport_runtime::plugin::op::BinaryOp;
use tensorport_runtime::{DType, Device, Dim, Element, Result, Scalar, SymInt, Tensor, guard};

pub(super) const OPS: &[Op] = &[
    operands("Constant", |node| Ok(vec![constant(node)?])),
    operands("ConstantOfShape", constant_of_shape),
    operands("Range", |node| Ok(vec![range(node)?])),
    operands("Shape", shape),
    operands("Size", |node| {
        sizes_of(&[node.dims_of(0)?.iter().product()], &[])
    }),
];

fn shape(node: &mut Node) -> Result<Vec<Operand>> {
    let dims = node.dims_of(0)?;
    let rank = dims.len() as i64;
    let position = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (
        node.attribute_or("start", 0)?,
        node.attribute_or("end", rank)?,
    );
    let dims = dims.get(position(start)..position(end)).unwrap_or_default();
    sizes_of(dims, &[dims.len()])
}

pub(super) fn sizes_of(dims: &[Dim], shape: &[usize]) -> Result<Vec<Operand>> {
    let elements = dims.iter().map(|dim| Number::new(dim.into(), DType::I64));
    let host = Host::new(DType::I64, shape, elements.collect::<Result<_>>()?);
    Ok(vec![Operand::Host(host)])
}

fn constant(node: &Node) -> Result<Operand> {
    let tensor = ["value", "sparse_value"].map(|name| node.tensor_attribute(name));
    if let Some(value) = tensor.into_iter().flatten().next() {
        return Ok(value.clone());
    }
    let names = ["value_int", "value_ints", "value_float", "value_floats"];
    match names
        .into_iter()
        .find_map(|name| node.plain_attribute(name))
    {
        Some(&Attribute::Int(value)) => literal(&[value], &[], node.device()),
        Some(Attribute::Ints(values)) => literal(values, &[values.len()], node.device()),
        Some(&Attribute::Float(value)) => literal(&[value], &[], node.device()),
        Some(Attribute::Floats(values)) => literal(values, &[values.len()], node.device()),
        _ => Err(invalid(
            "it has no value that is a number or a tensor of numbers",
        )),
    }
}

pub(super) fn literal<T: Element>(
    values: &[T],
    shape: &[usize],
    device: &Device,
) -> Result<Operand> {
    if !Host::fits(shape) {
        return Tensor::from_slice(values, shape, device).map(Operand::Tensor);
    }
    let elements = values.iter().map(|&value| Number::Known(value.into()));
    Ok(Operand::Host(Host::new(
        T::DTYPE,
        shape,
        elements.collect(),
    )))
}

fn constant_of_shape(node: &mut Node) -> Result<Vec<Operand>> {
    let device = node.device();
    let value = match node.tensor_attribute("value") {
        Some(value) => value.view(View::Reshape(Default::default()), device)?,
        None => literal(&[0f32], &[], device)?,
    };
    Ok(vec![value.view(View::Broadcast(node.dims(0)?), device)?])
}

fn range(node: &Node) -> Result<Operand> {
    let (dtype, device) = (node.dtype(0)?, node.device());
    let [start, limit, delta] = [node.number(0)?, node.number(1)?, node.number(2)?];
    let step = delta.scalar()?;
    if step.get::<f64>() == 0.0 || dtype == DType::Bool {
        return Err(invalid(format!("a range cannot have steps of {step}")));
    }
    let is_symbolic = start.known().and(limit.known()).is_none();
    if let (Some(start), Some(limit), Some(_)) = (start.whole(), limit.whole(), delta.whole())
        && (is_symbolic || dtype.is_integer())
    {
        return whole_range(start, &limit, step.get(), dtype, device);
    }
    let (start, limit) = (start.scalar()?, limit.scalar()?);
    let count = ((limit.get::<f64>() - start.get::<f64>()) / step.get::<f64>()).ceil();
    if count.is_nan() || count > Host::MOST_ELEMENTS as f64 {
        return Tensor::arange(start, limit, step, dtype, device).map(Operand::Tensor);
    }
    let working = |value: Scalar| value.cast(dtype.compute_dtype());
    let element = |at: u64| {
        let offset = working(at.into()).binary(BinaryOp::Mul, step);
        Number::Known(working(start).binary(BinaryOp::Add, offset).cast(dtype))
    };
    let elements = Vec::from_iter((0..count as u64).map(element));
    Ok(Operand::Host(Host::new(dtype, &[elements.len()], elements)))
}

fn whole_range(
    start: SymInt,
    limit: &SymInt,
    step: i64,
    dtype: DType,
    device: &Device,
) -> Result<Operand> {
    let distance = sizes::mul(&sizes::sub(limit, &start)?, &step.signum().into())?;
    let stride = SymInt::from(step.saturating_abs());
    let count = match distance.exact_div(&stride) {
        _ if guard::le(&distance, 0)? => 0.into(),
        Some(count) => count,
        None => sizes::add(
            &sizes::div(&sizes::sub(&distance, &1.into())?, &stride)?,
            &1.into(),
        )?,
    };
    let count = sizes::dim(&count)?;
    if let Some(count) = count.fixed().filter(|&count| Host::fits(&[count])) {
        let offset = |at: usize| sizes::mul(&(at as i64).into(), &step.into());
        let element = |at| Number::new(sizes::add(&start, &offset(at)?)?, dtype);
        let elements = (0..count).map(element).collect::<Result<_>>()?;
        return Ok(Operand::Host(Host::new(dtype, &[count], elements)));
    }
    let mut range = Tensor::arange_symbolic(&count, DType::I64, device)?;
    if step != 1 {
        range = range.mul(step)?;
    }
    range = match start.fixed() {
        Some(0) => range,
        Some(start) => range.add(start)?,
        None => range.add(Number::new(start, DType::I64)?.tensor(device)?)?,
    };
    range.to_dtype(dtype).map(Operand::Tensor)
}
