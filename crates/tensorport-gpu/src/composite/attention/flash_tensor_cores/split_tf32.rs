//! Both GEMMs for f32, by the method known as 3xTF32.
//!
//! Tensor cores keep 11 bits of an f32. So each number is split into those and a remainder, and a
//! product is the sum of three, which is right to about 21 bits. Tensor cores also round their sums
//! towards zero, so they add up only one tile, and the tiles are added as floats.

use super::config::{Config, load_block};
use crate::composite::ptx::{self, Fragment};
use crate::composite::register_tiles::Quad;
use cubecl::prelude::*;

/// The bits that tensor cores keep of a float, and the float that makes up the rest.
#[cube]
fn split(word: u32) -> (u32, u32) {
    let high = word & 0xffff_e000u32;
    let low = f32::reinterpret(word) - f32::reinterpret(high);
    (high, u32::reinterpret(low))
}

/// 16 rows of the lhs, as a fragment of each part for each 8 along k.
#[derive(CubeType)]
struct Lhs {
    high: Sequence<Fragment>,
    low: Sequence<Fragment>,
}

#[cube]
impl Lhs {
    fn new(fragments: &Sequence<Fragment>) -> Lhs {
        let mut high = Sequence::<Fragment>::new();
        let mut low = Sequence::<Fragment>::new();
        #[unroll]
        for step in 0..fragments.len() {
            let fragment = fragments[step];
            let mut highs = Fragment::new(0u32);
            let mut lows = Fragment::new(0u32);
            #[unroll]
            for i in 0..4usize {
                let parts = split(fragment.extract(i));
                highs.insert(i, parts.0);
                lows.insert(i, parts.1);
            }
            high.push(highs);
            low.push(lows);
        }
        Lhs { high, low }
    }

    /// Adds its product with 8 columns to `sums[at..at + 4]`. `rhs` has two words for each step.
    fn multiply_add(&self, rhs: &Sequence<u32>, sums: &mut Array<f32>, #[comptime] at: usize) {
        let mut large = Quad::new(0f32);
        let mut left = Quad::new(0f32);
        let mut right = Quad::new(0f32);
        #[unroll]
        for step in 0..self.high.len() {
            let near = split(rhs[comptime![2 * step]]);
            let far = split(rhs[comptime![2 * step + 1]]);
            large = ptx::mma_tf32(self.high[step], near.0, far.0, large);
            left = ptx::mma_tf32(self.low[step], near.0, far.0, left);
            right = ptx::mma_tf32(self.high[step], near.1, far.1, right);
        }
        #[unroll]
        for i in 0..4usize {
            // An infinity's remainder is NaN, and the large sum is then the whole answer.
            let small = left.extract(i) + right.extract(i);
            sums[at + i] += large.extract(i) + select(small.abs() < f32::MAX, small, 0f32);
        }
    }
}

/// Adds `Q·Kᵀ` to `scores`. For `ldmatrix`, 8 × 4 floats are 8 × 8 halves.
#[cube]
pub(super) fn qk_gemm(
    queries: &Sequence<Fragment>,
    keys: u32,
    scores: &mut Array<f32>,
    #[comptime] config: Config,
) {
    let lhs = Lhs::new(queries);
    #[unroll]
    for down in 0..config.tile_keys / 16 {
        let mut upper = Sequence::<u32>::new();
        let mut lower = Sequence::<u32>::new();
        #[unroll]
        for step in 0..config.blocks() {
            let block = load_block(keys, down, step, false, config);
            #[unroll]
            for i in 0..2usize {
                upper.push(block.extract(i));
                lower.push(block.extract(i + 2));
            }
        }
        lhs.multiply_add(&upper, scores, comptime![8 * down]);
        lhs.multiply_add(&lower, scores, comptime![8 * down + 4]);
    }
}

/// Adds `P·V` to `output`. The order along k is free, so a thread takes the values of the two keys
/// in each 8 whose weights it has.
#[cube]
pub(super) fn pv_gemm(
    weights: &Array<f32>,
    values: u32,
    output: &mut Array<f32>,
    #[comptime] config: Config,
) {
    let mut fragments = Sequence::<Fragment>::new();
    #[unroll]
    for step in 0..config.tile_keys / 8 {
        let mut fragment = Fragment::new(0u32);
        #[unroll]
        for i in 0..4usize {
            let at = comptime![4 * step + i % 2 * 2 + i / 2];
            fragment.insert(i, u32::reinterpret(weights[at]));
        }
        fragments.push(fragment);
    }
    let lhs = Lhs::new(&fragments);
    let lane = UNIT_POS % 32u32;
    let origin = values + lane % 4u32 * comptime![2 * config.pitch() as u32] + lane / 4u32 * 4u32;
    #[unroll]
    for across in 0..config.padded_dim / 8 {
        let mut rhs = Sequence::<u32>::new();
        #[unroll]
        for own in 0..config.tile_keys / 4 {
            let key = comptime![own / 2 * 8 + own % 2];
            let place = comptime![(key * config.pitch() + 32 * across) as u32];
            rhs.push(ptx::load_word(origin + place));
        }
        lhs.multiply_add(&rhs, output, comptime![4 * across]);
    }
}
