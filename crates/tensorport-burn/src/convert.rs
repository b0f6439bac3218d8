//! Tensors on their way from and to Burn's, with no copy.

use crate::{BurnTensor, Primitive, Tensorport, types};
use burn_backend::TensorPrimitive;
use burn_tensor::{BasicOps, Bool, Float, Int};
use tensorport_runtime::{DType, Error, Result, Tensor};

/// Burn's kinds of tensor: `Float`, `Int` and `Bool`. The trait is sealed.
pub trait Kind: sealed::Kind {}

mod sealed {
    use super::*;

    pub trait Kind: BasicOps<Tensorport> {
        const EXPECTED: &str;
        fn holds(dtype: DType) -> bool;
        fn wrap(primitive: Primitive) -> Self::Primitive;
        fn unwrap(primitive: Self::Primitive) -> Primitive;
    }
}

macro_rules! kinds {
    ($($Kind:ty: $expected:literal, $holds:expr, $wrap:expr, $unwrap:expr;)*) => {$(
        impl Kind for $Kind {}

        impl sealed::Kind for $Kind {
            const EXPECTED: &str = $expected;

            fn holds(dtype: DType) -> bool {
                $holds(dtype)
            }

            fn wrap(primitive: Primitive) -> Self::Primitive {
                $wrap(primitive)
            }

            fn unwrap(primitive: Self::Primitive) -> Primitive {
                $unwrap(primitive)
            }
        }
    )*};
}

kinds! {
    Float: "floats", DType::is_float, TensorPrimitive::Float, TensorPrimitive::tensor;
    Int: "integers", DType::is_integer, std::convert::identity, std::convert::identity;
    Bool: "bool", |dtype| dtype == DType::Bool, std::convert::identity, std::convert::identity;
}

/// A tensorport tensor as Burn's, sharing its storage. It is an error unless its rank is `D` and
/// its dtype is of the kind `K`.
///
/// ```
/// use burn_tensor::Int;
/// use tensorport::{Device, Tensor};
/// use tensorport_burn::{from_burn, to_burn};
///
/// let ours = Tensor::from_slice(&[1i32, 2], [2], &Device::auto()?)?;
/// let doubled = to_burn::<1, Int>(ours)?.mul_scalar(2);
/// assert_eq!(from_burn(doubled)?.to_vec::<i32>()?, [2, 4]);
/// # Ok::<(), tensorport::Error>(())
/// ```
pub fn to_burn<const D: usize, K: Kind>(tensor: Tensor) -> Result<BurnTensor<D, K>> {
    let (op, dtype) = ("to_burn", tensor.dtype());
    types::burns(dtype)?;
    if !K::holds(dtype) {
        return Err(Error::InvalidDType {
            op,
            dtype,
            expected: K::EXPECTED,
        });
    } else if tensor.rank() != D {
        return Err(Error::invalid_shape(
            op,
            tensor.shape(),
            format!("its rank is not {D}"),
        ));
    }
    Ok(burn_tensor::Tensor::from_primitive(K::wrap(Primitive(
        tensor.into(),
    ))))
}

/// A Burn tensor as tensorport's, sharing its storage, or the device's failure that it carries. A
/// quantised tensor is dequantised.
///
/// ```
/// use burn_tensor::Tensor;
/// use tensorport::Error;
/// use tensorport_burn::{Device, Tensorport, from_burn};
///
/// let device = Device::open("cpu")?;
/// device.as_ref().set_memory_limit(Some(1 << 16));
/// let column = Tensor::<Tensorport, 2>::ones([512, 1], &device);
/// let total = (column.clone() * column.transpose()).sum();
/// assert!(matches!(from_burn(total), Err(Error::OutOfMemory { .. })));
/// # Ok::<(), Error>(())
/// ```
pub fn from_burn<const D: usize, K: Kind>(tensor: BurnTensor<D, K>) -> Result<Tensor> {
    K::unwrap(tensor.into_primitive()).0.into_tensor()
}
