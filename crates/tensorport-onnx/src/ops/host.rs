//! The host's forms of the ops that exporters do their shape arithmetic with.
//!
//! Each gives `None` unless its inputs are on the host and plainly valid. The op's tensor form then
//! does the work, or says what is wrong.

use super::view::resolve_axis;
use crate::node::Node;
use crate::value::{Host, Number, sizes};
use tensorport_runtime::plugin::broadcast_shapes;
use tensorport_runtime::plugin::op::{BinaryOp, CompareOp, UnaryOp};
use tensorport_runtime::{DType, Scalar, SymInt, guard};

pub(crate) type HostForm = fn(&Node) -> Option<Host>;

/// The form of one of ONNX's own ops.
pub(crate) fn form(op_type: &str) -> Option<HostForm> {
    Some(match op_type {
        "Abs" => |node| unary(node, UnaryOp::Abs),
        "Ceil" => |node| unary(node, UnaryOp::Ceil),
        "Floor" => |node| unary(node, UnaryOp::Floor),
        "Neg" => |node| unary(node, UnaryOp::Neg),
        "Not" => |node| unary(node, UnaryOp::Not),
        "Round" => |node| unary(node, UnaryOp::Round),
        "Sqrt" => |node| unary(node, UnaryOp::Sqrt),
        "Reciprocal" => reciprocal,
        "Add" | "Sum" => |node| binary(node, BinaryOp::Add),
        "And" => |node| binary(node, BinaryOp::And),
        "Div" => |node| binary(node, BinaryOp::Div),
        "Max" => |node| binary(node, BinaryOp::Max),
        "Min" => |node| binary(node, BinaryOp::Min),
        "Mul" => |node| binary(node, BinaryOp::Mul),
        "Or" => |node| binary(node, BinaryOp::Or),
        "Pow" => |node| binary(node, BinaryOp::Pow),
        "Sub" => |node| binary(node, BinaryOp::Sub),
        "Xor" => |node| binary(node, BinaryOp::Xor),
        "Mod" => modulo,
        "Equal" => |node| compare(node, CompareOp::Eq, [0, 1]),
        "Greater" => |node| compare(node, CompareOp::Lt, [1, 0]),
        "GreaterOrEqual" => |node| compare(node, CompareOp::Le, [1, 0]),
        "Less" => |node| compare(node, CompareOp::Lt, [0, 1]),
        "LessOrEqual" => |node| compare(node, CompareOp::Le, [0, 1]),
        "ReduceMax" => |node| reduce(node, BinaryOp::Max),
        "ReduceMin" => |node| reduce(node, BinaryOp::Min),
        "ReduceProd" => |node| reduce(node, BinaryOp::Mul),
        "ReduceSum" => |node| reduce(node, BinaryOp::Add),
        "Cast" => |node| cast(node, node.attribute("to").ok()?),
        "CastLike" => |node| cast(node, node.element_type(1).ok()?.dtype()?),
        "Concat" => concat,
        "Gather" => gather,
        "Where" => choose,
        _ => return None,
    })
}

/// Applies `element` to the inputs, broadcast together.
fn map<const N: usize>(
    inputs: [&Host; N],
    dtype: DType,
    element: impl Fn([&Number; N]) -> Option<Number>,
) -> Option<Host> {
    let join = |shape: Vec<_>, it: &&Host| broadcast_shapes("onnx", &shape, it.shape()).ok();
    let shape = inputs.iter().try_fold(Vec::new(), join)?;
    let inputs: Vec<_> = inputs
        .iter()
        .map(|it| it.broadcast(&shape))
        .collect::<Option<_>>()?;
    let at = |at| element(std::array::from_fn(|input| &inputs[input].elements()[at]));
    let elements = (0..shape.iter().product()).map(at).collect::<Option<_>>()?;
    Some(Host::new(dtype, &shape, elements))
}

/// Two inputs of one dtype.
fn pair<'a>(node: &'a Node, inputs: [usize; 2]) -> Option<[&'a Host; 2]> {
    let (left, right) = (node.host(inputs[0])?, node.host(inputs[1])?);
    (left.dtype() == right.dtype()).then_some([left, right])
}

/// The number in the dtype that it is computed in.
fn working(number: &Number) -> Option<Scalar> {
    let scalar = number.scalar().ok()?;
    Some(scalar.cast(scalar.dtype().compute_dtype()))
}

