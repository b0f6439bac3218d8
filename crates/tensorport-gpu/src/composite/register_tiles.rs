//! The main loop of a register-tiled SIMT GEMM in f32, which matmul and attention share.
//!
//! A thread group of 16 × 16 computes a tile of 64 × 64 or 128 × 128, and each thread keeps 4 × 4
//! or 8 × 8 of it in registers. At each step along k, half of the threads load a block of 4 × 4 of
//! the lhs into registers and half of the rhs, while the step before is multiplied. Having whole
//! blocks, they store them to the swizzled stage in shared memory with k outermost, whichever way
//! they lay. The stage takes exactly 16 KiB.
//!
//! Both operands are seen as lines along k: m lines for the lhs, and n for the rhs.

use crate::operand::{Matrix, size_from_end};
use crate::plan::{GROUP_SIZE, View};
use crate::{Capabilities, shader::Memory};
use cubecl::prelude::*;

/// CUDA's `float4`.
pub(super) type Quad = Vector<f32, Const<4>>;

/// The threads that fetch one operand.
pub(super) const FETCHERS: usize = GROUP_SIZE / 2;
/// The quads in one operand's half of the stage.
const STAGED: usize = 4 * FETCHERS;
/// The threads along each side of the tile.
pub(super) const THREADS_PER_SIDE: usize = 16;

/// The side of a group's tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TileSize(pub usize);

impl TileSize {
    pub const SMALL: Self = Self(64);
    const LARGE: Self = Self(128);

    /// The large tile reads half as much for each product, but there must be enough of them.
    pub fn choose(device: &Capabilities, batches: usize, rows: usize, columns: usize) -> Self {
        let large = Self::LARGE.tiles(batches, rows, columns);
        let mostly_full = 3 * large <= Self::SMALL.tiles(batches, rows, columns);
        if mostly_full && large >= device.compute_units as usize {
            Self::LARGE
        } else {
            Self::SMALL
        }
    }

    pub fn tiles(self, batches: usize, rows: usize, columns: usize) -> usize {
        batches * rows.div_ceil(self.0) * columns.div_ceil(self.0)
    }

    fn quads(self) -> usize {
        self.0 / 4
    }

    /// The blocks that one step covers along k.
    pub fn blocks(self) -> usize {
        FETCHERS / self.quads()
    }

    /// The quads that a thread has along each side.
    fn spans(self) -> usize {
        self.quads() / THREADS_PER_SIDE
    }

    /// The quads of a thread's result.
    pub fn results(self) -> usize {
        4 * self.spans().pow(2)
    }
}

/// Which axis of an operand is contiguous in memory: k, or else m or n.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Major {
    K,
    Mn,
}

impl Major {
    /// The major axis of `[.., lines, k]`, and the vector size that a [`Panel`] can read along it.
    pub fn of(view: &View) -> (Self, usize) {
        let last = view.rank() - 1;
        let step = |axis: usize| view.strides()[axis].unsigned_abs();
        let is_mn_major = step(last - 1) == 1 && step(last) != 1 && size_from_end(view, 2) > 1;
        let (major, axis) = if is_mn_major {
            (Self::Mn, last - 1)
        } else {
            (Self::K, last)
        };
        (major, if view.is_vectorizable(axis, 4) { 4 } else { 1 })
    }
}

/// Where a block lies within a step, in blocks.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(super) struct BlockCoord {
    pub mn: usize,
    pub k_block: usize,
}

/// Where this thread's block lies, such that neighbouring threads read neighbouring memory.
#[cube]
pub(super) fn block_coord(
    fetcher: usize,
    #[comptime] major: Major,
    #[comptime] tile: TileSize,
) -> BlockCoord {
    if comptime![major == Major::K] {
        BlockCoord {
            mn: fetcher / tile.blocks(),
            k_block: fetcher % tile.blocks(),
        }
    } else {
        BlockCoord {
            mn: fetcher % tile.quads(),
            k_block: fetcher / tile.quads(),
        }
    }
}

#[cube]
pub(super) fn fetcher() -> usize {
    UNIT_POS as usize % FETCHERS
}

/// An operand as one thread reads it: four lines of a matrix of lines by k.
#[derive(CubeType)]
pub(super) struct Panel {
    matrix: Matrix,
    block_coord: BlockCoord,
    line: usize,
    lines: usize,
    k: usize,
    #[cube(comptime)]
    major: Major,
}

#[cube]
impl Panel {
    /// For the tile whose first line is `first`.
    pub fn new(
        matrix: Matrix,
        first: usize,
        lines: usize,
        k: usize,
        block_coord: BlockCoord,
        #[comptime] major: Major,
    ) -> Panel {
        Panel {
            matrix,
            block_coord,
            line: first + block_coord.mn * 4usize,
            lines,
            k,
            major,
        }
    }

    /// Sets `block[4 × dk + line]` for the block that is `k_block` blocks in, except where the
    /// operand has no element.
    pub fn fetch(&self, k_block: usize, block: &mut Array<f32>) {
        let vec_size = self.matrix.memory.vec_size().comptime();
        let is_k_major = comptime![self.major == Major::K];
        #[unroll]
        for vector in 0..16usize / vec_size {
            let outer = comptime![vector * vec_size / 4];
            let inner = comptime![vector * vec_size % 4];
            let line = comptime![if is_k_major { outer } else { inner }];
            let dk = comptime![if is_k_major { inner } else { outer }];
            let row = self.line + line;
            let column = k_block * 4usize + dk;
            if row < self.lines && column < self.k {
                let values = self.matrix.load(row, column);
                #[unroll]
                for i in 0..vec_size {
                    let at = comptime![4 * dk + line + i * if is_k_major { 4 } else { 1 }];
                    block[at] = values[i];
                }
            }
        }
    }
}

