//! Ops over sliding windows: convolution, its transpose and pooling.

mod conv;
mod ending;
mod pool;
mod runs;
mod squares;
mod tensor_cores;

pub(super) use conv::{convolve, convolve_fused};
pub(super) use pool::pool;

use crate::compile::Arguments;
use crate::plan::{Pass, View};
use crate::shader::{Memory, Shape, sequence};
use cubecl::prelude::*;
use tensorport_core::op::Window;

/// Gives what [`ImageExpand::take`] takes, for `x [n, c, space..]`.
fn bind_image(pass: &mut Pass, x: &View, lanes: usize, windows: &[Window]) {
    let taps: Vec<_> = windows.iter().map(|window| window.size).collect();
    pass.read(x, lanes)
        .stride(x.strides()[0])
        .stride(x.strides()[1])
        .shape(&taps)
        .count(taps.len());
    for (axis, window) in (2..).zip(windows) {
        let (size, step) = (x.shape()[axis], x.strides()[axis]);
        pass.size(size).stride(step).size(window.stride).size(window.dilation).size(window.padding);
        let margins = window.padding.saturating_mul(2).saturating_add(window.extent());
        pass.reach(size.saturating_mul(window.stride).saturating_add(margins));
    }
}

/// The sizes of a window so small that it has a shader of its own, which reads all taps at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Unrolled(Option<Vec<usize>>);

impl Unrolled {
    const MOST_TAPS: usize = 9;

    fn of(windows: &[Window]) -> Self {
        let sizes = Vec::from_iter(windows.iter().map(|window| window.size));
        let taps = sizes.iter().fold(1, |taps, size| size.saturating_mul(taps));
        Self((taps <= Self::MOST_TAPS).then_some(sizes))
    }

    fn taps(&self) -> usize {
        self.0.iter().flatten().product()
    }

    fn coordinate(&self, number: usize, axis: usize) -> usize {
        let sizes = self.0.as_deref().unwrap_or_default();
        number / sizes[axis + 1..].iter().product::<usize>() % sizes[axis]
    }
}

/// A spatial axis of the input, and the window on it.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Axis {
    size: usize,
    step: usize,
    stride: usize,
    dilation: usize,
    padding: usize,
}

impl AxisExpand {
    fn take(arguments: &mut Arguments<'_>) -> Self {
        let [size, step, stride, dilation, padding] = [(); 5].map(|()| arguments.size());
        Self { size, step, stride, dilation, padding }
    }
}

/// The input, and the windows over it.
#[derive(CubeType)]
struct Image {
    memory: Memory,
    batch_step: usize,
    channel_step: usize,
    taps: Shape,
    axes: Sequence<Axis>,
    /// Whether a window's taps spread an input over outputs, rather than gather for one.
    #[cube(comptime)]
    transposed: bool,
}

impl ImageExpand {
    fn take(scope: &Scope, arguments: &mut Arguments<'_>, transposed: bool) -> Self {
        let memory = arguments.memory();
        let (batch_step, channel_step) = (arguments.size(), arguments.size());
        let taps = arguments.shape();
        let axes = (0..arguments.count()).map(|_| AxisExpand::take(arguments));
        let axes = sequence::<Axis>(scope, axes);
        Self { memory, batch_step, channel_step, taps, axes, transposed }
    }
}

/// What one tap of one output reads.
#[derive(CubeType)]
struct Tap {
    /// From the start of the channel.
    offset: usize,
    inside: bool,
    /// Whether it is at least inside the padding.
    padded: bool,
}

#[cube]
impl Axis {
    /// The input that an output's tap reads. Before the first it wraps to a large number.
    fn source(&self, output: usize, tap: usize, #[comptime] transposed: bool) -> usize {
        if transposed {
            let spread = output + self.padding - tap * self.dilation;
            let meets = spread % self.stride == 0usize && spread <= output + self.padding;
            select(meets, spread / self.stride, self.size)
        } else {
            output * self.stride + tap * self.dilation - self.padding
        }
    }
}

#[cube]
impl Image {
    /// `output` ends with the spatial coordinates, and `tap` has only those.
    fn tap(&self, output: &Sequence<usize>, tap: &Sequence<usize>) -> Tap {
        let rank = self.axes.len().comptime();
        let before = output.len().comptime() - rank;
        let mut offset = 0usize;
        let mut inside = true;
        let mut padded = true;
        #[unroll]
        for at in 0..rank {
            let axis = self.axes.index(at);
            let source = axis.source(output[before + at], tap[at], comptime![self.transposed]);
            offset += source * axis.step;
            inside = inside && source < axis.size;
            padded = padded && source + axis.padding < axis.size + axis.padding * 2usize;
        }
        Tap { offset, inside, padded }
    }

    /// In how many turns [`taps_of`](Self::taps_of) gives the taps.
    fn turns(&self, #[comptime] unrolled: Unrolled) -> usize {
        if comptime![unrolled.0.is_some()] { 1usize.runtime() } else { self.taps.count }
    }

    /// The coordinates of all the taps of a small window, or else of one.
    fn taps_of(&self, turn: usize, #[comptime] unrolled: Unrolled) -> Sequence<Sequence<usize>> {
        let mut taps = Sequence::<Sequence<usize>>::new();
        if comptime![unrolled.0.is_some()] {
            #[unroll]
            for number in 0..comptime![unrolled.taps()] {
                let mut within = Sequence::<usize>::new();
                #[unroll]
                for axis in 0..self.axes.len() {
                    within.push(comptime![unrolled.coordinate(number, axis)].runtime());
                }
                taps.push(within);
            }
        } else {
            taps.push(self.taps.coordinates(turn));
        }
        taps
    }

    fn channel(&self, batch: usize, channel: usize) -> usize {
        batch * self.batch_step + channel * self.channel_step
    }
}
