//! The type that stands for this backend. It implements Burn's traits in `traits`.

/// The Burn backend whose [`Device`](crate::Device) is any device of any linked plugin.
///
/// Floats are f32 unless [`Device::set_float_dtype`](crate::Device::set_float_dtype) chooses
/// another, and integers are i32. To train, wrap it in Burn's `Autodiff`.
///
/// ```
/// use burn_tensor::{Int, Tensor, backend::Backend};
/// use tensorport_burn::{Device, Tensorport};
///
/// # use tensorport as _;
/// fn count<B: Backend>(device: &B::Device) -> Tensor<B, 1, Int> {
///     Tensor::arange(0..4, device)
/// }
///
/// assert_eq!(count::<Tensorport>(&Device::auto()?).sum().into_scalar(), 6);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tensorport;
