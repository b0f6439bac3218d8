//! Separable max and average pooling.
//!
//! An item is one line of the output. Its thread reduces the input lines under the windows into one
//! line of scratch memory, and then reduces each window along that.

use super::{operands::operands, window::Geometry};
use crate::block::{accumulator_dtype, cast, reduce_columns, reduce_rows};
use crate::cpu::Cpu;
use crate::memory::{Ptr, Scratch};
use crate::transfer::{Staged, fill, transfer};
use tensorport_core::op::{PoolOp, ReduceOp, Window};
use tensorport_core::{Kernel, Launch, Request, Result, Scalar};

/// A window of this many neighbouring taps fills vectors by itself.
const WIDE_WINDOW: usize = 16;

pub struct Pool {
    cpu: Cpu,
    geometry: Geometry,
    pool: PoolOp,
    op: ReduceOp,
    /// In the accumulators' dtype.
    identity: Scalar,
}

impl Pool {
    pub fn new(cpu: Cpu, request: &Request, pool: PoolOp, windows: &[Window]) -> Self {
        let op = if pool == PoolOp::Max {
            ReduceOp::Max
        } else {
            ReduceOp::Sum
        };
        let identity = op.identity(accumulator_dtype(op, request.inputs[0].dtype));
        Self {
            cpu,
            geometry: Geometry::new(request, windows),
            pool,
            op,
            identity,
        }
    }

    /// The distance from the first window of a line to just past the start of its last.
    fn starts(&self) -> usize {
        (self.geometry.output[2] - 1) * self.geometry.windows[2].stride + 1
    }

    /// The length of a line with its padding, and whatever the last window reaches beyond.
    fn padded(&self) -> usize {
        let window = self.geometry.windows[2];
        (self.starts() - 1 + window.extent()).max(window.padding + self.geometry.input[2])
    }

    /// # Safety
    /// `plane` starts one channel of the input, and `out` has room for a line of the output.
    /// `merged` and `totals` hold as many accumulators as `padded` and `starts` say.
    unsafe fn line(
        &self,
        plane: Ptr,
        line: usize,
        [merged, totals]: [Ptr; 2],
        out: Ptr,
    ) -> Result<()> {
        let (level, op, geometry) = (self.cpu.level, self.op, &self.geometry);
        let (window, width, outputs) = (geometry.windows[2], geometry.input[2], geometry.output[2]);
        // SAFETY: `Geometry::line` gives only lines of the input, and every window is within
        // `merged`.
        unsafe {
            fill(level, merged.pitched(0), self.identity, (1, self.padded()));
            let taps = 0..geometry.windows[0].size * geometry.windows[1].size;
            for offset in taps.filter_map(|tap| geometry.line(line, tap)) {
                let input = plane.offset(offset).strided(0, geometry.strides[2]);
                let input = Staged::load(level, input, plane.dtype.compute_dtype(), (1, width))?;
                reduce_columns(
                    level,
                    op,
                    merged.skip(window.padding),
                    input.matrix,
                    (1, width),
                );
            }
            if window.size >= WIDE_WINDOW && window.dilation == 1 {
                for start in (0..outputs).map(|output| output * window.stride) {
                    fill(level, totals.skip(start).pitched(0), self.identity, (1, 1));
                    reduce_rows(
                        level,
                        op,
                        totals.skip(start),
                        merged.skip(start).pitched(0),
                        (1, window.size),
                    );
                }
            } else {
                // Reducing a window at every position and keeping some beats a strided walk.
                cast(level, totals, merged, self.starts());
                for tap in 1..window.size {
                    reduce_columns(
                        level,
                        op,
                        totals,
                        merged.skip(tap * window.dilation).pitched(0),
                        (1, self.starts()),
                    );
                }
            }
            if let PoolOp::Average { count_include_pad } = self.pool {
                let taps =
                    |axis, output| geometry.taps_inside(axis, output, count_include_pad) as f64;
                let lines = taps(0, line / geometry.output[1]) * taps(1, line % geometry.output[1]);
                for output in 0..outputs {
                    *totals.cast::<f64>().add(output * window.stride) /= lines * taps(2, output);
                }
            }
            transfer(
                level,
                out.pitched(0),
                totals.strided(0, window.stride as isize),
                (1, outputs),
            );
        }
        Ok(())
    }
}

impl Kernel for Pool {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, input) = (operands(launch)?, &launch.request().inputs[0].layout);
        let (channels, strides) = (input.shape()[1], input.strides());
        let lines = self.geometry.output[0] * self.geometry.output[1];
        let taps: usize = self.geometry.windows[..2]
            .iter()
            .map(|window| window.size)
            .product();
        let cycles = (self.padded() + 200).saturating_mul(taps);
        self.cpu
            .threads
            .run(input.shape()[0] * channels * lines, cycles, &|items| {
                let merged = Scratch::new(self.identity.dtype(), self.padded())?;
                let totals = Scratch::new(self.identity.dtype(), self.starts())?;
                for item in items {
                    let (image, channel) = (item / lines / channels, item / lines % channels);
                    let plane = firsts[0]
                        .offset(image as isize * strides[0] + channel as isize * strides[1]);
                    let out = firsts[1].skip(item * self.geometry.output[2]);
                    // SAFETY: the plane is the input's, and the line of the output is this item's.
                    unsafe { self.line(plane, item % lines, [merged.ptr, totals.ptr], out)? };
                }
                Ok(())
            })
    }
}
