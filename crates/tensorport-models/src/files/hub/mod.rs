//! Models on the Hugging Face hub, through the cache that Python's tools share.

mod api;
mod blob;
mod cache;
mod client;
mod environment;
mod listing;
mod model_files;
mod repository;
mod retry;
mod snapshot;
mod tags;
mod transfer;

pub(super) use repository::Repository;

/// How far one file's download is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DownloadProgress<'a> {
    /// The file's name within its model.
    pub file: &'a str,
    /// The bytes that have arrived.
    pub done: u64,
    /// The file's size.
    pub total: u64,
}
