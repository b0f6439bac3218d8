//! What the host does for a plugin.

use super::event;
use crate::{sys, wire};
use log::Level;

pub static HOST: sys::Host = sys::Host {
    size: size_of::<sys::Host>(),
    major: sys::ABI_MAJOR,
    minor: sys::ABI_MINOR,
    log: Some(log),
    wake: Some(event::wake),
};

unsafe extern "C" fn log(level: u32, target: sys::Text, message: sys::Text) {
    let level = match level {
        sys::LOG_ERROR => Level::Error,
        sys::LOG_WARN => Level::Warn,
        sys::LOG_INFO => Level::Info,
        _ => Level::Debug,
    };
    // SAFETY: the plugin passes texts or null.
    let [target, message] = [target, message].map(|it| unsafe { wire::text(it) });
    let target = target.as_deref().unwrap_or(module_path!());
    let _ = wire::contain(|| log::log!(target: target, level, "{}", message.unwrap_or_default()));
}
