//! A browser: nothing may wait.

use crate::health::Health;
use futures_channel::oneshot;
use std::sync::Arc;
use tensorport_core::{BoxFuture, Error, Result};
use wgpu::SubmissionIndex;

pub fn instance() -> Option<wgpu::Instance> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.backends = wgpu::Backends::BROWSER_WEBGPU;
    Some(wgpu::Instance::new(descriptor))
}

/// Refuses to wait, and names the call to use `instead`.
pub fn block_on<T>(device: &str, instead: &str, _: impl Future<Output = Result<T>>) -> Result<T> {
    Err(Error::unavailable(
        device,
        format!("a browser cannot wait for it; use {instead}"),
    ))
}

/// The browser's futures never block.
pub fn unblock<T>(_: &str, future: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
    future
}

/// A page cannot wait, so nothing here bounds the work in flight.
pub fn wait(health: &Health, _: SubmissionIndex) -> Result<()> {
    health.check()
}

/// Nor can it poll.
pub fn spin(_: &Health, _: std::time::Duration, _: impl Fn() -> bool) -> Result<()> {
    Ok(())
}

/// Stands for the thread that waits in a process. Here the browser runs the callbacks.
#[derive(Default)]
pub struct Watcher {}

impl Watcher {
    /// Resolves when every call so far is known to have been valid, or one not to have been.
    pub fn watch(
        &self,
        health: &Arc<Health>,
        _: SubmissionIndex,
    ) -> BoxFuture<'static, Result<()>> {
        let (done, settled) = oneshot::channel::<()>();
        health.verdicts.then(async move { drop(done) });
        let health = health.clone();
        Box::pin(async move {
            _ = settled.await;
            health.check()
        })
    }
}
