//! An open device.

use crate::{simd::Level, threads::Threads};
use std::sync::Arc;

/// The instructions and the threads that kernels run with.
#[derive(Clone)]
pub struct Cpu {
    pub level: Level,
    pub threads: Arc<Threads>,
}
