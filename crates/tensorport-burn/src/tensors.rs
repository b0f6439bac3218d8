//! A forward pass's inputs and outputs as the lists that the runtime's `compile` works with.

use crate::{BurnTensor, Kind, from_burn, to_burn};
use tensorport_runtime::{Error, Result, Tensor};

/// What a compiled forward pass takes and gives: a Burn tensor, or a tuple of two to four
/// `Tensors`. Tuples may nest. The trait is sealed.
///
/// ```
/// use tensorport_burn::{Device, Tensorport, compile};
///
/// # use tensorport as _;
/// type Row = burn_tensor::Tensor<Tensorport, 1>;
///
/// let device = Device::auto()?;
/// let row = |value: f32| Row::from_floats([value], &device);
/// let step = compile(row(2.0), |gain: &Row, (x, total): (Row, Row)| {
///     let scaled = x * gain.clone();
///     (scaled.clone(), total + scaled)
/// });
/// let (scaled, total) = step.call((row(3.0), row(1.0)))?;
/// assert_eq!((scaled.into_scalar(), total.into_scalar()), (6.0, 7.0));
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
pub trait Tensors: sealed::Tensors {}

mod sealed {
    use super::{Result, Tensor};

    pub trait Tensors: Sized {
        fn put(self, list: &mut Vec<Tensor>) -> Result<()>;
        fn take(list: &mut std::vec::IntoIter<Tensor>) -> Result<Self>;
    }
}

pub(crate) fn to_list(tensors: impl Tensors) -> Result<Vec<Tensor>> {
    let mut list = Vec::new();
    tensors.put(&mut list)?;
    Ok(list)
}

pub(crate) fn from_list<T: Tensors>(list: Vec<Tensor>) -> Result<T> {
    T::take(&mut list.into_iter())
}

impl<const D: usize, K: Kind> Tensors for BurnTensor<D, K> {}

impl<const D: usize, K: Kind> sealed::Tensors for BurnTensor<D, K> {
    fn put(self, list: &mut Vec<Tensor>) -> Result<()> {
        list.push(from_burn(self)?);
        Ok(())
    }

    fn take(list: &mut std::vec::IntoIter<Tensor>) -> Result<Self> {
        to_burn(
            list.next()
                .ok_or_else(|| Error::invalid_argument("call", "a tensor is missing"))?,
        )
    }
}

macro_rules! tuples {
    ($(($($T:ident $at:tt),*))*) => {$(
        impl<$($T: Tensors),*> Tensors for ($($T,)*) {}

        impl<$($T: Tensors),*> sealed::Tensors for ($($T,)*) {
            fn put(self, list: &mut Vec<Tensor>) -> Result<()> {
                $(self.$at.put(list)?;)*
                Ok(())
            }

            fn take(list: &mut std::vec::IntoIter<Tensor>) -> Result<Self> {
                Ok(($($T::take(list)?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
