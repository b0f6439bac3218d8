//! Sums and maxima of f32 rows, for code that is already compiled for a level.

use crate::simd::{Float, Isa};
use tensorport_core::{Element, op::BinaryOp};

/// Independent accumulators hide the latency of an addition.
const CHAINS: usize = 4;
/// No f32 accumulator takes a longer run before it is added to an f64.
const RUN: usize = 2048;

/// Reduces the whole vectors of `values` into one state, and gives the elements that are left over.
#[inline(always)]
fn reduce_vectors<I: Isa, State: Copy>(
    simd: I,
    values: &[f32],
    identity: State,
    absorb: impl Fn(State, I::f32s) -> State,
    merge: impl Fn(State, State) -> State,
) -> (State, &[f32]) {
    let mut chains = [identity; CHAINS];
    let mut groups = values.chunks_exact(CHAINS * I::F32_LANES);
    for group in &mut groups {
        for (index, chain) in chains.iter_mut().enumerate() {
            // SAFETY: the group holds a vector for each chain.
            let vector = unsafe { f32::load(simd, group.as_ptr().add(index * I::F32_LANES)) };
            *chain = absorb(*chain, vector);
        }
    }
    let mut total = merge(merge(chains[0], chains[1]), merge(chains[2], chains[3]));
    let mut vectors = groups.remainder().chunks_exact(I::F32_LANES);
    for vector in &mut vectors {
        // SAFETY: the chunk is one vector long.
        total = absorb(total, unsafe { f32::load(simd, vector.as_ptr()) });
    }
    (total, vectors.remainder())
}

/// The sum of the distances from `center`, and the sum of their squares.
#[inline(always)]
pub fn moments<I: Isa>(simd: I, values: &[f32], center: f32) -> (f64, f64) {
    let (mut totals, centers, zeros) = ((0.0, 0.0), simd.splat_f32s(center), simd.splat_f32s(0.0));
    for run in values.chunks(RUN) {
        let (lanes, rest) = reduce_vectors(
            simd,
            run,
            (zeros, zeros),
            #[inline(always)]
            |(sums, squares), vector| {
                let distances = simd.sub_f32s(vector, centers);
                (
                    simd.add_f32s(sums, distances),
                    simd.fma_f32s(distances, distances, squares),
                )
            },
            #[inline(always)]
            |a, b| (simd.add_f32s(a.0, b.0), simd.add_f32s(a.1, b.1)),
        );
        let (mut sum, mut squares) = (simd.reduce_sum_f32s(lanes.0), simd.reduce_sum_f32s(lanes.1));
        for value in rest {
            sum += value - center;
            squares += (value - center) * (value - center);
        }
        totals = (totals.0 + f64::from(sum), totals.1 + f64::from(squares));
    }
    totals
}

/// The sum. The compiler drops the squares, which nothing reads.
#[inline(always)]
pub fn sum<I: Isa>(simd: I, values: &[f32]) -> f64 {
    moments(simd, values, 0.0).0
}

/// The largest value, or -∞ if there is none. If any is NaN, the result is unspecified.
#[inline(always)]
pub fn largest<I: Isa>(simd: I, values: &[f32]) -> f32 {
    let (lanes, rest) = reduce_vectors(
        simd,
        values,
        simd.splat_f32s(f32::NEG_INFINITY),
        #[inline(always)]
        |a, b| simd.max_f32s(a, b),
        #[inline(always)]
        |a, b| simd.max_f32s(a, b),
    );
    let mut largest = simd.reduce_max_f32s(lanes);
    for &value in rest {
        largest = if value > largest { value } else { largest };
    }
    largest
}

/// The largest or the smallest value, or NaN if any is.
#[inline(always)]
pub fn extreme<I: Isa, const LARGEST: bool>(simd: I, values: &[f32], start: f32) -> f32 {
    macro_rules! pick {
        ($a:expr, $b:expr) => {
            if LARGEST {
                simd.max_f32s($a, $b)
            } else {
                simd.min_f32s($a, $b)
            }
        };
    }
    // A sum of magnitudes is NaN exactly if one of them is.
    let ((lanes, magnitudes), rest) = reduce_vectors(
        simd,
        values,
        (simd.splat_f32s(start), simd.splat_f32s(start.abs())),
        #[inline(always)]
        |(best, sum), vector| {
            (
                pick!(best, vector),
                simd.add_f32s(sum, simd.abs_f32s(vector)),
            )
        },
        #[inline(always)]
        |a, b| (pick!(a.0, b.0), simd.add_f32s(a.1, b.1)),
    );
    if simd.reduce_sum_f32s(magnitudes).is_nan() {
        return f32::NAN;
    }
    let mut best = if LARGEST {
        simd.reduce_max_f32s(lanes)
    } else {
        simd.reduce_min_f32s(lanes)
    };
    for &value in rest {
        best = best.binary(
            if LARGEST {
                BinaryOp::Max
            } else {
                BinaryOp::Min
            },
            value,
        );
    }
    best
}
