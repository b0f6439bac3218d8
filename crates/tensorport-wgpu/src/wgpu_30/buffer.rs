//! Buffers as tensors and tensors as buffers, with no trip through the host.

use super::device::driver;
use crate::memory::Memory;
use std::{ops::Range, sync::atomic::Ordering::Relaxed};
use tensorport_core::{Buffer, DType, Error, Layout, Result};
use tensorport_gpu::Driver;
use tensorport_runtime::{Device, ExportedBuffer, Tensor};
use wgpu::BufferUsages;

/// A tensor over the start of `buffer`, whose elements lie side by side in row-major order. Take
/// views of it for an offset or for interleaved attributes.
///
/// The buffer belongs to the wgpu device under `device`, and has the usages `STORAGE` and
/// `COPY_SRC`. Tensor ops only read it, and do so when they are submitted: call
/// [`flush`](super::flush) before changing, mapping or destroying it.
pub fn import(
    buffer: &wgpu::Buffer,
    shape: impl AsRef<[usize]>,
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    let driver = driver("import", device)?;
    if dtype == DType::Bool {
        let expected = "a dtype in which any bits are valid (import u8 and convert it)";
        return Err(Error::InvalidDType {
            op: "import",
            dtype,
            expected,
        });
    }
    let missing = (BufferUsages::STORAGE | BufferUsages::COPY_SRC) - buffer.usage();
    if let Some((usage, _)) = missing.iter_names().next() {
        return Err(Error::invalid_argument(
            "import",
            format!("the buffer lacks the usage {usage}"),
        ));
    }
    let layout = Layout::dense(shape.as_ref())?;
    let needed = whole_words(dtype.bytes_for(layout.numel()));
    if needed > buffer.size() {
        let reason = format!(
            "in {dtype} it takes {needed} bytes of a buffer of {}",
            buffer.size()
        );
        return Err(Error::invalid_shape("import", layout.shape(), reason));
    }
    let memory = driver.queue.heap.adopt(buffer.clone());
    memory.shared.store(true, Relaxed);
    // SAFETY: the buffer has the usages that reading needs, and wgpu refuses one from another
    // device. Any bits are valid elements, and the queue orders every write against every read.
    unsafe { Tensor::from_buffer(Buffer::new(dtype, layout.numel(), memory), layout, device) }
}

/// Submits the ops so far without waiting, and says where `tensor`'s elements will be, side by side
/// in row-major order. A view that does not lie so, or could not be bound, is copied on the device.
///
/// Nothing is read, so an index that was out of range on the way to `tensor` is not reported.
pub fn export(tensor: &Tensor) -> Result<Exported> {
    let driver = driver("export", tensor.device())?;
    if tensor.numel() == 0 {
        return Err(Error::invalid_shape(
            "export",
            tensor.shape(),
            "wgpu cannot bind an empty range",
        ));
    }
    let alignment = driver.capabilities().binding_alignment;
    let (held, bytes) = match bindable_bytes(tensor.dtype(), tensor.layout(), alignment) {
        Some(bytes) => (tensor.export_buffer()?, bytes),
        None => {
            let size = whole_words(tensor.dtype().bytes_for(tensor.numel()));
            (tensor.copy()?.export_buffer()?, 0..size)
        }
    };
    let memory = held.buffer().downcast::<Memory>()?;
    memory.shared.store(true, Relaxed);
    driver.queue.submit()?;
    Ok(Exported {
        buffer: memory.raw.clone(),
        bytes,
        _held: held,
    })
}

/// A tensor's elements in a wgpu buffer, for the application to read.
///
/// Tensor ops never write that buffer again, so commands that use it stay valid after this is
/// dropped. Unless the buffer was imported, its usages are `VERTEX`, `INDEX`, `STORAGE`,
/// `COPY_SRC` and `COPY_DST`.
#[derive(Debug)]
pub struct Exported {
    buffer: wgpu::Buffer,
    bytes: Range<u64>,
    /// Keeps the memory in the device's account.
    _held: ExportedBuffer,
}

impl Exported {
    /// The buffer, which may be larger than the tensor.
    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.buffer
    }

    /// Where the elements start, in bytes. It is aligned for a storage binding.
    pub fn offset(&self) -> u64 {
        self.bytes.start
    }

    /// The size of the elements in bytes, rounded up to a multiple of 4.
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// The elements as a vertex or index buffer.
    pub fn slice(&self) -> wgpu::BufferSlice<'_> {
        self.buffer.slice(self.bytes.clone())
    }

    /// The elements as an entry of a bind group.
    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        let (buffer, size) = (&self.buffer, wgpu::BufferSize::new(self.size()));
        wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer,
            offset: self.offset(),
            size,
        })
    }
}

/// The words that hold a view, if it is contiguous and starts where a binding may.
pub(super) fn bindable_bytes(dtype: DType, layout: &Layout, alignment: u32) -> Option<Range<u64>> {
    let start = dtype.bytes_for(layout.offset()) as u64;
    let is_bindable = layout.is_contiguous() && start.is_multiple_of(alignment.into());
    is_bindable.then(|| start..start + whole_words(dtype.bytes_for(layout.numel())))
}

fn whole_words(bytes: usize) -> u64 {
    (bytes as u64)
        .checked_next_multiple_of(4)
        .unwrap_or(u64::MAX)
}
