//! Operands as tensors alone, which are all that a compiled function takes and gives.
//!
//! A size that the host knows travels as the width of an empty tensor. So it keeps its symbols in a
//! trace, and nothing is read from a device.

use crate::file::ValueId;
use crate::value::{Host, Number, Operand, invalid};
use tensorport_runtime::{DType, Device, Dim, Result, Scalar, Tensor, guard};

/// A longer list on the host is data, such as a range, and travels as a tensor whose length may vary.
const MOST_SIZES: usize = 16;

/// All but the tensors of some values.
#[derive(Clone, PartialEq)]
pub(super) struct Skeleton(Vec<(ValueId, Part)>);

#[derive(Clone, PartialEq)]
enum Part {
    Tensor,
    Sequence(usize),
    None,
    /// The dtype, the shape, and each element that does not travel as a size.
    Host(DType, Vec<usize>, Vec<Option<Scalar>>),
}

pub(super) fn flatten(
    values: Vec<(ValueId, Operand)>,
    device: &Device,
) -> Result<(Skeleton, Vec<Tensor>)> {
    let (mut parts, mut tensors) = (Vec::new(), Vec::new());
    for (id, value) in values {
        let part = match value {
            Operand::None => Part::None,

            Operand::Sequence(all) => {
                tensors.extend_from_slice(&all);
                Part::Sequence(all.len())
            }
            Operand::Host(host) if host.elements().len() <= MOST_SIZES => {
                let has_sizes = host.dtype() != DType::Bool;
                let mut elements = Vec::new();
                for element in host.elements() {
                    let size = if has_sizes { as_size(element)? } else { None };
                    elements.push(size.is_none().then(|| element.scalar()).transpose()?);
                    tensors.extend(size.map(|size| carrier(size, device)).transpose()?);
                }
                Part::Host(host.dtype(), host.shape().into(), elements)
            }
            Operand::Host(_) | Operand::Tensor(_) => {
                tensors.push(value.tensor(device)?);
                Part::Tensor
            }
        };
        parts.push((id, part));
    }
    Ok((Skeleton(parts), tensors))
}

fn as_size(element: &Number) -> Result<Option<Dim>> {
    Ok(match element.whole() {
        Some(it) if guard::le(0, &it)? && guard::le(&it, i64::from(i32::MAX))? => it.to_dim(),
        _ => None,
    })
}

/// An empty tensor whose last axis has `size`.
pub(super) fn carrier(size: Dim, device: &Device) -> Result<Tensor> {
    Tensor::from_slice::<i32>(&[], [0, 1], device)?.broadcast_symbolic(&[0.into(), size])
}

impl Skeleton {
    /// That of values which are all tensors.
    pub fn plain(ids: impl Iterator<Item = ValueId>) -> Self {
        Self(ids.map(|id| (id, Part::Tensor)).collect())
    }

    /// For each of the tensors, the value that it is, unless it is only a part of one.
    pub fn owners(&self) -> impl Iterator<Item = Option<ValueId>> {
        self.0.iter().flat_map(|(id, part)| match part {
            Part::Tensor => std::iter::repeat_n(Some(*id), 1),
            Part::None => std::iter::repeat_n(None, 0),
            Part::Sequence(length) => std::iter::repeat_n(None, *length),
            Part::Host(.., elements) => {
                std::iter::repeat_n(None, elements.iter().filter(|it| it.is_none()).count())
            }
        })
    }

    /// The values again. Any tensors after theirs are dropped.
    pub fn unflatten(&self, tensors: Vec<Tensor>) -> Result<Vec<(ValueId, Operand)>> {
        let mut tensors = tensors.into_iter();
        let mut next = || {
            tensors
                .next()
                .ok_or_else(|| invalid("a segment lost a tensor"))
        };
        let mut values = Vec::with_capacity(self.0.len());
        for (id, part) in &self.0 {
            let value = match part {
                Part::None => Operand::None,
                Part::Tensor => Operand::Tensor(next()?),
                Part::Sequence(length) => {
                    let all = (0..*length).map(|_| next()).collect::<Result<Vec<_>>>()?;
                    Operand::Sequence(all.into())
                }
                Part::Host(dtype, shape, elements) => {
                    let elements = elements.iter().map(|element| match element {
                        Some(scalar) => Ok(Number::Known(*scalar)),
                        None => Number::new((&next()?.dim(1)?).into(), *dtype),
                    });
                    Operand::Host(Host::new(*dtype, shape, elements.collect::<Result<_>>()?))
                }
            };
            values.push((*id, value));
        }
        Ok(values)
    }
}
