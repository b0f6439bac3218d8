//! Repacks a convolution's operands for an implicit GEMM. A constant weight is repacked only once.
//!
//! For tensor cores, 8 neighbours along k make one 16-byte vector, which is what `cp.async` copies.
//! For an image that is the layout NC/8HW8. A thread gathers one vector.

use super::conv::Problem;
use super::image::{Axis, AxisArgs};
use crate::compile::DependentLaunch;
use crate::composite::ptx::VEC_SIZE;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, Reach, View, arguments};
use crate::primitive::copy;
use crate::shader::{Bits, Memory, Shape, Strides, choose, word};
use cubecl::prelude::*;
use tensorport_core::{Layout, Region, op::Window};

pub(super) const ONE_TAP: Window = Window {
    size: 1,
    stride: 1,
    padding: 0,
    dilation: 1,
};
const CHANNELS: Window = Window {
    size: VEC_SIZE,
    stride: VEC_SIZE,
    ..ONE_TAP
};

/// The weight as `[groups, k, filters]`, for register tiles. Along k the channels of a tap are
/// neighbours, and the filters are padded with anything to a multiple of 4.
pub(super) fn filters_last(plan: &mut Plan<'_>, problem: &Problem<'_>) -> Planned<View> {
    let (weight, groups, filters) = (problem.weight, problem.groups, problem.filters());
    let each = weight.shape()[0] / groups;
    let group_stride = weight.strides()[0].wrapping_mul(each as isize);
    let grouped = Layout::new(
        &[&[groups, each], &weight.shape()[1..]].concat(),
        &[&[group_stride], weight.strides()].concat(),
        weight.layout.offset(),
    )?;
    let (form, last_two) = match problem.transposed {
        false => ("the first axis last", [2, 1]),
        true => ("the second axis last", [1, 2]),
    };
    let order = Vec::from_iter([0].into_iter().chain(3..grouped.rank()).chain(last_two));
    let plain = weight.with_layout(grouped.permute(&order)?);
    let (last, padded) = (plain.rank() - 1, filters.next_multiple_of(4));
    let fill = |plan: &mut Plan<'_>| -> Planned<_> {
        let scratch = plan.scratch(weight.dtype, &[&plain.shape()[..last], &[padded]].concat())?;
        let packed = scratch.slice(last, 0..filters)?;
        copy(plan, &plain, &packed)?;
        let (plain, packed) = (plain.layout, packed.layout);
        Ok((scratch, vec![Region { plain, packed }]))
    };
    // A form's name cannot tell one number of groups from another, so theirs is made at each launch.
    let packed = match groups {
        1 => plan.packed(1, form, fill)?,
        _ => fill(plan)?.0,
    };
    Ok(packed.with_layout(Layout::dense(&[groups, problem.k(), padded])?))
}

/// The same convolution, between operands whose elements are vectors, on a last axis. The weight is
/// `[vectors, taps.., filters]` in memory.
pub(super) struct Repacked {
    pub x: View,
    pub weight: View,
    pub windows: Vec<Window>,
}

impl Repacked {
    /// A vector holds channels. Where those are so few that it would be mostly zeros, as in a
    /// network's first layer, it holds one line of a window.
    pub fn of(plan: &mut Plan<'_>, problem: &Problem<'_>) -> Planned<Self> {
        let Problem {
            x,
            weight,
            output,
            transposed,
            ..
        } = *problem;
        let (mut windows, last, channels) = (problem.windows.to_vec(), x.rank() - 1, x.shape()[1]);
        let line = windows[last - 2];
        if !transposed && (2 * channels..=VEC_SIZE).contains(&line.size) {
            windows[last - 2] = ONE_TAP;
            let taps = Window {
                size: line.size,
                ..ONE_TAP
            };
            let weight = pack(plan, "vectors of taps", weight, last, taps, 1)?;
            let x = gather(plan, x, last, line, output.shape()[last], false)?;
            return Ok(Self { x, weight, windows });
        }
        let (mut order, count) = (Vec::from_iter(0..=last), channels.div_ceil(VEC_SIZE));
        order.swap(0, usize::from(transposed));
        let form = if transposed {
            "vectors of the first axis"
        } else {
            "vectors of the second axis"
        };
        let weight = pack(plan, form, &weight.permute(&order)?, 1, CHANNELS, count)?;
        Ok(Self {
            x: gather(plan, x, 1, CHANNELS, count, false)?,
            weight,
            windows,
        })
    }
}

/// [`gather`]s the weight, with its filters last, as the plan's packed input.
fn pack(
    plan: &mut Plan<'_>,
    form: &'static str,
    weight: &View,
    axis: usize,
    window: Window,
    count: usize,
) -> Planned<View> {
    plan.packed(1, form, |plan| {
        let vectors = gather(plan, weight, axis, window, count, true)?;
        let mut strides = vectors.strides()[..weight.rank()].to_vec();
        strides.rotate_right(1);
        Ok((
            vectors,
            Region::blocked(&weight.layout, axis, VEC_SIZE, &strides)?,
        ))
    })
}

/// Scratch in which `axis` counts `count` windows, each of which is a vector. Zeros fill the rest.
fn gather(
    plan: &mut Plan<'_>,
    view: &View,
    axis: usize,
    window: Window,
    count: usize,
    first_axis_last: bool,
) -> Planned<View> {
    let (mut shape, mut strides) = (view.shape().to_vec(), view.strides().to_vec());
    (shape[axis], strides[axis]) = (count, 0);
    let mut stored = shape.clone();
    stored.rotate_left(usize::from(first_axis_last));
    let vectors = plan.scratch(view.dtype, &[&stored[..], &[VEC_SIZE]].concat())?;
    let mut output_strides = vectors.strides()[..shape.len()].to_vec();
    output_strides.rotate_right(usize::from(first_axis_last));

    let args = RepackArgs {
        input: view.as_bits().read(1),
        strides,
        along: AxisArgs::new(view, axis, window),
        output: vectors.as_bits().write(VEC_SIZE),
        output_strides,
        shape,
        _reach: window
            .padding
            .saturating_mul(2)
            .saturating_add(view.shape()[axis] + VEC_SIZE),
        axis,
        taps: window.size,
    };
    let pass = Pass::new("repack_vectors", repack_vectors::expand, GROUP_SIZE, args)
        .dependent_launch(DependentLaunch::Off);
    plan.run(
        pass,
        (vectors.layout.numel() / VEC_SIZE).div_ceil(GROUP_SIZE),
    )?;
    Ok(vectors)
}

arguments! {
    struct Repack from RepackArgs {
        input: Memory,
        strides: Strides,
        along: Axis,
        output: Memory,
        output_strides: Strides,
        shape: Shape,
        _reach: Reach,
    } comptime {
        axis: usize,
        taps: usize,
    }
}

#[cube]
fn repack_vectors(args: &Repack) {
    let along = &args.along;
    let axis = comptime![args.axis];
    let taps = comptime![args.taps];
    if ABSOLUTE_POS < args.shape.count {
        let at = args.shape.coordinates(ABSOLUTE_POS);
        let origin = args.strides.position(&at);
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for i in 0..VEC_SIZE {
            if comptime![i < taps] {
                let source = along.source(at[axis], i, false);
                let value = args
                    .input
                    .get(origin + min(source, along.size - 1usize) * along.memory_stride);
                values.push(choose(source < along.size, value, word(0u32)));
            } else {
                values.push(word(0u32));
            }
        }
        args.output
            .store_bits(args.output_strides.position(&at), &values);
    }
}
