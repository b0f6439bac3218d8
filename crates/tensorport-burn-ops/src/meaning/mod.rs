//! Burn's ops that the runtime lacks, or gives another meaning, written in `Tensor` ops.

pub mod attention;
pub mod conv;
pub mod ctc;
pub mod deform;
pub mod fft;
pub mod grid_sample;
pub mod index;
mod pixels;
pub mod pool;
pub mod random;
pub mod resize;
pub mod shape;
mod taps;

use tensorport_runtime::{DType, Error, Result, Tensor};

/// The sizes of a tensor that must have `N` axes.
fn sizes<const N: usize>(op: &'static str, tensor: &Tensor) -> Result<[usize; N]> {
    let shape = tensor.shape();
    shape
        .try_into()
        .map_err(|_| Error::invalid_shape(op, shape, format!("it must have {N} axes")))
}

/// A half as f32, so that a result of many steps is rounded once.
fn widened(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_dtype(tensor.dtype().compute_dtype())
}

/// Refuses a table that the host should not try to fill. An empty, broadcast or failed tensor can
/// ask for any size, since it takes no memory itself.
fn table_size(op: &'static str, entries: usize) -> Result<usize> {
    const LARGEST: usize = 1 << 26;
    let reason = || format!("it needs a table of {entries} entries, and the limit is {LARGEST}");
    (entries <= LARGEST)
        .then_some(entries)
        .ok_or_else(|| Error::invalid_argument(op, reason()))
}

/// Numbers from the host, beside the f32 or f64 tensor `like`. Not every device converts f64.
fn table(values: &[f64], shape: &[usize], like: &Tensor) -> Result<Tensor> {
    if like.dtype() == DType::F64 {
        return Tensor::from_slice(values, shape, like.device());
    }
    let values: Vec<_> = values.iter().map(|&value| value as f32).collect();
    Tensor::from_slice(&values, shape, like.device())
}

/// A dtype that holds every position below `count`.
fn position_dtype(count: usize) -> DType {
    if i32::try_from(count).is_ok() {
        DType::I32
    } else {
        DType::I64
    }
}
