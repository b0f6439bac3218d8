//! The server behind the devices that this process uses itself.

use crate::backend::Device as Numbered;
use crate::{Server, ServerOptions};
use parking_lot::Mutex;
use tensorport_burn_ops::numbering;
use tensorport_runtime::{Device, Result};

/// A device of this process as Burn's. Call `autodiff` on the result to train.
///
/// The first call starts a server on a loopback port, whose token never leaves the process. That
/// server, and each device that it has served, stay open until the process ends.
pub fn device(device: &Device) -> Result<burn_tensor::Device> {
    static SERVER: Mutex<Option<Server>> = Mutex::new(None);

    let number = numbering::number(device)?;
    let mut slot = SERVER.lock();
    let server = match slot.take() {
        Some(server) => server,
        // Burn fixes a server's devices as it starts, so this one hosts every number. Between the
        // devices of one server, a tensor moves without being serialised.
        None => Server::host(
            (0..=u16::MAX).map(Numbered).collect(),
            &ServerOptions::new(),
        )?,
    };
    slot.insert(server).connect(number)
}
