//! A tiled transpose, fused with a map, for inputs that are contiguous along another axis than the
//! output.
//!
//! A thread group has one tile. Each thread reads a vector along the input's axis and writes one
//! along the output's, so both are coalesced. Between the two the tile passes through padded shared
//! memory.

use super::formula::{Formula, FormulaArgs, ideal_vec_size};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, Slot, View, arguments, pad_rank};
use crate::shader::{Bits, Memory, Shape, SharedBits, Strides, joined};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::Program;

/// Along a shorter axis, a tile would be mostly empty.
const LEAST_SIDE: usize = 32;

fn lies_along(view: &View, axis: usize) -> bool {
    let across = view.strides()[view.rank() - 1].unsigned_abs() > 1;
    view.slot != Slot::Positions && view.strides()[axis] == 1 && across
}

/// An axis other than the last along which some input lies, if tiles would be worth their cost.
/// `views` are the operands and then the output.
pub(super) fn axis_to_tile(views: &[View]) -> Option<usize> {
    let (output, operands) = views.split_last()?;
    let (&columns, others) = output.shape().split_last()?;
    (0..others.len()).find(|&axis| {
        columns.min(others[axis]) >= LEAST_SIDE
            && operands.iter().any(|view| lies_along(view, axis))
    })
}

pub(super) fn map(
    plan: &mut Plan<'_>,
    program: &Program,
    views: Vec<View>,
    axis: usize,
) -> Planned {
    let rank = views[0].rank();
    let mut order: Vec<_> = (0..rank).filter(|&other| other != axis).collect();
    order.insert(rank - 2, axis);
    let mut views = views
        .iter()
        .map(|view| view.permute(&order))
        .collect::<Planned<Vec<_>>>()?;
    // Padding goes after the first axis, which for a lone matrix must not be its rows.
    let rank = match rank {
        2 => rank,
        _ => pad_rank(&mut views, 0..rank)?,
    };
    let (down, along) = (rank - 2, rank - 1);
    let (operands, output) = (&views[..views.len() - 1], &views[views.len() - 1]);
    let (rows, columns) = (output.shape()[down], output.shape()[along]);

    let ideal = ideal_vec_size(program, &views).min(8);
    let vec_size = if output.is_vectorizable(along, ideal) && rows.is_multiple_of(ideal) {
        ideal
    } else {
        1
    };
    let roomy = plan.target.max_group_size >= 512 && plan.target.max_shared_bytes >= 48 << 10;
    let group_size = if vec_size == 8 && roomy {
        512
    } else {
        GROUP_SIZE
    };
    let height = 1 << ((group_size * vec_size).ilog2() / 2);
    let tile = Tile {
        height,
        width: group_size * vec_size / height,
        diagonal: false,
    };

    let mut room = plan.target.max_shared_bytes.min(48 << 10) as usize;
    let mut exchanged = Vec::new();
    for view in operands {
        let bytes = tile.cells() * view.width().max(4);
        let exchanges = lies_along(view, down) && bytes <= room;
        room -= if exchanges { bytes } else { 0 };
        exchanged.push(exchanges);
    }
    let mut tiles = output.shape().to_vec();
    (tiles[down], tiles[along]) = (rows.div_ceil(tile.height), columns.div_ceil(tile.width));

    let diagonal = rows == columns && exchanged.contains(&false);
    let axis_of = |at: usize| if exchanged[at] { down } else { along };
    let groups = tiles.iter().product();
    let args = TransposeArgs {
        formula: FormulaArgs::new(program, operands, vec_size, axis_of),
        output: output.write(vec_size),
        strides: output.strides().into(),
        tiles,
        rows,
        columns,
        tile: Tile { diagonal, ..tile },
        exchanged,
    };
    plan.run(
        Pass::new("transpose_tiles", transpose_tiles::expand, group_size, args),
        groups,
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tile {
    height: usize,
    width: usize,
    /// Whether tiles run beside their mirror images, so that `xᵀ + x` reads memory once.
    diagonal: bool,
}

impl Tile {
    /// A column takes one cell more than it needs, which spreads a row over the memory's banks.
    fn pitch(self) -> usize {
        self.height + 1
    }

    fn cells(self) -> usize {
        self.pitch() * self.width
    }
}

arguments! {
    struct Transpose from TransposeArgs {
        formula: Formula,
        output: Memory,
        strides: Strides,
        tiles: Shape,
        rows: usize,
        columns: usize,
    } comptime {
        tile: Tile,
        /// For each operand, whether it goes through shared memory.
        exchanged: Vec<bool>,
    }
}

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Cell {
    row: usize,
    column: usize,
}

/// The coordinates of the element at `cell` of the matrix that the tile at `tile_at` lies in.
#[cube]
fn locate(tile_at: &Sequence<usize>, cell: Cell) -> Sequence<usize> {
    let mut at = Sequence::<usize>::new();
    #[unroll]
    for axis in 0..tile_at.len().comptime() - 2usize {
        at.push(tile_at[axis]);
    }
    joined(&at, seq![cell.row, cell.column])
}

#[cube]
fn transpose_tiles(args: &Transpose) {
    let formula = &args.formula;
    let tile = comptime![args.tile];
    let exchanged = comptime![args.exchanged.clone()];
    let vec_size = args.output.vec_size().comptime();
    let tile_at = args.tiles.coordinates(CUBE_POS);
    let along = tile_at.len().comptime() - 1usize;
    let down = along - 1usize;
    let mut band = tile_at[down];
    if tile.diagonal {
        let bands = args.rows.div_ceil(tile.height);
        band = (band + bands - tile_at[along] % bands) % bands;
    }
    let top = band * tile.height;
    let left = tile_at[along] * tile.width;
    let first = UNIT_POS as usize * vec_size;
    let read = Cell {
        row: first % tile.height,
        column: first / tile.height,
    };
    let written = Cell {
        row: first / tile.width,
        column: first % tile.width,
    };

    // A thread beyond the edge reads the edge again, so that all take part in the exchange.
    let across = Cell {
        row: (top + read.row).min(args.rows - vec_size),
        column: (left + read.column).min(args.columns - 1usize),
    };
    let own = Cell {
        row: (top + written.row).min(args.rows - 1usize),
        column: (left + written.column).min(args.columns - vec_size),
    };
    let at = locate(&tile_at, own);
    let count = formula.inputs.len().comptime();
    let mut loaded = Sequence::<Sequence<Bits>>::new();
    #[unroll]
    for input in 0..count {
        let cell = if comptime![exchanged[input]] {
            across
        } else {
            own
        };
        loaded.push(formula.inputs[input].load(&locate(&tile_at, cell), vec_size));
    }
    let mut inputs = Sequence::<Sequence<Bits>>::new();
    #[unroll]
    for input in 0..count {
        if comptime![exchanged[input]] {
            let dtype = formula.inputs[input].dtype().comptime();
            inputs.push(exchange(&loaded[input], read, written, tile, dtype));
        } else {
            inputs.push(loaded[input].clone());
        }
    }
    if top + written.row < args.rows && left + written.column < args.columns {
        let results = formula.apply(&inputs, &at);
        args.output.store_from(
            args.strides.position(&at),
            &results,
            formula.dtype().comptime(),
        );
    }
}

/// Gives `values`, which run down the tile from `read`, for those that run along from `written`.
#[cube]
fn exchange(
    values: &Sequence<Bits>,
    read: Cell,
    written: Cell,
    #[comptime] tile: Tile,
    #[comptime] dtype: DType,
) -> Sequence<Bits> {
    let pitch = comptime![tile.pitch()];
    let vec_size = values.len().comptime();
    let mut shared = SharedBits::new(comptime![tile.cells()], dtype);
    #[unroll]
    for i in 0..vec_size {
        shared.write((read.column * pitch + read.row + i) as u32, values[i]);
    }
    sync_cube();
    let mut transposed = Sequence::<Bits>::new();
    #[unroll]
    for i in 0..vec_size {
        transposed.push(shared.read(((written.column + i) * pitch + written.row) as u32));
    }
    transposed
}
