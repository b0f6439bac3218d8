//! In a process, errors are known at once.

use wgpu::ErrorFilter;

/// The kinds of error to catch, the most telling last.
pub const ERROR_FILTERS: [ErrorFilter; 3] = [
    ErrorFilter::Validation,
    ErrorFilter::Internal,
    ErrorFilter::OutOfMemory,
];

/// The results of error scopes, which here are ready when a scope is popped.
#[derive(Default)]
pub struct Verdicts {}

impl Verdicts {
    pub fn now_or_later(
        &self,
        verdict: impl Future<Output = Option<wgpu::Error>>,
        _too_late: impl FnOnce(wgpu::Error),
    ) -> Option<wgpu::Error> {
        pollster::block_on(verdict)
    }
}
