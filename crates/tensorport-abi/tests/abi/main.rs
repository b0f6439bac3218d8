//! Plugins on the far side of the C ABI. Those in C are built here, by `cc`.

#[cfg(unix)]
mod c;
mod exported;
mod mock;
mod support;
