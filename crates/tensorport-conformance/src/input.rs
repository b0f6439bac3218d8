//! The description of an input: its shape, its values, and how they lie in memory.

use crate::array::{Array, replaced};
use crate::blocks::random_block;
use crate::random::{Random, scramble};
use crate::value::{Value, integer_range};
use tensorport_core::{BlockFormat, DType};

#[derive(Clone, Copy, Debug, Default, PartialEq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub(crate) enum View {
    #[default]
    Contiguous,
    /// Contiguous, from an odd position in a longer buffer.
    Offset,
    /// The last two axes are swapped in memory.
    Transposed,
    /// The second axis is innermost, as in channels-last images.
    Permuted,
    /// Rows are cut from longer ones.
    Sliced,
    /// Every second element of a buffer.
    Strided,
    /// Stride 0 on the first axis.
    Broadcast,
    /// Stride 0 on the last axis.
    Expanded,
    /// Every stride is negative.
    Flipped,
}

impl View {
    pub const ALL: [Self; 9] = {
        use View::*;
        [
            Contiguous, Offset, Transposed, Permuted, Sliced, Strided, Broadcast, Expanded, Flipped,
        ]
    };
}

#[derive(Clone, Debug, Default)]
enum Fill {
    /// Floats in -2..2. Half of the integers are small, and half have any bits.
    #[default]
    Typical,
    Between(f64, f64),
    /// Whole numbers in an inclusive range.
    Whole(i32, i32),
    /// Floats of both signs and many magnitudes.
    Wide,
    /// Typical values, of which about one in this many is NaN or infinite, or an extreme integer.
    Spiked(usize),
    /// These values, repeated to fill the shape.
    Values(Vec<Value>),
    /// In each row, 0 and both signs of one value, which 8 bits with a scale hold exactly.
    Signs,
    /// Typical floats, of which each run of 32 has a magnitude of its own.
    Uneven,
    /// The bytes of quantised weights, which are below 2 in size.
    Blocks(BlockFormat),
}

#[derive(Clone, Debug, Default, derive_more::Display)]
#[display("{view} {}{shape:?}", dtype.unwrap_or(DType::F32))]
pub(crate) struct Input {
    dtype: Option<DType>,
    pub shape: Vec<usize>,
    pub view: View,
    has_own_view: bool,
    fill: Fill,
    /// What multiplies signs and blocks.
    scale: f64,
    /// For each of as many equal runs of elements, whether it holds `garbage` instead.
    spoiled: Vec<bool>,
    garbage: &'static [f64],
}

/// Typical values of the case's dtype.
pub(crate) fn x(shape: &[usize]) -> Input {
    Input {
        shape: shape.to_vec(),
        scale: 1.0,
        ..Input::default()
    }
}

/// A vector of these values.
pub(crate) fn list(values: impl IntoIterator<Item: Into<Value>>) -> Input {
    let values: Vec<Value> = values.into_iter().map(Into::into).collect();
    x(&[values.len()]).values(values)
}

/// The bytes of random weights of `shape`, whose last size is whole blocks.
pub(crate) fn blocks(format: BlockFormat, shape: &[usize]) -> Input {
    let (layout, last) = (format.layout(), shape.len() - 1);
    Input {
        fill: Fill::Blocks(format),
        ..x(&replaced(
            shape,
            last,
            shape[last] / layout.len * layout.bytes,
        ))
        .dtype(DType::U8)
    }
}

pub(crate) fn mask(shape: &[usize]) -> Input {
    x(shape).dtype(DType::Bool)
}

/// Random i64 positions on an axis of `size`.
pub(crate) fn indices(shape: &[usize], size: usize) -> Input {
    x(shape).dtype(DType::I64).whole(0, size.max(1) as i32 - 1)
}

impl Input {
    pub fn dtype(self, dtype: DType) -> Self {
        Self {
            dtype: Some(dtype),
            ..self
        }
    }

    pub fn or_dtype(self, dtype: DType) -> Self {
        Self {
            dtype: self.dtype.or(Some(dtype)),
            ..self
        }
    }

    pub fn view(self, view: View) -> Self {
        Self {
            view,
            has_own_view: true,
            ..self
        }
    }

    pub fn or_view(self, view: View) -> Self {
        if self.has_own_view {
            self
        } else {
            self.view(view)
        }
    }

