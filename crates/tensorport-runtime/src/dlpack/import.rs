//! Taking a tensor from another library.

use super::{DLDataType, DLTensor, ManagedTensor, MemorySpace, Stream};
use crate::{DType, Device, Error, Layout, Result, Tensor};
use tensorport_core::MAX_RANK;

const OP: &str = "from_dlpack";

impl Tensor {
    /// A tensor over another library's memory, which must be `device`'s. The runtime only reads it,
    /// so an update makes a copy.
    ///
    /// The device's later work waits for what the stream `producer` has now. Give `None` if the
    /// values are complete, or if the producer has ordered them before [`Device::stream`].
    ///
    /// The deleter is called on failure, or when the last view is dropped. That drop waits for the
    /// device, since the producer may reuse the memory at once.
    pub fn from_dlpack(
        managed: ManagedTensor,
        device: &Device,
        producer: Option<Stream>,
    ) -> Result<Self> {
        let (theirs, interop) = (managed.description(OP)?, device.interop(OP)?);
        let (space, ours) = (theirs.device, interop.space());
        if space != ours && !(space.is_host() && ours == MemorySpace::HOST) {
            return Err(invalid(format!(
                "the tensor is in {space}, but {device} uses {ours}"
            )));
        }
        // SAFETY: `managed` keeps the description's arrays alive.
        let (dtype, layout) = (dtype_of(theirs.dtype)?, unsafe { layout_of(&theirs) }?);
        if layout.numel() == 0 {
            return Self::upload(&[], dtype, layout, device);
        }
        let (start, len) = (start_of(&theirs, dtype, &layout)?, layout.span().end);
        if let Some(producer) = producer {
            device.watch(interop.wait_for(producer))?;
        }
        // SAFETY: the address is aligned, and `managed` keeps the elements alive in that space.
        let buffer = unsafe { interop.import(dtype, start, len, Box::new(managed)) };
        let buffer = device.watch(buffer)?;
        let offset = layout.offset() + buffer.capacity().saturating_sub(len);
        let layout = Layout::new(layout.shape(), layout.strides(), offset)?;
        // SAFETY: the backend made the buffer, and whoever made `managed` vouched for its elements.
        unsafe { Self::from_buffer(buffer, layout, device) }
    }
}

fn invalid(reason: impl ToString) -> Error {
    Error::invalid_argument(OP, reason)
}

fn dtype_of(theirs: DLDataType) -> Result<DType> {
    let mut dtypes = DType::ALL.iter().copied();
    dtypes.find(|&dtype| theirs == dtype.into()).ok_or_else(|| {
        let DLDataType { code, bits, lanes } = theirs;
        invalid(format!(
            "no dtype has DLPack's code {code} with {lanes} × {bits} bits"
        ))
    })
}

/// The layout whose lowest position is 0.
///
/// # Safety
/// The shape and the strides are each null, or have an entry for each axis.
unsafe fn layout_of(theirs: &DLTensor) -> Result<Layout> {
    let ndim = theirs.ndim;
    let rank = usize::try_from(ndim).ok().filter(|&rank| rank <= MAX_RANK);
    let rank =
        rank.ok_or_else(|| invalid(format!("a tensor has 0 to {MAX_RANK} axes, not {ndim}")))?;
    let array = |start: *mut i64| match rank {
        0 => Some(&[][..]),
        // SAFETY: the caller vouches for the length of an array that is not null.
        _ => (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, rank) }),
    };
    let sizes = array(theirs.shape).ok_or_else(|| invalid("the shape is null"))?;
    let shape: Result<Vec<_>, _> = sizes.iter().map(|&size| size.try_into()).collect();
    let shape = shape.map_err(|_| invalid(format!("{sizes:?} is no shape")))?;
    let dense = Layout::dense(&shape)?;
    let Some(given) = array(theirs.strides).filter(|_| dense.numel() > 0) else {
        return Ok(dense);
    };

    let too_far = || Error::invalid_shape(OP, &shape, format!("strides {given:?} overflow"));
    let (mut strides, mut offset) = (dense.strides().to_vec(), 0usize);
    // An axis of size 1 may come with any stride.
    for axis in (0..rank).filter(|&axis| shape[axis] > 1) {
        strides[axis] = given[axis].try_into().map_err(|_| too_far())?;
        let back = strides[axis].min(0).unsigned_abs();
        offset = offset.saturating_add(back.saturating_mul(shape[axis] - 1));
    }
    Layout::new(&shape, &strides, offset).map_err(|_| too_far())
}

/// The address of `layout`'s position 0.
fn start_of(theirs: &DLTensor, dtype: DType, layout: &Layout) -> Result<u64> {
    let bytes = |count: usize| dtype.bytes_for(count) as i128;
    let first = theirs.data.expose_provenance() as i128 + i128::from(theirs.byte_offset);
    let (start, size) = (first - bytes(layout.offset()), bytes(layout.span().end));
    if theirs.data.is_null() {
        Err(invalid("the data is null"))
    } else if start <= 0 || size > isize::MAX as i128 || start + size > usize::MAX as i128 {
        Err(invalid("the elements leave the address space"))
    } else if start % bytes(1) != 0 {
        Err(invalid(format!("{first:#x} is not aligned for {dtype}")))
    } else {
        Ok(start as u64)
    }
}
