//! Turning wgpu's errors, which go to handlers, into values.

use crate::verdicts::{ERROR_FILTERS, Verdicts};
use std::sync::{Arc, OnceLock};
use tensorport_core::{Error, Result};

/// A device, its name, and whether it still works.
pub(crate) struct Health {
    pub name: String,
    pub device: wgpu::Device,
    pub verdicts: Verdicts,
    /// Why nothing on the device can be trusted any more.
    loss: Arc<OnceLock<String>>,
}

impl Health {
    pub fn new(name: String, device: wgpu::Device) -> Arc<Self> {
        Arc::new(Self {
            name,
            device,
            verdicts: Verdicts::default(),
            loss: Arc::default(),
        })
    }

    /// Listens for errors and for loss, on a device that no application shares.
    pub fn take_over_handlers(&self) {
        let loss = self.loss.clone();
        self.device
            .set_device_lost_callback(move |reason, message| {
                loss.get_or_init(|| {
                    if message.is_empty() {
                        format!("{reason:?}")
                    } else {
                        message
                    }
                });
            });
        let loss = self.loss.clone();
        self.device.on_uncaptured_error(Arc::new(move |error| {
            loss.get_or_init(|| one_line(&error));
        }));
    }

    /// Fails if the device is known to be lost.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.loss
            .get()
            .map_or(Ok(()), |reason| Err(self.lose(reason)))
    }

    /// Like [`check`](Self::check), but asks the device. wgpu tells of a loss only through the
    /// callback, which may be the application's, but a lost device maps no buffer.
    pub fn examine(&self) -> Result<()> {
        self.check()?;
        let (maps, _) = self.capture(|device| {
            let probe = device.create_buffer(&wgpu::BufferDescriptor {
                label: Some("tensorport probe"),
                size: wgpu::COPY_BUFFER_ALIGNMENT,
                usage: wgpu::BufferUsages::MAP_WRITE,
                mapped_at_creation: true,
            });
            probe.get_mapped_range(..).is_ok()
        });
        if maps {
            Ok(())
        } else {
            Err(self.lose("it was destroyed, or its driver reset it"))
        }
    }

    /// Gives the device up. The first reason stands.
    pub fn lose(&self, reason: &str) -> Error {
        let reason = self.loss.get_or_init(|| reason.into()).clone();
        Error::device_lost(&self.name, reason)
    }

    /// Calls wgpu, with its errors returned and kept from the device's handler. `bytes` is the
    /// memory that the call needs.
    pub fn guard<T>(&self, bytes: u64, call: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        self.check()?;
        match self.capture(call) {
            (value, None) => self.check().map(|()| value),
            (_, Some(wgpu::Error::OutOfMemory { .. })) => {
                self.check()?;
                Err(self.out_of_memory(bytes))
            }
            (_, Some(error)) => {
                self.examine()?;
                Err(Error::backend(&self.name, one_line(&error)))
            }
        }
    }

    pub fn out_of_memory(&self, bytes: u64) -> Error {
        Error::out_of_memory(&self.name, usize::try_from(bytes).unwrap_or(usize::MAX))
    }

    fn capture<T>(&self, call: impl FnOnce(&wgpu::Device) -> T) -> (T, Option<wgpu::Error>) {
        let mut scopes = ERROR_FILTERS.map(|filter| self.device.push_error_scope(filter));
        // Scopes must end in the opposite order, whether they are popped or dropped.
        scopes.reverse();
        let value = call(&self.device);
        let popped = scopes.map(wgpu::ErrorScopeGuard::pop);
        let verdict = async move {
            let mut errors = Vec::new();
            for scope in popped {
                errors.extend(scope.await);
            }
            errors.into_iter().next()
        };
        let loss = self.loss.clone();
        let too_late = move |error| {
            loss.get_or_init(|| one_line(&error));
        };
        (value, self.verdicts.now_or_later(verdict, too_late))
    }
}

fn one_line(error: &wgpu::Error) -> String {
    error
        .to_string()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}
