//! Passes the library's log records to the host.

use crate::{sys, wire::Arena};
use std::cell::Cell;

struct Logger(sys::Host);

pub fn forward_to(host: sys::Host) {
    if log::set_logger(Box::leak(Box::new(Logger(host)))).is_ok() {
        // Finer records are many, and each would be formatted before the host could refuse it.
        log::set_max_level(log::LevelFilter::Info);
    }
}

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        // Linked into the host itself, the library shares its `log`, and the record would come back.
        thread_local!(static IS_FORWARDING: Cell<bool> = const { Cell::new(false) });
        let Some(log) = self.0.log.filter(|_| !IS_FORWARDING.get()) else {
            return;
        };
        let mut arena = Arena::default();
        let [target, message] =
            [record.target(), &record.args().to_string()].map(|it| arena.text(it));
        IS_FORWARDING.set(true);
        // SAFETY: the arena keeps both texts for the call. The header numbers levels as `log` does.
        unsafe { log(record.level() as u32, target, message) };
        IS_FORWARDING.set(false);
    }

    fn flush(&self) {}
}
