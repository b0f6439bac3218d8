//! The optimisations. Those that rewrite the graph keep a rewrite only if the device accepts it.

mod dead_code;
mod epilogue;
mod fusion;
pub(super) mod packing;
mod repeats;
mod through_view;

use super::graph::Graph;
use crate::Result;

/// An optimisation that [`Compiled::without`](super::Compiled::without) can switch off.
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
    /// Does repeated work once, and moves no value between two devices twice.
    Repeats,
    /// Drops work that no result needs.
    DeadCode,
    /// Folds a bias, an activation and a residual into the matrix product or convolution before them.
    Epilogue,
    /// Joins element-wise ops with each other, and with the reduction after them.
    Fusion,
    /// Keeps constant weights in the form that their kernel reads fastest, in place of the original.
    Packing,
    /// Lets values that are never needed at the same time share a buffer.
    BufferReuse,
    /// Records the launches, and queues them as one.
    Replay,
}

pub(super) fn optimise(graph: &mut Graph, disabled: &[Pass]) -> Result<()> {
    type Rewrite = fn(&mut Graph) -> Result<()>;
    let rewrites: [(Pass, Rewrite); 4] = [
        (Pass::Repeats, repeats::run),
        (Pass::DeadCode, dead_code::run),
        (Pass::Epilogue, epilogue::run),
        (Pass::Fusion, fusion::run),
    ];
    rewrites.iter().filter(|(pass, _)| !disabled.contains(pass)).try_for_each(|(_, run)| run(graph))
}
