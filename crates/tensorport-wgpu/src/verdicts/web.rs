//! In a browser, errors arrive after the call that caused them.

use futures_channel::oneshot;
use parking_lot::Mutex;
use wgpu::ErrorFilter;

/// The kinds of error to catch, the most telling last. wgpu cannot convert a browser's third kind.
pub const ERROR_FILTERS: [ErrorFilter; 2] = [ErrorFilter::Validation, ErrorFilter::OutOfMemory];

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

    pub fn then(&self, task: impl Future<Output = ()> + 'static) {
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
