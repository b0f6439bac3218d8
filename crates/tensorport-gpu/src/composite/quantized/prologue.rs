//! A GEMV's prologue, in which a thread group norms one row and quantises it into shared memory.

use super::activations::load_runs;
use super::runs::{RUN, RUN_BYTES, SharedRuns, quantize};
use crate::Capabilities;
use crate::composite::layer::Layer;
use crate::operand::{Lines, widest_vector};
use crate::plan::{GROUP_SIZE, LaunchScalar, View, arguments};
use crate::shader::{Bits, Shape};
use cubecl::prelude::*;

/// The threads that each add up some of the group's squares.
const SQUARE_SUMS: usize = 16;
/// The shared memory that the squares and the GEMV's sums take beside the row.
const SPARE_BYTES: usize = 4 << 10;

/// The runs of shared memory for a row, if it fits. Few sizes make few kernels.
pub(super) fn room_for(device: &Capabilities, k: usize) -> Option<usize> {
    let runs = (k / RUN).next_power_of_two().max(GROUP_SIZE);
    (runs * RUN_BYTES + SPARE_BYTES <= device.max_shared_bytes as usize).then_some(runs)
}

arguments! {
    pub(super) struct Prologue from PrologueArgs {
        x: Lines,
        shape: Shape,
        runs: usize,
        /// The weight of an RMS norm, and its epsilon.
        norm: ComptimeOption<Lines>,
        epsilon: ComptimeOption<Bits>,
    } comptime {
        /// The runs that a thread loads at once.
        in_flight: usize,
    }
}

impl PrologueArgs {
    pub fn new(layer: &Layer) -> Self {
        let lines = |view: &View| view.read(widest_vector([view])).lines();
        let runs = layer.k() / RUN;
        Self {
            x: lines(&layer.x),
            shape: layer.x.shape()[..2].into(),
            runs,
            norm: layer.norm.as_ref().map(lines),
            epsilon: layer.norm.as_ref().map(|_| LaunchScalar(0)),
            in_flight: runs.div_ceil(GROUP_SIZE).min(2),
        }
    }
}

/// What a [`Prologue`] leaves in shared memory.
#[derive(CubeType)]
pub(super) struct Staged {
    pub runs: SharedRuns,
    /// Each thread's sum of squares, and then [`SQUARE_SUMS`] sums of those.
    squares: Shared<[f32]>,
}

#[cube]
impl Staged {
    pub fn new(#[comptime] runs: usize) -> Staged {
        Staged {
            runs: SharedRuns::new(runs),
            squares: Shared::<[f32]>::new_slice(comptime![GROUP_SIZE + SQUARE_SUMS]),
        }
    }
}

#[cube]
impl Prologue {
    /// Stages a row, times the norm's weight. The rest of the norm is one factor, which can wait
    /// for the sums. Every thread of the group must call this.
    pub fn stage(&self, row: usize, staged: &mut Staged) {
        let in_flight = comptime![self.in_flight];
        let line = self.shape.coordinates(row);
        let mut squares = 0f32;
        for first in range_stepped(UNIT_POS as usize, self.runs, GROUP_SIZE * in_flight) {
            let mut loaded = Sequence::<Array<f32>>::new();
            #[unroll]
            for load in 0..in_flight {
                let wanted = first + load * GROUP_SIZE;
                let run = min(wanted, self.runs - 1usize);
                let mut values = load_runs(&self.x, &line, run, 1usize);
                #[comptime]
                if let ComptimeOption::Some(norm) = &self.norm {
                    let weights = load_runs(norm, &line, run, 1usize);
                    let mut sum = 0f32;
                    #[unroll]
                    for i in 0..RUN {
                        sum = fma(values[i], values[i], sum);
                        values[i] *= weights[i];
                    }
                    squares += select(wanted < self.runs, sum, 0f32);
                }
                loaded.push(values);
            }
            #[unroll]
            for load in 0..in_flight {
                let runs = quantize(loaded.index(load));
                if first + load * GROUP_SIZE < self.runs {
                    staged.runs.put(first + load * GROUP_SIZE, runs[0usize]);
                }
            }
        }
        staged.squares[UNIT_POS as usize] = squares;
        sync_cube();
        #[comptime]
        if let ComptimeOption::Some(_) = &self.norm {
            let thread = UNIT_POS as usize;
            if thread < SQUARE_SUMS {
                let mut sum = 0f32;
                #[unroll]
                for part in 0..comptime![GROUP_SIZE / SQUARE_SUMS] {
                    sum += staged.squares[thread + part * SQUARE_SUMS];
                }
                staged.squares[thread + GROUP_SIZE] = sum;
            }
        }
    }

    /// What the norm multiplies the row by. A barrier must separate this from
    /// [`stage`](Self::stage).
    pub fn factor(&self, staged: &Staged) -> f32 {
        #[comptime]
        match &self.epsilon {
            ComptimeOption::Some(epsilon) => {
                let mut sum = 0f32;
                #[unroll]
                for part in 0..SQUARE_SUMS {
                    sum += staged.squares[comptime![GROUP_SIZE + part]];
                }
                let mean = sum / f32::cast_from(self.runs * RUN);
                (mean + f32::reinterpret(epsilon.low)).inverse_sqrt()
            }
            ComptimeOption::None => 1f32.runtime(),
        }
    }
}
