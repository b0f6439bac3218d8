//! Pooling with Burn's windows, the positions of maxima, and the gradients.

use super::taps::Taps;
use super::{index, position_dtype, sizes};
use tensorport_runtime::{DType, Error, PoolOptions, Result, Tensor};

/// What becomes of a last window that reaches beyond the padding.
#[derive(Clone, Copy, PartialEq)]
pub enum Overhang {
    /// It is dropped.
    Dropped,
    /// It is kept, as in Burn 0.21's ceil mode.
    Kept,
    /// It is kept unless it starts past the input, as in Burn 0.22's ceil mode and PyTorch's.
    KeptIfItStartsInside,
}

/// The windows along one axis.
#[derive(Clone, Copy)]
struct Windows {
    length: usize,
    size: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
    count: usize,
}

impl Windows {
    fn extent(self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// Burn also allows wider padding, and can keep a window that starts past the input.
    fn suit_the_runtime(self) -> bool {
        self.padding <= self.size / 2 && self.last_starts_inside()
    }

    fn last_starts_inside(self) -> bool {
        (self.count - 1) * self.stride < self.length + self.padding
    }

    fn averages(self, count_padding: bool) -> Result<Taps> {
        let Self {
            length,
            size,
            stride,
            padding,
            count,
            ..
        } = self;
        Taps::new(length, count, |output| {
            let padded = output * stride..(output * stride + size).min(length + 2 * padding);
            let unpad = |at: usize| at.saturating_sub(padding).min(length);
            let inside = unpad(padded.start)..unpad(padded.end);
            let divisor = if count_padding {
                padded.len()
            } else {
                inside.len()
            };
            inside.map(|input| (input, 1.0 / divisor as f64)).collect()
        })
    }
}

/// The windows over `[n, channels, rows, columns]`.
pub struct Pooling {
    axes: [Windows; 2],
    /// The same windows for the runtime, if it has them.
    options: Option<PoolOptions>,
}

impl Pooling {
    /// `settings` are the windows' size, stride, padding and dilation.
    pub fn new(x: &Tensor, settings: [[usize; 2]; 4], overhang: Overhang) -> Result<Self> {
        let ceil = overhang != Overhang::Dropped;
        let [_, _, rows, columns] = sizes("pool", x)?;
        let windows = |axis: usize, length: usize| {
            let [size, stride, padding, dilation] = settings.map(|setting| setting[axis]);
            if [length, size, stride, dilation].contains(&0) {
                return Err(Error::invalid_argument(
                    "pool",
                    "no size, stride or dilation may be 0",
                ));
            }
            let mut windows = Windows {
                length,
                size,
                stride,
                padding,
                dilation,
                count: 0,
            };
            let beyond = if ceil { stride - 1 } else { 0 };
            let room = (length + 2 * padding + beyond)
                .checked_sub(windows.extent())
                .ok_or_else(|| {
                    Error::invalid_shape(
                        "pool",
                        x.shape(),
                        "the window is wider than the padded input",
                    )
                })?;
            windows.count = 1 + room / stride;
            if overhang == Overhang::KeptIfItStartsInside && !windows.last_starts_inside() {
                windows.count -= 1;
            }
            Ok(windows)
        };
        let axes = [windows(0, rows)?, windows(1, columns)?];
        let [size, stride, padding, dilation] = settings;
        let options = axes.iter().all(|axis| axis.suit_the_runtime()).then(|| {
            PoolOptions::new(size)
                .stride(stride)
                .padding(padding)
                .dilation(dilation)
                .ceil_mode(ceil)
        });
        Ok(Self { axes, options })
    }

    /// The mean of each window.
    pub fn average(&self, x: &Tensor, count_padding: bool) -> Result<Tensor> {
        match self.options.clone() {
            Some(options) => x.avg_pool2d(&options.count_include_pad(count_padding)),
            None => Taps::apply(|axis| self.axes[axis].averages(count_padding), x),
        }
    }

    /// The gradient of [`average`](Self::average)'s input, from its output's.
    pub fn average_gradient(&self, grad: &Tensor, count_padding: bool) -> Result<Tensor> {
        Taps::apply(
            |axis| {
                self.axes[axis]
                    .averages(count_padding)
                    .map(Taps::transposed)
            },
            grad,
        )
    }

    /// The maximum of each window.
    pub fn max(&self, x: &Tensor) -> Result<Tensor> {
        match &self.options {
            Some(options) => x.max_pool2d(options),
            None => self.unfolded(x)?.max([4, 5]),
        }
    }

    /// The maximum of each window, and where in its image it first lies, in row-major order.
    pub fn max_with_positions(&self, x: &Tensor, dtype: DType) -> Result<(Tensor, Tensor)> {
        Ok((self.max(x)?, self.positions_of_max(x)?.to_dtype(dtype)?))
    }

    fn positions_of_max(&self, x: &Tensor) -> Result<Tensor> {
        let [rows, columns] = self.axes;
        let dtype = position_dtype(rows.length * columns.length);
        let taps = self.unfolded(x)?.argmax([4, 5])?.to_dtype(dtype)?;
        let place = |tap: Tensor, axis: Windows, shape: [usize; 2]| {
            let [count, stride, first] =
                [axis.count, axis.stride, axis.padding].map(|it| it as i64);
            let starts = Tensor::arange(-first, count * stride - first, stride, dtype, x.device())?;
            // In a window of nothing but -∞, the padding may come first.
            let at = tap.mul(axis.dilation as u64)?.add(starts.reshape(shape)?)?;
            at.clamp(0, axis.length as u64 - 1)
        };
        let row = place(taps.div(columns.size as u64)?, rows, [rows.count, 1])?;
        let column = place(taps.fmod(columns.size as u64)?, columns, [1, columns.count])?;
        row.mul(columns.length as u64)?.add(column)
    }

    /// The gradient of [`max`](Self::max)'s input, from its output's.
    pub fn max_gradient(x: &Tensor, grad: &Tensor, positions: &Tensor) -> Result<Tensor> {
        let [n, channels, rows, columns] = sizes("pool", x)?;
        let zeros = Tensor::zeros([n, channels, rows * columns], grad.dtype(), grad.device())?;
        let positions = index::usable(positions)?.flatten(2, 3)?;
        zeros
            .scatter_add(2, &positions, &grad.flatten(2, 3)?)?
            .reshape(x.shape())
    }

    /// `[n, channels, rows, columns]` of windows, and then the rows and columns of each.
    fn unfolded(&self, x: &Tensor) -> Result<Tensor> {
        let reach = |axis: Windows| (axis.count - 1) * axis.stride + axis.extent();
        let after = |axis: Windows| reach(axis).saturating_sub(axis.padding + axis.length);
        let padding = self.axes.map(|axis| (axis.padding, after(axis)));
        let mut view = x.pad(&padding, f32::NEG_INFINITY)?;
        for (at, axis) in (2..).zip(self.axes) {
            view = view
                .narrow(at, 0, reach(axis))?
                .unfold(at, axis.extent(), axis.stride)?;
            view = view.slice(-1, .., axis.dilation)?;
        }
        Ok(view)
    }
}
