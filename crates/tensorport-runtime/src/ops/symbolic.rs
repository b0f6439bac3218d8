//! The ops that take sizes, in forms that take [`Dim`]s.
//!
//! In a trace, sizes that come from [`Tensor::dims`] and go into these keep their symbols, so that
//! the graph serves any size. Anywhere else they do what their namesakes do.

use super::generate;
use crate::graph::{Operation, Slice};
use crate::op_error::invalid_argument;
use crate::tensor::DTypes;
use crate::trace::Tracer;
use crate::{Axis, Bindings, DType, Device, Dim, Result, Tensor, TensorFact};

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// [`reshape`](Self::reshape) to dims that may have symbols.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let pairs = compile(|x| Ok(vec![x[0].reshape_symbolic(&[x[0].dim(0)?, 3.into(), 2.into()])?]));
    /// let pairs = pairs.with_input_facts(["rows,6,f32"])?;
    /// for rows in 1..4 {
    ///     let x = Tensor::ones([rows, 6], DType::F32, &device)?;
    ///     assert_eq!(pairs.call([x])?[0].shape(), [rows, 3, 2]);
    /// }
    /// assert_eq!(pairs.traces(), 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reshape_symbolic(&self, dims: &[Dim]) -> Result<Self> {
        self.reshaped(dims)
    }

    /// [`broadcast_to`](Self::broadcast_to) dims that may have symbols.
    pub fn broadcast_symbolic(&self, dims: &[Dim]) -> Result<Self> {
        self.expanded(dims)
    }

    /// [`narrow`](Self::narrow), with a start and a length that may have symbols.
    pub fn narrow_symbolic(&self, axis: impl Axis, start: &Dim, length: &Dim) -> Result<Self> {
        let axis = self.axis(axis)?;
        self.sliced(Slice {
            axis,
            start: start.clone(),
            end: start + length,
            step: 1,
        })
    }

    /// A tensor with no axes whose value is `size`, which may have symbols.
    pub fn from_dim(size: &Dim, dtype: DType, device: &Device) -> Result<Self> {
        match Tracer::of_op(device, &[], std::slice::from_ref(size)) {
            Some(tracer) => {
                let fact = TensorFact::new([0; 0], dtype);
                tracer.record_one(Operation::Size(size.clone()), [], device, fact)
            }
            None => Self::full([], Bindings::NONE.size_of(size)? as u64, dtype, device),
        }
    }

    /// The numbers from 0 up to `count`, which may have symbols, as i32, u32, i64 or u64.
    pub fn arange_symbolic(count: &Dim, dtype: DType, device: &Device) -> Result<Self> {
        DTypes::Integers.check(dtype)?;
        if let Some(count) = count.fixed() {
            return Self::arange(0, count as u64, 1, dtype, device);
        }
        if dtype.bytes_for(1) < 4 {
            return Err(invalid_argument(format!("{dtype} may not hold {count}")));
        }
        generate(std::slice::from_ref(count), dtype, device, &[], |x| {
            x.position()
        })
    }
}
