//! Argmax and argmin. Threads share [`Rows`], and take two vectorised passes over each: one finds
//! the extreme value, and the other its first position.

use super::rows::Rows;
use crate::block::reduce_rows;
use crate::cpu::Cpu;
use crate::memory::Ptr;
use crate::transfer::Staged;
use std::hint::select_unpredictable as select;
use tensorport_core::op::ReduceOp;
use tensorport_core::{Element, Kernel, Launch, Request, Result, with_element};

/// A row up to this long is quickest an element at a time.
const SHORT_ROW: usize = 8;

pub struct ArgReduce {
    rows: Rows,
    op: ReduceOp,
}

impl ArgReduce {
    pub fn new(cpu: Cpu, request: &Request, largest: bool) -> Self {
        let op = if largest {
            ReduceOp::Max
        } else {
            ReduceOp::Min
        };
        Self {
            rows: Rows::new(cpu, request.operands().enumerate(), 1),
            op,
        }
    }

    #[inline(always)]
    fn find<T: Element>(&self, values: &[T]) -> usize {
        const GROUP: usize = 32;
        let mut best = values[0];
        if values.len() <= SHORT_ROW {
            let mut found = 0;
            for (at, &value) in values.iter().enumerate().skip(1) {
                let stays = if self.op == ReduceOp::Max {
                    value <= best
                } else {
                    value >= best
                };
                let stays = stays | best.partial_cmp(&best).is_none();
                (found, best) = (select(stays, found, at), select(stays, best, value));
            }
            return found;
        }
        let (total, row) = (
            Ptr::new(&raw mut best, T::DTYPE),
            values.as_ptr().cast_mut(),
        );
        let size = (1, values.len());
        // SAFETY: the row is only read, and `best` is its one accumulator.
        unsafe {
            reduce_rows(
                self.rows.level(),
                self.op,
                total,
                Ptr::new(row, T::DTYPE).pitched(0),
                size,
            )
        };
        let is_best = |value: &T| (*value == best) | value.partial_cmp(value).is_none();
        // Testing a whole group at once vectorises.
        let lacks_best = |group: &&[T; GROUP]| !group.iter().fold(false, |any, x| any | is_best(x));
        let skipped = GROUP * values.as_chunks().0.iter().take_while(lacks_best).count();
        skipped + values[skipped..].iter().position(is_best).unwrap_or(0)
    }
}

impl Kernel for ArgReduce {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (level, len) = (self.rows.level(), self.rows.len());
        // SAFETY: the input's part holds `rows` rows of `len`, and the output's an i64 for each.
        self.rows.batches(launch, &|parts, rows| unsafe {
            let dtype = parts[0].dtype().compute_dtype();
            let input = Staged::load(level, parts[0], dtype, (rows, len))?;
            with_element!(dtype, T => for row in 0..rows {
                let values = std::slice::from_raw_parts(input.matrix.typed_row::<T>(row), len);
                parts[1].typed_row::<i64>(row).write(self.find(values) as i64);
            }, _ => ());
            Ok(())
        })
    }
}
