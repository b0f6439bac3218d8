//! The loops over one panel that are compiled for each format and level.
//!
//! GEMV is bound by memory, and decodes the weights in registers as they stream in. For more rows
//! they are decoded into memory, for the register [`tiles`].

use super::activations::{RUN, Run};
use super::arithmetic::Arithmetic;
use super::decode::PackedGroup;
use super::microkernel::{Group, VECTORS, accumulate, unrolled};
use super::tiles::{self, K_BLOCK, Line, Weights, group_lines};
use crate::simd::dot::{Dot, Floats};
use crate::simd::{Level, for_dot, prefetch};
use crate::{matrix::Matrix, memory::CACHE_LINE};
use bytemuck::{Zeroable, cast};
use tensorport_core::{BlockFormat, quant::BlockLayout};

/// The kernels of one format at one level.
pub trait Macrokernel: Send + Sync {
    fn arithmetic(&self) -> Arithmetic;

    /// `out = x × panelᵀ`, where `x` is `rows` rows in [`tiles`](tiles::tiles).
    ///
    /// # Safety
    /// `panel` is packed, and as long as a row of `x`. `out` has dense rows of f32 for its width.
    unsafe fn multiply(&self, x: &[Run], rows: usize, panel: *const u8, out: Matrix);
}

/// There is none for a format that this file does not know, or for big-endian words.
pub fn macrokernel(level: Level, format: BlockFormat) -> Option<Box<dyn Macrokernel>> {
    fn of<D: Dot>(dot: D, index: usize) -> Option<Box<dyn Macrokernel>> {
        macro_rules! among {
            ($($index:literal)*) => {
                match index {
                    $($index => Some(Box::new(Specialized::<D, $index>(dot))),)*
                    _ => None,
                }
            };
        }
        among!(0 1 2 3 4 5 6 7 8 9 10 11 12)
    }
    let index = BlockFormat::ALL.iter().position(|&it| it == format)?;
    for_dot!(level, dot => of(dot, index)).filter(|_| cfg!(target_endian = "little"))
}

#[derive(Clone, Copy)]
struct Specialized<D, const FORMAT: usize>(D);

impl<D: Dot, const FORMAT: usize> Macrokernel for Specialized<D, FORMAT> {
    fn arithmetic(&self) -> Arithmetic {
        PackedGroup::<D, FORMAT>::ARITHMETIC
    }

    unsafe fn multiply(&self, x: &[Run], rows: usize, panel: *const u8, out: Matrix) {
        let this @ Self(dot) = *self;
        // SAFETY: the panel has a block for each of `x`'s, and `out` room for each row's sums.
        unsafe {
            if D::IS_VECTOR && rows == 1 {
                return dot.compiled(
                    #[inline(always)]
                    move || this.gemv(x, panel, out.start.cast()),
                );
            }
            let weights = Weights {
                arithmetic: self.arithmetic(),
                panel,
                k_block_bytes: K_BLOCK / Self::RUNS * Self::BLOCK_BYTES,
                decode: &|lines, blocks, runs| {
                    dot.compiled(
                        #[inline(always)]
                        move || this.decode(lines, blocks, runs),
                    );
                },
            };
            tiles::multiply(dot, x, rows, weights, out);
        }
    }
}

impl<D: Dot, const FORMAT: usize> Specialized<D, FORMAT> {
    const LAYOUT: BlockLayout = PackedGroup::<D, FORMAT>::LAYOUT;
    /// The runs in a block, and the groups in a run.
    const RUNS: usize = Self::LAYOUT.len / RUN;
    const PARTS: usize = RUN / Self::LAYOUT.group;
    /// The size of a block of each column.
    const BLOCK_BYTES: usize = VECTORS * D::LANES * Self::LAYOUT.bytes;
    /// A block is read out of order, so GEMV prefetches all of the next into L1, and into L2 the
    /// bytes this far beyond it. Servers, which have the widest vectors, wait longest for memory.
    const PREFETCH_DISTANCE: usize = if D::LANES > 8 { 4096 } else { 1024 };

    /// Calls `visit` with each group of a block and its number, unrolled.
    ///
    /// # Safety
    /// `block` holds a block of each column, packed.
    #[inline(always)]
    unsafe fn each_group(
        self,
        block: *const u8,
        mut visit: impl FnMut(usize, PackedGroup<D, FORMAT>),
    ) {
        unrolled!(index < Self::RUNS * Self::PARTS => {
            // SAFETY: a block has so many groups.
            visit(index, unsafe { PackedGroup::new(self.0, block, index) });
        });
    }

    /// # Safety
    /// As for [`Macrokernel::multiply`], with one row.
    #[inline(always)]
    unsafe fn gemv(self, x: &[Run], mut block: *const u8, out: *mut [Floats<D>; VECTORS]) {
        let share = Self::BLOCK_BYTES / Self::RUNS / Self::PARTS;
        let mut sums = [[Floats::<D>::zeroed(); VECTORS]];
        // SAFETY: the panel has a block for each of `x`'s, and `out` room for its width.
        unsafe {
            for x in x.chunks_exact(Self::RUNS) {
                self.each_group(
                    block,
                    #[inline(always)]
                    |index, group| {
                        let next = block.wrapping_add(Self::BLOCK_BYTES + index * share);
                        for line in 0..share.div_ceil(CACHE_LINE) {
                            let line = next.wrapping_add(line * CACHE_LINE);
                            prefetch::<false>(line.wrapping_add(Self::PREFETCH_DISTANCE));
                            prefetch::<true>(line);
                        }
                        let run = std::array::from_ref(&x[index / Self::PARTS]);
                        accumulate(self.0, (run, index % Self::PARTS), group, &mut sums);
                    },
                );
                block = block.add(Self::BLOCK_BYTES);
            }
            out.write_unaligned(sums[0]);
        }
    }

    /// # Safety
    /// `block` starts packed blocks of so many runs, and `lines` has room for their groups.
    #[inline(always)]
    unsafe fn decode(self, mut lines: *mut Line<D>, mut block: *const u8, runs: usize) {
        let steps = PackedGroup::<D, FORMAT>::STEPS;
        for _ in 0..runs / Self::RUNS {
            for index in 0..Self::RUNS * Self::PARTS {
                // SAFETY: this block holds some of the runs, and `lines` has room for its group.
                unsafe {
                    let group = PackedGroup::<D, FORMAT>::new(self.0, block, index);
                    unrolled!(step < PackedGroup::<D, FORMAT>::STEPS => {
                        lines.add(step).write([group.codes(step, 0), group.codes(step, 1)]);
                    });
                    lines
                        .add(steps)
                        .write([cast(group.scales(0)), cast(group.scales(1))]);
                    lines
                        .add(steps + 1)
                        .write([cast(group.mins(0)), cast(group.mins(1))]);
                }
                lines = lines.wrapping_add(group_lines(steps));
            }
            block = block.wrapping_add(Self::BLOCK_BYTES);
        }
    }
}
