//! An open device: its memory, and the making of its kernels.

use super::boundary::{self, lend, status};
use super::handle::{self, Borrowed, Handle, Prepared};
use crate::sys;
use crate::wire::{self, failure::Failure};
use std::{ptr, slice, sync::Arc};
use tensorport_core::graph::Graph;
use tensorport_core::{Claim, GraphCompiler, HostBytes, Offer, Request};

pub unsafe extern "C" fn describe(
    device: sys::Device,
    info: &mut *const sys::DeviceInfo,
) -> sys::Status {
    status(|| {
        // SAFETY: the device is open.
        if let Some(opened) = unsafe { device.get() }.backend.info() {
            *info = lend(|arena| wire::info::encode(&opened, arena))?;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn alloc(
    device: sys::Device,
    dtype: sys::Dtype,
    count: usize,
    buffer: &mut sys::Buffer,
) -> sys::Status {
    status(|| {
        // SAFETY: the device is open.
        let backend = &unsafe { device.get() }.backend;
        *buffer = Handle::new(backend.alloc(wire::dtype(dtype)?, count)?);
        Ok(())
    })
}

/// Part of a file that the host has mapped.
struct Mapping {
    bytes: &'static [u8],
    _owner: Borrowed,
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

pub unsafe extern "C" fn map(
    device: sys::Device,
    dtype: sys::Dtype,
    bytes: *const u8,
    size: usize,
    owner: sys::Owner,
    mapped: &mut sys::Memory,
) -> sys::Status {
    // SAFETY: the bytes are a mapping of whole elements, which lasts until its owner is released.
    status(|| unsafe {
        let file: HostBytes = Arc::new(Mapping {
            bytes: wire::list(bytes, size),
            _owner: Borrowed(owner),
        });
        *mapped = handle::memory(device.get().backend.map(wire::dtype(dtype)?, &file)?);
        Ok(())
    })
}

pub unsafe extern "C" fn buffer_free(_: sys::Device, buffer: sys::Buffer) {
    // SAFETY: the host frees a buffer once.
    unsafe { handle::free(buffer) }
}

pub unsafe extern "C" fn write(
    device: sys::Device,
    buffer: sys::Buffer,
    bytes: *const u8,
    size: usize,
) -> sys::Status {
    // SAFETY: the host passes this device's buffer, and whole elements that fit in it.
    status(|| unsafe {
        let bytes = wire::list(bytes, size);
        Ok(device.get().backend.write(buffer.get(), bytes)?)
    })
}

pub unsafe extern "C" fn read(
    device: sys::Device,
    buffer: sys::Buffer,
    start: usize,
    bytes: *mut u8,
    size: usize,
) -> sys::Status {
    // SAFETY: the host passes this device's buffer, and room for elements that it holds.
    status(|| unsafe {
        let bytes = slice::from_raw_parts_mut(bytes, size);
        Ok(device.get().backend.read(buffer.get(), start, bytes)?)
    })
}

pub unsafe extern "C" fn sync(device: sys::Device) -> sys::Status {
    // SAFETY: the device is open.
    status(|| Ok(unsafe { device.get() }.backend.sync()?))
}

pub unsafe extern "C" fn prepare(
    device: sys::Device,
    request: *const sys::Request,
    made: &mut sys::Kernel,
) -> sys::Status {
    status(|| {
        // SAFETY: the device is open, and the host passes a whole request.
        let (device, request) = unsafe { (device.get(), wire::request::decode(request)) };
        let request = request.map_err(|_| Failure::new(sys::DECLINED, TOO_NEW))?;
        match device.backend.prepare(&request)? {
            Offer::Kernel(kernel) => *made = Handle::new(Prepared { kernel, request }),
            Offer::Declined(reason) => return Err(Failure::new(sys::DECLINED, reason)),
            _ => {}
        }
        Ok(())
    })
}

const TOO_NEW: &str = "an op or a dtype is newer than its plugin";

/// # Safety
/// The device is open.
unsafe fn compiler<'a>(device: sys::Device) -> Result<&'a dyn GraphCompiler, Failure> {
    // SAFETY: the caller promised that the device is open.
    let compiler = unsafe { device.get() }.backend.graph_compiler();
    compiler.ok_or_else(|| Failure::new(sys::FAILED, "it takes no subgraphs"))
}

pub unsafe extern "C" fn takes_subgraphs(device: sys::Device) -> bool {
    // SAFETY: the device is open.
    boundary::or(false, || unsafe { compiler(device) }.is_ok())
}

pub unsafe extern "C" fn claim(
    device: sys::Device,
    graph: *const sys::Value,
    refusals: *mut sys::Text,
) -> sys::Status {
    // SAFETY: the host passes an open device, a whole tree, and a refusal for each of its nodes.
    status(|| unsafe {
        // A graph that is newer than this library keeps the refusals that it came with.
        let Ok(graph) = wire::value::decode::<Graph>(graph) else {
            log::warn!("a graph was not claimed, because {TOO_NEW}");
            return Ok(());
        };
        let claims = compiler(device)?.claim(&graph)?;
        let refusals = slice::from_raw_parts_mut(refusals, graph.nodes().len());
        lend(|arena| {
            for (refusal, claim) in refusals.iter_mut().zip(claims) {
                *refusal = match claim {
                    Claim::Claimed => ptr::null(),
                    Claim::Declined(reason) => arena.text(&reason),
                };
            }
        });
        Ok(())
    })
}

pub unsafe extern "C" fn prepare_subgraph(
    device: sys::Device,
    subgraph: *const sys::Subgraph,
    made: &mut sys::Kernel,
) -> sys::Status {
    // SAFETY: the host passes claimed nodes, and a buffer for each parameter that nothing writes.
    status(|| unsafe {
        let subgraph = wire::sized(subgraph);
        let graph: Graph = wire::value::decode(subgraph.graph)?;
        let parameters = handle::buffers(subgraph.parameters, subgraph.parameter_count);
        let kernel = compiler(device)?.compile(&graph, parameters)?;
        *made = Handle::new(Prepared {
            kernel,
            request: Request::of_subgraph(&graph)?,
        });
        Ok(())
    })
}
