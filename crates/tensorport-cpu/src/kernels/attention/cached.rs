//! The keys or the values of one head, which may be i8 with scales.

use crate::matrix::Matrix;
use crate::memory::Scratch;
use crate::simd::{Level, with_level};
use crate::transfer::transfer;
use std::ops::Range;
use tensorport_core::{DType, Result};

#[derive(Clone, Copy)]
pub(super) struct Cached {
    /// A row for each key.
    pub(super) rows: Matrix,
    /// The f32 scales of each row, and how many a row has.
    pub(super) scales: Option<(Matrix, usize)>,
    pub(super) dim: usize,
}

/// Some rows as floats.
pub(super) struct Floats {
    pub(super) matrix: Matrix,
    /// Holds them, if they were dequantised.
    _scratch: Option<Scratch>,
}

impl Cached {
    /// # Safety
    /// These rows and their scales exist.
    pub(super) unsafe fn floats(self, level: Level, keys: &Range<usize>) -> Result<Floats> {
        let (source, size) = (self.rows.at(keys.start, 0), (keys.len(), self.dim));
        let Some((scales, groups)) = self.scales else {
            return Ok(Floats {
                matrix: source,
                _scratch: None,
            });
        };
        let scratch = Scratch::new(DType::F32, size.0 * size.1)?;
        let matrix = scratch.ptr.pitched(self.dim);
        // SAFETY: the source holds `size`, and so does the new scratch, which the transfer fills.
        let floats: &mut [f32] = unsafe {
            transfer(level, matrix, source, size);
            std::slice::from_raw_parts_mut(scratch.ptr.cast(), size.0 * size.1)
        };
        with_level!(level, _simd => {
            for (key, row) in keys.clone().zip(floats.chunks_exact_mut(self.dim)) {
                for (group, run) in row.chunks_exact_mut(self.dim / groups).enumerate() {
                    // SAFETY: the key is the caller's, and a row has `groups` runs.
                    let factor = unsafe { *scales.at(key, group).start.cast::<f32>() };
                    super::softmax::scale(run, factor);
                }
            }
        });
        Ok(Floats {
            matrix,
            _scratch: Some(scratch),
        })
    }
}
