//! The filters of a resize, and where its outputs lie in the input.

/// How [`Tensor::resize`](crate::Tensor::resize) finds a value between samples.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Filter {
    /// The sample that the position rounds to. It takes any dtype.
    Nearest(Rounding),
    /// Linear interpolation.
    Linear,
    /// Keys' cubic convolution.
    Cubic {
        /// Its coefficient: -0.75 in PyTorch, and -0.5 in Pillow and TensorFlow.
        a: f64,
    },
}

/// Which way a position between two samples goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// To the one before it.
    Floor,
    /// To the one after it.
    Ceil,
    /// To the nearer, and from halfway to the one before.
    HalfDown,
    /// To the nearer, and from halfway to the one after.
    HalfUp,
}

/// Where output `i` lies in the input, as in ONNX's `coordinate_transformation_mode`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Coordinates {
    /// `(i + 0.5) / scale - 0.5`, which keeps the image's edges in place.
    HalfPixel,
    /// The same, but the centre stays in place if the new size is not exactly `scale` times the old.
    HalfPixelSymmetric,
    /// `(i + 0.5) / scale`, which TensorFlow uses for the nearest sample.
    HalfPixelUnshifted,
    /// `i / scale`.
    Asymmetric,
    /// The first and the last samples stay in place.
    AlignCorners,
    /// The outputs span a part of the input, in which 0 is the first sample and 1 the last.
    Crop {
        /// Where the first output lies.
        start: f64,
        /// Where the last output lies.
        end: f64,
        /// The value of outputs that lie outside the input.
        fill: f64,
    },
}

/// The settings of [`Tensor::resize`](crate::Tensor::resize).
#[derive(Clone, Copy, Debug, PartialEq, derive_setters::Setters)]
#[setters(strip_option)]
pub struct ResizeOptions {
    #[setters(skip)]
    pub(super) filter: Filter,
    #[setters(skip)]
    pub(super) coordinates: Coordinates,
    /// The scale in the coordinates, which is otherwise the new size over the old.
    pub(super) scale: Option<f64>,
    /// Whether shrinking widens the filter, so that every sample counts.
    pub(super) antialias: bool,
    /// Whether taps beyond the edge are left out, rather than read as the edge.
    pub(super) exclude_outside: bool,
}

impl ResizeOptions {
    /// This filter, at these coordinates.
    pub fn new(filter: Filter, coordinates: Coordinates) -> Self {
        Self {
            filter,
            coordinates,
            scale: None,
            antialias: false,
            exclude_outside: false,
        }
    }

    /// Where `output` lies in the input, on an axis that goes from `from` samples to `to`.
    pub(super) fn position(&self, from: usize, to: usize, scale: f64, output: usize) -> f64 {
        let (from, to, output) = (from as f64, to as f64, output as f64);
        // Other libraries scale in f32, whose rounding can pick the neighbour of the exact sample.
        let rounded = |value: f64| match self.filter {
            Filter::Nearest(_) => f64::from(value as f32),
            _ => value,
        };
        let unscaled = |at: f64| rounded(at / rounded(scale));
        rounded(match self.coordinates {
            Coordinates::HalfPixel => unscaled(output + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => {
                (output + 0.5 - to / 2.0) / scale + (from - 1.0) / 2.0
            }
            Coordinates::HalfPixelUnshifted => unscaled(output + 0.5),
            Coordinates::Asymmetric => unscaled(output),
            Coordinates::AlignCorners => output * (from - 1.0) / (to - 1.0).max(1.0),
            Coordinates::Crop { start, end, .. } => {
                let along = if to > 1.0 { output / (to - 1.0) } else { 0.5 };
                (start * (1.0 - along) + end * along) * (from - 1.0)
            }
        })
    }
}

impl Rounding {
    pub(super) fn apply(self, position: f64) -> f64 {
        match self {
            Self::Floor => position.floor(),
            Self::Ceil => position.ceil(),
            Self::HalfDown => (position - 0.5).ceil(),
            Self::HalfUp => (position + 0.5).floor(),
        }
    }
}
