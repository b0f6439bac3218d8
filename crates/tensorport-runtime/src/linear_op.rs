//! The settings that float and quantised linear layers share.

use crate::{Activation, BlockFormat};
use tensorport_core::Op;

/// An [`Op::Linear`] or, with a format, an [`Op::QuantizedLinear`].
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct LinearOp {
    pub(crate) format: Option<BlockFormat>,
    pub(crate) bias: bool,
    pub(crate) activation: Option<Activation>,
    pub(crate) residual: bool,
}

impl LinearOp {
    pub(crate) fn of(op: &Op) -> Option<Self> {
        let (format, bias, activation, residual) = match *op {
            Op::Linear {
                bias,
                activation,
                residual,
            } => (None, bias, activation, residual),
            Op::QuantizedLinear {
                format,
                bias,
                activation,
                residual,
            } => (Some(format), bias, activation, residual),
            _ => return None,
        };
        Some(Self {
            format,
            bias,
            activation,
            residual,
        })
    }

    /// One with the epilogue that `op` has so far, which may be any kind of matmul.
    pub(crate) fn epilogue_of(op: &Op) -> Self {
        match *op {
            Op::DynamicQuantizedLinear {
                bias,
                activation,
                residual,
            } => Self {
                format: None,
                bias,
                activation,
                residual,
            },
            _ => Self::of(op).unwrap_or_default(),
        }
    }

    /// The op that does the matmul of `op`, and then this epilogue.
    pub(crate) fn in_place_of(self, op: &Op) -> Op {
        match op {
            Op::DynamicQuantizedLinear { .. } => Op::DynamicQuantizedLinear {
                bias: self.bias,
                activation: self.activation,
                residual: self.residual,
            },
            _ => self.op(),
        }
    }

    /// One with no epilogue.
    pub(crate) fn plain(format: Option<BlockFormat>) -> Self {
        Self {
            format,
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn op(self) -> Op {
        let Self {
            bias,
            activation,
            residual,
            ..
        } = self;
        match self.format {
            None => Op::Linear {
                bias,
                activation,
                residual,
            },
            Some(format) => Op::QuantizedLinear {
                format,
                bias,
                activation,
                residual,
            },
        }
    }
}

/// Whether [`Op::Normed`] may wrap `op`.
pub(crate) fn is_linear_layer(op: &Op) -> bool {
    matches!(
        op,
        Op::Linear { .. } | Op::QuantizedLinear { .. } | Op::GatedLinear { .. }
    )
}
