//! Tensors as text: `Display` shows the values, and `Debug` only the fact.

use super::Tensor;
use crate::{Layout, Result, Scalar};
use std::fmt;
use tensorport_core::with_element;

/// A tensor with more elements than this shows only the ends of its long axes.
const SHOWN_IN_FULL: usize = 1000;
const EDGE: usize = 3;
/// Many axes can leave more than this even then, and such a tensor shows no values.
const MOST_SHOWN: usize = 1 << 16;

/// Waits for the values. `{:.2}` sets the number of decimals.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_long = |size: usize| self.numel() > SHOWN_IN_FULL && size > 2 * EDGE;
        let shown: Vec<_> = self
            .shape()
            .iter()
            .map(|&size| if is_long(size) { 2 * EDGE } else { size })
            .collect();
        match self.excerpt(&shown) {
            Ok(None) => f.write_str("[...]")?,
            Ok(Some(values)) if values.is_empty() => f.write_str("[]")?,
            Ok(Some(values)) => {
                let cells = format_cells(&values, f.precision().unwrap_or(4));
                let width = cells.iter().map(String::len).max().unwrap_or(0);
                Grid {
                    shape: self.shape(),
                    shown: &shown,
                    width,
                }
                .write(f, 0, &cells)?;
            }
            Err(error) => write!(f, "<{error}>")?,
        }
        write!(f, " ({} on {})", self.fact(), self.device())
    }
}

impl Tensor {
    /// The values at the ends of each axis, which has `shown` of them, unless they are too many.
    fn excerpt(&self, shown: &[usize]) -> Result<Option<Vec<Scalar>>> {
        self.memory("display")?;
        if shown.iter().product::<usize>() > MOST_SHOWN {
            return Ok(None);
        }
        // A long axis becomes two: one picks an end, and the other runs through it.
        let mut axes = Vec::new();
        for ((&size, &stride), &shown) in self.shape().iter().zip(self.layout.strides()).zip(shown)
        {
            if shown < size {
                axes.extend([(2, stride * (size - EDGE) as isize), (EDGE, stride)]);
            } else if size != 1 {
                axes.push((size, stride));
            }
        }
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let ends = self.view(Layout::new(&shape, &strides, self.layout.offset())?);
        Ok(with_element!(self.dtype(),
            T => Some(ends.to_vec::<T>()?.into_iter().map(Scalar::from).collect()), _ => None))
    }
}

/// All floats take one notation, so that columns line up.
fn format_cells(values: &[Scalar], decimals: usize) -> Vec<String> {
    if !values.iter().all(|value| value.dtype().is_float()) {
        return values.iter().map(Scalar::to_string).collect();
    }
    let floats = || values.iter().map(|value| value.get::<f64>());
    let ordinary = || floats().filter(|value| value.is_finite() && *value != 0.0);
    let scientific = ordinary().any(|value| !(1e-4..1e8).contains(&value.abs()));
    let whole = ordinary().all(|value| value.fract() == 0.0);
    let format = |value: f64| match () {
        () if !value.is_finite() => value.to_string(),
        () if scientific => format!("{value:.decimals$e}"),
        () if whole => format!("{value:.0}."),
        () => format!("{value:.decimals$}"),
    };
    floats().map(format).collect()
}

struct Grid<'a> {
    shape: &'a [usize],
    shown: &'a [usize],
    width: usize,
}

impl Grid<'_> {
    fn write(&self, f: &mut fmt::Formatter<'_>, axis: usize, cells: &[String]) -> fmt::Result {
        let Some(&count) = self.shown.get(axis) else {
            return write!(f, "{:>width$}", cells[0], width = self.width);
        };
        let separator = match self.shown.len() - axis - 1 {
            0 => ", ".into(),
            inner => format!(",{}{}", "\n".repeat(inner.min(2)), " ".repeat(axis + 1)),
        };
        f.write_str("[")?;
        for (index, part) in cells.chunks(cells.len() / count).enumerate() {
            if index > 0 {
                f.write_str(&separator)?;
            }
            if index == EDGE && count < self.shape[axis] {
                write!(f, "...{separator}")?;
            }
            self.write(f, axis + 1, part)?;
        }
        f.write_str("]")
    }
}
