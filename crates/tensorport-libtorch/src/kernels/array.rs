//! A launch's operands as LibTorch's tensors.

use super::cast;
use crate::TchResult;
use crate::memory::Memory;
use tch::{TchError, Tensor};
use tensorport_core::{Buffer, DType, Error, Layout, Operand};

pub(crate) enum Failure {
    Libtorch(TchError),
    Ours(Error),
}

impl From<TchError> for Failure {
    fn from(error: TchError) -> Self {
        Self::Libtorch(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

/// An operand and its buffer.
pub(super) struct Array<'a> {
    /// See [`Memory::unflipped`].
    pub view: Tensor,
    pub dtype: DType,
    pub layout: &'a Layout,
}

impl<'a> Array<'a> {
    pub fn all(buffers: &[&Buffer], operands: &'a [Operand]) -> Result<Vec<Self>, Failure> {
        let array = |(buffer, Operand { dtype, layout, .. }): (&&Buffer, &'a Operand)| {
            let view = buffer.downcast::<Memory>()?.unflipped(layout)?;
            Ok(Self {
                view,
                dtype: *dtype,
                layout,
            })
        };
        buffers.iter().zip(operands).map(array).collect()
    }

    pub fn shape(&self) -> Vec<i64> {
        self.layout
            .shape()
            .iter()
            .map(|&size| size as i64)
            .collect()
    }

    /// Turns the stored order of `x` into that of the layout, or back. That takes a copy.
    pub fn flip(&self, x: &Tensor) -> TchResult {
        let axes = (0..)
            .zip(self.layout.strides())
            .filter(|&(_, &stride)| stride < 0);
        let axes: Vec<i64> = axes.map(|(axis, _)| axis).collect();
        if axes.is_empty() {
            Ok(x.shallow_clone())
        } else {
            x.f_flip(axes)
        }
    }

    /// The elements, with size 1 on each broadcast axis.
    pub fn distinct(&self) -> TchResult {
        self.flip(&self.view)
    }

    pub fn whole(&self) -> TchResult {
        self.distinct()?.f_expand(self.shape(), false)
    }

    /// The same, with halves widened to f32.
    pub fn wide(&self) -> TchResult {
        cast::widen_half(&self.distinct()?)?.f_expand(self.shape(), false)
    }

    /// Broadcasts `result`, and rounds it if it is wide.
    pub fn store(&self, result: &Tensor) -> TchResult<()> {
        self.view.shallow_clone().f_copy_(&self.flip(result)?)
    }
}
