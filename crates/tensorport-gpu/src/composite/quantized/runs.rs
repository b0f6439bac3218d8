//! Runs of 16 signed bytes with a scale, the form in which weights and activations are multiplied.

use super::weight::TILE_ROWS;
use crate::composite::ptx::WARP;
use crate::plan::{Access, Plan, Planned, View, arguments};
use crate::shader::{Bytes, EACH_BYTE, Memory, bytes_of, dot_bytes};
use cubecl::prelude::*;
use tensorport_core::DType;

/// The values in a run. No format has a smaller group.
pub(super) const RUN: usize = 16;
/// The bytes that a run takes in memory.
pub(super) const RUN_BYTES: usize = RUN + 8;

/// Adding this to a small float leaves its nearest integer in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;
/// The bits of the least magnitude whose scale, and the reciprocal of that, are normal floats.
const LEAST_MAGNITUDE: u32 = 9 << 23;

type Pair = Vector<f32, Const<2>>;

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct Run {
    pub codes: Bytes,
    pub scale: f32,
    /// For weights, the minimum that is added to each. For activations, the sum of the codes,
    /// which multiplies that.
    pub offset: f32,
}

impl DerefExpand for RunExpand {
    type Target = Self;

    fn __expand_deref_method(&self, _: &Scope) -> Self {
        *self
    }
}

/// Rounds whole runs of values to multiples of 1/127 of the largest magnitude among them all.
#[cube]
pub(super) fn quantize(values: &Array<f32>) -> Sequence<Run> {
    let count = values.len().comptime();
    // As integers, a NaN is the largest, and so reaches the scale.
    let mut largest = LEAST_MAGNITUDE.runtime();
    #[unroll]
    for i in 0..count {
        largest = max(largest, u32::reinterpret(values[i]) & 0x7fff_ffffu32);
    }
    let factor = 127f32 / f32::reinterpret(largest);
    let mut runs = Sequence::<Run>::new();
    #[unroll]
    for run in 0..count / RUN {
        let mut codes = Bytes::new(0u32);
        #[unroll]
        for word in 0..4usize {
            let mut four = 0u32;
            #[unroll]
            for byte in 0..4usize {
                let rounded = fma(values[run * RUN + 4 * word + byte], factor, ROUNDER);
                four |= (u32::reinterpret(rounded) & 0xffu32) << comptime![8 * byte as u32];
            }
            codes.insert(word, four);
        }
        runs.push(Run {
            codes,
            scale: f32::reinterpret(largest) * comptime![1f32 / 127f32],
            offset: f32::cast_from(dot_bytes(codes, Bytes::new(EACH_BYTE), 0i32)),
        });
    }
    runs
}

/// Runs in shared memory.
#[derive(CubeType)]
pub(super) struct SharedRuns {
    codes: Shared<[Bytes]>,
    floats: Shared<[Pair]>,
}

#[cube]
impl SharedRuns {
    pub fn new(#[comptime] len: usize) -> SharedRuns {
        SharedRuns {
            codes: Shared::<[Bytes]>::new_slice(len),
            floats: Shared::<[Pair]>::new_slice(len),
        }
    }

    pub fn put(&mut self, at: usize, run: Run) {
        let mut pair = Pair::new(run.scale);
        pair.insert(1usize, run.offset);
        self.codes[at] = run.codes;
        self.floats[at] = pair;
    }

    pub fn get(&self, at: usize) -> Run {
        let pair = self.floats[at];
        Run {
            codes: self.codes[at],
            scale: pair.extract(0usize),
            offset: pair.extract(1usize),
        }
    }
}

/// [`SharedRuns`] as a plane for each word. It is faster where each thread reads another run.
#[derive(CubeType)]
pub(super) struct PlanarRuns {
    words: Shared<[u32]>,
    #[cube(comptime)]
    len: usize,
}

#[cube]
impl PlanarRuns {
    pub fn new(#[comptime] len: usize) -> PlanarRuns {
        let words = Shared::<[u32]>::new_slice(comptime![len * RUN_BYTES / 4]);
        PlanarRuns { words, len }
    }

    pub fn put(&mut self, at: usize, run: Run) {
        let len = comptime![self.len];
        #[unroll]
        for word in 0..4usize {
            self.words[at + comptime![word * len]] = run.codes.extract(word);
        }
        self.words[at + comptime![4 * len]] = u32::reinterpret(run.scale);
        self.words[at + comptime![5 * len]] = u32::reinterpret(run.offset);
    }

