//! The input of a convolution or a pooling, and the windows that slide over it.

use crate::plan::{Reach, View, arguments};
use crate::shader::{Memory, Shape};
use cubecl::prelude::*;
use tensorport_core::op::Window;

/// The sizes of a window so small that it has a shader of its own, which reads all taps at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Unrolled(Option<Vec<usize>>);

impl Unrolled {
    const MOST_TAPS: usize = 9;

    pub fn of(windows: &[Window]) -> Self {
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

arguments! {
    /// A spatial axis of the input, and the window on it.
    pub(super) struct Axis from AxisArgs {
        pub size: usize,
        pub memory_stride: usize,
        stride: usize,
        dilation: usize,
        padding: usize,
    }
}

impl AxisArgs {
    pub fn new(view: &View, axis: usize, window: Window) -> Self {
        let Window {
            stride,
            dilation,
            padding,
            ..
        } = window;
        Self {
            size: view.shape()[axis],
            memory_stride: view.stride(axis),
            stride,
            dilation,
            padding,
        }
    }
}

arguments! {
    /// The input, and the windows over it. A tap is one position within a window.
    pub(super) struct Image from ImageArgs {
        pub memory: Memory,
        batch_stride: usize,
        pub channel_stride: usize,
        pub taps: Shape,
        axes: Sequence<Axis>,
        _reach: Reach,
    } comptime {
        /// Whether a window's taps spread an input over outputs, rather than gather for one.
        transposed: bool,
    }
}

impl ImageArgs {
    /// For `x [n, c, space..]`.
    pub fn new(x: &View, vec_size: usize, windows: &[Window], transposed: bool) -> Self {
        let reach = |(window, size): (&Window, &usize)| {
            let margins = window
                .padding
                .saturating_mul(2)
                .saturating_add(window.extent());
            size.saturating_mul(window.stride).saturating_add(margins)
        };
        Self {
            memory: x.read(vec_size),
            batch_stride: x.stride(0),
            channel_stride: x.stride(1),
            taps: windows.iter().map(|window| window.size).collect(),
            axes: (2..)
                .zip(windows)
                .map(|(axis, &window)| AxisArgs::new(x, axis, window))
                .collect(),
            _reach: windows
                .iter()
                .zip(&x.shape()[2..])
                .map(reach)
                .max()
                .unwrap_or(0),
            transposed,
        }
    }
}

/// What one tap of one output reads.
#[derive(CubeType)]
pub(super) struct Tap {
    /// From the start of the channel.
    pub offset: usize,
    pub inside: bool,
    /// Whether it is at least inside the padding.
    pub padded: bool,
}

#[cube]
impl Axis {
    /// The input that an output's tap reads. Before the first it wraps to a large number.
    pub fn source(&self, output: usize, tap: usize, #[comptime] transposed: bool) -> usize {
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
    pub fn tap(&self, output: &Sequence<usize>, tap: &Sequence<usize>) -> Tap {
        let rank = self.axes.len().comptime();
        let before = output.len().comptime() - rank;
        let mut offset = 0usize;
        let mut inside = true;
        let mut padded = true;
        #[unroll]
        for at in 0..rank {
            let axis = self.axes.index(at);
            let source = axis.source(output[before + at], tap[at], comptime![self.transposed]);
            offset += source * axis.memory_stride;
            inside = inside && source < axis.size;
            padded = padded && source + axis.padding < axis.size + axis.padding * 2usize;
        }
        Tap {
            offset,
            inside,
            padded,
        }
    }

    /// In how many rounds [`taps_of`](Self::taps_of) gives the taps.
    pub fn rounds(&self, #[comptime] unrolled: Unrolled) -> usize {
        if comptime![unrolled.0.is_some()] {
            1usize.runtime()
        } else {
            self.taps.count
        }
    }

    /// The coordinates of all the taps of a small window, or else of one.
    pub fn taps_of(
        &self,
        round: usize,
        #[comptime] unrolled: Unrolled,
    ) -> Sequence<Sequence<usize>> {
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
            taps.push(self.taps.coordinates(round));
        }
        taps
    }

    pub fn channel(&self, batch: usize, channel: usize) -> usize {
        batch * self.batch_stride + channel * self.channel_stride
    }
}
