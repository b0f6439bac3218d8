//! Reading and writing any layout of a flat tensor. candle's own views are only slices,
//! permutations and broadcasts, and have no negative strides.

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::op::BackpropOp;
use candle_core::{Layout as CandleLayout, Result, Storage, Tensor};
use std::cmp::Reverse;
use tensorport_core::Layout;

/// The elements that `layout` picks, with size 1 on each broadcast axis. They are copied only if
/// they have gaps or are flipped.
pub(crate) fn read(flat: &Tensor, layout: &Layout) -> Result<Tensor> {
    let (rank, start) = (layout.rank(), layout.span().start);
    let strides: Vec<_> = layout
        .strides()
        .iter()
        .map(|stride| stride.unsigned_abs())
        .collect();
    let size = |axis: usize| {
        if strides[axis] == 0 {
            1
        } else {
            layout.shape()[axis]
        }
    };
    let shape: Vec<_> = (0..rank).map(size).collect();

    let mut stored_order: Vec<_> = (0..rank).collect();
    stored_order.sort_by_key(|&axis| Reverse(strides[axis]));
    let reorder = |values: &[usize]| Vec::from_iter(stored_order.iter().map(|&axis| values[axis]));
    let stored = CandleLayout::new(reorder(&shape).into(), reorder(&strides), 0);

    let flipped: Vec<_> = (0..rank)
        .filter(|&axis| layout.strides()[axis] < 0)
        .collect();
    if flipped.is_empty() && stored.is_contiguous() {
        let mut back: Vec<_> = (0..rank).collect();
        back.sort_by_key(|&place| stored_order[place]);
        let elements = flat.narrow(0, start, stored.shape().elem_count())?;
        return elements.reshape(stored.shape())?.permute(back);
    }
    let offset = flat.layout().start_offset() + start;
    copy_out(flat, &CandleLayout::new(shape.into(), strides, offset))?.flip(&flipped)
}

/// candle's strided copy, on a layout that its tensors cannot be given.
fn copy_out(flat: &Tensor, layout: &CandleLayout) -> Result<Tensor> {
    fn copy<S>(source: &S, layout: &CandleLayout) -> Result<S>
    where
        S: BackendStorage<Device: BackendDevice<Storage = S>>,
    {
        let mut dense = source.device().zeros_impl(layout.shape(), source.dtype())?;
        source.copy_strided_src(&mut dense, 0, layout)?;
        Ok(dense)
    }
    let storage = match &*flat.storage_and_layout().0 {
        Storage::Cpu(source) => Storage::Cpu(copy(source, layout)?),
        Storage::Cuda(source) => Storage::Cuda(copy(source, layout)?),
        Storage::Metal(source) => Storage::Metal(copy(source, layout)?),
    };
    Ok(Tensor::from_storage(
        storage,
        layout.shape(),
        BackpropOp::none(),
        false,
    ))
}

/// Puts `elements`, in row-major order, where `layout` says, and keeps the rest of `flat`.
pub(crate) fn write(flat: &Tensor, layout: &Layout, elements: &Tensor) -> Result<()> {
    let (elements, offset) = (elements.reshape(layout.numel())?, layout.offset());
    if layout.is_contiguous() {
        return flat.slice_set(&elements, 0, offset);
    }
    // A band of columns in a matrix, as `cat` writes, needs no list of positions.
    if let (&[rows, columns], &[pitch, 1]) = (layout.shape(), layout.strides())
        && let Ok(pitch) = usize::try_from(pitch)
        && let Some(margin) = pitch.checked_sub(columns).map(|gap| gap.min(offset))
        && offset - margin + rows * pitch <= flat.elem_count()
    {
        let matrix = flat
            .narrow(0, offset - margin, rows * pitch)?
            .reshape((rows, pitch))?;
        return matrix.slice_set(&elements.reshape((rows, columns))?, 1, margin);
    }
    flat.scatter_set(&positions(layout, flat)?, &elements, 0)
}

/// [`Layout::positions`], computed on the device of `flat`.
fn positions(layout: &Layout, flat: &Tensor) -> Result<Tensor> {
    let mut positions = Tensor::new(&[layout.offset() as i64], flat.device())?;
    for (&size, &stride) in layout.shape().iter().zip(layout.strides()) {
        let steps = (0..size as i64).map(|index| index * stride as i64);
        let steps = Tensor::from_iter(steps, flat.device())?;
        positions = positions
            .unsqueeze(1)?
            .broadcast_add(&steps)?
            .flatten_all()?;
    }
    Ok(positions)
}
