//! How threads share an op along the last axis: an item is a batch of whole rows, about 4,096
//! elements in all. Strided rows and halves are staged in scratch memory.

use super::operands::operands;
use crate::axes::{Axes, Strips, chunks};
use crate::simd::{Level, prefetch_bytes};
use crate::{cpu::Cpu, matrix::Matrix, memory::Ptr, transfer::Staged};
use smallvec::SmallVec;
use tensorport_core::{DType, Launch, Operand, Result};

/// The elements in a batch of short rows.
const BATCH: usize = 4096;
/// Turned into columns, a multiple of this many rows fills whole vectors on whole cache lines.
const COLUMN_UNIT: usize = 64;
/// The rows in a batch of strided ones, so that each cache line is fetched once.
const STRIDED_BATCH: usize = 16;
/// Elements up to this far apart share so much of a cache line that each row can go alone.
pub const NEAR: usize = 4;

/// Batches of the rows of `[rows.., n]`, for threads to share.
pub struct Rows {
    cpu: Cpu,
    strips: Strips,
    /// Which of the launch's operands have rows, and the length and stride of each one's.
    walked: Vec<(usize, usize, isize)>,
    cycles: usize,
}

impl Rows {
    /// `walked` gives operands by their place in the launch, the first being `[rows.., n]`. One
    /// that is just `[rows..]` has rows of one element. Each element takes roughly `cycles`.
    pub fn new<'a>(
        cpu: Cpu,
        walked: impl Iterator<Item = (usize, &'a Operand)>,
        cycles: usize,
    ) -> Self {
        let walked: Vec<_> = walked
            .map(|(place, operand)| (place, &operand.layout))
            .collect();
        let (shape, last) = (walked[0].1.shape(), walked[0].1.rank() - 1);
        let fewest = if walked[0].1.strides()[last].unsigned_abs() > NEAR {
            STRIDED_BATCH
        } else {
            1
        };
        let batch = (BATCH / shape[last]).max(fewest);
        let batch = if batch > COLUMN_UNIT {
            batch - batch % COLUMN_UNIT
        } else {
            batch
        };
        let strips = Strips::innermost(Axes::new(walked.iter().map(|it| it.1), 0..last), batch);
        let cycles = (strips.length * (shape[last] + 16)).saturating_mul(cycles);
        let walked = walked
            .iter()
            .map(|&(place, layout)| match layout.shape().get(last) {
                Some(&len) => (place, len, layout.strides()[last]),
                None => (place, 1, 1),
            });
        Self {
            cpu,
            strips,
            walked: walked.collect(),
            cycles,
        }
    }

    pub fn level(&self) -> Level {
        self.cpu.level
    }

    /// The length of the first operand's rows.
    pub fn len(&self) -> usize {
        self.walked[0].1
    }

    /// Calls `body` for each batch, with its part of each walked operand and its number of rows.
    pub fn batches(
        &self,
        launch: &Launch<'_>,
        body: &(dyn Fn(&[Matrix], usize) -> Result<()> + Sync),
    ) -> Result<()> {
        let operands = operands(launch)?;
        self.cpu
            .threads
            .run(self.strips.count(), self.cycles, &|items| {
                for item in items {
                    let mut positions = self.strips.outer.origin();
                    let rows = self.strips.advance(item, &mut positions);
                    let parts = self
                        .walked
                        .iter()
                        .enumerate()
                        .map(|(at, &(place, _, stride))| {
                            let start = operands[place].offset(positions[at]);
                            start.strided(self.strips.axis.strides[at], stride)
                        });
                    body(&parts.collect::<SmallVec<[_; 4]>>(), rows)?;
                }
                Ok(())
            })
    }

    /// Calls `body` with dense rows in `dtype`: one of each of the first `N` walked operands, and
    /// one to write, which goes to the next operand.
    ///
    /// # Safety
    /// `launch` suits the kernel, and `body` writes the whole row.
    pub unsafe fn map<const N: usize>(
        &self,
        launch: &Launch<'_>,
        dtype: DType,
        body: &(dyn Fn([Ptr; N], Ptr) + Sync),
    ) -> Result<()> {
        let level = self.level();
        // SAFETY: each part holds `rows` rows of its operand, and a batch belongs to one thread.
        self.batches(launch, &|parts, rows| unsafe {
            let size = |at: usize| (rows, self.walked[at].1);
            let mut inputs = SmallVec::<[Staged; N]>::new();
            for (at, &part) in parts[..N].iter().enumerate() {
                inputs.push(Staged::load(level, part, dtype, size(at))?);
            }
            let output = Staged::blank(parts[N], dtype, size(N))?;
            for row in 0..rows {
                body(
                    std::array::from_fn(|at| inputs[at].matrix.row(row)),
                    output.matrix.row(row),
                );
            }
            output.store(level, parts[N], size(N));
            Ok(())
        })
    }
}

/// Writes `apply(position, value)` for each value, while prefetching what follows the row: most
/// likely the next row, whose first pass would otherwise do nothing but wait for memory.
///
/// # Safety
/// `out` has room for as many elements as `x`, apart from it.
#[inline(always)]
pub unsafe fn emit(x: &[f32], out: *mut f32, apply: impl Fn(usize, f32) -> f32) {
    let next = x.as_ptr().wrapping_add(x.len().max(512));
    for chunk in chunks(x.len(), 128) {
        prefetch_bytes(
            next.wrapping_add(chunk.start),
            chunk.len() * size_of::<f32>(),
        );
        for at in chunk {
            // SAFETY: the position is within `x`, and so within `out`.
            unsafe { out.add(at).write(apply(at, *x.get_unchecked(at))) };
        }
    }
}
