//! GEMM on one panel: a k block is decoded into L1, and every register tile of rows then reads it.
//!
//! Decoded weights look alike in every format, so these loops are compiled for only a few shapes
//! of group.

use super::activations::{RUN, Run};
use super::arithmetic::Arithmetic;
use super::microkernel::{Group, VECTORS, accumulate};
use super::panels::WORD;
use crate::simd::dot::{Dot, Floats, Words};
use crate::{matrix::Matrix, simd::prefetch_bytes};
use bytemuck::{Zeroable, cast};
use std::{mem::MaybeUninit, ops::Range};

pub const TILE_ROWS: usize = 4;
/// The runs in a k block, which is whole blocks of every format.
pub const K_BLOCK: usize = 16;

/// A lane for each column of a panel.
pub type Line<D> = [Words<D>; VECTORS];

/// The rows of each register tile. The runs of a tile's activations lie as `[run, row]`.
pub fn tiles(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let from = move |start: usize| {
        let height = 1 << (rows - start).checked_ilog2()?;
        Some(start..start + TILE_ROWS.min(height))
    };
    std::iter::successors(from(0), move |tile| from(tile.end))
}

/// The lines of a decoded group: the codes of each step, the scales, and the minima.
pub const fn group_lines(steps: usize) -> usize {
    steps + 2
}

/// A packed panel of any format.
pub struct Weights<'a, D: Dot> {
    pub arithmetic: Arithmetic,
    pub panel: *const u8,
    pub k_block_bytes: usize,
    /// Writes the lines of so many runs, from the blocks at this address.
    pub decode: &'a dyn Fn(*mut Line<D>, *const u8, usize),
}

/// `out = x × panelᵀ`, where `x` is `rows` rows in [`tiles`].
///
/// # Safety
/// The panel is as long as a row of `x`, and `out` has dense rows of f32 for its width.
#[inline(never)]
pub unsafe fn multiply<D: Dot>(
    dot: D,
    x: &[Run],
    rows: usize,
    weights: Weights<'_, D>,
    out: Matrix,
) {
    let mut room = MaybeUninit::<[[Line<D>; 2 * group_lines(4)]; K_BLOCK]>::uninit();
    let (runs, share) = (x.len() / rows, weights.k_block_bytes.div_ceil(rows));
    let mut blocks = weights.panel;
    for first in (0..runs).step_by(K_BLOCK) {
        let len = K_BLOCK.min(runs - first);
        (weights.decode)(room.as_mut_ptr().cast(), blocks, len);
        blocks = blocks.wrapping_add(weights.k_block_bytes);
        for rows in tiles(rows) {
            prefetch_bytes(blocks.wrapping_add(rows.start * share), rows.len() * share);
            let tile = Tile {
                dot,
                arithmetic: weights.arithmetic,
                x: &x[rows.start * runs + first * rows.len()..][..len * rows.len()],
                lines: room.as_ptr().cast(),
                out: out
                    .start
                    .cast::<f32>()
                    .wrapping_offset(rows.start as isize * out.row_stride),
                pitch: out.row_stride,
                is_first: first == 0,
            };
            // SAFETY: these runs are decoded, and an earlier k block has written `out` if any ran.
            unsafe {
                match rows.len() {
                    1 => tile.run::<1>(),
                    2 => tile.run::<2>(),
                    _ => tile.run::<TILE_ROWS>(),
                }
            }
        }
    }
}

/// One register tile's part of a k block.
struct Tile<'a, D: Dot> {
    dot: D,
    arithmetic: Arithmetic,
    x: &'a [Run],
    lines: *const Line<D>,
    out: *mut f32,
    pitch: isize,
    is_first: bool,
}

impl<D: Dot> Tile<'_, D> {
    /// # Safety
    /// `lines` holds the runs of `x`, which has `ROWS` rows. So has `out`, and they are written
    /// unless this is the first k block.
    #[inline(always)]
    unsafe fn run<const ROWS: usize>(&self) {
        // SAFETY: each arm reads groups as long as those that were decoded.
        unsafe {
            match (self.arithmetic.group / WORD, self.arithmetic.chain) {
                (4, 2) if D::SUMS_PAIRS => self.run_as::<ROWS, 4, 2>(),
                (8, 4) if D::SUMS_PAIRS => self.run_as::<ROWS, 8, 4>(),
                (8, 1) if D::SUMS_PAIRS => self.run_as::<ROWS, 8, 1>(),
                (4, _) => self.run_as::<ROWS, 4, 4>(),
                _ => self.run_as::<ROWS, 8, 8>(),
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run), and the groups have so many steps.
    #[inline(always)]
    unsafe fn run_as<const ROWS: usize, const STEPS: usize, const CHAIN: usize>(&self) {
        let Self {
            dot,
            arithmetic,
            x,
            mut lines,
            out,
            pitch,
            is_first,
        } = *self;
        dot.compiled(
            #[inline(always)]
            move || {
                let place = |row: usize| {
                    out.wrapping_offset(row as isize * pitch)
                        .cast::<[Floats<D>; VECTORS]>()
                };
                let mut sums = [[Floats::<D>::zeroed(); VECTORS]; ROWS];
                if !is_first {
                    for (row, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: `out` has this row, written.
                        *sums = unsafe { place(row).read_unaligned() };
                    }
                }
                for x in x.as_chunks::<ROWS>().0 {
                    for part in 0..RUN / WORD / STEPS {
                        let group = Decoded::<D, STEPS, CHAIN> {
                            // SAFETY: the next lines are this group's.
                            lines: unsafe { std::slice::from_raw_parts(lines, group_lines(STEPS)) },
                            has_min: arithmetic.has_min,
                        };
                        accumulate(dot, (x, part), group, &mut sums);
                        lines = lines.wrapping_add(group_lines(STEPS));
                    }
                }
                for (row, &sums) in sums.iter().enumerate() {
                    // SAFETY: `out` has room for this row.
                    unsafe { place(row).write_unaligned(sums) };
                }
            },
        );
    }
}

#[derive(Clone, Copy)]
struct Decoded<'a, D: Dot, const STEPS: usize, const CHAIN: usize> {
    lines: &'a [Line<D>],
    has_min: bool,
}

impl<D: Dot, const STEPS: usize, const CHAIN: usize> Group<D> for Decoded<'_, D, STEPS, CHAIN> {
    const STEPS: usize = STEPS;
    const CHAIN: usize = CHAIN;

    #[inline(always)]
    fn has_min(self) -> bool {
        self.has_min
    }

    #[inline(always)]
    fn codes(self, step: usize, vector: usize) -> Words<D> {
        self.lines[step][vector]
    }

    #[inline(always)]
    fn scales(self, vector: usize) -> Floats<D> {
        cast(self.lines[STEPS][vector])
    }

    #[inline(always)]
    fn mins(self, vector: usize) -> Floats<D> {
        cast(self.lines[STEPS + 1][vector])
    }
}