    pub fn shaped(self, shape: &[usize]) -> Self {
        Self {
            shape: shape.to_vec(),
            ..self
        }
    }

    pub fn between(self, low: f64, high: f64) -> Self {
        Self {
            fill: Fill::Between(low, high),
            ..self
        }
    }

    pub fn whole(self, low: i32, high: i32) -> Self {
        Self {
            fill: Fill::Whole(low, high),
            ..self
        }
    }

    pub fn wide(self) -> Self {
        Self {
            fill: Fill::Wide,
            ..self
        }
    }

    pub fn signs(self) -> Self {
        Self {
            fill: Fill::Signs,
            ..self
        }
    }

    pub fn uneven(self) -> Self {
        Self {
            fill: Fill::Uneven,
            ..self
        }
    }

    pub fn scaled(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    pub fn spiked(self, one_in: usize) -> Self {
        Self {
            fill: Fill::Spiked(one_in),
            ..self
        }
    }

    pub fn values(self, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        Self {
            fill: Fill::Values(values.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    pub fn all(self, value: impl Into<Value>) -> Self {
        self.values([value])
    }

    /// Cuts the elements into a run for each flag, and repeats `garbage` in the flagged runs.
    pub fn spoiled(self, runs: impl IntoIterator<Item = bool>, garbage: &'static [f64]) -> Self {
        Self {
            spoiled: runs.into_iter().collect(),
            garbage,
            ..self
        }
    }

    /// The values in logical order, each of which its dtype and its view can hold.
    pub fn generate(&self, random: &mut Random) -> Array {
        let dtype = self.dtype.unwrap_or(DType::F32);
        let count: usize = self.shape.iter().product();
        let run = count / self.spoiled.len().max(1);
        let mut block = Vec::new().into_iter();
        let items = (0..count).map(|at| match (self.spoiled.get(at / run), &self.fill) {
            (Some(true), _) => self.garbage[at % self.garbage.len()].into(),
            (_, Fill::Blocks(format)) => {
                if block.len() == 0 {
                    block = random_block(&format.layout(), self.scale, random).into_iter();
                }
                Value::Int(block.next().unwrap_or(0).into())
            }
            _ => self.item(dtype, at, random),
        });
        let items = items.map(|value| value.cast(dtype)).collect();
        let array = Array {
            dtype,
            shape: self.shape.clone(),
            items,
        };
        let repeated_axis = match (self.view, array.rank()) {
            (View::Broadcast, 1..) => 0,
            (View::Expanded, rank @ 1..) => rank - 1,
            _ => return array,
        };
        array.rearrange(&self.shape, |index| index[repeated_axis] = 0)
    }

    fn item(&self, dtype: DType, at: usize, random: &mut Random) -> Value {
        let whole = |random: &mut Random, low: i32, high: i32| {
            Value::Int(i128::from(low) + random.size(0..=(high - low) as usize) as i128)
        };
        match self.fill {
            Fill::Values(ref values) => values[at % values.len()],
            Fill::Between(low, high) if dtype.is_float() => random.between(low, high).into(),
            Fill::Whole(low, high) => whole(random, low, high),
            Fill::Wide if dtype.is_float() => {
                (random.between(-1.0, 1.0) * random.between(-14.0, 8.0).exp2()).into()
            }
            Fill::Signs => {
                let row = at / self.shape[self.shape.len() - 1];
                let size = self.scale * 127.0 / f64::from(64 << (row % 3));
                random.pick(&[-size, 0.0, size]).into()
            }
            Fill::Uneven => {
                let halvings = scramble(at as u64 / 32) % 4;
                (random.between(-2.0, 2.0) / f64::from(1 << halvings)).into()
            }
            Fill::Spiked(one_in) if random.size(1..=one_in) == 1 => match dtype.is_float() {
                true => random
                    .pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY])
                    .into(),
                false => random.pick(&<[i128; 2]>::from(integer_range(dtype))).into(),
            },
            _ if dtype.is_float() => random.between(-2.0, 2.0).into(),
            _ if dtype == DType::Bool => random.flip().into(),
            _ if random.flip() => whole(random, if dtype.is_signed() { -9 } else { 0 }, 9),
            _ => Value::Int(random.bits().into()),
        }
    }
}
