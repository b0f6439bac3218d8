//! Programmatic dependent launch (PDL): what a kernel can do while the one before it is still
//! running, from compute capability 9.0 on. Elsewhere these emit nothing.

use super::{Format, Memory, memory::address};
use crate::Capabilities;
use cubecl::ir::ContextExt;
use cubecl::prelude::*;

fn is_possible(scope: &Scope) -> bool {
    scope.ctx().aux_ty::<Capabilities>().has_dependent_launch()
}

/// Waits until all earlier kernels have ended, and lets the next one start.
#[cube]
pub(crate) fn wait_for_inputs() {
    intrinsic!(|scope| {
        if is_possible(scope) {
            let text = "griddepcontrol.wait; griddepcontrol.launch_dependents;";
            BuildAsmExpand::new(text.into()).register(scope);
        }
    })
}

/// Brings an element into the L2 cache, which is safe while it may be written.
/// Many groups that ask for one element would queue for it.
#[cube]
pub(crate) fn prefetch(memory: &Memory, position: usize) {
    let format = comptime![memory.format];
    let unit = (memory.offset + position) / comptime![format.unit / format.dtype.bytes_for(1)];
    prefetch_unit(format, unit);
}

#[cube]
fn prefetch_unit(#[comptime] format: Format, unit: usize) {
    intrinsic!(|scope| {
        if is_possible(scope) {
            let at = NativeExpand::<u32>::from(address(scope, format, unit));
            BuildAsmExpand::new("prefetch.global.L2 [$0];".into())
                .push_input(scope, at, InputKind::In, RegSpec::Inferred)
                .register(scope);
        }
    })
}

/// Brings whole 16-byte vectors into the L2 cache, from the one at `position` on. One thread asks
/// for all of them.
#[cube]
pub(crate) fn prefetch_bytes(memory: &Memory, position: usize, bytes: usize) {
    let format = comptime![memory.format];
    let unit = (memory.offset + position) / comptime![format.unit / format.dtype.bytes_for(1)];
    prefetch_units(format, unit, u32::cast_from(bytes));
}

#[cube]
fn prefetch_units(#[comptime] format: Format, unit: usize, bytes: u32) {
    intrinsic!(|scope| {
        if is_possible(scope) {
            let at = NativeExpand::<u32>::from(address(scope, format, unit));
            BuildAsmExpand::new("cp.async.bulk.prefetch.L2.global [$0], $1;".into())
                .push_input(scope, at, InputKind::In, RegSpec::Inferred)
                .push_input(scope, bytes, InputKind::In, RegSpec::Inferred)
                .register(scope);
        }
    })
}
