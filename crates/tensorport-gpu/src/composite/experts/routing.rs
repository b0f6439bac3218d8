//! Cuts a layer's rows into tiles, each of which meets one matrix.
//!
//! A few rows are a tile each. Many are first sorted by expert, so that a tile shares its weights:
//! a thread group for each expert counts the rows of the experts before it, and then lists its own.
//! The host never learns the counts, so it launches as many tiles as there could be.

use crate::composite::layer::{Layer, Results};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments, decline};
use crate::primitive::entry_at;
use crate::shader::{Memory, Shape, Strides};
use cubecl::prelude::*;
use tensorport_core::DType;

/// The rows of activations that share a GEMV's pass over the weights, if any do.
pub(in crate::composite) const GEMV_TILE_M: usize = 4;

pub(in crate::composite) struct Routing {
    pub tile_m: usize,
    pub tiles: usize,
    pub experts: usize,
    /// For each tile, its rows and then its expert.
    sorted: Option<View>,
}

impl Routing {
    /// Whether enough of a layer's rows meet each of its matrices to share tiles.
    pub fn shares_tiles(layer: &Layer, experts: usize) -> bool {
        layer.rows() > experts
    }

    /// For a layer with so many matrices.
    pub fn new(plan: &mut Plan<'_>, layer: &Layer, experts: usize, tile_m: usize) -> Planned<Self> {
        let rows = layer.rows();
        let in_order = Self {
            tile_m,
            tiles: rows.div_ceil(tile_m),
            experts,
            sorted: None,
        };
        let Some(indices) = layer.experts.as_ref().filter(|_| tile_m > 1) else {
            return Ok(in_order);
        };
        if u32::try_from(rows).is_err() {
            return decline("it sorts fewer than 2³² rows");
        }
        let tiles = rows / tile_m + experts;
        let sorted = plan.scratch(DType::U32, &[tiles, tile_m + 1])?;
        let args = SortArgs {
            indices: IndicesArgs::new(plan, indices, experts)?,
            sorted: sorted.write(1),
            tile_m,
        };
        let pass = Pass::new("sort_by_expert", sort_by_expert::expand, GROUP_SIZE, args);
        plan.run(pass.loads([2, experts, rows]), experts)?;
        Ok(Self {
            tiles,
            sorted: Some(sorted),
            ..in_order
        })
    }

    pub fn for_gemv(plan: &mut Plan<'_>, layer: &Layer, experts: usize) -> Planned<Self> {
        let is_shared = Self::shares_tiles(layer, experts);
        Self::new(
            plan,
            layer,
            experts,
            if is_shared { GEMV_TILE_M } else { 1 },
        )
    }

    pub fn routes(&self, plan: &Plan<'_>, layer: &Layer) -> Planned<RoutesArgs> {
        let indices = layer.experts.as_ref().filter(|_| self.sorted.is_none());
        let indices = indices.map(|it| IndicesArgs::new(plan, it, self.experts));
        Ok(RoutesArgs {
            indices: indices.transpose()?,
            ..self.order()
        })
    }

    /// [`routes`](Self::routes) for a kernel that asks only for rows.
    pub fn order(&self) -> RoutesArgs {
        RoutesArgs {
            indices: None,
            sorted: self.sorted.as_ref().map(|sorted| sorted.read(1)),
            tile_m: self.tile_m,
        }
    }
}

arguments! {
    /// Indices that pick from `entries` things.
    pub(in crate::composite) struct Indices from IndicesArgs {
        memory: Memory,
        shape: Shape,
        strides: Strides,
        entries: usize,
        status: Memory,
    }
}

impl IndicesArgs {
    pub fn new(plan: &Plan<'_>, view: &View, entries: usize) -> Planned<Self> {
        Ok(Self {
            memory: view.read(1),
            shape: view.shape().into(),
            strides: view.strides().into(),
            entries,
            status: plan.status()?.write(1),
        })
    }
}

#[cube]
impl Indices {
    /// The index that has this number. One that is out of range is reported, and gives 0.
    pub fn get(&self, number: usize) -> usize {
        let position = self.strides.position(&self.shape.coordinates(number));
        let entry = entry_at(&self.memory, position, self.entries);
        if entry == self.entries {
            self.status.store::<u32>(0usize, 1u32);
        }
        select(entry == self.entries, 0usize, entry)
    }
}

