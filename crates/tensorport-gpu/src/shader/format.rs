//! How a kernel declares a buffer.

use cubecl::ir::pliron::r#type::TypeHandle;
use cubecl::prelude::*;
use tensorport_core::DType;

/// How a binding is declared and accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Format {
    pub binding: usize,
    pub dtype: DType,
    /// The elements in one access.
    pub vec_size: usize,
    /// The bytes in an item of the declared array: 1, 2, 4, 8 or 16.
    pub unit: usize,
    pub written: bool,
}

impl Format {
    /// The bytes of one access.
    pub fn bytes(self) -> usize {
        self.dtype.bytes_for(self.vec_size)
    }

    /// Whether an access is a part of a word, because the language has nothing smaller.
    pub fn is_packed(self) -> bool {
        self.bytes() < self.unit
    }

    /// Whether threads may write different parts of one word.
    pub fn is_atomic(self) -> bool {
        self.written && self.is_packed()
    }

    pub fn unit_type(self, scope: &Scope) -> TypeHandle {
        match self.unit {
            _ if self.is_atomic() => Atomic::<u32>::__expand_as_type(scope),
            1 => u8::__expand_as_type(scope),
            2 => u16::__expand_as_type(scope),
            4 => u32::__expand_as_type(scope),
            8 => Vector::<u32, Const<2>>::__expand_as_type(scope),
            _ => Vector::<u32, Const<4>>::__expand_as_type(scope),
        }
    }
}
