//! Reading and writing at positions that a tensor holds.
//!
//! Indices are i64, i32 or u32. One that is negative or too large is an error: at once on a CPU,
//! and on a GPU when a result that depends on it is read.

use crate::lower::{run, update};
use crate::op_error::{invalid_shape, shape_mismatch};
use crate::tensor::DTypes;
use crate::trace::Tracer;
use crate::{Axis, DType, Dim, Dims, ReduceOp, Result, Tensor};
use tensorport_core::Op;
use tensorport_core::graph::Operation;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The elements of `axis` at `indices`. The axes of `indices` take the place of `axis`, so
    /// `table.index_select(0, &tokens)` is an embedding of tokens in any shape.
    ///
    /// Indices are i64, i32 or u32. One that is negative or too large is an error: at once on a
    /// CPU, and on a GPU when a result that depends on it is read.
    ///
    /// ```
    /// # use tensorport_ndarray as _;
    /// # use tensorport_runtime::*;
    /// # let device = Device::auto()?;
    /// let table = Tensor::from_slice(&[1f32, 2., 3., 4.], [2, 2], &device)?;
    /// let tokens = Tensor::from_slice(&[1i64, 0, 1], [3], &device)?;
    /// assert_eq!(table.index_select(0, &tokens)?.to_vec::<f32>()?, [3., 4., 1., 2., 3., 4.]);
    /// # Ok::<(), tensorport_runtime::Error>(())
    /// ```
    #[doc(alias = "embedding")]
    pub fn index_select(&self, axis: impl Axis, indices: &Self) -> Result<Self> {
        let axis = self.axis(axis)?;
        self.expect_indices(indices)?;
        let spread = self.spread_indices(axis, indices)?;
        let dims = self.dims();
        let shape = [&dims[..axis], &indices.dims(), &dims[axis + 1..]].concat();
        run(
            &Op::Gather { axis },
            &[self, &spread],
            &[],
            &spread.dims(),
            self.dtype(),
        )?
        .reshaped(&shape)
    }

    /// `out[i.., j, k..] = self[i.., indices[i.., j, k..], k..]`, where `j` is on `axis`.
    ///
    /// `indices` has this tensor's rank, and on the other axes no larger a size.
    pub fn gather(&self, axis: impl Axis, indices: &Self) -> Result<Self> {
        let axis = self.axis(axis)?;
        self.expect_indices(indices)?;
        let source = self.cut_to(indices, Some(axis))?;
        run(
            &Op::Gather { axis },
            &[&source, indices],
            &[],
            &indices.dims(),
            self.dtype(),
        )
    }

    /// `self[i.., indices[i.., j, k..], k..] = source[i.., j, k..]`, where `j` is on `axis`. Among
    /// repeated indices the last wins. It works in place if nothing else holds this tensor.
    pub fn scatter(self, axis: impl Axis, indices: &Self, source: &Self) -> Result<Self> {
        self.scatter_with(axis, indices, source, None, false)
    }

    /// As [`scatter`](Self::scatter), but adds. The sum is the same on every run.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let bins = Tensor::from_slice(&[2i64, 0, 2], [3], &device)?;
    /// let counts = Tensor::zeros([3], DType::I64, &device)?.scatter_add(0, &bins, &bins.ones_like()?)?;
    /// assert_eq!(counts.to_vec::<i64>()?, [1, 0, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scatter_add(self, axis: impl Axis, indices: &Self, source: &Self) -> Result<Self> {
        self.scatter_with(axis, indices, source, Some(ReduceOp::Sum), false)
    }

    /// As [`scatter`](Self::scatter), but combines each value with the one that is there.
    pub fn scatter_reduce(
        self,
        axis: impl Axis,
        indices: &Self,
        source: &Self,
        op: ReduceOp,
    ) -> Result<Self> {
        self.scatter_with(axis, indices, source, Some(op), false)
    }

    /// Replaces the elements of `axis` at `indices`, a vector, with those of `source`. Among
    /// repeated indices the last wins. It works in place if nothing else holds this tensor.
    pub fn index_copy(self, axis: impl Axis, indices: &Self, source: &Self) -> Result<Self> {
        self.index_update(axis, indices, source, None, false)
    }

    /// As [`index_copy`](Self::index_copy), for indices that do not repeat, which is faster on a
    /// GPU. If one does repeat, any of its values may be kept.
    pub fn index_copy_unique(self, axis: impl Axis, indices: &Self, source: &Self) -> Result<Self> {
        self.index_update(axis, indices, source, None, true)
    }

    /// As [`index_copy`](Self::index_copy), but adds.
    pub fn index_add(self, axis: impl Axis, indices: &Self, source: &Self) -> Result<Self> {
        self.index_update(axis, indices, source, Some(ReduceOp::Sum), false)
    }

    fn index_update(
        self,
        axis: impl Axis,
        indices: &Self,
        source: &Self,
        combine: Option<ReduceOp>,
        unique: bool,
    ) -> Result<Self> {
        let axis = self.axis(axis)?;
        if indices.rank() != 1 {
            return Err(invalid_shape(
                indices.shape(),
                "the indices must be a vector",
            ));
        }
        let spread = self.spread_indices(axis, indices)?;
        if source.dims() != spread.dims() && source.shape() != spread.shape() {
            let rule = "the source must have the tensor's shape, with one element of the axis for each index";
            return Err(shape_mismatch(spread.shape(), source.shape(), rule));
        }
        self.scatter_with(axis, &spread, source, combine, unique)
    }

    pub(super) fn scatter_with(
        self,
        axis: impl Axis,
        indices: &Self,
        source: &Self,
        combine: Option<ReduceOp>,
        unique: bool,
    ) -> Result<Self> {
        let axis = self.axis(axis)?;
        self.expect_like(source)?;
        self.expect_indices(indices)?;
        let source = source.cut_to(indices, None)?;
        let part = self.cut_to(indices, Some(axis))?;
        if part.dims() != self.dims() {
            let corner: Vec<_> = part.shape().iter().map(|&size| 0..size).collect();
            let updated = part.scatter_with(axis, indices, &source, combine, unique)?;
            return self.slice_assign(&corner, &updated);
        }
        drop(part);
        let combine = combine.map(|combine| match (self.dtype(), combine) {
            (DType::Bool, ReduceOp::Sum) => ReduceOp::Max,
            (DType::Bool, ReduceOp::Product) => ReduceOp::Min,
            _ => combine,
        });
        self.scattered(
            Op::Scatter {
                axis,
                combine,
                unique,
            },
            &[&source, indices],
        )
    }

    /// Runs or traces a scatter whose operands follow its rules.
    pub(crate) fn scattered(mut self, mut op: Op, operands: &[&Self]) -> Result<Self> {
        if let Some(tracer) = Tracer::of(operands.iter().copied().chain([&self])) {
            let (operation, fact) = (Operation::Compute(op, Vec::new()), self.symbolic_fact());
            return tracer.record_one(
                operation,
                operands.iter().copied().chain([&self]),
                self.device(),
                fact,
            );
        }
        if !self.layout.is_dense() || !self.is_writable() {
            self = self.copy_for(operands)?;
        }
        if let Op::Scatter { axis, unique, .. } = &mut op {
            *unique |= operands[1].shape()[*axis] == 1;
        }
        let whole = self.layout.clone();
        update(&op, operands, self, whole)
    }

    pub(super) fn expect_indices(&self, indices: &Self) -> Result<()> {
        self.expect_same_device(indices)?;
        indices.expect(DTypes::Indices)
    }

    /// The indices in a row along `axis`, broadcast over this tensor's other axes.
    fn spread_indices(&self, axis: usize, indices: &Self) -> Result<Self> {
        let (mut upright, mut dims) = (Dims::from_elem(1.into(), self.rank()), self.dims());
        let count: Dim = indices.dims().iter().product();
        (upright[axis], dims[axis]) = (count.clone(), count);
        indices.reshaped(&upright)?.expanded(&dims)
    }

    /// The corner of this tensor that has the sizes of `indices`, on all axes but `free`.
    fn cut_to(&self, indices: &Self, free: Option<usize>) -> Result<Self> {
        let differs =
            |&axis: &usize| Some(axis) != free && indices.dim_at(axis) != self.dim_at(axis);
        let cut = || (0..self.rank()).filter(differs);
        if indices.rank() != self.rank()
            || cut().any(|axis| indices.size_at(axis) > self.size_at(axis))
        {
            let rule = "the indices must have the same rank, and be no larger on an axis that they do not index";
            return Err(shape_mismatch(self.shape(), indices.shape(), rule));
        }
        let mut smaller = cut().filter(|&axis| indices.size_at(axis) < self.size_at(axis));
        smaller.try_fold(self.clone(), |corner, axis| {
            corner.narrow(axis, 0, indices.size_at(axis))
        })
    }
}