arguments! {
    /// A [`Routing`], as a kernel follows it.
    pub(in crate::composite) struct Routes from RoutesArgs {
        indices: ComptimeOption<Indices>,
        sorted: ComptimeOption<Memory>,
    } comptime {
        pub tile_m: usize,
    }
}

#[cube]
impl Routes {
    /// Row `i` of a tile. Where the tile has no more, it is beyond the layer's last.
    pub fn row(&self, tile: usize, i: usize) -> usize {
        let tile_m = comptime![self.tile_m];
        #[comptime]
        match &self.sorted {
            ComptimeOption::Some(sorted) => sorted.load::<usize>(tile * (tile_m + 1) + i),
            ComptimeOption::None => tile * tile_m + i,
        }
    }

    /// How many rows a tile has. For tiles of one, that is known while compiling.
    pub fn count(&self, tile: usize, results: &Results) -> usize {
        if comptime![self.tile_m == 1] {
            1usize.runtime()
        } else {
            let mut count = 0usize;
            #[unroll]
            for i in 0..self.tile_m {
                count += usize::cast_from(self.row(tile, i) < results.rows);
            }
            count
        }
    }

    /// What a tile meets of a stack's rows from `first` to `end`.
    pub fn columns(&self, tile: usize, results: &Results, first: usize, end: usize) -> Columns {
        let mut expert = 0usize;
        #[comptime]
        if let ComptimeOption::Some(indices) = &self.indices {
            expert = indices.get(tile);
        }
        #[comptime]
        if let ComptimeOption::Some(_) = &self.sorted {
            expert = self.row(tile, comptime![self.tile_m].runtime());
        }
        let origin = expert * results.n;
        let is_empty = self.row(tile, 0usize) >= results.rows;
        Columns {
            origin,
            start: max(origin, first),
            end: select(is_empty, 0usize, min(origin + results.n, end)),
        }
    }
}

/// Rows of a stack of matrices, each of which gives a column of the output.
#[derive(CubeType)]
pub(in crate::composite) struct Columns {
    /// The one that gives the first column.
    pub origin: usize,
    pub start: usize,
    pub end: usize,
}

arguments! {
    struct Sort from SortArgs {
        indices: Indices,
        sorted: Memory,
    } comptime {
        tile_m: usize,
    }
}

#[cube]
fn sort_by_expert(args: &Sort) {
    let tile_m = comptime![args.tile_m];
    let (expert, thread) = (CUBE_POS, UNIT_POS as usize);
    let rows = args.indices.shape.count;
    let each = rows.div_ceil(GROUP_SIZE);
    let (start, end) = (min(thread * each, rows), min(thread * each + each, rows));
    let mut earlier = 0u32;
    let mut own = 0u32;
    for row in start..end {
        let index = args.indices.get(row);
        earlier += u32::cast_from(index < expert);
        own += u32::cast_from(index == expert);
    }
    let mut counts = Shared::<[u32]>::new_slice(2 * GROUP_SIZE);
    counts[thread] = earlier;
    counts[thread + GROUP_SIZE] = own;
    sync_cube();
    let mut before = 0usize;
    let mut count = 0usize;
    let mut place = 0usize;
    for other in 0..GROUP_SIZE {
        place = select(other == thread, count, place);
        before += counts[other] as usize;
        count += counts[other + GROUP_SIZE] as usize;
    }

    // One spare tile for each expert makes room for those that are not full.
    let first_tile = before / tile_m + expert;
    let tiles = (before + count) / tile_m + expert + 1usize - first_tile;
    let origin = first_tile * (tile_m + 1);
    for row in start..end {
        if args.indices.get(row) == expert {
            args.sorted
                .store::<usize>(origin + place + place / tile_m, row);
            place += 1usize;
        }
    }
    for spare in range_stepped(count + thread, tiles * tile_m, GROUP_SIZE) {
        args.sorted
            .store::<usize>(origin + spare + spare / tile_m, rows);
    }
    for tile in range_stepped(thread, tiles, GROUP_SIZE) {
        args.sorted
            .store::<usize>(origin + tile * (tile_m + 1) + tile_m, expert);
    }
}
