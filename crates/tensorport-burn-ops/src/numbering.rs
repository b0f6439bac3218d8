//! The numbers by which Burn knows devices. It keeps settings by number for good, so no number
//! passes to another device, and a numbered device stays open.

use parking_lot::Mutex;
use tensorport_runtime::{Device, Error, Result};

static NUMBERED: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// The device's number, which it gets now if it has none.
pub fn number(device: &Device) -> Result<u16> {
    let mut numbered = NUMBERED.lock();
    let known = numbered.iter().position(|other| other == device);
    let number = u16::try_from(known.unwrap_or(numbered.len()))
        .map_err(|_| Error::unavailable(device, "Burn has ids for only 65,536 devices"))?;
    if known.is_none() {
        numbered.push(device.clone());
    }
    Ok(number)
}

/// The device that has this number.
pub fn device(number: u16) -> Result<Device> {
    let found = NUMBERED.lock().get(usize::from(number)).cloned();
    found.ok_or_else(|| Error::invalid_argument("device", format!("none has the id {number}")))
}

/// How many devices have a number.
pub fn count() -> usize {
    NUMBERED.lock().len()
}
