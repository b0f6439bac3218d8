//! A library's kernels, their launches, and recordings of those.

use super::device::{Device, handle};
use crate::sys;
use crate::wire::request::decode_layout;
use crate::wire::{self, Arena};
use smallvec::SmallVec;
use std::{any::Any, ffi::CStr, ptr, sync::Arc};
use tensorport_core::{Buffer, Kernel, Launch, Region, Replay, Request, Result};

/// What a plugin may rely on until its kernel is freed.
pub struct Loan {
    pub request: *const sys::Request,
    _arena: Arena,
    _parameters: Vec<Buffer>,
}

// SAFETY: `request` points into the arena, which nothing writes.
unsafe impl Send for Loan {}
// SAFETY: threads only read through that pointer.
unsafe impl Sync for Loan {}

impl Loan {
    pub fn new(request: &Request, parameters: &[&Buffer]) -> Result<Self> {
        let mut arena = Arena::default();
        Ok(Self {
            request: wire::request::encode(request, &mut arena)?,
            _arena: arena,
            _parameters: parameters.iter().copied().cloned().collect(),
        })
    }
}

struct Prepared {
    handle: sys::Kernel,
    loan: Loan,
    device: Arc<Device>,
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // SAFETY: this was the handle's one owner, and the loan ends after it.
        unsafe { call!(self.device.table, kernel_free(self.handle)) }
    }
}

/// Replays share it.
#[derive(Clone)]
pub struct LoadedKernel(Arc<Prepared>);

impl LoadedKernel {
    /// Takes charge of the kernel that the plugin made, if it made one.
    pub fn adopt(device: &Arc<Device>, handle: sys::Kernel, loan: Loan) -> Option<Self> {
        let device = device.clone();
        (!handle.0.is_null()).then(|| {
            Self(Arc::new(Prepared {
                handle,
                loan,
                device,
            }))
        })
    }
}

impl Kernel for LoadedKernel {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let arguments = Arguments::new(launch)?;
        // SAFETY: the caller promised that the launch suits the kernel.
        unsafe { attempt!(self.0.device.table, launch(&arguments.encode(self, launch))) }
    }

    fn compile(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { attempt!(self.0.device.table, compile(self.0.handle)) }
    }

    fn is_compiled(&self) -> bool {
        let table = self.0.device.table;
        // SAFETY: the handle is alive.
        table.raw.compile.is_none() || unsafe { call!(table, is_compiled(self.0.handle)) }
    }

    fn scratch(&self, is_packed: bool) -> &[usize] {
        let mut bytes = ptr::null();
        // SAFETY: the list lasts as long as the kernel.
        unsafe {
            let count = call!(
                self.0.device.table,
                scratch(self.0.handle, is_packed, &mut bytes)
            );
            wire::list(bytes, count)
        }
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        // SAFETY: the name lasts as long as the process.
        unsafe {
            let name = call!(self.0.device.table, packing(self.0.handle, input));
            (!name.is_null()).then(|| CStr::from_ptr(name).to_str().ok())?
        }
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        let (device, buffer, mut packed) = (&self.0.device, handle(buffer)?, Default::default());
        // SAFETY: the caller promised that the buffer suits that input.
        unsafe {
            attempt!(
                device.table,
                pack(self.0.handle, input, buffer, &mut packed)
            )
        }?;
        device.adopt(packed)
    }

    fn packed_regions(&self, input: usize) -> Result<Vec<Region>> {
        let (table, mut regions, mut count) = (self.0.device.table, ptr::null(), 0);
        // SAFETY: the regions are copied before this thread calls the plugin again.
        unsafe {
            attempt!(
                table,
                packed_regions(self.0.handle, input, &mut regions, &mut count)
            )?;
            let decode = |it: &sys::Region| {
                let (plain, packed) = (decode_layout(&it.plain)?, decode_layout(&it.packed)?);
                Ok(Region { plain, packed })
            };
            wire::list(regions, count).iter().map(decode).collect()
        }
    }
}

