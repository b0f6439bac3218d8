//! A plugin for an imaginary fixed-function accelerator.
//!
//! The host cannot address the card's memory, and talks to it through a queue. Its arithmetic unit
//! runs one instruction at a time, over runs of cells that start on a row. Only its copy engine
//! follows strides. The runtime fits every op to that.

mod card;
mod driver;

use std::sync::Arc;
use tensorport_core::{
    Backend, DeviceClass, DeviceInfo, DeviceOptions, Plugin, Result, register_plugin,
};

/// The plugin `abacus`, which has two cards. The option `cells` limits a card's memory.
pub struct AbacusPlugin;

register_plugin!(AbacusPlugin);

impl Plugin for AbacusPlugin {
    fn name(&self) -> &'static str {
        "abacus"
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        let card =
            |slot| DeviceInfo::new(format!("Abacus in slot {slot}"), DeviceClass::Accelerator);
        Ok(vec![card(0), card(1)])
    }

    fn open(&self, _index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&["cells"])?;
        Ok(Arc::new(driver::Driver::start(
            options.get("cells")?.unwrap_or(1 << 28),
        )?))
    }
}
