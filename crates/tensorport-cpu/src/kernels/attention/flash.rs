//! Flash attention's loop over the keys, for one item.
//!
//! Each tile of keys and values is packed once, in f32. Each band of rows then takes two GEMMs,
//! `S = Q·Kᵀ` and `O += P·V`, between which the online softmax turns `S` into `P` in place.
//!
//! A hidden key weighs 0, but 0 × NaN is NaN. So an item whose output is not finite is computed
//! again, with such values kept out of the GEMM and added only to the rows that see them.

use super::items::{Attention, Item};
use super::softmax::{HIDDEN, OnlineSoftmax, apply_mask, scale, soft_cap};
use crate::axes::chunks;
use crate::block::floats::sum;
use crate::gemm::{BAND_ROWS, Macrokernel, Panels, Prefetch, TileEpilogue, gemv};
use crate::kernels::operands::operands;
use crate::matrix::Matrix;
use crate::memory::{Ptr, Scratch};
use crate::simd::with_level;
use crate::transfer::{clear, transfer};
use std::ops::Range;
use tensorport_core::{DType, Kernel, Launch, Result};

const TILE_KEYS: usize = 256;

/// An item's scratch memory, which is f32 and has dense rows.
struct Workspace {
    rows: usize,
    /// How many keys the item's last query sees.
    length: usize,
    /// `rows × head_dim`, already scaled.
    queries: Matrix,
    /// `rows × value_dim`.
    output: Matrix,
    /// One band's scores for a tile, padded to whole vectors.
    scores: Matrix,
    /// Room for the panels of a tile.
    keys: Ptr,
    values: Ptr,
    /// One for each row.
    softmax: *mut OnlineSoftmax,
}

/// A tile of keys, and their values as a GEMM takes them.
struct Tile {
    keys: Range<usize>,
    values: Panels,
    /// What `values` leaves out: a key of the tile, and its value with zeros where that is finite.
    non_finite: Vec<(usize, Vec<f32>)>,
}

impl Kernel for Attention {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let firsts = operands(launch)?;
        let items = self.batch * self.key_heads * self.queries.div_ceil(self.queries_per_item);
        self.cpu.threads.run(items, self.cycles, &|mut items| {
            // SAFETY: the launch has the layouts that `new` measured, and `run` gives each index,
            // and so each part of the output, to one thread.
            items.try_for_each(|index| unsafe { self.attend(&self.item(launch, &firsts, index)) })
        })
    }
}

impl Attention {
    /// # Safety
    /// `item` came from a launch that suits this kernel, and no other thread has it.
    unsafe fn attend(&self, item: &Item) -> Result<()> {
        let Self {
            tiling,
            group,
            head_dim,
            value_dim,
            ..
        } = *self;
        let (level, rows) = (tiling.level, item.queries * group);
        let length = self.visible(item, item.queries - 1, &(0..item.length)).end;
        let tile_keys = length.clamp(1, TILE_KEYS).next_multiple_of(tiling.lanes);
        let floats = |len| Scratch::new(DType::F32, len);
        let queries = floats(rows * head_dim)?;
        let output = floats(rows * value_dim)?;
        let scores = floats(BAND_ROWS * tile_keys)?;
        let keys = floats(tiling.packed_len((head_dim, tile_keys)))?;
        let values = floats(tiling.packed_len((tile_keys, value_dim)))?;
        let softmax = floats(2 * rows)?;
        let work = Workspace {
            rows,
            length,
            queries: queries.ptr.pitched(head_dim),
            output: output.ptr.pitched(value_dim),
            scores: scores.ptr.pitched(tile_keys),
            keys: keys.ptr,
            values: values.ptr,
            softmax: softmax.ptr.cast(),
        };

        // SAFETY: `work` points into the scratch above, which has the sizes that `Workspace` states
        // and outlives this block. The transfers write all the queries before they are scaled, and
        // `accumulate` writes every row's output and softmax.
        unsafe {
            for head in 0..group {
                let to = work.queries.row(head).pitched(group * head_dim);
                transfer(
                    level,
                    to,
                    of_head(item.query, head),
                    (item.queries, head_dim),
                );
            }
            let (all, factor) = (slice_mut(queries.ptr, rows * head_dim), item.scale);
            with_level!(level, _simd => scale(all, factor));

            self.accumulate(item, &work, false)?;
            if self.variant.causal || item.mask.is_some() {
                let all = output.ptr.slice(rows * value_dim);
                if !with_level!(level, simd => sum(simd, all)).is_finite() {
                    self.accumulate(item, &work, true)?;
                }
            }
            for row in 0..rows {
                (*work.softmax.add(row)).normalize(slice_mut(work.output.row(row), value_dim));
            }
            let merged = group * value_dim;
            transfer(
                level,
                item.out,
                output.ptr.pitched(merged),
                (item.queries, merged),
            );
        }
        Ok(())
    }