fn unary(node: &Node, op: UnaryOp) -> Option<Host> {
    let input = node.host(0)?;
    let dtype = Some(input.dtype()).filter(|it| op.accepts(it.compute_dtype()))?;
    map([input], dtype, |[number]| {
        let negated = || sizes::mul(&number.int(), &(-1).into()).ok();
        match (number.known(), op) {
            (None, UnaryOp::Ceil | UnaryOp::Floor | UnaryOp::Round) => Some(number.clone()),
            (None, UnaryOp::Abs) if guard::le(0, number.int()).ok()? => Some(number.clone()),
            (None, UnaryOp::Abs | UnaryOp::Neg) => Number::new(negated()?, dtype).ok(),
            _ => Some(Number::Known(working(number)?.unary(op).cast(dtype))),
        }
    })
}

fn reciprocal(node: &Node) -> Option<Host> {
    let input = node.host(0).filter(|it| it.dtype().is_float())?;
    let (dtype, one) = (input.dtype(), Number::new(1.into(), input.dtype()).ok()?);
    map([input], dtype, |[number]| {
        apply(BinaryOp::Div, [&one, number], dtype)
    })
}

/// Folds any number of inputs.
fn binary(node: &Node, op: BinaryOp) -> Option<Host> {
    let (first, dtype) = (node.host(0)?, node.dtype(0).ok()?);
    let is_variadic = matches!(node.op_type(), "Max" | "Min" | "Sum");
    if !op.accepts(dtype.compute_dtype()) || !(is_variadic || node.input_count() == 2) {
        return None;
    }
    (1..node.input_count()).try_fold(first.clone(), |left, input| {
        let is_exponent = op == BinaryOp::Pow && dtype.is_float();
        let right = node
            .host(input)
            .filter(|it| it.dtype() == dtype || is_exponent)?;
        map([&left, right], dtype, |pair| apply(op, pair, dtype))
    })
}

fn apply(op: BinaryOp, [left, right]: [&Number; 2], dtype: DType) -> Option<Number> {
    if left.known().and(right.known()).is_none()
        && let (Some(left), Some(right)) = (left.whole(), right.whole())
        && let Some(result) = symbolic(op, &left, &right, dtype)
    {
        return Number::new(result, dtype).ok();
    }
    Some(Number::Known(
        working(left)?.binary(op, working(right)?).cast(dtype),
    ))
}

/// The result with its symbols, if it is a whole number that polynomials can express.
fn symbolic(op: BinaryOp, left: &SymInt, right: &SymInt, dtype: DType) -> Option<SymInt> {
    match op {
        BinaryOp::Add => left.checked_add(right),
        BinaryOp::Sub => left.checked_sub(right),
        BinaryOp::Mul => left.checked_mul(right),
        BinaryOp::Div if dtype.is_integer() => sizes::div(left, right).ok(),
        BinaryOp::Div if !guard::eq(right, 0).ok()? => left.exact_div(right),
        BinaryOp::Rem if dtype.is_integer() => {
            left.checked_sub(&sizes::div(left, right).ok()?.checked_mul(right)?)
        }
        BinaryOp::Min => Some(sizes::sorted(left, right).ok()?.0),
        BinaryOp::Max => Some(sizes::sorted(left, right).ok()?.1),
        _ => None,
    }
}

/// The remainder of integers has the divisor's sign, unless `fmod` is set.
fn modulo(node: &Node) -> Option<Host> {
    let dtype = node
        .dtype(0)
        .ok()
        .filter(|it| it.is_integer() && it.is_signed())?;
    let keeps_sign = node.attribute_or("fmod", false).ok()?;
    map(pair(node, [0, 1])?, dtype, |[left, right]| {
        let rest = apply(BinaryOp::Rem, [left, right], dtype)?;
        let is_negative = |number: &Number| guard::le(number.int(), -1).ok();
        if keeps_sign
            || is_negative(&rest)? == is_negative(right)?
            || guard::eq(rest.int(), 0).ok()?
        {
            return Some(rest);
        }
        apply(BinaryOp::Add, [&rest, right], dtype)
    })
}

