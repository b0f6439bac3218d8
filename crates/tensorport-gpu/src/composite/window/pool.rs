//! Pooling: a thread for each pixel of one channel, or of a few.

use super::{Image, ImageExpand, Tap, Unrolled, bind_image};
use crate::compile::{Arguments, Shader, Start};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, decline};
use crate::shader::{Bits, Memory, Shape, Strides, binary, cast, choose, constant, opaque, word};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, PoolOp, ReduceOp, Window};

/// A larger window is better served by a reduction, which shares it among threads.
const MOST_TAPS: usize = 1 << 12;
/// Finding the taps costs more than reading them, so from this many outputs on, channels share it.
const WORTH_SHARING: usize = 1 << 15;
const ABREAST: usize = 4;

pub(in crate::composite) fn pool(plan: &mut Plan<'_>, op: PoolOp, windows: &[Window]) -> Planned {
    let taps = windows.iter().fold(1, |taps, window| window.size.saturating_mul(taps));
    if taps > MOST_TAPS {
        return decline("its window is too large for one thread");
    }
    for views in plan.split(vec![plan.input(0), plan.output(0)], 0..2)? {
        let (output, mut threads) = (&views[1], views[1].shape().to_vec());
        let shares = output.layout.numel() >= WORTH_SHARING && threads[1].is_multiple_of(ABREAST);
        let abreast = if shares { ABREAST } else { 1 };
        threads[1] /= abreast;
        let shader = PoolShader { op, unrolled: Unrolled::of(windows), abreast };
        let mut pass = Pass::new(shader, GROUP_SIZE);
        bind_image(&mut pass, &views[0], 1, windows);
        pass.shape(&threads).write(output, 1).strides(output.strides());
        pass.loads([output.layout.numel(), taps]);
        plan.run(pass, (output.layout.numel() / abreast).div_ceil(GROUP_SIZE))?;
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct PoolShader {
    op: PoolOp,
    unrolled: Unrolled,
    /// The channels of one thread.
    abreast: usize,
}

impl Shader for PoolShader {
    const START: Start = Start::Late;

    fn name(&self) -> &'static str {
        "pool_windows"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let image = ImageExpand::take(scope, arguments, false);
        let (shape, output, strides) = (arguments.shape(), arguments.memory(), arguments.strides());
        pool_windows::expand(scope, &image, &shape, &output, &strides, self.clone());
    }
}

#[cube]
fn pool_windows(
    image: &Image,
    shape: &Shape,
    output: &Memory,
    strides: &Strides,
    #[comptime] shader: PoolShader,
) {
    let op = comptime![shader.op];
    let abreast = comptime![shader.abreast];
    let stored = output.dtype().comptime();
    let dtype = stored.compute_dtype();
    if ABSOLUTE_POS < shape.count {
        let at = shape.coordinates(ABSOLUTE_POS);
        let mut identities = Sequence::<Bits>::new();
        #[unroll]
        for _channel in 0..abreast {
            let identity = constant(comptime![fold_of(op).identity(dtype)]);
            identities.push(Bits { low: opaque(identity.low), high: identity.high });
        }
        let mut results = identities;
        let mut count = 0u32;
        for turn in 0..image.turns(comptime![shader.unrolled.clone()]) {
            for within in image.taps_of(turn, comptime![shader.unrolled.clone()]) {
                let tap = image.tap(&at, &within);
                #[unroll]
                for beside in 0..abreast {
                    let channel = image.channel(at[0usize], at[1usize] * abreast + beside);
                    results[beside] = absorb(results[beside], &image.memory, channel, &tap, op);
                }
                count += weight_of(&tap, op);
            }
        }
        #[unroll]
        for beside in 0..abreast {
            let mut result = results[beside];
            if comptime![op != PoolOp::Max] {
                result = binary(BinaryOp::Div, result, cast(word(count), DType::U32, dtype), dtype);
            }
            let further = at[1usize] * (abreast - 1) + beside;
            let position = strides.position(&at) + further * strides.steps[1usize];
            output.set(position, cast(result, dtype, stored));
        }
    }
}

fn fold_of(op: PoolOp) -> ReduceOp {
    if op == PoolOp::Max { ReduceOp::Max } else { ReduceOp::Sum }
}

/// A tap outside the image reads the channel's first element and drops it, so nothing branches.
#[cube]
fn absorb(
    so_far: Bits,
    memory: &Memory,
    channel: usize,
    tap: &Tap,
    #[comptime] op: PoolOp,
) -> Bits {
    let stored = memory.dtype().comptime();
    let dtype = stored.compute_dtype();
    let value = cast(memory.get(channel + select(tap.inside, tap.offset, 0usize)), stored, dtype);
    choose(tap.inside, binary(comptime![fold_of(op).binary()], so_far, value, dtype), so_far)
}

/// What a tap adds to an average's divisor.
#[cube]
fn weight_of(tap: &Tap, #[comptime] op: PoolOp) -> u32 {
    let count_include_pad = comptime![op == PoolOp::Average { count_include_pad: true }];
    select(if count_include_pad { tap.padded } else { tap.inside }, 1u32, 0u32)
}
