//! Softmax and log-softmax.
//!
//! Threads share [`Rows`]. A row takes the usual passes (maximum, exponentials, sum, scale), of
//! which all but the first read from the cache. A row too long for that takes the online softmax,
//! and short rows are transposed so that each lane has a row of its own.

use super::rows::{Rows, emit};
use crate::block::floats::{largest, sum};
use crate::simd::{Isa, math::exp_normal, with_level};
use crate::transfer::{fill, transfer};
use crate::{axes::chunks, cpu::Cpu, memory::Scratch};
use tensorport_core::op::BinaryOp;
use tensorport_core::{DType, Element, Kernel, Launch, Request, Result};

/// Shorter rows are turned into columns, so that they fill vectors.
const SHORT_ROW: usize = 24;
/// Longer rows would leave the cache between passes.
const LONG_ROW: usize = 32 * 1024;

pub struct Softmax {
    rows: Rows,
    log: bool,
}

impl Softmax {
    pub fn new(cpu: Cpu, request: &Request, log: bool) -> Self {
        Self {
            rows: Rows::new(cpu, request.operands().enumerate(), 2),
            log,
        }
    }
}

impl Kernel for Softmax {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (level, len, log) = (self.rows.level(), self.rows.len(), self.log);
        if len < SHORT_ROW && !log {
            // SAFETY: both parts hold `rows` rows of `len`, and `scratch` as many and one for each
            // row.
            return self.rows.batches(launch, &|parts, rows| unsafe {
                let (size, scratch) = ((rows, len), Scratch::new(DType::F32, rows * (len + 1))?);
                let columns = scratch.ptr.pitched(rows);
                transfer(level, columns, parts[0].transposed(), (len, rows));
                let all = std::slice::from_raw_parts_mut(scratch.ptr.cast(), rows * len);
                let spare = scratch.ptr.skip(rows * len).pitched(0);
                fill(level, spare, f32::NEG_INFINITY.into(), (1, rows));
                let spare = std::slice::from_raw_parts_mut(spare.start.cast(), rows);
                with_level!(level, simd => softmax_columns(simd, all, spare));
                transfer(level, parts[1], columns.transposed(), size);
                Ok(())
            });
        }
        // SAFETY: both rows hold `len` f32s.
        unsafe {
            self.rows.map(launch, DType::F32, &|[x], out| {
                with_level!(level, simd => softmax(simd, x.slice(len), out.cast(), log));
            })
        }
    }
}

/// # Safety
/// `out` has scratch for as many elements as `x`, apart from it.
#[inline(always)]
unsafe fn softmax(simd: impl Isa, x: &[f32], out: *mut f32, log: bool) {
    if x.len() > LONG_ROW && !log {
        // SAFETY: `out` has room for the row, apart from it.
        return unsafe { online_softmax(simd, x, out) };
    }
    let shift = largest(simd, x);
    // SAFETY: `out` has room for the row, and `emit` writes every element of the slice.
    let out = unsafe {
        emit(
            x,
            out,
            #[inline(always)]
            move |_, value| exp_normal(simd, value - shift),
        );
        std::slice::from_raw_parts_mut(out, x.len())
    };
    let total = sum(simd, out) as f32;
    if log {
        let log_total = total.ln();
        for (out, value) in out.iter_mut().zip(x) {
            *out = value - shift - log_total;
        }
    } else {
        let scale = total.recip();
        for out in out {
            *out *= scale;
        }
    }
}

/// Goes through memory twice rather than four times: each chunk is shifted by the largest value so
/// far, and the last pass makes up for the rest.
///
/// # Safety
/// `out` has scratch for as many elements as `x`, apart from it.
#[inline(always)]
unsafe fn online_softmax(simd: impl Isa, x: &[f32], out: *mut f32) {
    const CHUNK: usize = LONG_ROW / 8;
    // Finite, so that a chunk which is all masked gives zeros.
    let (mut shift, mut total) = (f32::MIN, 0f64);
    let mut shifts = Vec::with_capacity(x.len().div_ceil(CHUNK));
    for chunk in chunks(x.len(), CHUNK) {
        let (values, before) = (&x[chunk.clone()], shift);
        shift = shift.max(largest(simd, values));
        // SAFETY: `out` has room for this chunk of the row, and `emit` writes all of it.
        let written = unsafe {
            emit(
                values,
                out.add(chunk.start),
                #[inline(always)]
                move |_, value| exp_normal(simd, value - shift),
            );
            std::slice::from_raw_parts(out.add(chunk.start), chunk.len())
        };
        total = total * (f64::from(before) - f64::from(shift)).exp() + sum(simd, written);
        shifts.push(shift);
    }
    // SAFETY: every chunk has been written.
    let out = unsafe { std::slice::from_raw_parts_mut(out, x.len()) };
    // From the end, which is still cached.
    for (chunk, own) in out.chunks_mut(CHUNK).zip(shifts).rev() {
        let scale = ((f64::from(own) - f64::from(shift)).exp() / total) as f32;
        chunk.iter_mut().for_each(|value| *value *= scale);
    }
}

/// The softmax of each column of `values`. `totals` has -∞ for each.
#[inline(always)]
fn softmax_columns(simd: impl Isa, values: &mut [f32], totals: &mut [f32]) {
    macro_rules! each {
        (|$value:ident, $total:ident| $body:expr) => {
            for row in values.chunks_exact_mut(totals.len()) {
                for ($value, $total) in row.iter_mut().zip(&mut *totals) {
                    $body
                }
            }
        };
    }
    each!(|value, largest| *largest = largest.binary(BinaryOp::Max, *value));
    each!(|value, largest| *value = exp_normal(simd, *value - *largest));
    totals.fill(0.0);
    each!(|value, total| *total += *value);
    totals.iter_mut().for_each(|total| *total = total.recip());
    each!(|value, share| *value *= *share);
}
