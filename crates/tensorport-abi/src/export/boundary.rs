//! Leaving Rust: results become statuses, and so do panics.

use crate::sys;
use crate::wire::{Arena, contain, failure::Failure};
use std::{cell::Cell, mem::ManuallyDrop, ptr};

/// Runs the body of a function that gives a status.
#[inline]
pub fn status(body: impl FnOnce() -> Result<(), Failure>) -> sys::Status {
    let failure = match contain(body) {
        Ok(Ok(())) => return ptr::null(),
        Ok(Err(failure)) => failure,
        Err(message) => Failure::new(sys::FAILED, format!("its plugin panicked: {message}")),
    };
    lend(|arena| failure.encode(arena))
}

/// Runs the body of a function that cannot report a failure. A panic gives `fallback`.
#[inline]
pub fn or<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    contain(body).unwrap_or(fallback)
}

/// Keeps what `encode` makes until this thread next lends something.
pub fn lend<T>(encode: impl FnOnce(&mut Arena) -> T) -> T {
    thread_local!(static LENT: Cell<Arena> = Cell::default());
    let mut arena = Arena::default();
    let encoded = encode(&mut arena);
    // A thread that is ending has nowhere to keep it, and leaks it.
    let arena = ManuallyDrop::new(arena);
    let _ = LENT.try_with(|lent| lent.set(ManuallyDrop::into_inner(arena)));
    encoded
}
