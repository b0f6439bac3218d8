//! Kernels, their launches, and recordings of those.

use super::boundary::{self, lend, status};
use super::handle::{self, Handle, Prepared};
use crate::sys;
use crate::wire::{self, request::encode_layout};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::{collections::BTreeMap, ffi::CString, ptr};
use tensorport_core::{Buffer, Kernel, Launch, Region, Result, Scalar};

pub unsafe extern "C" fn compile(kernel: sys::Kernel) -> sys::Status {
    // SAFETY: the kernel is alive.
    status(|| Ok(unsafe { kernel.get() }.kernel.compile()?))
}

pub unsafe extern "C" fn is_compiled(kernel: sys::Kernel) -> bool {
    // SAFETY: the kernel is alive.
    boundary::or(false, || unsafe { kernel.get() }.kernel.is_compiled())
}

pub unsafe extern "C" fn scratch(
    kernel: sys::Kernel,
    is_packed: bool,
    bytes: &mut *const usize,
) -> usize {
    // SAFETY: the kernel is alive, and the host uses the list no longer than that.
    let kernel = &unsafe { kernel.get() }.kernel;
    let needs = boundary::or(&[][..], || kernel.scratch(is_packed));
    *bytes = needs.as_ptr();
    needs.len()
}

pub unsafe extern "C" fn packing(kernel: sys::Kernel, input: usize) -> sys::Text {
    static NAMES: Mutex<BTreeMap<&str, CString>> = Mutex::new(BTreeMap::new());
    // SAFETY: the kernel is alive.
    let name = boundary::or(None, || unsafe { kernel.get() }.kernel.packing(input));
    match name.map(|name| (name, CString::new(name))) {
        Some((name, Ok(text))) => NAMES.lock().entry(name).or_insert(text).as_ptr(),
        _ => ptr::null(),
    }
}

pub unsafe extern "C" fn pack(
    kernel: sys::Kernel,
    input: usize,
    buffer: sys::Buffer,
    packed: &mut sys::Memory,
) -> sys::Status {
    status(|| {
        // SAFETY: the host passes a buffer that suits that input.
        *packed = handle::memory(unsafe { kernel.get().kernel.pack(input, buffer.get()) }?);
        Ok(())
    })
}

pub unsafe extern "C" fn packed_regions(
    kernel: sys::Kernel,
    input: usize,
    regions: &mut *const sys::Region,
    count: &mut usize,
) -> sys::Status {
    status(|| {
        // SAFETY: the kernel is alive.
        let found = unsafe { kernel.get() }.kernel.packed_regions(input)?;
        lend(|arena| {
            let encode = |it: &Region| sys::Region {
                plain: encode_layout(&it.plain, arena),
                packed: encode_layout(&it.packed, arena),
            };
            let encoded = found.iter().map(encode).collect();
            (*regions, *count) = (arena.list(encoded), found.len());
        });
        Ok(())
    })
}

/// What a [`Launch`] borrows. Most launches need no allocation.
struct Arguments<'a> {
    prepared: &'a Prepared,
    inputs: &'a [&'a Buffer],
    outputs: &'a [&'a Buffer],
    status: Option<&'a Buffer>,
    scalars: SmallVec<[Scalar; 4]>,
    packed: SmallVec<[Option<Buffer>; 4]>,
    scratch: SmallVec<[Buffer; 2]>,
}

impl Arguments<'_> {
    /// # Safety
    /// `launch` is as the header describes, and outlives the result.
    #[inline]
    unsafe fn decode(launch: *const sys::Launch) -> Result<Self> {
        let scalar = |it: &sys::Scalar| Ok(Scalar::from_bits(wire::dtype(it.dtype)?, it.bits));
        // SAFETY: each list has the length that the launch or its request says, and each handle in
        // one is alive, or null where the header allows.
        unsafe {
            let launch = wire::sized(launch);
            let prepared = launch.kernel.get();
            let input_count = prepared.request.inputs.len();
            let packed = wire::list(launch.packed, input_count).iter();
            let scalars = wire::list(launch.scalars, launch.scalar_count).iter();
            let scratch = handle::buffers(launch.scratch, launch.scratch_count).iter();
            Ok(Self {
                prepared,
                inputs: handle::buffers(launch.inputs, input_count),
                outputs: handle::buffers(launch.outputs, prepared.request.outputs.len()),
                status: launch.status.pointer().as_ref(),
                scalars: scalars.map(scalar).collect::<Result<_>>()?,
                packed: packed.map(|it| it.pointer().as_ref().cloned()).collect(),
                scratch: scratch.copied().cloned().collect(),
            })
        }
    }

    #[inline]
    fn borrow(&self) -> (&dyn Kernel, Launch<'_>) {
        let launch = Launch::new(&self.prepared.request, self.inputs, self.outputs)
            .with_scalars(&self.scalars)
            .with_status(self.status)
            .with_packed(&self.packed)
            .with_scratch(&self.scratch);
        (&*self.prepared.kernel, launch)
    }
}

pub unsafe extern "C" fn launch(launch: *const sys::Launch) -> sys::Status {
    // SAFETY: the host passes a launch that suits its kernel.
    status(|| unsafe {
        let arguments = Arguments::decode(launch)?;
        let (kernel, launch) = arguments.borrow();
        Ok(kernel.launch(&launch)?)
    })
}

pub unsafe extern "C" fn record(
    device: sys::Device,
    launches: *const *const sys::Launch,
    count: usize,
    replay: &mut sys::Replay,
) -> sys::Status {
    // SAFETY: the host passes launches that suit this device's kernels.
    status(|| unsafe {
        let arguments = wire::list(launches, count)
            .iter()
            .map(|&it| Arguments::decode(it));
        let arguments: Vec<_> = arguments.collect::<Result<_>>()?;
        let launches = Vec::from_iter(arguments.iter().map(Arguments::borrow));
        let recorded = device.get().backend.record(&launches)?;
        *replay = recorded.map(Handle::new).unwrap_or_default();
        Ok(())
    })
}

pub unsafe extern "C" fn replay(replay: sys::Replay) -> sys::Status {
    // SAFETY: the host keeps the replay's buffers alive while it uses the replay.
    status(|| Ok(unsafe { replay.get().replay() }?))
}
