//! Sequences and optionals.

use super::shape::{literal, sizes_of};
use super::slice::pieces;
use super::view::resolve_axis;
use crate::node::Node;
use crate::op::{Op, one, operands};
use crate::value::{Operand, invalid};
use std::sync::Arc;
use tensorport_runtime::{Error, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("ConcatFromSequence", concat_from_sequence),
    one("SequenceAt", sequence_at),
    operands("SequenceConstruct", |node| sequence(node.tensors()?)),
    operands("SequenceEmpty", |_| sequence(Vec::new())),
    operands("SequenceErase", sequence_erase),
    operands("SequenceInsert", sequence_insert),
    operands("SequenceLength", |node| {
        sizes_of(&[elements(node)?.len().into()], &[])
    }),
    operands("SplitToSequence", split_to_sequence),
    operands("Optional", |node| {
        Ok(vec![node.take(0).unwrap_or(Operand::None)])
    }),
    operands("OptionalGetElement", optional_get_element),
    operands("OptionalHasElement", optional_has_element),
];

fn sequence(tensors: Vec<Tensor>) -> Result<Vec<Operand>> {
    match tensors.iter().find(|it| it.dtype() != tensors[0].dtype()) {
        Some(other) => Err(mixed(&tensors[0], other)),
        None => Ok(vec![Operand::Sequence(tensors.into())]),
    }
}

fn mixed(first: &Tensor, other: &Tensor) -> Error {
    invalid(format!(
        "a sequence of {} cannot hold {}",
        first.dtype(),
        other.dtype()
    ))
}

fn elements(node: &Node) -> Result<Arc<Vec<Tensor>>> {
    node.operand(0)?.clone().into_sequence()
}

/// One of the first `places` in a sequence of `length`. A negative index counts from its end.
fn position(index: i64, length: usize, places: usize) -> Result<usize> {
    let position = usize::try_from(if index < 0 {
        index + length as i64
    } else {
        index
    });
    let outside = || invalid(format!("a sequence of {length} has no position {index}"));
    position.ok().filter(|&it| it < places).ok_or_else(outside)
}

fn sequence_at(node: &Node) -> Result<Tensor> {
    let tensors = elements(node)?;
    Ok(tensors[position(node.int(1)?, tensors.len(), tensors.len())?].clone())
}

fn sequence_insert(node: &mut Node) -> Result<Vec<Operand>> {
    let (mut tensors, new) = (node.take(0)?.into_sequence()?, node.tensor(1)?);
    let length = tensors.len();
    let index = if node.has_input(2) {
        node.int(2)?
    } else {
        length as i64
    };
    if let Some(first) = tensors.first().filter(|it| it.dtype() != new.dtype()) {
        return Err(mixed(first, &new));
    }
    Arc::make_mut(&mut tensors).insert(position(index, length, length + 1)?, new);
    Ok(vec![Operand::Sequence(tensors)])
}

fn sequence_erase(node: &mut Node) -> Result<Vec<Operand>> {
    let mut tensors = node.take(0)?.into_sequence()?;
    let index = if node.has_input(1) { node.int(1)? } else { -1 };
    let position = position(index, tensors.len(), tensors.len())?;
    Arc::make_mut(&mut tensors).remove(position);
    Ok(vec![Operand::Sequence(tensors)])
}

fn concat_from_sequence(node: &Node) -> Result<Tensor> {
    let (tensors, axis) = (elements(node)?, node.attribute::<i64>("axis")?);
    match node.attribute_or("new_axis", false)? {
        true => Tensor::stack(&tensors, axis),
        false => Tensor::cat(&tensors, axis),
    }
}

fn split_to_sequence(node: &mut Node) -> Result<Vec<Operand>> {
    let (input, device) = (node.tensor(0)?, node.device());
    let axis = resolve_axis(node.attribute_or("axis", 0)?, input.rank())?;
    if node.has_input(1) && !node.dims_of(1)?.is_empty() {
        let pieces = pieces(
            &Operand::Tensor(input),
            axis,
            &node.symbolic_ints(1)?,
            device,
        )?;
        return sequence(
            pieces
                .iter()
                .map(|it| it.tensor(device))
                .collect::<Result<_>>()?,
        );
    }
    let length = if node.has_input(1) { node.int(1)? } else { 1 };
    sequence(match usize::try_from(length) {
        Ok(0) | Err(_) => return Err(invalid(format!("pieces cannot have size {length}"))),
        _ if input.size(axis)? == 0 => Vec::new(),
        _ if !node.has_input(1) && !node.attribute_or("keepdims", true)? => input.unbind(axis)?,
        Ok(length) => input.split(length, axis)?,
    })
}

fn optional_get_element(node: &mut Node) -> Result<Vec<Operand>> {
    match node.take(0)? {
        Operand::None => Err(invalid("the optional has no value")),
        value => Ok(vec![value]),
    }
}

fn optional_has_element(node: &mut Node) -> Result<Vec<Operand>> {
    let is_empty = matches!(node.operand(0), Err(_) | Ok(Operand::None));
    Ok(vec![literal(&[!is_empty], &[], node.device())?])
}
