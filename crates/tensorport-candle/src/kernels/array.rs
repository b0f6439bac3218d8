//! What every kernel takes, and how it fails.

use super::value;
use crate::view;
use candle_core::{Result, Tensor};
use tensorport_core::{Buffer, DType, Error, Layout, Operand};

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) enum Failure {
    Candle(#[from] candle_core::Error),
    Ours(#[from] Error),
}

/// An operand and its buffer.
pub(super) struct Array<'a> {
    pub(super) flat: &'a Tensor,
    pub(super) dtype: DType,
    pub(super) layout: &'a Layout,
}

impl<'a> Array<'a> {
    pub(super) fn new(
        (buffer, operand): (&&'a Buffer, &'a Operand),
    ) -> tensorport_core::Result<Self> {
        Ok(Self {
            flat: buffer.downcast()?,
            dtype: operand.dtype,
            layout: &operand.layout,
        })
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The elements in their [carrier](crate::memory::carrier), to be moved.
    pub(super) fn stored(&self) -> Result<Tensor> {
        view::read(self.flat, self.layout)?.broadcast_as(self.shape())
    }

    /// The elements as [values](value), with size 1 on each broadcast axis.
    pub(super) fn distinct_values(&self) -> Result<Tensor> {
        value::load(&view::read(self.flat, self.layout)?, self.dtype)
    }

    pub(super) fn values(&self) -> Result<Tensor> {
        self.distinct_values()?.broadcast_as(self.shape())
    }

    /// The same, with halves widened to f32.
    pub(super) fn wide_values(&self) -> Result<Tensor> {
        value::widen_half(&self.distinct_values()?)?.broadcast_as(self.shape())
    }

    /// Takes stored elements, values or wide values.
    pub(super) fn store(&self, result: &Tensor) -> Result<()> {
        view::write(self.flat, self.layout, &result.to_dtype(self.flat.dtype())?)
    }
}
