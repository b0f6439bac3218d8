//! A process: threads do the waiting that a future must not do.

use crate::health::Health;
use futures_channel::oneshot;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};
use tensorport_core::{BoxFuture, Error, Result};
use wgpu::SubmissionIndex;

/// The process's one instance. It is never dropped, so a driver outlives any work in flight.
pub fn instance() -> Option<wgpu::Instance> {
    static INSTANCE: OnceLock<Option<wgpu::Instance>> = OnceLock::new();
    let create = || {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        // By default a debug build loads validation layers, which print.
        descriptor.flags = wgpu::InstanceFlags::empty();
        descriptor.backends = wgpu::Backends::PRIMARY;
        if cfg!(target_vendor = "apple") {
            descriptor.backends = wgpu::Backends::METAL;
        }
        create_instance(descriptor.with_env())
    };
    INSTANCE.get_or_init(create).clone()
}

#[cfg(not(target_os = "linux"))]
fn create_instance(descriptor: wgpu::InstanceDescriptor) -> Option<wgpu::Instance> {
    Some(wgpu::Instance::new(descriptor))
}

/// Vulkan without its window systems. Given them, Mesa looks for a display and complains on stderr
/// when there is none.
#[cfg(target_os = "linux")]
fn create_instance(descriptor: wgpu::InstanceDescriptor) -> Option<wgpu::Instance> {
    use wgpu::hal::{self, vulkan};
    let window_systems = [
        c"VK_KHR_wayland_surface",
        c"VK_KHR_xcb_surface",
        c"VK_KHR_xlib_surface",
    ];
    let descriptor = hal::InstanceDescriptor {
        name: "tensorport",
        flags: descriptor.flags,
        memory_budget_thresholds: descriptor.memory_budget_thresholds,
        backend_options: descriptor.backend_options,
        telemetry: None,
        display: None,
    };
    let headless: Box<vulkan::CreateInstanceCallback<'_>> = Box::new(|args| {
        args.extensions
            .retain(|name| !window_systems.contains(name))
    });
    // SAFETY: wgpu treats these extensions as optional. It uses them only to make a surface, and
    // checks for them first; this instance makes none.
    let instance = unsafe { vulkan::Instance::init_with_callback(&descriptor, Some(headless)) };
    // SAFETY: the instance is new and has no other owner.
    instance
        .ok()
        .map(|instance| unsafe { wgpu::Instance::from_hal::<vulkan::Api>(instance) })
}

/// Waits for a future. The other arguments are for the error that a browser gives.
pub fn block_on<T>(_: &str, _: &str, future: impl Future<Output = Result<T>>) -> Result<T> {
    pollster::block_on(future)
}

/// Runs on a thread of its own a future that blocks when it is polled, as wgpu's do.
pub fn unblock<T: Send + 'static>(
    name: &'static str,
    future: BoxFuture<'static, Result<T>>,
) -> BoxFuture<'static, Result<T>> {
    Box::pin(async move {
        let (sender, receiver) = oneshot::channel();
        spawn(name, move || drop(sender.send(pollster::block_on(future))))?;
        receiver
            .await
            .unwrap_or_else(|_| Err(Error::unavailable(name, "its driver panicked")))
    })
}

fn spawn(device: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new()
        .name("tensorport-wgpu".into())
        .spawn(work);
    let refused = |error| Error::backend(device, format!("cannot start a thread: {error}"));
    thread.map(drop).map_err(refused)
}

/// Blocks until a submission is done, and runs the callbacks that were waiting for it.
pub fn wait(health: &Health, submission: SubmissionIndex) -> Result<()> {
    let until = wgpu::PollType::Wait {
        submission_index: Some(submission),
        timeout: None,
    };
    poll(health, until)
}

/// Runs the callbacks of finished work until `is_done`, but no longer than `most`.
pub fn spin(health: &Health, most: Duration, is_done: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !is_done() && start.elapsed() < most {
        // A wait with a timeout would not do: wgpu panics if another thread empties the queue.
        poll(health, wgpu::PollType::Poll)?;
        thread::yield_now();
    }
    Ok(())
}

fn poll(health: &Health, until: wgpu::PollType) -> Result<()> {
    health.check()?;
    // wgpu panics if the driver loses the device during the wait.
    match catch_unwind(AssertUnwindSafe(|| health.device.poll(until))) {
        Ok(Ok(_)) => health.check(),
        Ok(Err(error)) => health
            .examine()
            .and(Err(Error::backend(&health.name, error))),
        Err(_) => Err(health.lose("its driver failed during a wait")),
    }
}

type Errand = (SubmissionIndex, oneshot::Sender<Result<()>>);

/// Waits for submissions on behalf of futures. Its thread starts with the first of them, sleeps
/// between them and ends with the device.
#[derive(Default)]
pub struct Watcher(OnceLock<Result<mpsc::Sender<Errand>>>);

impl Watcher {
    /// Resolves when `submission` is done or the device has failed.
    pub fn watch(
        &self,
        health: &Arc<Health>,
        submission: SubmissionIndex,
    ) -> BoxFuture<'static, Result<()>> {
        let start = || {
            let (sender, errands) = mpsc::channel::<Errand>();
            let watched = health.clone();
            let serve = move || {
                for (submission, done) in errands {
                    drop(done.send(wait(&watched, submission)));
                }
            };
            spawn(&health.name, serve).map(|()| sender)
        };
        let (done, outcome) = oneshot::channel();
        match self.0.get_or_init(start) {
            Ok(errands) => drop(errands.send((submission, done))),
            Err(error) => drop(done.send(Err(error.clone()))),
        }
        let health = health.clone();
        Box::pin(async move {
            outcome
                .await
                .unwrap_or_else(|_| Err(health.lose("the thread that waits for it ended")))
        })
    }
}