    pub fn get(&self, at: usize) -> Run {
        let len = comptime![self.len];
        let mut codes = Sequence::<u32>::new();
        #[unroll]
        for word in 0..4usize {
            codes.push(self.words[at + comptime![word * len]]);
        }
        Run {
            codes: bytes_of(&codes),
            scale: f32::reinterpret(self.words[at + comptime![4 * len]]),
            offset: f32::reinterpret(self.words[at + comptime![5 * len]]),
        }
    }
}

/// Scratch memory for the runs of a matrix. The same run of a tile's rows lies side by side.
pub(super) struct RunScratch {
    codes: View,
    floats: View,
}

impl RunScratch {
    pub fn new(plan: &mut Plan<'_>, rows: usize, k: usize) -> Planned<Self> {
        let (tiles, runs) = (rows.div_ceil(TILE_ROWS), k / RUN);
        Ok(Self {
            codes: plan.scratch(DType::U8, &[tiles, runs, TILE_ROWS, RUN])?,
            floats: plan.scratch(DType::F32, &[tiles, runs, TILE_ROWS, 2])?,
        })
    }

    /// The most rows for which a pass can bind it.
    pub fn most_rows(plan: &Plan<'_>, k: usize) -> usize {
        (plan.target.max_binding_bytes.min(1 << 30) as usize / k / TILE_ROWS).max(1) * TILE_ROWS
    }

    pub fn fragments(&self) -> FragmentsArgs {
        FragmentsArgs {
            codes: self.codes.read(4),
            floats: self.floats.read(4),
            per_row: self.codes.shape()[1],
        }
    }

    /// `access` is [`View::read`] or [`View::write`].
    pub fn runs(&self, access: fn(&View, usize) -> Access) -> RunsArgs {
        RunsArgs {
            codes: access(&self.codes, RUN),
            floats: access(&self.floats, 2),
            per_row: self.codes.shape()[1],
        }
    }
}

arguments! {
    /// [`RunScratch`], as a warp reads a tile of it for `mma`.
    pub(super) struct Fragments from FragmentsArgs {
        codes: Memory,
        floats: Memory,
        per_row: usize,
    }
}

#[cube]
impl Fragments {
    /// This thread's word of the tile's runs `at + ahead`.
    pub fn codes(&self, tile: usize, at: usize, #[comptime] ahead: usize) -> u32 {
        let position = ((tile * self.per_row + at) * WARP + UNIT_POS as usize % WARP) * 4usize;
        let words = self
            .codes
            .load_words_ahead(position, comptime![ahead * WARP]);
        words[0usize]
    }

    /// The scale and the offset of such a run, for each of the two rows whose sums this thread has.
    pub fn floats(&self, tile: usize, at: usize, #[comptime] ahead: usize) -> Array<f32> {
        let position = ((tile * self.per_row + at) * 4usize + UNIT_POS as usize % 4usize) * 4usize;
        let words = self.floats.load_words_ahead(position, comptime![ahead * 4]);
        let mut floats = Array::<f32>::new(4usize);
        #[unroll]
        for i in 0..4usize {
            floats[i] = f32::reinterpret(words[i]);
        }
        floats
    }
}

arguments! {
    /// [`RunScratch`], as a kernel uses it.
    pub(super) struct Runs from RunsArgs {
        codes: Memory,
        floats: Memory,
        per_row: usize,
    }
}

#[cube]
impl Runs {
    fn index(&self, row: usize, at: usize) -> usize {
        (row / TILE_ROWS * self.per_row + at) * TILE_ROWS + row % TILE_ROWS
    }

    pub fn put(&self, row: usize, at: usize, run: Run) {
        let at = self.index(row, at);
        let mut codes = Sequence::<u32>::new();
        #[unroll]
        for word in 0..4usize {
            codes.push(run.codes.extract(word));
        }
        let floats = seq![u32::reinterpret(run.scale), u32::reinterpret(run.offset)];
        self.codes.store_words(at * RUN, &codes);
        self.floats.store_words(at * 2usize, &floats);
    }

    /// Run `at + ahead` of a row.
    pub fn get(&self, row: usize, at: usize, #[comptime] ahead: usize) -> Run {
        let at = self.index(row, at);
        let ahead = comptime![ahead * TILE_ROWS];
        let words = self.codes.load_words_ahead(at * RUN, ahead);
        let floats = self.floats.load_words_ahead(at * 2usize, ahead);
        Run {
            codes: bytes_of(&words),
            scale: f32::reinterpret(floats[0usize]),
            offset: f32::reinterpret(floats[1usize]),
        }
    }
}