/// The shared memory that holds one step of both operands.
#[derive(CubeType)]
pub(super) struct Stage {
    pub quads: Shared<[Quad]>,
    #[cube(comptime)]
    tile: TileSize,
}

#[cube]
impl Stage {
    pub fn new(#[comptime] tile: TileSize) -> Stage {
        Stage {
            quads: Shared::<[Quad]>::new_slice(2 * STAGED),
            tile,
        }
    }

    /// Where a block's first quad lies. The swizzle spreads blocks of one line over the banks.
    fn index(&self, mn: usize, k_block: usize) -> usize {
        let tile = comptime![self.tile];
        k_block * tile.0 + (mn ^ (k_block * tile.spans()))
    }

    pub fn put(&mut self, rhs: bool, block_coord: BlockCoord, block: &Array<f32>) {
        let tile = comptime![self.tile];
        let first = self.index(block_coord.mn, block_coord.k_block) + select(rhs, STAGED, 0usize);
        #[unroll]
        for dk in 0..4usize {
            let mut quad = Quad::new(0f32);
            #[unroll]
            for line in 0..4usize {
                quad.insert(line, block[4 * dk + line]);
            }
            self.quads[first + dk * tile.quads()] = quad;
        }
    }

    /// Adds the product of the first `blocks` blocks along k to `sums`: see [`result_coord`].
    pub fn multiply(&self, blocks: usize, sums: &mut Array<Quad>) {
        let tile = comptime![self.tile];
        let spans = tile.spans();
        for k_block in 0..min(blocks, tile.blocks()) {
            let lhs = self.index(UNIT_POS as usize / THREADS_PER_SIDE, k_block);
            let rhs = self.index(UNIT_POS as usize % THREADS_PER_SIDE, k_block) + STAGED;
            #[unroll]
            for dk in 0..4usize {
                let mut columns = Sequence::<Quad>::new();
                #[unroll]
                for span in 0..spans {
                    columns.push(self.quads[rhs + (dk * tile.quads() + span * THREADS_PER_SIDE)]);
                }
                #[unroll]
                for down in 0..spans {
                    let rows = self.quads[lhs + (dk * tile.quads() + down * THREADS_PER_SIDE)];
                    #[unroll]
                    for at in 0..4 * spans {
                        let result = 4 * spans * down + at;
                        let factor = Quad::new(rows.extract(at % 4));
                        sums[result] = fma(factor, columns[at / 4], sums[result]);
                    }
                }
            }
        }
    }
}

/// The row and the first column, within the tile, of one of this thread's result quads.
#[cube]
pub(super) fn result_coord(result: usize, #[comptime] tile: TileSize) -> (usize, usize) {
    let span = result / 4usize;
    let row = span / tile.spans() * THREADS_PER_SIDE + UNIT_POS as usize / THREADS_PER_SIDE;
    let column = span % tile.spans() * THREADS_PER_SIDE + UNIT_POS as usize % THREADS_PER_SIDE;
    (row * 4usize + result % 4usize, column * 4usize)
}

/// The group's tile, over `blocks` blocks along k. Each step is fetched while the one before is
/// multiplied. It passes a barrier before it writes the stage, and none after it last reads it.
///
/// The result is a copy, so that indexing it at run time leaves the running sums in registers.
#[cube]
pub(super) fn gemm_mainloop(
    stage: &mut Stage,
    lhs: &Panel,
    rhs: &Panel,
    blocks: usize,
) -> Array<Quad> {
    let tile = comptime![stage.tile];
    let is_rhs = UNIT_POS as usize >= FETCHERS;
    let block_coord = BlockCoord {
        mn: select(is_rhs, rhs.block_coord.mn, lhs.block_coord.mn),
        k_block: select(is_rhs, rhs.block_coord.k_block, lhs.block_coord.k_block),
    };
    let mut sums = Array::<Quad>::new(tile.results());
    let mut staged = 0usize;
    for start in range_stepped(0usize, blocks + tile.blocks(), tile.blocks()) {
        let mut block = Array::<f32>::new(16usize);
        if is_rhs {
            rhs.fetch(start + block_coord.k_block, &mut block);
        } else {
            lhs.fetch(start + block_coord.k_block, &mut block);
        }
        stage.multiply(staged, &mut sums);
        if start < blocks {
            sync_cube();
            stage.put(is_rhs, block_coord, &block);
            sync_cube();
            staged = blocks - start;
        }
    }
    let mut results = Array::<Quad>::new(tile.results());
    #[unroll]
    for result in 0..tile.results() {
        results[result] = sums[result];
    }
    results
}

/// Writes one vector of `quad`, from `first` on.
#[cube]
pub(super) fn store_part(memory: &Memory, position: usize, quad: Quad, #[comptime] first: usize) {
    let vec_size = memory.vec_size().comptime();
    let mut values = Array::<f32>::new(vec_size);
    #[unroll]
    for i in 0..vec_size {
        values[i] = quad.extract(first + i);
    }
    memory.store_vector::<f32>(position, &values);
}

/// Writes what of `quad` lies before column `end`.
#[cube]
pub(super) fn store_quad(matrix: &Matrix, row: usize, column: usize, end: usize, quad: Quad) {
    let vec_size = matrix.memory.vec_size().comptime();
    #[unroll]
    for vector in 0..4usize / vec_size {
        let at = column + vector * vec_size;
        if at < end {
            store_part(
                &matrix.memory,
                matrix.position(row, at),
                quad,
                vector * vec_size,
            );
        }
    }
}
