//! The tensor handle, and the storage behind it.

mod contents;
mod display;
mod faults;
mod interop;
mod lineage;
mod placeholder;
mod storage;
mod transfer;

pub(crate) use contents::{Contents, Format, Held, Original, Packed, covers};
pub(crate) use faults::Faults;
pub use interop::ExportedBuffer;
pub(crate) use lineage::Lineage;
pub use placeholder::untraced;
pub(crate) use placeholder::{
    Placeholder, Recorder, current_recorder, is_recording, recorder_of, recording, specialize_all,
};
pub(crate) use storage::{Memory, Storage};
pub(crate) use transfer::host_vec;

use crate::op_error::THIS_OP;
use crate::size::to_dims;
use crate::{
    Bindings, DType, Device, DeviceFact, Dim, Dims, Error, Layout, Origin, Result, TensorFact,
};
use smallvec::SmallVec;
use std::sync::Arc;

/// An op's results.
pub(crate) type Tensors = SmallVec<[Tensor; 1]>;

/// An op's tensor operands.
pub(crate) type Inputs<'a> = SmallVec<[&'a Tensor; 6]>;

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
#[derive(Clone, derive_more::Debug)]
#[debug("Tensor({} on {})", self.symbolic_fact(), self.device())]
pub struct Tensor {
    pub(crate) storage: Arc<Storage>,
    pub(crate) layout: Layout,
}

impl Tensor {
    #[inline(always)]
    pub(crate) fn new(storage: Storage, layout: Layout) -> Self {
        Self {
            storage: Arc::new(storage),
            layout,
        }
    }

    /// Another view of the same storage, whose positions `layout` must not leave.
    #[inline]
    pub(crate) fn view(&self, layout: Layout) -> Self {
        Self {
            storage: self.storage.clone(),
            layout,
        }
    }

    /// The size of each axis.
    ///
    /// In a trace, reading a size as a number ties the graph to that size. [`dims`](Self::dims)
    /// does not.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.specialize(self.symbolic_dims());
        self.layout.shape()
    }

    /// The size of each axis, which in a trace may depend on symbols.
    #[inline]
    pub fn dims(&self) -> Dims {
        match self.symbolic_dims() {
            [] => to_dims(self.layout.shape()),
            dims => dims.into(),
        }
    }

    /// One of its [`dims`](Self::dims).
    #[inline]
    pub(crate) fn dim_at(&self, axis: usize) -> Dim {
        self.symbolic_dims()
            .get(axis)
            .cloned()
            .unwrap_or(self.layout.shape()[axis].into())
    }

    /// One size of its [`shape`](Self::shape), which leaves the other axes' symbols alone.
    #[inline]
    pub(crate) fn size_at(&self, axis: usize) -> usize {
        self.specialize(self.symbolic_dims().get(axis..=axis).unwrap_or_default());
        self.layout.shape()[axis]
    }

    /// Its dims if one has a symbol, and else none.
    #[inline]
    pub(crate) fn symbolic_dims(&self) -> &[Dim] {
        self.placeholder()
            .map_or(&[], |placeholder| &placeholder.symbolic_dims)
    }

    #[inline]
    fn specialize(&self, dims: &[Dim]) {
        if let Some(placeholder) = self.placeholder() {
            dims.iter()
                .for_each(|dim| placeholder.recorder.specialize(dim));
        }
    }

    /// Its dims and its dtype.
    pub(crate) fn symbolic_fact(&self) -> TensorFact {
        TensorFact::new(self.dims(), self.dtype())
    }

    /// Whether it has the dtype and the dims of `fact`, all of whose symbols `bindings` must have.
    pub(crate) fn fits(&self, fact: &TensorFact, bindings: &Bindings) -> bool {
        let mut axes = fact.dims().iter().zip(self.shape());
        (self.dtype(), self.rank()) == (fact.dtype(), fact.dims().len())
            && axes.all(|(dim, &size)| dim.evaluate(bindings) == Some(size))
    }

    /// Whether it is a trace's placeholder, which has no values to read.
    pub fn is_traced(&self) -> bool {
        self.placeholder().is_some()
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.shape().iter().product()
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
    ///
    /// Strides may depend on any size, so in a trace this ties the graph to all of them.
    #[inline]
    pub fn layout(&self) -> &Layout {
        self.placeholder()
            .inspect(|placeholder| placeholder.recorder.specialize_all());
        &self.layout
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.layout().is_contiguous()
    }

    /// The shape and the dtype.
    pub fn fact(&self) -> TensorFact {
        TensorFact::new(self.shape().iter().copied(), self.dtype())
    }

    /// The [`fact`](Self::fact), the device, and whether the host or the device made the values.
    pub fn device_fact(&self) -> Result<DeviceFact> {
        let origin = self
            .memory("device_fact")
            .map_or(Origin::FromDevice, |memory| memory.origin);
        DeviceFact::new(self.fact(), self.device().name().clone(), origin)
    }

    /// An error unless `other` has this tensor's device and dtype.
    #[inline]
    pub(crate) fn expect_like(&self, other: &Self) -> Result<()> {
        self.expect_same_device(other)?;
        self.expect_dtype(THIS_OP, other.dtype())
    }

    #[inline]
    pub(crate) fn expect_same_device(&self, other: &Self) -> Result<()> {
        self.device().expect_same(THIS_OP, other.device())
    }

    #[inline]
    pub(crate) fn expect_dtype(&self, op: &'static str, right: DType) -> Result<()> {
        let left = self.dtype();
        if left == right {
            Ok(())
        } else {
            Err(Error::DTypeMismatch { op, left, right })
        }
    }

    /// An error unless this tensor's dtype is one of `allowed`.
    #[inline]
    pub(crate) fn expect(&self, allowed: DTypes) -> Result<()> {
        allowed.check(self.dtype())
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
    Bytes,
    U8,
    F32,
}

impl DTypes {
    #[inline]
    pub(crate) fn check(self, dtype: DType) -> Result<()> {
        let (allowed, expected) = match self {
            Self::All => return Ok(()),
            Self::Numbers => (dtype != DType::Bool, "floats or integers"),
            Self::Floats => (dtype.is_float(), "floats"),
            Self::Integers => (dtype.is_integer(), "integers"),
            Self::Bits => (!dtype.is_float(), "integers or bool"),
            Self::Indices => (
                matches!(dtype, DType::I64 | DType::I32 | DType::U32),
                "i64, i32 or u32 indices",
            ),
            Self::Bool => (dtype == DType::Bool, "bool"),
            Self::Bytes => (matches!(dtype, DType::U8 | DType::I8), "u8 or i8"),
            Self::U8 => (dtype == DType::U8, "u8"),
            Self::F32 => (dtype == DType::F32, "f32"),
        };
        if allowed {
            Ok(())
        } else {
            Err(Error::InvalidDType {
                op: THIS_OP,
                dtype,
                expected,
            })
        }
    }
}
