//! Ops in which the order along an axis matters: scans, sorting, and listing what is not zero.

use super::map;
use super::reduce::total_dtype;
use crate::lower::{Call, run};
use crate::op_error::{THIS_OP, invalid_shape};
use crate::size::{Size, with_dims};
use crate::tensor::DTypes;
use crate::trace::Tracer;
use crate::{Axis, DType, Dim, Error, Layout, ReduceOp, Result, Tensor};
use tensorport_core::{Op, Operand};

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The running sum along `axis`, in the dtype that [`sum`](Self::sum) gives.
    pub fn cumsum(&self, axis: impl Axis) -> Result<Self> {
        self.to_dtype(total_dtype(self.dtype()))?
            .scan(ReduceOp::Sum, axis)
    }

    /// The running product along `axis`, in the dtype that [`sum`](Self::sum) gives.
    pub fn cumprod(&self, axis: impl Axis) -> Result<Self> {
        self.to_dtype(total_dtype(self.dtype()))?
            .scan(ReduceOp::Product, axis)
    }

    /// The largest number so far along `axis`. It is NaN from the first NaN on.
    pub fn cummax(&self, axis: impl Axis) -> Result<Self> {
        self.scan(ReduceOp::Max, axis)
    }

    /// The smallest number so far along `axis`. It is NaN from the first NaN on.
    pub fn cummin(&self, axis: impl Axis) -> Result<Self> {
        self.scan(ReduceOp::Min, axis)
    }

    fn scan(&self, op: ReduceOp, axis: impl Axis) -> Result<Self> {
        self.expect(DTypes::Numbers)?;
        self.along(self.axis(axis)?, &Op::Scan(op))
    }

    /// Runs an op that maps each row of the last axis to one like it, along `axis`.
    pub(super) fn along(&self, axis: usize, op: &Op) -> Result<Self> {
        if axis + 1 == self.rank() {
            return with_dims!(self, |dims| run(op, &[self], &[], dims, self.dtype()));
        }
        self.movedim(axis, -1)?
            .along(self.rank() - 1, op)?
            .movedim(-1, axis)
    }

    /// The values sorted along `axis`, and the i64 position that each came from. Equal values
    /// keep their order, and NaN is the largest.
    pub fn sort(&self, axis: impl Axis, descending: bool) -> Result<(Self, Self)> {
        let axis = self.axis(axis)?;
        self.ordered(&Op::Sort { descending }, axis, self.dim_at(axis))
    }

    /// Runs an op that gives `count` values along `axis`, and their positions.
    fn ordered(&self, op: &Op, axis: usize, count: Dim) -> Result<(Self, Self)> {
        let (device, inputs) = (self.device(), &[&self.movedim(axis, -1)?]);
        let (mut dims, dtypes) = (inputs[0].dims(), [self.dtype(), DType::I64]);
        dims[self.rank() - 1] = count;
        let sorted = match Tracer::of(*inputs) {
            Some(tracer) => tracer.compute(device, op, inputs, &[], &dims, &dtypes)?,
            None => {
                let layout = Layout::dense(&Size::numbers(&dims)?)?;
                let outputs = &dtypes.map(|dtype| Operand::new(dtype, layout.clone()));
                Call {
                    device,
                    op,
                    inputs,
                    scalars: &[],
                    outputs,
                    custom: None,
                }
                .run(None)?
            }
        };
        Ok((sorted[0].movedim(-1, axis)?, sorted[1].movedim(-1, axis)?))
    }

    /// The positions that [`sort`](Self::sort) gives.
    pub fn argsort(&self, axis: impl Axis, descending: bool) -> Result<Self> {
        Ok(self.sort(axis, descending)?.1)
    }

    /// The `k` largest values along `axis`, or the smallest, in order, and their i64 positions.
    ///
    /// ```
    /// # use tensorport_ndarray as _;
    /// # use tensorport_runtime::*;
    /// # let device = Device::auto()?;
    /// let (values, positions) = Tensor::from_slice(&[3i32, 9, 4], [3], &device)?.topk(2, 0, true)?;
    /// assert_eq!((values.to_vec::<i32>()?, positions.to_vec::<i64>()?), (vec![9, 4], vec![1, 2]));
    /// # Ok::<(), tensorport_runtime::Error>(())
    /// ```
    pub fn topk(&self, k: usize, axis: impl Axis, largest: bool) -> Result<(Self, Self)> {
        let axis = self.axis(axis)?;
        if k > self.layout.shape()[axis] {
            return Err(invalid_shape(
                self.shape(),
                format!("axis {axis} has fewer than {k} elements"),
            ));
        }
        let (values, positions) = self.ordered(&Op::TopK { largest }, axis, k.into())?;
        Ok((values.contiguous()?, positions.contiguous()?))
    }

    /// The indices of each value that is not zero, as i64 `[count, rank]` in row-major order.
    ///
    /// It waits for the device to learn the count, so it cannot be traced.
    pub fn nonzero(&self) -> Result<Self> {
        let found = self.flat_nonzero()?.unsqueeze(1)?;
        let dense = Layout::dense(self.shape())?;
        let table = |values: Vec<i64>| {
            Self::from_slice(&values, [self.rank()], self.device())?.to_dtype(found.dtype())
        };
        let strides = table(
            dense
                .strides()
                .iter()
                .map(|&stride| stride as i64)
                .collect(),
        )?;
        let sizes = table(self.shape().iter().map(|&size| size as i64).collect())?;
        let args = [(&found).into(), (&strides).into(), (&sizes).into()];
        map(&args, DType::I64, |x| x[0] / x[1] % x[2])
    }

    /// The values where the `bool` tensor `mask`, broadcast to this shape, is true.
    ///
    /// It waits for the device to learn their number, so the mask cannot be traced.
    pub fn masked_select(&self, mask: &Self) -> Result<Self> {
        mask.expect(DTypes::Bool)?;
        let found = mask.broadcast_to(self.shape())?.flat_nonzero()?;
        self.flatten(0, -1)?.index_select(0, &found)
    }

    /// The row-major positions of the values that are not zero.
    fn flat_nonzero(&self) -> Result<Self> {
        if self.placeholder().is_some() {
            return Err(Error::Trace {
                op: THIS_OP,
                reason: "the result's shape depends on values, so it cannot be traced",
            });
        }
        let (len, device) = (self.numel(), self.device());
        let index = if i32::try_from(len).is_ok() {
            DType::I32
        } else {
            DType::I64
        };
        if len == 0 {
            return Self::zeros([0], index, device);
        }
        let flags = map(&[self.into()], index, |x| x[0].cast(DType::Bool))?.flatten(0, -1)?;
        let seen = flags.scan(ReduceOp::Sum, 0)?;
        let count = seen.select(0, -1)?.to_dtype(DType::I64)?.item::<i64>()? as usize;
        // The zeros all go to slot 0, which is then cut off.
        let slots = seen.mul(&flags)?;
        let found = Self::zeros([count + 1], index, device)?;
        found
            .scatter_with(0, &slots, &Self::iota(len, index, device)?, None, true)?
            .narrow(0, 1, count)
    }
}
