//! Arrays to tensors and back, by uploads, views and plain reads, so that no kernel is involved.

use crate::array::{Array, replaced};
use crate::input::View;
use crate::value::Value;
use std::sync::Arc;
use tensorport_core::{DType, Result};
use tensorport_runtime::{Device, Tensor};

/// A view of `array`'s values, and the whole buffer behind it.
pub(crate) struct Uploaded {
    pub view: Tensor,
    pub whole: Tensor,
    pub bytes: Vec<u8>,
    /// Makes `view` of `whole`, or of a placeholder for it.
    pub arrange: Arrange,
}

pub(crate) type Arrange = Arc<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

pub(crate) fn upload(array: &Array, view: View, device: &Device) -> Result<Uploaded> {
    let (shape, rank) = (&array.shape[..], array.rank());
    let view = match (view, rank) {
        _ if array.items.is_empty() => View::Contiguous,
        (View::Contiguous, _) => view,
        (_, 0) => View::Offset,
        (View::Transposed | View::Permuted, 1) => View::Strided,
        _ => view,
    };
    let last = rank.saturating_sub(1);
    let mut order: Vec<_> = (0..rank).collect();
    match view {
        View::Transposed => order.swap(last - 1, last),
        View::Permuted => order[usize::from(rank > 2)..].rotate_left(1),
        _ => {}
    }
    let stored = match view {
        View::Contiguous => array.clone(),
        View::Offset => bordered(&array.clone().reshaped(&[array.items.len()]), 3, 2),
        View::Transposed | View::Permuted => array.permute(&order),
        // Rows that were aligned for vectors stay so, which a kernel may exploit.
        View::Sliced if shape[last].is_multiple_of(8) => bordered(array, 8, 8),
        View::Sliced => bordered(array, 1, 2),
        View::Strided => bordered(&array.clone().reshaped(&[shape, &[1]].concat()), 1, 0),
        View::Broadcast => array.rearrange(&replaced(shape, 0, 1), |_| {}),
        View::Expanded => array.rearrange(&replaced(shape, last, 1), |_| {}),
        View::Flipped => Array {
            items: array.items.iter().rev().copied().collect(),
            ..array.clone()
        },
    };
    let bytes = to_bytes(&stored);
    let whole = Tensor::from_bytes(&bytes, &stored.shape, array.dtype, device)?;
    let (shape, count) = (shape.to_vec(), array.items.len());
    let arrange: Arrange = Arc::new(move |whole| match view {
        View::Contiguous => Ok(whole.clone()),
        View::Offset => whole.narrow(0, 3, count)?.reshape(&shape[..]),
        View::Transposed | View::Permuted => {
            let mut back = Vec::from_iter(0..rank);
            back.sort_by_key(|&stored_axis| order[stored_axis]);
            whole.permute(back)
        }
        View::Sliced => whole.narrow(last, (whole.shape()[last] - shape[last]) / 2, shape[last]),
        View::Strided => whole.select(rank, 1),
        View::Broadcast | View::Expanded => whole.broadcast_to(&shape[..]),
        View::Flipped => whole.flip(order.clone()),
    });
    Ok(Uploaded {
        view: arrange(&whole)?,
        whole,
        bytes,
        arrange,
    })
}

/// `array` with junk around each row: NaN, or an integer that is no valid index.
fn bordered(array: &Array, before: usize, after: usize) -> Array {
    let junk = if array.dtype.is_float() {
        Value::Float(f64::NAN)
    } else {
        Value::Int(-77)
    };
    let junk = junk.cast(array.dtype);
    let last = array.rank() - 1;
    array.map_lines(
        array.dtype,
        last,
        before + array.shape[last] + after,
        |row| [&vec![junk; before], row, &vec![junk; after]].concat(),
    )
}

pub(crate) fn to_bytes(array: &Array) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(array.dtype.bytes_for(array.items.len()));
    for value in &array.items {
        bytes.extend(&value.to_bits(array.dtype).to_ne_bytes()[low_bytes(array.dtype)]);
    }
    bytes
}

pub(crate) fn download(tensor: &Tensor) -> Result<Array> {
    let dtype = tensor.dtype();
    let value = |element: &[u8]| {
        let mut bits = [0; 8];
        bits[low_bytes(dtype)].copy_from_slice(element);
        Value::from_bits(dtype, u64::from_ne_bytes(bits))
    };
    let items = tensor
        .to_bytes()?
        .chunks_exact(dtype.bytes_for(1))
        .map(value)
        .collect();
    Ok(Array {
        dtype,
        shape: tensor.shape().to_vec(),
        items,
    })
}

/// Where an element's bytes lie among those of a `u64` that holds its bits.
fn low_bytes(dtype: DType) -> std::ops::Range<usize> {
    let size = dtype.bytes_for(1);
    if cfg!(target_endian = "big") {
        8 - size..8
    } else {
        0..size
    }
}
