//! Converting the rows of x to what the microkernel multiplies.

use super::microkernel::DEPTH;
use crate::matrix::{Matrix, Size};
use crate::memory::Ptr;
use crate::simd::{Level, with_level};
use crate::{cpu::Cpu, transfer::Staged};
use std::ops::Range;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use tensorport_core::{DType, Result};

/// Adding 1.5 × 2²³ rounds a float to an integer, and leaves that in its lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// The left operand.
#[derive(Clone, Copy)]
pub enum Lhs {
    /// u8s or i8s, and a column of their zero points.
    Integers(Matrix, Matrix),
    Floats(Matrix, Quantizer),
}

/// The scale and the zero point by which floats become u8s.
#[derive(Clone, Copy)]
pub struct Quantizer {
    pub step: f32,
    zero: f32,
}

/// What the zero points' terms need of a converted row.
#[derive(Clone, Copy)]
pub struct Totals {
    /// The value that stands for 0.
    pub zero: i32,
    /// The sum of its values, each less that.
    pub sum: i32,
}

impl Quantizer {
    /// The one whose codes span `x` and 0.
    ///
    /// # Safety
    /// `x` holds `size` f32s, written.
    pub unsafe fn spanning(cpu: &Cpu, x: Matrix, (m, k): Size) -> Result<Self> {
        // Signed bits put positive floats in order, and unsigned bits negative ones. NaN beats all.
        let (high, low) = (AtomicI32::new(0), AtomicU32::new((-0f32).to_bits()));
        cpu.threads.run(m, k / 8, &|rows| {
            // SAFETY: `x` has these rows, which are dense once they are staged.
            let (most, least) = unsafe {
                let x = Staged::load(cpu.level, x.at(rows.start, 0), DType::F32, (rows.len(), k))?;
                let x = x.matrix;
                with_level!(cpu.level, _simd => {
                    let (mut most, mut least) = (0, 0);
                    for row in 0..rows.len() {
                        for value in x.row(row).slice::<f32>(k) {
                            most = most.max(value.to_bits() as i32);
                            least = least.max(value.to_bits());
                        }
                    }
                    (most, least)
                })
            };
            high.fetch_max(most, Relaxed);
            low.fetch_max(least, Relaxed);
            Ok(())
        })?;
        let [high, low] = [high.into_inner() as u32, low.into_inner()].map(f32::from_bits);
        let step = if high == low {
            1.0
        } else {
            (high - low) / 255.0
        };
        let zero = (-low / step).round_ties_even().clamp(0.0, 255.0);
        Ok(Self { step, zero })
    }
}

impl Lhs {
    /// Its rows where they lie, if they are what a microkernel for `dtype` multiplies.
    pub fn in_place(self, dtype: DType, k: usize) -> Option<Matrix> {
        let Self::Integers(x, _) = self else {
            return None;
        };
        let is_dense = (x.row_stride, x.col_stride) == (k as isize, 1);
        (is_dense && x.dtype() == dtype && k.is_multiple_of(DEPTH)).then_some(x)
    }

    /// The zero point of a row that is read [in place](Self::in_place).
    ///
    /// # Safety
    /// It has this row.
    pub unsafe fn zero(self, row: usize) -> i32 {
        // SAFETY: there is a zero point for each row, which is a byte of the column's dtype.
        unsafe {
            match self {
                Self::Integers(_, zeros) if zeros.dtype() == DType::I8 => {
                    (*zeros.row(row).cast::<i8>()).into()
                }
                Self::Integers(_, zeros) => (*zeros.row(row).cast::<u8>()).into(),
                Self::Floats(_, quantizer) => quantizer.zero as i32,
            }
        }
    }

    /// Writes these rows to `to`, whose dtype is the microkernel's, and pads each with zeros.
    ///
    /// # Safety
    /// The source has these rows of `k`. `to` and `totals` have room for as many from their start,
    /// and the rows of `to` are dense and adjoin.
    pub unsafe fn convert(
        self,
        level: Level,
        (rows, k): (Range<usize>, usize),
        to: Matrix,
        totals: *mut Totals,
    ) -> Result<()> {
        let (Self::Integers(x, _) | Self::Floats(x, _)) = self;
        let padding = to.dtype().bytes_for(to.row_stride as usize - k);
        // SAFETY: each row is one of the caller's, and is read in its own dtype.
        unsafe {
            let x = Staged::load(level, x.at(rows.start, 0), x.dtype(), (rows.len(), k))?;
            for (at, row) in rows.enumerate() {
                let (from, to) = (x.matrix.row(at), to.row(at));
                totals.add(at).write(match self {
                    Self::Integers(_, zeros) => {
                        // An i8 with its top bit flipped is a u8 that is greater by 128.
                        let flip = if from.dtype == DType::I8 { 0x80 } else { 0 };
                        let code = move |byte: u8| i32::from(byte ^ flip);
                        let bytes = from.typed(DType::U8).slice(k);
                        store(level, to, bytes, code(*zeros.row(row).cast()), code)
                    }
                    Self::Floats(_, Quantizer { step, zero }) => {
                        let (zero, origin) = (zero as i32, ROUNDER.to_bits() as i32);
                        store(level, to, from.slice(k), zero, move |x: f32| {
                            let rounded = (x / step + ROUNDER).to_bits() as i32;
                            rounded.wrapping_sub(origin - zero).clamp(0, 255)
                        })
                    }
                });
                to.skip(k).cast::<u8>().write_bytes(0, padding);
            }
        }
        Ok(())
    }
}

/// Stores a row whose `code`s, like `zero`, are from 0 to 255.
///
/// # Safety
/// `to` has room for the row.
unsafe fn store<T: Copy>(
    level: Level,
    to: Ptr,
    row: &[T],
    zero: i32,
    code: impl Fn(T) -> i32,
) -> Totals {
    // Only i16s have room to lose their zero point, which spares them the sums of the columns.
    let shift = match to.dtype {
        DType::I16 => zero,
        DType::I8 => 128,
        _ => 0,
    };
    let sum = with_level!(level, _simd => {
        let mut sum = 0i32;
        let mut next = |value| {
            let code = code(value);
            sum = sum.wrapping_add(code);
            code - shift
        };
        // SAFETY: `to` has room for each value, in its own dtype.
        unsafe {
            if to.dtype == DType::I16 {
                for (at, &value) in row.iter().enumerate() {
                    to.cast::<i16>().add(at).write(next(value) as i16);
                }
            } else {
                for (at, &value) in row.iter().enumerate() {
                    to.cast::<u8>().add(at).write(next(value) as u8);
                }
            }
        }
        sum
    });
    Totals {
        zero: zero - shift,
        sum: sum.wrapping_sub(zero.wrapping_mul(row.len() as i32)),
    }
}
