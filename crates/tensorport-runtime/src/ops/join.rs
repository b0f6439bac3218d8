//! New tensors put together from pieces of others.

use super::map;
use crate::args::{Numbers, fit_scalar, resolve_axis};
use crate::formula::Formula;
use crate::graph::{Operation, Slice};
use crate::lower::update;
use crate::op_error::{invalid_argument, invalid_shape, shape_mismatch};
use crate::size::{Size, resized};
use crate::tensor::Inputs;
use crate::trace::Tracer;
use crate::{Axis, DType, Dim, Result, Scalar, Tensor, TensorFact};
use std::borrow::Borrow;
use tensorport_core::Op;

/// Where [`Tensor::pad_with`] takes its padding from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PadMode {
    /// The mirror image, without the edge itself.
    Reflect,
    /// The edge, again and again.
    Replicate,
    /// The other end.
    Circular,
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// Joins tensors along an axis that they have. Their other sizes must agree.
    pub fn cat(tensors: &[impl Borrow<Self>], axis: impl Axis) -> Result<Self> {
        let pieces: Inputs<'_> = tensors.iter().map(Borrow::borrow).collect();
        let first = pieces
            .first()
            .ok_or_else(|| invalid_argument("it needs a tensor"))?;
        concatenate(&pieces, first.axis(axis)?)
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(tensors: &[impl Borrow<Self>], axis: impl Axis) -> Result<Self> {
        let first = tensors
            .first()
            .ok_or_else(|| invalid_argument("it needs a tensor"))?
            .borrow();
        let axis = resolve_axis(axis, first.rank() + 1)?;
        let piece = |tensor: &Self| match tensor.layout.shape() == first.layout.shape() {
            true => tensor.unsqueeze(axis),
            false => Err(shape_mismatch(
                first.shape(),
                tensor.shape(),
                "they must be equal",
            )),
        };
        let pieces: Vec<_> = tensors
            .iter()
            .map(|it| piece(it.borrow()))
            .collect::<Result<_>>()?;
        concatenate(&Inputs::from_iter(&pieces), axis)
    }

    /// Surrounds the last axes with `value`. `padding` has a `(before, after)` for each of them, in
    /// their own order: `[(top, bottom), (left, right)]`.
    ///
    /// ```
    /// # use tensorport_ndarray as _;
    /// # use tensorport_runtime::*;
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1i32, 2], [1, 2], &device)?;
    /// assert_eq!(x.pad(&[(0, 1), (1, 0)], 9)?.to_vec::<i32>()?, [9, 1, 2, 9, 9, 9]);
    /// # Ok::<(), tensorport_runtime::Error>(())
    /// ```
    pub fn pad(&self, padding: &[(usize, usize)], value: impl Into<Scalar>) -> Result<Self> {
        let first = self.first_padded_axis(padding)?;
        let value = fit_scalar(value.into(), self.dtype())?;
        if padding.iter().all(|&ends| ends == (0, 0)) {
            return Ok(self.clone());
        }
        let (mut dims, mut part) = (self.dims(), Vec::new());
        for (axis, &(before, after)) in (first..).zip(padding) {
            let end = &dims[axis] + &before.into();
            dims[axis] = &end + &after.into();
            part.push(Slice {
                axis,
                start: before.into(),
                end,
                step: 1,
            });
        }
        let filler = Self::full([], value, self.dtype(), self.device())?;
        filler.broadcast_symbolic(&dims)?.assign(&part, self)
    }

    /// As [`pad`](Self::pad), with values taken from the tensor itself.
    pub fn pad_with(&self, padding: &[(usize, usize)], mode: PadMode) -> Result<Self> {
        let mut padded = self.clone();
        for (axis, &(before, after)) in (self.first_padded_axis(padding)?..).zip(padding) {
            if before.max(after) == 0 {
                continue;
            }
            // At other sizes of a trace, the views below refuse what this would.
            let size = self.layout.shape()[axis];
            let most = match mode {
                PadMode::Reflect => size.saturating_sub(1),
                PadMode::Replicate if size > 0 => usize::MAX,
                PadMode::Replicate | PadMode::Circular => size,
            };
            if before.max(after) > most {
                let reason = format!("{mode:?} can add at most {most} to each end of axis {axis}");
                return Err(invalid_shape(self.shape(), reason));
            }
            // The padding before `end`, which is the tensor or its mirror image.
            let margin = |end: &Self, width: usize| match mode {
                PadMode::Reflect => end.narrow(axis, 1, width)?.flip(axis),
                PadMode::Circular => end.flip(axis)?.narrow(axis, 0, width)?.flip(axis),
                PadMode::Replicate => {
                    end.narrow(axis, 0, 1)?
                        .expanded(&resized(&end.dims(), axis, width))
                }
            };
            let (start, end) = (
                margin(&padded, before)?,
                margin(&padded.flip(axis)?, after)?.flip(axis)?,
            );
            padded = concatenate(&[&start, &padded, &end], axis)?;
        }
        Ok(padded)
    }

    fn first_padded_axis(&self, padding: &[(usize, usize)]) -> Result<usize> {
        let too_many = || {
            invalid_shape(
                self.shape(),
                format!("it has no {} axes to pad", padding.len()),
            )
        };
        self.rank().checked_sub(padding.len()).ok_or_else(too_many)
    }

    /// Tiles the tensor `counts[i]` times along each axis. More counts than axes add axes in front.
    pub fn repeat(&self, counts: impl AsRef<[usize]>) -> Result<Self> {
        let counts = counts.as_ref();
        let Some(new_axes) = counts.len().checked_sub(self.rank()) else {
            return Err(invalid_shape(
                self.shape(),
                format!("{counts:?} lacks a count for some axis"),
            ));
        };
        let sizes = [&vec![1; new_axes], self.shape()].concat();
        let pairs = || counts.iter().copied().zip(sizes.iter().copied());
        // Axes of size 1 are left out, to stay within the highest rank.
        let split = pairs()
            .flat_map(|(count, size)| [(1, count), (size, size)])
            .filter(|axis| axis.1 != 1);
        let (once, tiled): (Numbers, Numbers) = split.unzip();
        let shape: Numbers = pairs()
            .map(|(count, size)| count.saturating_mul(size))
            .collect();
        self.reshaped(&once)?.broadcast_to(tiled)?.reshaped(&shape)
    }

    /// Repeats each element of `axis` `count` times in a row.
    pub fn repeat_interleave(&self, count: usize, axis: impl Axis) -> Result<Self> {
        let axis = self.axis(axis)?;
        let mut shape = Numbers::from_slice(self.shape());
        shape.insert(axis + 1, count);
        self.unsqueeze(axis + 1)?
            .broadcast_to(shape)?
            .flatten(axis, axis + 1)
    }

    /// Moves the elements `shift` places along `axis`. Those that fall off come back at the other end.
    pub fn roll(&self, shift: isize, axis: impl Axis) -> Result<Self> {
        let axis = self.axis(axis)?;
        let size = self.shape()[axis];
        let cut = size - shift.rem_euclid(size.max(1) as isize) as usize;
        concatenate(
            &[&self.slice(axis, cut.., 1)?, &self.slice(axis, ..cut, 1)?],
            axis,
        )
    }

    /// Zeroes what lies above a diagonal of the last two axes, `diagonal` places above the main one.
    pub fn tril(&self, diagonal: isize) -> Result<Self> {
        self.triangle(diagonal, |x| (x[2] - x[1]).le(x[3]).select(x.stored(0), 0))
    }

    /// Zeroes what lies below a diagonal of the last two axes, `diagonal` places above the main one.
    pub fn triu(&self, diagonal: isize) -> Result<Self> {
        self.triangle(diagonal, |x| (x[2] - x[1]).ge(x[3]).select(x.stored(0), 0))
    }

    /// Applies a formula of the element, its row, its column and the diagonal.
    fn triangle(&self, diagonal: isize, formula: Formula) -> Result<Self> {
        let (rows, columns) = (self.shape()[self.axis(-2)?], self.shape()[self.rank() - 1]);
        if self.numel() == 0 {
            return Ok(self.clone());
        }
        let index = if i32::try_from(rows.max(columns)).is_ok() {
            DType::I32
        } else {
            DType::I64
        };
        let row = Self::iota(rows, index, self.device())?.unsqueeze(1)?;
        let column = Self::iota(columns, index, self.device())?;
        let diagonal = row.number(diagonal.clamp(-(rows as isize), columns as isize) as i64);
        map(
            &[self.into(), (&row).into(), (&column).into(), diagonal],
            self.dtype(),
            formula,
        )
    }
}