/// The lists that a [`sys::Launch`] points to. Most launches need no allocation.
struct Arguments {
    /// The inputs, the outputs, the scratch buffers, and then the packed inputs if there are any.
    buffers: SmallVec<[sys::Buffer; 12]>,
    scalars: SmallVec<[sys::Scalar; 4]>,
    status: sys::Buffer,
}

impl Arguments {
    #[inline]
    fn new(launch: &Launch<'_>) -> Result<Self> {
        let or_null = |buffer: Option<&Buffer>| buffer.map_or(Ok(Default::default()), handle);
        let mut buffers = SmallVec::new();
        let operands = launch.inputs().iter().chain(launch.outputs()).copied();
        for buffer in operands.chain(launch.scratch()) {
            buffers.push(handle(buffer)?);
        }
        if launch.is_packed() {
            for input in 0..launch.inputs().len() {
                buffers.push(or_null(launch.packed(input))?);
            }
        }
        let scalars = launch.scalars().iter().map(|it| sys::Scalar {
            dtype: it.dtype() as sys::Dtype,
            bits: it.to_bits(),
        });
        Ok(Self {
            buffers,
            scalars: scalars.collect(),
            status: or_null(launch.status())?,
        })
    }

    /// `launch` is the one that these were made from. They must not move while the result is used.
    #[inline]
    fn encode(&self, kernel: &LoadedKernel, launch: &Launch<'_>) -> sys::Launch {
        let (inputs, rest) = self.buffers.split_at(launch.inputs().len());
        let (outputs, rest) = rest.split_at(launch.outputs().len());
        let (scratch, packed) = rest.split_at(launch.scratch().len());
        sys::Launch {
            size: size_of::<sys::Launch>(),
            kernel: kernel.0.handle,
            request: kernel.0.loan.request,
            inputs: inputs.as_ptr(),
            outputs: outputs.as_ptr(),
            scalars: self.scalars.as_ptr(),
            scalar_count: self.scalars.len(),
            status: self.status,
            packed: if packed.is_empty() {
                ptr::null()
            } else {
                packed.as_ptr()
            },
            scratch: scratch.as_ptr(),
            scratch_count: scratch.len(),
        }
    }
}

struct LoadedReplay {
    handle: sys::Replay,
    _kernels: Vec<LoadedKernel>,
    device: Arc<Device>,
}

/// # Safety
/// As for [`Backend::record`](tensorport_core::Backend::record).
pub unsafe fn record(
    device: &Arc<Device>,
    launches: &[(&dyn Kernel, Launch<'_>)],
) -> Result<Option<Box<dyn Replay>>> {
    let own = |kernel: &dyn Any| kernel.downcast_ref::<LoadedKernel>().cloned();
    // A custom op may bring a kernel that the library does not know.
    let Some(kernels): Option<Vec<_>> = launches.iter().map(|it| own(it.0)).collect() else {
        return Ok(None);
    };
    let arguments: Vec<_> = launches
        .iter()
        .map(|it| Arguments::new(&it.1))
        .collect::<Result<_>>()?;
    let encoded = Vec::from_iter(
        (0..launches.len()).map(|at| arguments[at].encode(&kernels[at], &launches[at].1)),
    );
    let list = Vec::from_iter(encoded.iter().map(ptr::from_ref));
    let mut handle = sys::Replay::default();
    // SAFETY: the caller promised that each launch suits its kernel.
    unsafe {
        attempt!(
            device.table,
            record(device.handle, list.as_ptr(), list.len(), &mut handle)
        )
    }?;
    if handle.0.is_null() {
        return Ok(None);
    }
    Ok(Some(Box::new(LoadedReplay {
        handle,
        _kernels: kernels,
        device: device.clone(),
    })))
}

impl Replay for LoadedReplay {
    unsafe fn replay(&self) -> Result<()> {
        // SAFETY: this keeps the kernels alive, and the caller promised the buffers.
        unsafe { attempt!(self.device.table, replay(self.handle)) }
    }
}

impl Drop for LoadedReplay {
    fn drop(&mut self) {
        // SAFETY: this was the handle's one owner.
        unsafe { call!(self.device.table, replay_free(self.handle)) }
    }
}
