//! The geometry that convolution and pooling share.

use super::operands::last;
use std::ops::Range;
use tensorport_core::{Request, op::Window};

/// A core reads its own writes fastest, so from layer to layer threads should keep their part of an
/// image: its rows if it has this many pixels, or else its channels.
pub const LARGE_IMAGE: usize = 2048;

/// Three spatial axes, of which any that the op lacks come first and have size 1. A line is a run
/// of elements along the last of them.
pub struct Geometry {
    pub windows: [Window; 3],
    pub input: [usize; 3],
    pub strides: [isize; 3],
    pub output: [usize; 3],
}

impl Geometry {
    pub fn new(request: &Request, windows: &[Window]) -> Self {
        let input = &request.inputs[0].layout;
        Self {
            windows: last(
                windows,
                Window {
                    size: 1,
                    stride: 1,
                    dilation: 1,
                    padding: 0,
                },
            ),
            input: last(&input.shape()[2..], 1),
            strides: last(&input.strides()[2..], 0),
            output: last(&request.outputs[0].layout.shape()[2..], 1),
        }
    }

    /// Whether the op has just one line, in its input and in its output.
    pub fn is_line(&self) -> bool {
        let is_flat = |axis: usize| {
            let Window { size, padding, .. } = self.windows[axis];
            (size, padding, self.input[axis]) == (1, 0, 1)
        };
        is_flat(0) && is_flat(1)
    }

    /// Where the input line starts that an output line reads at a tap, unless it is padding. Both
    /// count through the first two axes in row-major order.
    pub fn line(&self, line: usize, tap: usize) -> Option<isize> {
        let offset = |axis: usize, output: usize, tap: usize| {
            let Window {
                stride,
                dilation,
                padding,
                ..
            } = self.windows[axis];
            let at = (output * stride + tap * dilation).checked_sub(padding)?;
            (at < self.input[axis]).then(|| at as isize * self.strides[axis])
        };
        let (lines, taps) = (self.output[1], self.windows[1].size);
        Some(offset(0, line / lines, tap / taps)? + offset(1, line % lines, tap % taps)?)
    }

    /// The outputs along a line for which `tap` is inside the input.
    pub fn outputs_inside(&self, tap: usize) -> Range<usize> {
        let Window {
            stride,
            dilation,
            padding,
            ..
        } = self.windows[2];
        let reaching = |at: usize| {
            at.saturating_sub(tap * dilation)
                .div_ceil(stride)
                .min(self.output[2])
        };
        reaching(padding)..reaching(padding + self.input[2])
    }

    /// How many taps of an output's window on `axis` are inside the input, or inside its padding
    /// too.
    pub fn taps_inside(&self, axis: usize, output: usize, with_padding: bool) -> usize {
        let Window {
            size,
            stride,
            dilation,
            padding,
        } = self.windows[axis];
        let reaching = |at: usize| {
            at.saturating_sub(output * stride)
                .div_ceil(dilation)
                .min(size)
        };
        match with_padding {
            true => reaching(self.input[axis] + 2 * padding),
            false => reaching(self.input[axis] + padding) - reaching(padding),
        }
    }
}
