//! Recording a view, and working out its dims.

use super::Tracer;
use crate::size::{Size, to_dims, window_count};
use crate::tensor::Recorder;
use crate::{Dim, Layout, Result, Tensor, TensorFact};
use std::sync::Arc;
use tensorport_core::graph::{Operation, View};

impl Tracer {
    pub(crate) fn view(self: &Arc<Self>, tensor: &Tensor, view: View) -> Result<Tensor> {
        let strided = view.apply(&tensor.layout, self.examples())?;
        let mut dims = tensor.dims();
        // A size whose polynomial would be too long is taken from the examples.
        let shape = strided.as_ref().map_or(&[][..], Layout::shape);
        match &view {
            View::Reshape(new) | View::Broadcast(new) if *new == dims => return Ok(tensor.clone()),
            View::Reshape(new) => {
                let count = |dims: &[Dim]| self.specialized.lock().resolve(&dims.iter().product());
                let (after, before) = (count(new), count(&dims));
                // One size may go by two names, as `total` and `past+seq` do.
                match (after.checked_sub(&before), before.checked_sub(&after)) {
                    _ if after == before => {}
                    (Some(more), Some(less)) if after.is_symbolic() && before.is_symbolic() => {
                        self.guard(more)?;
                        self.guard(less)?;
                    }
                    _ => dims.iter().chain(new).for_each(|dim| self.specialize(dim)),
                }
                dims = new.clone();
            }
            View::Broadcast(new) => dims = new.clone(),
            View::Permute(order) => dims = order.iter().map(|&axis| dims[axis].clone()).collect(),
            View::Flip(_) => {}
            View::Slice(slice) => {
                let length = slice.end.checked_sub(&slice.start).and_then(|it| match it {
                    Dim::Fixed(length) => Some(length.div_ceil(slice.step).into()),
                    length => window_count(&length, 1, slice.step),
                });
                dims[slice.axis] = length.unwrap_or_else(|| {
                    view.dims().for_each(|dim| self.specialize(dim));
                    shape[slice.axis].into()
                });
            }
            &View::Unfold { axis, size, step } => {
                dims[axis] = window_count(&dims[axis], size, step).unwrap_or_else(|| {
                    self.specialize(&dims[axis]);
                    shape[axis].into()
                });
                dims.push(size.into());
            }
            _ => {
                dims.iter().for_each(|dim| self.specialize(dim));
                dims = to_dims(shape);
            }
        }
        let (device, fact) = (tensor.device(), TensorFact::new(dims, tensor.dtype()));
        let Some(layout) = strided else {
            return self.record_one(Operation::View(view), [tensor], device, fact);
        };
        let value = self.push(
            Operation::View(view),
            [tensor],
            device,
            std::slice::from_ref(&fact),
        )?;
        Ok(self.placeholder(value, &fact, layout, device))
    }
}