fn compare(node: &Node, op: CompareOp, inputs: [usize; 2]) -> Option<Host> {
    map(pair(node, inputs)?, DType::Bool, |[left, right]| {
        let answer = match (left.whole().zip(right.whole()), op) {
            (Some((left, right)), CompareOp::Eq) => guard::eq(left, right).ok()?,
            (Some((left, right)), CompareOp::Le) => guard::le(left, right).ok()?,
            (Some((left, right)), CompareOp::Lt) => !guard::le(right, left).ok()?,
            _ => working(left)?.compare(op, working(right)?),
        };
        Some(Number::Known(answer.into()))
    })
}

fn choose(node: &Node) -> Option<Host> {
    let condition = node.host(0).filter(|it| it.dtype() == DType::Bool)?;
    let [then, otherwise] = pair(node, [1, 2])?;
    map(
        [condition, then, otherwise],
        then.dtype(),
        |[condition, then, otherwise]| {
            Some(
                if condition.known()?.get() {
                    then
                } else {
                    otherwise
                }
                .clone(),
            )
        },
    )
}

fn cast(node: &Node, dtype: DType) -> Option<Host> {
    map([node.host(0)?], dtype, |[number]| number.cast(dtype).ok())
}

/// A list of integers, reduced to one.
fn reduce(node: &Node, op: BinaryOp) -> Option<Host> {
    let input = node
        .host(0)
        .filter(|it| it.dtype().is_integer() && it.shape().len() == 1)?;
    if node.has_input(1) {
        node.host(1)?;
    }
    match node.ints_or_attribute(1, "axes").ok()?.unwrap_or_default()[..] {
        [] if !node.attribute_or("noop_with_empty_axes", false).ok()? => {}
        [0 | -1] => {}
        _ => return None,
    }
    let (dtype, (first, rest)) = (input.dtype(), input.elements().split_first()?);
    let result = rest
        .iter()
        .try_fold(first.clone(), |all, it| apply(op, [&all, it], dtype))?;
    let shape: &[_] = if node.attribute_or("keepdims", true).ok()? {
        &[1]
    } else {
        &[]
    };
    Some(Host::new(dtype, shape, vec![result]))
}

fn gather(node: &Node) -> Option<Host> {
    let (input, indices) = (
        node.host(0)?,
        node.host(1).filter(|it| it.dtype().is_integer())?,
    );
    let axis = resolve_axis(node.attribute_or("axis", 0).ok()?, input.shape().len()).ok()?;
    let (outer, [size, inner @ ..]) = input.shape().split_at(axis) else {
        return None;
    };
    let shape = Some([outer, indices.shape(), inner].concat()).filter(|it| Host::fits(it))?;
    let position = |index: &Number| resolve_axis(index.known()?.get(), *size).ok();
    let positions: Vec<_> = indices
        .elements()
        .iter()
        .map(position)
        .collect::<Option<_>>()?;
    let (width, mut elements) = (inner.iter().product::<usize>(), Vec::new());
    for row in 0..outer.iter().product() {
        for position in &positions {
            elements
                .extend_from_slice(&input.elements()[(row * size + position) * width..][..width]);
        }
    }
    Some(Host::new(input.dtype(), &shape, elements))
}

fn concat(node: &Node) -> Option<Host> {
    let inputs: Vec<_> = (0..node.input_count())
        .map(|it| node.host(it))
        .collect::<Option<_>>()?;
    let (dtype, mut shape) = (inputs.first()?.dtype(), inputs[0].shape().to_vec());
    let axis = resolve_axis(node.attribute_or("axis", 1).ok()?, shape.len()).ok()?;
    let agrees = |input: &&Host| {
        let mut sizes = input.shape().iter().zip(&shape).enumerate();
        (input.dtype(), input.shape().len()) == (dtype, shape.len())
            && sizes.all(|(at, (own, first))| at == axis || own == first)
    };
    if !inputs.iter().all(agrees) {
        return None;
    }
    shape[axis] = inputs.iter().map(|it| it.shape()[axis]).sum();
    let mut elements = Vec::new();
    for row in 0..Host::fits(&shape).then(|| shape[..axis].iter().product())? {
        for input in &inputs {
            let width: usize = input.shape()[axis..].iter().product();
            elements.extend_from_slice(&input.elements()[row * width..][..width]);
        }
    }
    Some(Host::new(dtype, &shape, elements))
}
