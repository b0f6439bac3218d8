//! An inclusive prefix scan. Threads share [`Rows`], and scan each sequentially.

use super::rows::{NEAR, Rows};
use crate::cpu::Cpu;
use crate::matrix::{Matrix, Size};
use crate::transfer::Staged;
use tensorport_core::op::ReduceOp;
use tensorport_core::{DType, Element, Kernel, Launch, Request, Result, with_element};

/// A row up to this long is read in place, whatever its stride.
const SHORT_ROW: usize = 8;

pub struct Scan {
    rows: Rows,
    op: ReduceOp,
}

impl Scan {
    pub fn new(cpu: Cpu, request: &Request, op: ReduceOp) -> Self {
        Self {
            rows: Rows::new(cpu, request.operands().enumerate(), 3),
            op,
        }
    }
}

impl Kernel for Scan {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (op, level, len) = (self.op, self.rows.level(), self.rows.len());
        // SAFETY: both parts hold `rows` rows of `len`, and are staged as `dtype`.
        self.rows.batches(launch, &|parts, rows| unsafe {
            let (size, dtype) = ((rows, len), parts[0].dtype().compute_dtype());
            let is_near = parts[0].dtype() == dtype
                && (len <= SHORT_ROW || parts[0].col_stride.unsigned_abs() <= NEAR);
            let staged = (!is_near)
                .then(|| Staged::load(level, parts[0], dtype, size))
                .transpose()?;
            let x = staged.as_ref().map_or(parts[0], |staged| staged.matrix);
            let out = Staged::blank(parts[1], dtype, size)?;
            match (op, dtype) {
                // A loop over so few elements would cost more than they do.
                (ReduceOp::Sum, DType::F32) if len == 2 => {
                    scan::<f32, f64>(op, x, out.matrix, (rows, 2))
                }
                (ReduceOp::Sum, DType::F32) if len == 3 => {
                    scan::<f32, f64>(op, x, out.matrix, (rows, 3))
                }
                (ReduceOp::Sum, DType::F32) => scan::<f32, f64>(op, x, out.matrix, size),
                _ => with_element!(dtype, T => scan::<T, T>(op, x, out.matrix, size), _ => ()),
            }
            out.store(level, parts[1], size);
            Ok(())
        })
    }
}

/// # Safety
/// Both hold `rows × cols` of `T`, and `out` has dense rows.
#[inline(always)]
unsafe fn scan<T: Element, Total: Element>(
    op: ReduceOp,
    x: Matrix,
    out: Matrix,
    (rows, cols): Size,
) {
    for row in 0..rows {
        // SAFETY: `row` and `at` are within the size, which both matrices hold, and no row is
        // empty.
        unsafe {
            let (values, out) = (x.typed_row::<T>(row), out.typed_row::<T>(row));
            let mut total = (*values).cast::<Total>();
            out.write(*values);
            for at in 1..cols as isize {
                total = total.binary(op.binary(), (*values.offset(at * x.col_stride)).cast());
                out.offset(at).write(total.cast());
            }
        }
    }
}
