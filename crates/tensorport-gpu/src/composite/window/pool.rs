//! Max and average pooling. A thread has one output pixel of one channel, or of four, and reads its
//! window straight from global memory.

use super::image::{Image, ImageArgs, Tap, Unrolled};
use crate::compile::DependentLaunch;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments, decline};
use crate::shader::{Bits, Memory, Shape, Strides, binary, cast, choose, identities, word};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, PoolOp, ReduceOp, Window};

/// A larger window is better served by a reduction, which shares it among threads.
const MOST_TAPS: usize = 1 << 12;
/// Finding the taps costs more than reading them, so from this many outputs on, channels share it.
const WORTH_SHARING: usize = 1 << 15;
const CHANNELS_PER_THREAD: usize = 4;

pub(in crate::composite) fn pool(plan: &mut Plan<'_>, op: PoolOp, windows: &[Window]) -> Planned {
    let taps = windows
        .iter()
        .fold(1, |taps, window| window.size.saturating_mul(taps));
    if taps > MOST_TAPS {
        return decline("its window is too large for one thread");
    }
    for views in plan.split(vec![plan.input(0), plan.output(0)], 0..2)? {
        let (output, mut threads) = (&views[1], views[1].shape().to_vec());
        let shares = output.layout.numel() >= WORTH_SHARING
            && threads[1].is_multiple_of(CHANNELS_PER_THREAD);
        let channels = if shares { CHANNELS_PER_THREAD } else { 1 };
        threads[1] /= channels;
        let args = PoolArgs {
            image: ImageArgs::new(&views[0], 1, windows, false),
            shape: threads,
            output: output.write(1),
            strides: output.strides().into(),
            op,
            unrolled: Unrolled::of(windows),
            channels,
        };
        let pass = Pass::new("pool_windows", pool_windows::expand, GROUP_SIZE, args)
            .dependent_launch(DependentLaunch::Off)
            .loads([output.layout.numel(), taps]);
        plan.run(
            pass,
            (output.layout.numel() / channels).div_ceil(GROUP_SIZE),
        )?;
    }
    Ok(())
}

arguments! {
    struct Pool from PoolArgs {
        image: Image,
        shape: Shape,
        output: Memory,
        strides: Strides,
    } comptime {
        op: PoolOp,
        unrolled: Unrolled,
        /// Of one thread.
        channels: usize,
    }
}

#[cube]
fn pool_windows(args: &Pool) {
    let image = &args.image;
    let op = comptime![args.op];
    let channels = comptime![args.channels];
    let stored = args.output.dtype().comptime();
    let dtype = stored.compute_dtype();
    if ABSOLUTE_POS < args.shape.count {
        let at = args.shape.coordinates(ABSOLUTE_POS);
        let mut results = identities(comptime![reduce_op(op)], dtype, channels);
        let mut count = 0u32;
        for round in 0..image.rounds(comptime![args.unrolled.clone()]) {
            for within in image.taps_of(round, comptime![args.unrolled.clone()]) {
                let tap = image.tap(&at, &within);
                #[unroll]
                for i in 0..channels {
                    let channel = image.channel(at[0usize], at[1usize] * channels + i);
                    results[i] = accumulate(results[i], &image.memory, channel, &tap, op);
                }
                count += weight_of(&tap, op);
            }
        }
        #[unroll]
        for i in 0..channels {
            let mut result = results[i];
            if comptime![op != PoolOp::Max] {
                result = binary(
                    BinaryOp::Div,
                    result,
                    cast(word(count), DType::U32, dtype),
                    dtype,
                );
            }
            let further = at[1usize] * (channels - 1) + i;
            let position = args.strides.position(&at) + further * args.strides.per_axis[1usize];
            args.output.set(position, cast(result, dtype, stored));
        }
    }
}

fn reduce_op(op: PoolOp) -> ReduceOp {
    if op == PoolOp::Max {
        ReduceOp::Max
    } else {
        ReduceOp::Sum
    }
}

/// A tap outside the image reads the channel's first element and drops it, so nothing branches.
#[cube]
fn accumulate(
    so_far: Bits,
    memory: &Memory,
    channel: usize,
    tap: &Tap,
    #[comptime] op: PoolOp,
) -> Bits {
    let stored = memory.dtype().comptime();
    let dtype = stored.compute_dtype();
    let value = cast(
        memory.get(channel + select(tap.inside, tap.offset, 0usize)),
        stored,
        dtype,
    );
    choose(
        tap.inside,
        binary(comptime![reduce_op(op).binary()], so_far, value, dtype),
        so_far,
    )
}

/// What a tap adds to an average's divisor.
#[cube]
fn weight_of(tap: &Tap, #[comptime] op: PoolOp) -> u32 {
    let count_include_pad = comptime![
        op == PoolOp::Average {
            count_include_pad: true
        }
    ];
    select(
        if count_include_pad {
            tap.padded
        } else {
            tap.inside
        },
        1u32,
        0u32,
    )
}
