//! Winograd's F(2×2, 3×3): a tile of 2 × 2 outputs takes 16 multiplications for each channel, not 36.
//!
//! An item is a band of tile rows of one image, for a block of filters. Its thread transforms the
//! band's inputs once. For a few filters at a time it then transforms their weights, runs a GEMM
//! for each of the 16 points, and transforms the sums back. Vectors run through the tiles, which
//! lie side by side once a channel is cut into the four phases of a stride of 2.
//!
//! An output depends only on its own window, but an infinity there may come out as NaN. So a launch
//! whose output is not finite is run again as an implicit GEMM.

mod blocking;
mod points;

pub use blocking::Blocking;

use super::{conv::Conv, operands::operands};
use crate::gemm::{BAND_ROWS, Macrokernel, Prefetch, add};
use crate::{axes::chunks, block::activate, memory::Ptr, threads::share, transfer::clear};
use points::{POINTS, Points};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_core::{Kernel, Launch, Result};

pub struct Winograd {
    pub direct: Conv,
    pub blocking: Blocking,
}

impl Winograd {
    /// Computes one item, and says whether its sums were finite.
    ///
    /// # Safety
    /// `firsts` are the operands of `launch`, and no other thread has this item.
    unsafe fn compute(&self, launch: &Launch<'_>, firsts: &[Ptr], item: usize) -> Result<bool> {
        let this @ &Blocking {
            tiling,
            channels,
            filters,
            bands,
            filter_blocks,
            ..
        } = &self.blocking;
        let (inputs, [_, height, width]) = (&launch.request().inputs, this.geometry.output);
        let (image, strides) = (item / filter_blocks / bands, inputs[0].layout.strides());
        let band = share(height.div_ceil(2), bands, item / filter_blocks % bands);
        let block = share(filters, filter_blocks, item % filter_blocks);
        let pixels = 2 * band.start * width..height.min(2 * band.end) * width;
        let (bias, residual) = self.direct.terms(launch, firsts, image);

        let ([tiles, row_len], padded) = (
            this.columns(band.len()),
            channels.next_multiple_of(tiling.lanes),
        );
        let (taps, weights) = (Points::new(1, padded)?, Points::new(BAND_ROWS, padded)?);
        let (phases, sums) = (Points::new(1, row_len)?, Points::new(BAND_ROWS, row_len)?);
        let mut is_finite = true;
        // SAFETY: the scratch memory has the sizes that each step asks for, and these pixels of
        // these filters are the item's own.
        unsafe {
            clear(
                tiling.level,
                taps.scratch.ptr.pitched(taps.stride),
                (9, padded),
            );
            let source = firsts[0].offset(image as isize * strides[0]);
            let points = this.transform_inputs(source, strides[1], &band)?;
            for few in chunks(block.len(), BAND_ROWS) {
                let few = block.start + few.start..block.start + few.end;
                for (row, filter) in few.clone().enumerate() {
                    this.transform_filter(
                        firsts[1].skip(filter * channels * 9),
                        &taps,
                        &weights,
                        row,
                    );
                }
                for point in 0..POINTS {
                    let size = (few.len(), tiles);
                    let next = points.matrix((point + 1) % POINTS).start;
                    Macrokernel {
                        lhs: weights.matrix(point),
                        rhs: tiling.unpacked(points.matrix(point)),
                        addend: None,
                        out: sums.matrix(point),
                        size,
                        k: channels,
                        prefetch: Prefetch::evenly(next, channels * row_len, tiling, size),
                    }
                    .run(tiling);
                }
                for (row, filter) in few.enumerate() {
                    let out = firsts[inputs.len()]
                        .skip((image * filters + filter) * height * width + pixels.start);
                    let bias = bias.map_or(0.0, |it| *it.typed_row(filter));
                    let lines = std::slice::from_raw_parts_mut(out.cast(), pixels.len());
                    is_finite &= this.transform_sums(&sums, row, &phases, bias, lines);
                    let residual = residual.map(|it| it.at(filter, pixels.start));
                    add(tiling, out.pitched(0), residual, (1, pixels.len()))?;
                    if let Some(activation) = self.direct.epilogue.activation {
                        activate(tiling.level, activation, out, pixels.len());
                    }
                }
            }
        }
        Ok(is_finite)
    }
}

impl Kernel for Winograd {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (
            firsts,
            Blocking {
                cpu,
                bands,
                filter_blocks,
                cycles,
                ..
            },
        ) = (operands(launch)?, &self.blocking);
        let items = launch.request().inputs[0].layout.shape()[0] * bands * filter_blocks;
        let is_finite = AtomicBool::new(true);
        cpu.threads.run(items, *cycles, &|items| {
            for item in items {
                // SAFETY: these are the launch's operands, and `run` gives each item to one thread.
                is_finite.fetch_and(unsafe { self.compute(launch, &firsts, item)? }, Relaxed);
            }
            Ok(())
        })?;
        match is_finite.into_inner() {
            true => Ok(()),
            // SAFETY: it was prepared for the same request.
            false => unsafe { self.direct.launch(launch) },
        }
    }
}
