//! An all-reduce across the threads of a group.

use super::{Bits, binary, constant, is_pair, opaque, repeated, target};
use cubecl::prelude::*;
use tensorport_core::{DType, op::ReduceOp};

/// Reduces each of `values` over `lanes` threads that stand `spacing` apart, and gives the results
/// to all of them. It is a butterfly: by shuffles within a subgroup, then through shared memory.
///
/// Both numbers are powers of two, and may be known only at run time. Every thread of the group
/// must call this, with the same two. Each call takes a word of shared memory for each thread and
/// each word of `values`.
#[cube]
pub(crate) fn reduce_lanes(
    values: Sequence<Bits>,
    lanes: u32,
    spacing: u32,
    #[comptime] op: ReduceOp,
    #[comptime] dtype: DType,
    #[comptime] group_size: usize,
) -> Sequence<Bits> {
    let device = target().comptime();
    let shuffle_width = comptime![device.shuffle_width()];
    let count = values.len().comptime();
    let combine = comptime![op.binary()];
    let mut totals = values;
    let mut distance = spacing;
    let end = lanes * spacing;
    if comptime![shuffle_width > 1] {
        while distance < end.min(shuffle_width) {
            #[unroll]
            for at in 0..count {
                let own = totals[at];
                let low = plane_shuffle_xor(own.low, distance);
                let high = if comptime![is_pair(dtype)] {
                    plane_shuffle_xor(own.high, distance)
                } else {
                    own.high
                };
                totals[at] = binary(combine, own, Bits { low, high }, dtype);
            }
            distance *= 2u32;
        }
    }
    let mut shared = SharedBits::new(comptime![count * group_size], dtype);
    while distance < end {
        #[unroll]
        for at in 0..count {
            shared.write(UNIT_POS + comptime![(at * group_size) as u32], totals[at]);
        }
        sync_cube();
        #[unroll]
        for at in 0..count {
            let other = shared.read((UNIT_POS ^ distance) + comptime![(at * group_size) as u32]);
            totals[at] = binary(combine, totals[at], other, dtype);
        }
        sync_cube();
        distance *= 2u32;
    }
    totals
}

/// Values of any dtype in shared memory.
#[derive(CubeType)]
pub(crate) struct SharedBits {
    words: Shared<[u32]>,
    /// Where the high words start, or 0 if the dtype has none.
    #[cube(comptime)]
    highs: u32,
}

#[cube]
impl SharedBits {
    pub fn new(#[comptime] len: usize, #[comptime] dtype: DType) -> SharedBits {
        let highs = comptime![if is_pair(dtype) { len } else { 0 }];
        SharedBits {
            words: Shared::<[u32]>::new_slice(len + highs),
            highs: comptime![highs as u32],
        }
    }

    pub fn write(&mut self, at: u32, value: Bits) {
        let highs = comptime![self.highs];
        self.words[at as usize] = value.low;
        if comptime![highs > 0] {
            self.words[(at + highs) as usize] = value.high;
        }
    }

    pub fn read(&self, at: u32) -> Bits {
        let highs = comptime![self.highs];
        let low = self.words[at as usize];
        if comptime![highs > 0] {
            Bits {
                low,
                high: self.words[(at + highs) as usize],
            }
        } else {
            Bits { low, high: 0u32 }
        }
    }
}

/// What `count` totals start from. No compiler sees the value, which may be an infinity.
#[cube]
pub(crate) fn identities(
    #[comptime] op: ReduceOp,
    #[comptime] dtype: DType,
    #[comptime] count: usize,
) -> Sequence<Bits> {
    let identity = constant(op.identity(dtype));
    repeated(
        Bits {
            low: opaque(identity.low),
            high: identity.high,
        },
        count,
    )
}
