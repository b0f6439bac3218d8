//! A browser: nothing may wait, and errors arrive after the call that caused them.

use crate::health::Health;
use futures_channel::oneshot;
use parking_lot::Mutex;
use std::sync::Arc;
use tensorport_core::{BoxFuture, Error, Result};
use wgpu::{ErrorFilter, SubmissionIndex};

/// The kinds of error to catch, the most telling last. wgpu cannot convert a browser's third kind.
pub const ERROR_FILTERS: [ErrorFilter; 2] = [ErrorFilter::Validation, ErrorFilter::OutOfMemory];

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

/// The results of error scopes, taken in the order of their calls.
#[derive(Default)]
pub struct Verdicts {
    /// Resolves when the latest one has been taken.
    latest: Mutex<Option<oneshot::Receiver<()>>>,
}

impl Verdicts {
    pub fn now_or_later(
        &self,
        verdict: impl Future<Output = Option<wgpu::Error>> + 'static,
        too_late: impl FnOnce(wgpu::Error) + 'static,
    ) -> Option<wgpu::Error> {
        self.then(async move {
            if let Some(error) = verdict.await {
                too_late(error);
            }
        });
        None
    }

    fn then(&self, task: impl Future<Output = ()> + 'static) {
        let (done, next) = oneshot::channel();
        let earlier = self.latest.lock().replace(next);
        wasm_bindgen_futures::spawn_local(async move {
            if let Some(earlier) = earlier {
                _ = earlier.await;
            }
            task.await;
            drop(done);
        });
    }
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
