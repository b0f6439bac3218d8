//! Small tensors that the host knows: constants, shapes, and what follows from them.

use super::number::Number;
use std::sync::{Arc, OnceLock};
use tensorport_runtime::graph::View;
use tensorport_runtime::{Bindings, DType, Device, Layout, Result, Tensor, untraced};

/// The elements of a tensor that no device holds. Work on them adds nothing to a trace.
#[derive(Clone, Debug)]
pub(crate) struct Host(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    dtype: DType,
    shape: Vec<usize>,
    elements: Vec<Number>,
    /// One upload serves every trace, so that they all capture the same tensor.
    uploaded: OnceLock<Tensor>,
}

impl Host {
    /// The most elements that one has. It is enough for the pads of a tensor of the highest rank.
    pub const MOST_ELEMENTS: usize = 128;

    /// `elements` are of `dtype`, and fill `shape` in row-major order.
    pub fn new(dtype: DType, shape: &[usize], elements: Vec<Number>) -> Self {
        Self(Arc::new(Inner {
            dtype,
            shape: shape.into(),
            elements,
            uploaded: OnceLock::new(),
        }))
    }

    /// Whether a tensor of `shape` may be on the host.
    pub fn fits(shape: &[usize]) -> bool {
        let count = (shape.iter()).try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        count.is_some_and(|count| count <= Self::MOST_ELEMENTS)
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn elements(&self) -> &[Number] {
        &self.0.elements
    }

    /// `None` if the view has symbols, is too large or is not valid.
    pub fn view(&self, view: &View) -> Option<Self> {
        let dense = Layout::dense(self.shape()).ok()?;
        let layout = view.apply(&dense, Bindings::NONE).ok()??;
        Self::fits(layout.shape()).then(|| {
            let elements = layout.positions().map(|at| self.elements()[at].clone());
            Self::new(self.dtype(), layout.shape(), elements.collect())
        })
    }

    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        self.view(&View::Broadcast(
            shape.iter().map(|&it| it.into()).collect(),
        ))
    }

    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        if let Some(tensor) = self.0.uploaded.get() {
            return Ok(tensor.clone());
        }
        let known: Option<Vec<_>> = self.elements().iter().map(Number::known).collect();
        let Some(known) = known else {
            let scalars = self.elements().iter().map(|it| it.tensor(device));
            return match &scalars.collect::<Result<Vec<_>>>()?[..] {
                [scalar] => scalar.reshape(self.shape()),
                scalars => Tensor::stack(scalars, 0)?.reshape(self.shape()),
            };
        };
        let width = self.dtype().bytes_for(1);
        let bytes =
            (known.iter()).flat_map(|it| it.to_bits().to_le_bytes().into_iter().take(width));
        let bytes = Vec::from_iter(bytes);
        let tensor = untraced(|| Tensor::from_bytes(&bytes, self.shape(), self.dtype(), device))?;
        Ok(self.0.uploaded.get_or_init(|| tensor).clone())
    }
}
