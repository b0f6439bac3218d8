//! A register-tiled SIMT GEMM, for floats of any layout on any device.
//!
//! A thread group has one tile of the output, and runs [the shared main loop](gemm_mainloop) over
//! all of k. Each thread then applies the epilogue to its registers, and stores them four at a
//! time. One product with too few tiles to fill the GPU is split-K: the parts of k become a batch.

use super::problem::{Gemm, Problem};
use crate::Capabilities;
use crate::composite::epilogue::Terms;
use crate::composite::output::{most_splits, split_k};
use crate::composite::register_tiles::{Major, Panel, Stage, TileSize, block_coord};
use crate::composite::register_tiles::{fetcher, gemm_mainloop, result_coord, store_quad};
use crate::operand::vec_size_or_one;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use cubecl::prelude::*;
use tensorport_core::Layout;

/// Split-K costs another pass, which a shorter k does not repay.
const SHORTEST_TO_SPLIT: usize = 384;
const SHORTEST_SPLIT: usize = 64;
/// The groups that keep a multiprocessor busy.
const BUSY_GROUPS: usize = 4;

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem) -> Planned {
    let [_, m, n, k] = problem.sizes();
    let splits = splits(plan.target, problem);
    if splits == 1 {
        return run_whole(plan, problem);
    }
    let parts = |view: &View, lines: usize| -> Planned<View> {
        let [across, along] = [2, 1].map(|back| view.strides()[view.rank() - back]);
        let strides = [along * (k / splits) as isize, across, along];
        let layout = Layout::new(&[splits, lines, k / splits], &strides, view.layout.offset());
        Ok(view.with_layout(layout?))
    };
    let (lhs, rhs) = (parts(&problem.lhs, m)?, parts(&problem.rhs, n)?);
    let row = |bias: &View| -> Planned<View> {
        let stride = bias.strides()[bias.rank() - 1];
        Ok(bias.with_layout(Layout::new(&[n], &[stride], bias.layout.offset())?))
    };
    let terms = Terms {
        bias: problem.terms.bias.as_ref().map(row).transpose()?,
        ..problem.terms.clone()
    };
    let output = problem.output.with_layout(Layout::dense(&[m, n])?);
    split_k(plan, splits, &output, &terms, |plan, partials, terms| {
        let batch = Problem {
            lhs,
            rhs,
            terms: terms.clone(),
            output: partials.with_layout(Layout::dense(&[splits, m, n])?),
        };
        run_whole(plan, &batch)
    })
}

/// Into how many equal parts k is cut, each of whole vectors.
fn splits(device: &Capabilities, problem: &Problem) -> usize {
    let ([batches, m, n, k], terms) = (problem.sizes(), &problem.terms);
    let is_plain = (terms.residual.iter().chain([&problem.output])).all(|it| it.layout.is_dense())
        && (terms.bias.iter()).all(|it| it.strides()[it.rank() - 2] == 0);
    if batches > 1 || k < SHORTEST_TO_SPLIT || !is_plain {
        return 1;
    }
    let room = BUSY_GROUPS * device.compute_units as usize / TileSize::SMALL.tiles(1, m, n);
    let most = most_splits(device, &problem.output)
        .min(room)
        .min(k / SHORTEST_SPLIT);
    (2..=most)
        .rfind(|splits| k % (4 * splits) == 0)
        .unwrap_or(1)
}

fn run_whole(plan: &mut Plan<'_>, problem: &Problem) -> Planned {
    let [batches, m, n, _] = problem.sizes();
    let tile = TileSize::choose(plan.target, batches, m, n);
    let (lhs_major, lhs_vec_size) = Major::of(&problem.lhs);
    let (rhs_major, rhs_vec_size) = Major::of(&problem.rhs);
    let args = TiledGemmArgs {
        gemm: problem.gemm([
            lhs_vec_size,
            rhs_vec_size,
            vec_size_or_one([&problem.output], 4),
        ]),
        tiles_m: m.div_ceil(tile.0),
        tiles_n: n.div_ceil(tile.0),
        tile,
        lhs_major,
        rhs_major,
    };
    let pass = Pass::new(
        "gemm_register_tiles",
        gemm_register_tiles::expand,
        GROUP_SIZE,
        args,
    );
    plan.run(
        pass.multiply_adds(problem.sizes()),
        tile.tiles(batches, m, n),
    )
}

arguments! {
    struct TiledGemm from TiledGemmArgs {
        gemm: Gemm,
        tiles_m: usize,
        tiles_n: usize,
    } comptime {
        tile: TileSize,
        lhs_major: Major,
        rhs_major: Major,
    }
}

#[cube]
fn gemm_register_tiles(args: &TiledGemm) {
    let gemm = &args.gemm;
    let tile = comptime![args.tile];
    let lhs_major = comptime![args.lhs_major];
    let rhs_major = comptime![args.rhs_major];
    let batch = gemm
        .batches
        .coordinates(CUBE_POS / args.tiles_n / args.tiles_m);
    let first_row = CUBE_POS / args.tiles_n % args.tiles_m * tile.0;
    let first_column = CUBE_POS % args.tiles_n * tile.0;
    let k = gemm.k;
    let lhs_coord = block_coord(fetcher(), lhs_major, tile);
    let rhs_coord = block_coord(fetcher(), rhs_major, tile);
    let lhs = Panel::new(
        gemm.lhs.at(&batch),
        first_row,
        gemm.m,
        k,
        lhs_coord,
        lhs_major,
    );
    let rhs = gemm.rhs.at(&batch);
    let rhs = Panel::new(rhs, first_column, gemm.n, k, rhs_coord, rhs_major);
    let mut stage = Stage::new(tile);
    let sums = gemm_mainloop(&mut stage, &lhs, &rhs, k.div_ceil(4usize));

    let output = gemm.output.at(&batch);
    for result in 0..tile.results() {
        let within = result_coord(result, tile);
        let row = first_row + within.0;
        let column = first_column + within.1;
        if row < gemm.m && column < gemm.n {
            let mut quad = sums[result];
            #[unroll]
            for i in 0..4usize {
                let at = min(column + i, gemm.n - 1usize);
                let value = gemm.finish(&batch, row, at, quad.extract(i));
                quad.insert(i, value);
            }
            store_quad(&output, row, column, gemm.n, quad);
        }
    }
}
