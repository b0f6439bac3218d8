//! The core's types as the header's structs, and back. Each `encode` stands beside its `decode`.
//!
//! An `encode` keeps what its result points to in an [`Arena`]. A `decode` copies all that it reads,
//! and is unsafe because it follows pointers: its argument must be as the header describes.

pub mod failure;
pub mod info;
pub mod request;
pub mod value;

use crate::sys;
use std::any::Any;
use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{mem, ptr, slice};
use tensorport_core::{DType, Error, Result};

/// Owns the lists and texts that encoded structs point to.
#[derive(Default)]
pub struct Arena(Vec<Box<dyn Any>>);

// SAFETY: it holds plain data, which nothing writes once it is there.
unsafe impl Send for Arena {}
// SAFETY: a shared reference to it has no method.
unsafe impl Sync for Arena {}

impl Arena {
    pub fn list<T: Copy + 'static>(&mut self, items: Vec<T>) -> *const T {
        let start = items.as_ptr();
        self.0.push(Box::new(items));
        start
    }

    pub fn one<T: Copy + 'static>(&mut self, item: T) -> *const T {
        self.list(vec![item])
    }

    pub fn text(&mut self, text: &str) -> sys::Text {
        self.list([text.as_bytes(), b"\0"].concat()).cast()
    }

    /// A list that ends with null.
    pub fn texts(&mut self, texts: &[impl AsRef<str>]) -> *const sys::Text {
        let texts = texts.iter().map(|text| self.text(text.as_ref()));
        let texts = texts.chain([ptr::null()]).collect();
        self.list(texts)
    }
}

/// # Safety
/// `start` is null, or `count` items lie there for `'a`.
#[inline]
pub unsafe fn list<'a, T>(start: *const T, count: usize) -> &'a [T] {
    match start.is_null() {
        true => &[],
        // SAFETY: the caller promised that the items lie there.
        false => unsafe { slice::from_raw_parts(start, count) },
    }
}

/// # Safety
/// `text` is null, or ends with a zero byte.
pub unsafe fn text(text: sys::Text) -> Option<String> {
    // SAFETY: the caller promised the zero byte.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}

/// # Safety
/// `start` is null, or starts a list of texts that ends with null.
pub unsafe fn texts(start: *const sys::Text) -> Vec<String> {
    if start.is_null() {
        return Vec::new();
    }
    // SAFETY: the walk stops at the null that ends the list.
    Vec::from_iter((0..).map_while(|at| unsafe { text(*start.add(at)) }))
}

/// Copies a struct that starts with its size. The fields that the writer lacks are zero, and those
/// that only the writer has are left out.
///
/// # Safety
/// `T` is such a struct of [`sys`], and some version of it lies at `source`.
#[inline]
pub unsafe fn sized<T: Default>(source: *const T) -> T {
    let mut copy = T::default();
    // SAFETY: the copy stays within both structs, and takes no part of a pointer without the rest.
    unsafe {
        let size = source.cast::<usize>().read().min(size_of::<T>());
        let whole_words = size - size % size_of::<usize>();
        ptr::copy_nonoverlapping(source.cast::<u8>(), (&raw mut copy).cast(), whole_words);
    }
    copy
}

#[inline]
pub fn dtype(code: sys::Dtype) -> Result<DType> {
    let unknown = || Error::invalid_argument("plugin", format!("dtype {code} is unknown"));
    DType::ALL.get(code as usize).copied().ok_or_else(unknown)
}

/// Stops a panic before it reaches C, and gives its message.
#[inline]
pub fn contain<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|payload| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => {
            let message = payload
                .downcast_ref::<&str>()
                .unwrap_or(&"no message")
                .to_string();
            // Dropping a value of an unknown type could panic again.
            mem::forget(payload);
            message
        }
    })
}