    /// Sets each row's output and softmax to those of all the keys that it sees.
    ///
    /// # Safety
    /// `work` is the workspace of `item`, and its queries are written.
    unsafe fn accumulate(&self, item: &Item, work: &Workspace, has_non_finite: bool) -> Result<()> {
        let Self {
            tiling,
            head_dim,
            value_dim,
            ..
        } = *self;
        let Workspace { rows, scores, .. } = *work;
        // SAFETY: tiles end at `work.length`, which is at most the item's, and bands at `rows`. The
        // scores and the panels have room for a tile that is padded to whole vectors, and the first
        // GEMM and `weigh` write the `seen` scores that the second GEMM reads.
        unsafe {
            clear(tiling.level, work.output, (rows, value_dim));
            (0..rows).for_each(|row| work.softmax.add(row).write(OnlineSoftmax::EMPTY));
            for keys in chunks(work.length, TILE_KEYS) {
                let key_floats = item.key.floats(tiling.level, &keys)?;
                let value_floats = item.value.floats(tiling.level, &keys)?;
                let key = key_floats.matrix.transposed();
                let is_gemv = gemv::suits(rows, head_dim, key.dtype(), key.row_stride);
                let key_panels =
                    (!is_gemv).then(|| tiling.pack(work.keys, key, (head_dim, keys.len())));
                let tile = self.load_values(value_floats.matrix, work, keys, has_non_finite);
                for band in chunks(rows, BAND_ROWS) {
                    let seen = self
                        .visible(item, (band.end - 1) / self.group, &tile.keys)
                        .end;
                    if seen == 0 {
                        continue;
                    }
                    let gemm = |lhs, rhs, addend, out, n, k| {
                        let (size, prefetch) = ((band.len(), n), Prefetch::Nothing);
                        Macrokernel {
                            lhs,
                            rhs,
                            addend,
                            out,
                            size,
                            k,
                            prefetch,
                            epilogue: TileEpilogue::default(),
                        }
                        .run(tiling);
                    };
                    let (queries, out) = (
                        work.queries.at(band.start, 0),
                        work.output.at(band.start, 0),
                    );
                    let padded = seen.next_multiple_of(tiling.lanes);
                    if let Some(key_panels) = key_panels {
                        gemm(queries, key_panels, None, scores, padded, head_dim);
                    } else {
                        let size = (band.len(), seen);
                        gemv::multiply(tiling.level, queries, key, scores, size, head_dim);
                    }
                    for row in band.clone() {
                        let scores = slice_mut(scores.row(row - band.start), padded);
                        self.weigh(item, work, &tile, row, scores)?;
                    }
                    gemm(scores, tile.values, Some(out), out, value_dim, seen);
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// `source` holds the values of `keys`, which are at most a tile.
    unsafe fn load_values(
        &self,
        source: Matrix,
        work: &Workspace,
        keys: Range<usize>,
        has_non_finite: bool,
    ) -> Tile {
        let Self {
            tiling, value_dim, ..
        } = *self;
        let size = (keys.len(), value_dim);
        if !has_non_finite {
            // SAFETY: `source` has `size`, and `work.values` has room for a tile.
            let values = unsafe { tiling.arrange(work.values, source, size, work.rows) };
            return Tile {
                keys,
                values,
                non_finite: Vec::new(),
            };
        }

        let dense =
            |floats: &mut [f32]| Ptr::new(floats.as_mut_ptr(), DType::F32).pitched(value_dim);
        let (mut finite, mut non_finite) = (vec![0f32; keys.len() * value_dim], Vec::new());
        // SAFETY: `source` has `size`, and `finite` is a new vector of that size.
        unsafe { transfer(tiling.level, dense(&mut finite), source, size) };
        for (key, value) in finite.chunks_exact_mut(value_dim).enumerate() {
            if value.iter().any(|x| !x.is_finite()) {
                let take = |x: &mut f32| {
                    if x.is_finite() {
                        0.0
                    } else {
                        std::mem::take(x)
                    }
                };
                non_finite.push((key, value.iter_mut().map(take).collect()));
            }
        }
        // SAFETY: `finite` has `size`, and `pack` copies it to `work.values`, which holds a tile.
        let values = unsafe { tiling.pack(work.values, dense(&mut finite), size) };
        Tile {
            keys,
            values,
            non_finite,
        }
    }

    /// Masks one row's `scores` for a tile, and turns them into weights.
    ///
    /// # Safety
    /// `work` is the workspace of `item`, in which this row's output and softmax are written.
    unsafe fn weigh(
        &self,
        item: &Item,
        work: &Workspace,
        tile: &Tile,
        row: usize,
        scores: &mut [f32],
    ) -> Result<()> {
        let (level, query, head) = (self.cpu.level, row / self.group, row % self.group);
        let Range { start, end: len } = self.visible(item, query, &tile.keys);
        // Up to a whole vector, hidden keys get their weight of 0 along with the others.
        let (scores, hidden) = scores.split_at_mut(len.next_multiple_of(self.tiling.lanes));
        if let Some(cap) = item.softcap {
            soft_cap(level, scores, cap);
        }
        scores[..start].fill(HIDDEN);
        scores[len..].fill(HIDDEN);
        hidden.fill(0.0);
        if len == 0 {
            return Ok(());
        }

        if let Some(mask) = item.mask {
            let mask = of_head(mask, head).at(query, tile.keys.start);
            // SAFETY: the mask has a row for each head and query, and these keys lie within it.
            unsafe { apply_mask(level, mask, &mut scores[..len])? };
        }
        // SAFETY: the row's softmax and output are written, and lie apart from the scores.
        let (softmax, output) = unsafe {
            (
                &mut *work.softmax.add(row),
                slice_mut(work.output.row(row), self.value_dim),
            )
        };
        // No positive weight changes a NaN or an infinity, so these need none.
        for (key, value) in &tile.non_finite {
            if *key < len && scores[*key] != HIDDEN {
                output
                    .iter_mut()
                    .zip(value)
                    .for_each(|(sum, term)| *sum += term);
            }
        }
        with_level!(level, simd => softmax.update(simd, scores, output));
        Ok(())
    }
}

fn of_head((first, stride): (Matrix, isize), head: usize) -> Matrix {
    Matrix {
        start: first.start.offset(head as isize * stride),
        ..first
    }
}

/// # Safety
/// `len` f32s lie at `start`, and nothing else uses them while the slice lives.
unsafe fn slice_mut<'a>(start: Ptr, len: usize) -> &'a mut [f32] {
    // SAFETY: the caller gives the `len` elements to this slice alone, and scratch is aligned.
    unsafe { std::slice::from_raw_parts_mut(start.cast(), len) }
}
