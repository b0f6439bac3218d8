//! DLPack's structs, with the names and the layouts that its C header gives them.

use crate::DType;
use std::ffi::c_void;
use tensorport_core::MemorySpace;

/// A version of DLPack. Another major number means another layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLPackVersion {
    /// It changes with the structs.
    pub major: u32,
    /// It changes when codes are added.
    pub minor: u32,
}

impl DLPackVersion {
    /// The version of the tensors that are exported. Any with its major number can be imported.
    pub const EXPORTED: Self = Self { major: 1, minor: 0 };
}

/// The type of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDataType {
    /// A `DLDataTypeCode`.
    pub code: u8,
    /// The size of a lane.
    pub bits: u8,
    /// How many numbers make one element.
    pub lanes: u16,
}

impl From<DType> for DLDataType {
    fn from(dtype: DType) -> Self {
        let code = match dtype {
            DType::Bool => 6,
            DType::BF16 => 4,
            _ if dtype.is_float() => 2,
            _ if dtype.is_signed() => 0,
            _ => 1,
        };
        let (bits, lanes) = (dtype.bytes_for(8) as u8, 1);
        Self { code, bits, lanes }
    }
}

/// Where a tensor's elements lie.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DLTensor {
    /// An address in the device's memory, or null if the tensor is empty.
    pub data: *mut c_void,
    /// Which memory that is.
    pub device: MemorySpace,
    /// The number of axes.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The size of each axis.
    pub shape: *mut i64,
    /// The stride of each axis in elements, or null for row-major order.
    pub strides: *mut i64,
    /// The distance from `data` to the element whose indices are all 0.
    pub byte_offset: u64,
}

/// A tensor that one library lends to another, from DLPack 1.0 on.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensorVersioned {
    /// With an unknown major number, only the deleter may be used.
    pub version: DLPackVersion,
    /// The producer's own.
    pub manager_ctx: *mut c_void,
    /// Gives the tensor back, and frees this struct.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// Any of [`READ_ONLY`](Self::READ_ONLY) and [`IS_COPIED`](Self::IS_COPIED).
    pub flags: u64,
    /// The tensor.
    pub dl_tensor: DLTensor,
}

impl DLManagedTensorVersioned {
    /// The consumer must not write the elements.
    pub const READ_ONLY: u64 = 1;
    /// The producer made a copy, which the consumer alone has.
    pub const IS_COPIED: u64 = 2;
}

/// A tensor that one library lends to another, before DLPack 1.0.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensor {
    /// The tensor.
    pub dl_tensor: DLTensor,
    /// The producer's own.
    pub manager_ctx: *mut c_void,
    /// Gives the tensor back, and frees this struct.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<DLTensor>() == 48 && size_of::<DLManagedTensorVersioned>() == 80);
