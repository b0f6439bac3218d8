//! Tensors to and from the arrays of ndarray 0.17. Both ways copy, in logical order.
//!
//! ```
//! use tensorport_ndarray::ndarray_0_17::{from_ndarray, ndarray, to_ndarray};
//!
//! let device = tensorport_runtime::Device::auto()?;
//! let array = ndarray::array![[1i32, 2, 3], [4, 5, 6]];
//! let x = from_ndarray(&array.t(), &device)?;
//! assert_eq!(x.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
//! assert_eq!(to_ndarray::<i32>(&x.t()?)?, array.into_dyn());
//! # Ok::<(), tensorport_runtime::Error>(())
//! ```

pub use ndarray;

use ndarray::{ArrayD, ArrayRef, Dimension};
use tensorport_runtime::{Device, Element, Error, Result, Tensor};

/// An array of any layout, as a tensor on any device.
pub fn from_ndarray<T: Element>(
    array: &ArrayRef<T, impl Dimension>,
    device: &Device,
) -> Result<Tensor> {
    match array.as_slice() {
        Some(values) => Tensor::from_slice(values, array.shape(), device),
        None => Tensor::from_slice(
            &Vec::from_iter(array.iter().copied()),
            array.shape(),
            device,
        ),
    }
}

/// Waits for a tensor's values, and gives them as an array. `T` must be the tensor's dtype.
pub fn to_ndarray<T: Element>(tensor: &Tensor) -> Result<ArrayD<T>> {
    let array = ArrayD::from_shape_vec(tensor.shape(), tensor.to_vec()?);
    array.map_err(|error| Error::invalid_shape("to_ndarray", tensor.shape(), error))
}
