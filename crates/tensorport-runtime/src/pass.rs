//! The optimisations, by name.

/// An optimisation that [`Compiled::without`](crate::Compiled::without) can switch off.
///
/// ```
/// # use {tensorport_ndarray as _, tensorport_runtime::*};
/// # let device = Device::auto()?;
/// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
/// let unfused = compile(|x| Ok(vec![x[0].mul(2)?.tanh()?])).without(Pass::Fusion);
/// assert_eq!(unfused.plan(&[x])?.kernel_count(), 2);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// Common subexpression elimination: does repeated work once.
    Repeats,
    /// Drops work that no result needs.
    DeadCode,
    /// Folds a bias, an activation and a residual into the matmul or convolution before them.
    Epilogue,
    /// Joins element-wise ops with each other, and with the reduction after them.
    Fusion,
    /// Keeps constant weights in the form that their kernel reads fastest, in place of the original.
    Packing,
    /// Lets values that are never needed at the same time share a buffer.
    BufferReuse,
    /// Records the launches, and queues them as one.
    Replay,
    /// Computes `activation(linear(x, gate)) × linear(x, up)` in one kernel.
    GatedLinear,
    /// Folds an RMS norm into the linear layers that read it.
    NormedLinear,
    /// Makes one view of two reshapes, or of two permutations.
    Views,
    /// Finds GELU and SiLU where they were written out.
    Activations,
    /// Finds layer norm, RMS norm and softmax where they were written out.
    Norms,
    /// Finds attention where it was written out, so that its scores are never stored.
    Attention,
    /// Folds a batch norm, or any constant scale and shift, into the convolution before it.
    BatchNorm,
    /// Joins small linear layers that read the same input, except on a CPU.
    Projections,
    /// Lets a backend that compiles whole graphs make one kernel of each part that it claims.
    Subgraphs,
}
