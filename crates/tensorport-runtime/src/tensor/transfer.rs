//! Moving values between the host and devices.

use super::{Lineage, Memory, Storage, Tensor, untraced};
use crate::device::Route;
use crate::{DType, Device, Element, Error, Layout, Origin, Result};
use memmap2::Mmap;
use std::sync::Arc;
use tensorport_core::{BoxFuture, HostBytes, as_bytes};

/// A strided view within this many elements is put in order by the host, which saves a launch.
const SMALL_SPAN: usize = 1 << 16;

impl Tensor {
    /// A tensor of `shape` that holds `values` in row-major order.
    pub fn from_slice<T: Element>(
        values: &[T],
        shape: impl AsRef<[usize]>,
        device: &Device,
    ) -> Result<Self> {
        let layout = Layout::dense(shape.as_ref())?;
        if values.len() != layout.numel() {
            let reason = format!("it has {} elements, not {}", layout.numel(), values.len());
            return Err(Error::invalid_shape("from_slice", layout.shape(), reason));
        }
        Self::upload(as_bytes(values), T::DTYPE, layout, device)
    }

    /// A tensor from its elements' bytes, in the machine's byte order. Any byte but 0 is `true`.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_bytes(&[1, 0, 0, 1], [2], DType::U16, &device)?;
    /// assert_eq!(x.to_vec::<u16>()?, [1, 256]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_bytes(
        bytes: &[u8],
        shape: impl AsRef<[usize]>,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let layout = Layout::dense(shape.as_ref())?;
        let expected = dtype.bytes_for(layout.numel());
        if bytes.len() != expected {
            let reason = format!("in {dtype} it takes {expected} bytes, not {}", bytes.len());
            return Err(Error::invalid_shape("from_bytes", layout.shape(), reason));
        }
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            let flags: Vec<bool> = bytes.iter().map(|&byte| byte != 0).collect();
            return Self::upload(as_bytes(&flags), dtype, layout, device);
        }
        Self::upload(bytes, dtype, layout, device)
    }

    /// `bytes` must be valid elements, and cover every position of `layout`.
    pub(crate) fn upload(
        bytes: &[u8],
        dtype: DType,
        layout: Layout,
        device: &Device,
    ) -> Result<Self> {
        let allocation = device.allocate(dtype, layout.span().end)?;
        if !bytes.is_empty() {
            device.count(Route::Upload, 1);
            // SAFETY: the buffer is new, this device's, and has room for the layout's span.
            device.watch(unsafe { device.backend().write(allocation.buffer(), bytes) })?;
        }
        let (origin, lineage) = (Origin::FromHost, Lineage::of(|| (dtype, bytes)));
        Ok(Self::new(
            Storage::Real(Memory {
                origin,
                lineage,
                ..Memory::new(allocation)
            }),
            layout,
        ))
    }

    /// A tensor that reads a file's pages where they lie, if `device` can. `layout` is dense, and
    /// has the size of `mapping`.
    pub(crate) fn mapped(
        mapping: Arc<Mmap>,
        dtype: DType,
        layout: Layout,
        device: &Device,
    ) -> Result<Option<Self>> {
        if dtype == DType::Bool || mapping.is_empty() {
            return Ok(None);
        }
        let (size, bytes): (_, HostBytes) = (mapping.len(), mapping);
        // SAFETY: this is a read-only mapping of a file, and any bits are valid in this dtype.
        let allocation = match device.adopt(size, || unsafe { device.backend().map(dtype, &bytes) })
        {
            Ok(Some(allocation)) => allocation,
            // An ordinary allocation frees the device's caches before it gives up.
            Ok(None) | Err(Error::OutOfMemory { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        if allocation.buffer().dtype() != dtype || allocation.len() != layout.numel() {
            let reason = format!(
                "it mapped {size} bytes of {dtype} as {:?}",
                allocation.buffer()
            );
            return Err(Error::backend(device, reason));
        }
        allocation.mark_mapped();
        let memory = Memory {
            origin: Origin::FromHost,
            ..Memory::new(allocation)
        };
        Ok(Some(Self::new(Storage::Real(memory), layout)))
    }

    /// Waits for the values, and gives them in row-major order. `T` must be the tensor's dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_dtype("to_vec", T::DTYPE)?;
        self.download("to_vec", self.numel())
    }

    /// The value of a tensor with one element. `T` must be the tensor's dtype.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.expect_dtype("item", T::DTYPE)?;
        if self.numel() != 1 {
            return Err(Error::invalid_shape(
                "item",
                self.shape(),
                "it must have exactly one element",
            ));
        }
        Ok(self.download("item", 1)?[0])
    }

    /// Waits for the values, and gives their bytes in row-major order and the machine's byte order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.download("to_bytes", self.dtype().bytes_for(self.numel()))
    }

    /// [`to_vec`](Self::to_vec), without blocking. A browser's GPU can be read in no other way.
    pub async fn to_vec_async<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_dtype("to_vec_async", T::DTYPE)?;
        let source = self.contiguous()?;
        let reading = source.read_span_async()?;
        source.memory("to_vec_async")?.faults.check_async().await?;
        let bytes = reading.await?;
        host_vec(self.numel(), |values| {
            if values.len() != bytes.len() {
                return Err(Error::backend(
                    self.device(),
                    "a read gave the wrong number of bytes",
                ));
            }
            values.copy_from_slice(&bytes);
            Ok(())
        })
    }

    /// The values in row-major order, as `count` of `T` that take as many bytes.
    fn download<T: Element>(&self, op: &'static str, count: usize) -> Result<Vec<T>> {
        let span = self.layout.span();
        if self.is_contiguous() {
            return host_vec(count, |bytes| self.read_span(op, bytes));
        }
        self.memory(op)?;
        if span.len().max(self.numel()) > SMALL_SPAN {
            return untraced(|| self.contiguous())?.download(op, count);
        }
        let width = self.dtype().bytes_for(1);
        let stored: Vec<u8> = host_vec(span.len() * width, |bytes| self.read_span(op, bytes))?;
        host_vec(count, |bytes| {
            for (value, position) in bytes.chunks_exact_mut(width).zip(self.layout.positions()) {
                value.copy_from_slice(&stored[(position - span.start) * width..][..width]);
            }
            Ok(())
        })
    }

    /// Fills `bytes`, which has the size of the layout's span.
    pub(crate) fn read_span(&self, op: &'static str, bytes: &mut [u8]) -> Result<()> {
        let (memory, device) = (self.memory(op)?, self.device());
        memory.faults.check()?;
        if bytes.is_empty() {
            return Ok(());
        }
        device.count(Route::Download, 1);
        let plain = memory.plain()?;
        // SAFETY: a view's span lies in its buffer, which nothing writes while it is borrowed.
        device.watch(unsafe {
            device
                .backend()
                .read(plain.buffer(), self.layout.span().start, bytes)
        })
    }

    /// Queues a read of the layout's span, whatever its faults.
    pub(super) fn read_span_async(&self) -> Result<BoxFuture<'static, Result<Vec<u8>>>> {
        let (memory, device) = (self.memory("to_vec_async")?, self.device().clone());
        if self.numel() == 0 {
            return Ok(Box::pin(async { Ok(Vec::new()) }));
        }
        device.count(Route::Download, 1);
        let plain = memory.plain()?;
        // SAFETY: a view's span lies in its buffer, which nothing writes before the read is queued.
        let reading = unsafe {
            device
                .backend()
                .read_async(plain.buffer(), self.layout.span())
        };
        Ok(Box::pin(async move { device.watch(reading.await) }))
    }
}

/// `count` values whose bytes `fill` writes, or an error rather than an abort if they do not fit.
pub(crate) fn host_vec<T: Element>(
    count: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Vec<T>> {
    let (mut values, size) = (Vec::<T>::new(), T::DTYPE.bytes_for(count));
    values
        .try_reserve_exact(count)
        .map_err(|_| Error::out_of_memory("the host", size))?;
    // SAFETY: the vector has room for `size` bytes, which are zeroed before they are borrowed.
    let bytes = unsafe {
        values.as_mut_ptr().write_bytes(0, count);
        std::slice::from_raw_parts_mut(values.as_mut_ptr().cast::<u8>(), size)
    };
    fill(bytes)?;
    if T::DTYPE == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    // SAFETY: all are written, and any bits are a valid element, but for a bool's, mended above.
    unsafe { values.set_len(count) };
    Ok(values)
}
