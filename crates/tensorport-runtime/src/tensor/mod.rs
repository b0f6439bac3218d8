//! The tensor handle, and the storage behind it.

mod contents;
mod display;
mod faults;
mod interop;
mod storage;
mod transfer;

pub(crate) use contents::{Contents, Format, Held, Original, Packed};
pub(crate) use faults::Faults;
pub use interop::ExportedBuffer;
pub(crate) use storage::{Memory, Storage};
pub(crate) use transfer::host_vec;

use crate::args::resolve_axis;
use crate::{Axis, DType, Device, DeviceFact, Error, Layout, Origin, Result, TensorFact};
use std::sync::Arc;

/// An array of any rank and dtype on one device.
///
/// A tensor is a value. Cloning it and taking views of it copy nothing, and no change is ever
/// seen through another handle: updates take `self`, and work in place when it is the only owner.
///
/// Ops return once they are queued. Reading a tensor waits for the work that it depends on.
///
/// ```
/// # use tensorport_ndarray as _;
/// use tensorport_runtime::{Device, Tensor};
///
/// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &Device::auto()?)?;
/// let centred = x.sub(x.mean(0)?)?;
/// assert_eq!(centred.t()?.to_vec::<f32>()?, [-1.5, 1.5, -1.5, 1.5, -1.5, 1.5]);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    pub(crate) storage: Arc<Storage>,
    pub(crate) layout: Layout,
}

impl Tensor {
    #[inline]
    pub(crate) fn new(storage: Storage, layout: Layout) -> Self {
        Self { storage: Arc::new(storage), layout }
    }

    /// Another view of the same storage, whose positions `layout` must not leave.
    pub(crate) fn view(&self, layout: Layout) -> Self {
        Self { storage: self.storage.clone(), layout }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The size of one axis.
    pub fn size(&self, axis: impl Axis) -> Result<usize> {
        Ok(self.shape()[self.axis("size", axis)?])
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.layout.numel()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.storage.dtype()
    }

    /// Where the elements are.
    #[inline]
    pub fn device(&self) -> &Device {
        self.storage.device()
    }

    /// Where the elements lie in their buffer.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// The shape and the dtype.
    pub fn fact(&self) -> TensorFact {
        TensorFact::new(self.shape().iter().copied(), self.dtype())
    }

    /// The [`fact`](Self::fact), the device, and whether the host or the device made the values.
    pub fn device_fact(&self) -> Result<DeviceFact> {
        let origin = self.memory("device_fact").map_or(Origin::FromDevice, |memory| memory.origin);
        DeviceFact::new(self.fact(), self.device().name().clone(), origin)
    }

    pub(crate) fn axis(&self, op: &'static str, axis: impl Axis) -> Result<usize> {
        resolve_axis(op, axis, self.rank())
    }

    /// An error unless `other` has this tensor's device and dtype.
    #[inline]
    pub(crate) fn expect_like(&self, op: &'static str, other: &Self) -> Result<()> {
        self.device().expect_same(op, other.device())?;
        match (self.dtype(), other.dtype()) {
            (left, right) if left != right => Err(Error::DTypeMismatch { op, left, right }),
            _ => Ok(()),
        }
    }

    /// An error unless this tensor's dtype is one of `allowed`.
    #[inline]
    pub(crate) fn expect(&self, op: &'static str, allowed: DTypes) -> Result<()> {
        allowed.check(op, self.dtype())
    }
}

/// The dtypes that an op has a meaning for.
#[derive(Clone, Copy)]
pub(crate) enum DTypes {
    All,
    Numbers,
    Floats,
    Integers,
    Bits,
    Indices,
    Bool,
}

impl DTypes {
    pub(crate) fn check(self, op: &'static str, dtype: DType) -> Result<()> {
        let (allowed, expected) = match self {
            Self::All => return Ok(()),
            Self::Numbers => (dtype != DType::Bool, "floats or integers"),
            Self::Floats => (dtype.is_float(), "floats"),
            Self::Integers => (dtype.is_integer(), "integers"),
            Self::Bits => (!dtype.is_float(), "integers or bool"),
            Self::Indices => {
                (matches!(dtype, DType::I64 | DType::I32 | DType::U32), "i64, i32 or u32 indices")
            }
            Self::Bool => (dtype == DType::Bool, "bool"),
        };
        if allowed { Ok(()) } else { Err(Error::InvalidDType { op, dtype, expected }) }
    }
}