fn concatenate(pieces: &[&Tensor], axis: usize) -> Result<Tensor> {
    let first = &pieces[0];
    let shape = first.layout.shape();
    for piece in pieces {
        first.expect_like(piece)?;
        let agrees = |other: usize| other == axis || piece.layout.shape()[other] == shape[other];
        if piece.rank() != shape.len() || !(0..shape.len()).all(agrees) {
            let rule = "only the joined axis may differ";
            return Err(shape_mismatch(first.shape(), piece.shape(), rule));
        }
    }
    let (mut dims, dtype, device) = (first.dims(), first.dtype(), first.device());
    dims[axis] = pieces
        .iter()
        .fold(Dim::from(0), |total, piece| &total + &piece.dim_at(axis));
    if let Some(tracer) = Tracer::of(pieces.iter().copied()) {
        let fact = TensorFact::new(dims, dtype);
        return tracer.record_one(
            Operation::Concat(axis),
            pieces.iter().copied(),
            device,
            fact,
        );
    }
    let mut joined = Tensor::unfilled(
        &Size::numbers(&dims)?,
        dtype,
        device,
        pieces.iter().copied(),
    )?;
    let mut end = 0;
    for piece in pieces {
        let (start, size) = (end, piece.size_at(axis));
        end += size;
        let part = joined.layout.slice(axis, start..end, 1)?;
        joined = update(&Op::Copy, &[piece], joined, part)?;
    }
    Ok(joined)
}
