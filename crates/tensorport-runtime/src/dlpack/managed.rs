//! Ownership of a DLPack struct, so that its deleter is called exactly once.

use super::{DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor, MemorySpace};
use crate::{Error, Result};
use std::{ffi::c_void, mem::ManuallyDrop, ptr::NonNull};

/// A tensor on its way between two libraries. Dropping it calls its deleter.
#[derive(Debug)]
pub struct ManagedTensor(Struct);

#[derive(Clone, Copy, Debug)]
enum Struct {
    Versioned(NonNull<DLManagedTensorVersioned>),
    Legacy(NonNull<DLManagedTensor>),
}

// SAFETY: whoever made it promised that any thread may call the deleter.
unsafe impl Send for ManagedTensor {}
// SAFETY: nothing writes the struct, and a shared reference only reads it.
unsafe impl Sync for ManagedTensor {}

impl ManagedTensor {
    /// Takes over a producer's struct, such as that in a Python capsule named `dltensor_versioned`.
    ///
    /// # Safety
    /// The struct is the caller's to give, and any thread may call its deleter. Until then it and
    /// the memory that it describes stay valid, and each bool is 0 or 1. Nothing writes the
    /// elements while a device may be reading them.
    pub unsafe fn from_raw(managed: NonNull<DLManagedTensorVersioned>) -> Self {
        Self(Struct::Versioned(managed))
    }

    /// Takes over a struct from before DLPack 1.0, such as that in a capsule named `dltensor`.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    pub unsafe fn from_raw_legacy(managed: NonNull<DLManagedTensor>) -> Self {
        Self(Struct::Legacy(managed))
    }

    /// Hands the struct to a consumer, who must call its deleter. It is a [`DLManagedTensor`] if it
    /// was made as a legacy one, and else a [`DLManagedTensorVersioned`].
    pub fn into_raw(self) -> NonNull<c_void> {
        match ManuallyDrop::new(self).0 {
            Struct::Versioned(managed) => managed.cast(),
            Struct::Legacy(managed) => managed.cast(),
        }
    }

    /// The memory that the elements lie in, by which to choose a device.
    pub fn memory_space(&self) -> Result<MemorySpace> {
        Ok(self.description("memory_space")?.device)
    }

    /// Its pointers are valid while `self` lives.
    pub(super) fn description(&self, op: &'static str) -> Result<DLTensor> {
        let managed = match self.0 {
            Struct::Versioned(managed) => managed.as_ptr(),
            // SAFETY: the struct is valid until `self` is dropped.
            Struct::Legacy(managed) => return Ok(unsafe { managed.as_ref() }.dl_tensor),
        };
        // SAFETY: every version of the struct starts with its version.
        let DLPackVersion { major, minor } = unsafe { (*managed).version };
        if major != DLPackVersion::EXPORTED.major {
            let reason = format!("it is from DLPack {major}.{minor}, and only version 1 is known");
            return Err(Error::invalid_argument(op, reason));
        }
        // SAFETY: the struct is valid until `self` is dropped, and has this version's layout.
        Ok(unsafe { (*managed).dl_tensor })
    }
}

impl Drop for ManagedTensor {
    fn drop(&mut self) {
        // SAFETY: the struct is this value's alone, and every version keeps its deleter in place.
        unsafe {
            match self.0 {
                Struct::Versioned(it) => (*it.as_ptr()).deleter.map(|delete| delete(it.as_ptr())),
                Struct::Legacy(it) => (*it.as_ptr()).deleter.map(|delete| delete(it.as_ptr())),
            };
        }
    }
}
