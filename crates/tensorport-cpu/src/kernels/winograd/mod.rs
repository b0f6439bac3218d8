//! Winograd's F(4×4, 3×3), in which 16 outputs take 36 multiplications for each channel and not 144,
//! and F(4, r) along a line, whose window is cut into parts that share their transformed inputs.
//!
//! An item is a block of tiles of one image, for some filters. Its thread transforms the block's
//! inputs once. For each panel of filters and each k block, it then transforms the weights, and runs
//! a GEMM for each point: `sums[tiles, filters] += inputs[tiles, channels] × weights`. Vectors run
//! through channels or filters, so everything passes through a [`Patch`](super::channels_last::Patch).
//!
//! An input's rounding error reaches its whole tile, and an infinity may come out as NaN anywhere in
//! it. So a launch is run again as an implicit GEMM if a tile's [`magnitudes`] differ too much, or
//! if its output is not finite. The whole launch is, so that threads change no bit of the result.

mod blocking;
mod item;
mod magnitudes;
mod points;

pub use blocking::Blocking;

use super::{conv::Conv, operands::operands};
use item::Item;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_core::{Kernel, Launch, Result};

pub struct Winograd {
    pub direct: Conv,
    pub blocking: Blocking,
}

impl Kernel for Winograd {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, blocking) = (operands(launch)?, &self.blocking);
        let items = launch.request().inputs[0].layout.shape()[0] * blocking.count();
        let is_accurate = AtomicBool::new(true);
        blocking.cpu.threads.run(items, blocking.cycles, &|items| {
            for index in items.take_while(|_| is_accurate.load(Relaxed)) {
                let item = Item::new(blocking, &self.direct, launch, &firsts, index);
                // SAFETY: these are the launch's operands, and `run` gives each item to one thread.
                if !unsafe { item.compute()? } {
                    is_accurate.store(false, Relaxed);
                }
            }
            Ok(())
        })?;
        match is_accurate.into_inner() {
            true => Ok(()),
            // SAFETY: it was prepared for the same request.
            false => unsafe { self.direct.launch(launch) },
        }
    }
}
