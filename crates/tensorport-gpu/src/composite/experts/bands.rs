//! How the warps of a GEMM on tensor cores share out the [tiles](super::routing) of a layer.
//!
//! A warp multiplies a band of 16 rows of the weight, as `mma`'s lhs, by a tile of 8 to 32 rows of
//! activations. A thread group's warps take neighbouring bands and split k (sliced-K), and their
//! sums meet in shared memory.

use super::routing::{Routes, Routing};
use crate::composite::layer::{Layer, Results};
use crate::composite::ptx::WARP;
use crate::plan::{GROUP_SIZE, Plan, Planned, arguments};
use crate::shader::Divisor;
use cubecl::prelude::*;

/// The rows of each matrix in one of `mma`'s fragments.
pub(in crate::composite) const EIGHT: usize = 8;
const BAND: usize = 2 * EIGHT;
const WARPS: usize = GROUP_SIZE / WARP;
const MOST_TILE_M: usize = 32;
/// With so many groups for each multiprocessor, k need be split no further.
const BUSY_GROUPS: usize = 6;
/// Spreads the rows of sums over the banks of shared memory.
const PADDING: usize = 4;

impl Routing {
    /// Tiles that suit [`Bands`], and are about as large as each expert's share.
    pub fn for_bands(plan: &mut Plan<'_>, layer: &Layer, experts: usize) -> Planned<Self> {
        let share = layer.rows().div_ceil(experts).next_power_of_two();
        Self::new(plan, layer, experts, share.clamp(EIGHT, MOST_TILE_M))
    }

    /// The kernel's argument, and how many groups it needs.
    pub fn bands(&self, plan: &Plan<'_>, layer: &Layer) -> Planned<(BandsArgs, usize)> {
        // Warps that do not split k read the same activations, and so share them in the L1 cache.
        let groups = |lanes: usize| layer.n().div_ceil(BAND * WARPS / lanes) * self.tiles;
        let fills =
            |&lanes: &usize| groups(lanes) >= BUSY_GROUPS * plan.target.compute_units as usize;
        let lanes = [2, 4].into_iter().find(fills).unwrap_or(WARPS);
        let bands = BandsArgs {
            routes: self.routes(plan, layer)?,
            results: layer.results(),
            experts: self.experts,
            tiles: self.tiles,
            lanes,
        };
        Ok((bands, groups(lanes)))
    }
}

arguments! {
    pub(in crate::composite) struct Bands from BandsArgs {
        pub routes: Routes,
        pub results: Results,
        experts: usize,
        tiles: Divisor,
    } comptime {
        /// The warps that split k.
        pub lanes: usize,
    }
}

/// What a thread works on.
#[derive(CubeType)]
pub(in crate::composite) struct Place {
    pub tile: usize,
    /// If so, the whole group has nothing to do.
    pub is_empty: bool,
    /// The upper of its two rows in the stack of weights. It may be beyond the last.
    pub row: usize,
    /// Its warp's part of k.
    pub lane: usize,
    /// The group's first column, and the thread's from there.
    first_column: usize,
    column: usize,
}

#[cube]
impl Bands {
    pub fn place(&self) -> Place {
        let bands = comptime![WARPS / self.lanes];
        let (group, tile) = self.tiles.div_rem(CUBE_POS);
        let end = self.experts * self.results.n;
        let columns = self.routes.columns(tile, &self.results, 0usize, end);
        let warp = UNIT_POS as usize / WARP;
        let first_column = group * comptime![bands * BAND];
        let column = warp % bands * BAND + UNIT_POS as usize % WARP / 4usize;
        Place {
            tile,
            is_empty: columns.end == 0usize,
            row: columns.origin + first_column + column,
            lane: warp / bands,
            first_column,
            column,
        }
    }

    /// Adds up the warps' sums and stores the results. The sums are `[weights, tile_m / 8, 4]`, and
    /// the last axis is as for `mma`. Every thread of the group must call this.
    pub fn finish(&self, place: &Place, sums: &Array<f32>, #[comptime] weights: usize) {
        let tile_m = comptime![self.routes.tile_m];
        let lanes = comptime![self.lanes];
        let span = comptime![BAND * WARPS / lanes];
        let pitch = comptime![span + PADDING];
        let thread = UNIT_POS as usize;
        let mut partials = Shared::<[f32]>::new_slice(comptime![lanes * weights * tile_m * pitch]);
        let line = place.lane * comptime![weights * tile_m] + thread % 4usize * 2usize;
        #[unroll]
        for at in 0..comptime![weights * tile_m / 2] {
            let offset = comptime![(at / 4 * EIGHT + at % 2) * pitch + at % 4 / 2 * EIGHT];
            partials[line * pitch + place.column + offset] = sums[at];
        }
        sync_cube();
        for result in range_stepped(thread, comptime![tile_m * span], GROUP_SIZE) {
            let (i, within) = (result / span, result % span);
            let (row, column) = (self.routes.row(place.tile, i), place.first_column + within);
            if row < self.results.rows && column < self.results.n {
                let mut totals = Array::<f32>::new(weights);
                #[unroll]
                for which in 0..weights {
                    let mut total = 0f32;
                    #[unroll]
                    for lane in 0..lanes {
                        let line = i + comptime![(lane * weights + which) * tile_m];
                        total += partials[line * pitch + within];
                    }
                    totals[which] = total;
                }
                self.results.finish(row, column, &totals);
            }
        }
    }
}
