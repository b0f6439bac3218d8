//! Trying a device before `auto` or `gpu` settles on it. A driver can list and open a card for which
//! it then compiles or runs nothing.

use super::discovery::{Waiting, contain_panic};
use crate::{Device, DeviceName, Error, Result, Tensor, compile, untraced};
use parking_lot::Mutex;
use std::collections::BTreeMap;

const INPUT: [f32; 4] = [2., 3., 5., 7.];
const SQUARES: [f32; 4] = [4., 9., 25., 49.];

/// The first verdict on a device stands, so that `auto` means the same throughout a process.
static VERDICTS: Mutex<BTreeMap<DeviceName, Result<()>>> = Mutex::new(BTreeMap::new());

/// Whether `device` runs a trivial kernel and gives the right values, or else why not.
pub(super) async fn try_out(device: &Device, waiting: Waiting) -> Result<()> {
    let name = device.name();
    if let Some(verdict) = VERDICTS.lock().get(name) {
        return verdict.clone();
    }
    // A browser cannot wait for the values.
    if cfg!(target_family = "wasm") && waiting == Waiting::Block {
        return Ok(());
    }
    let failed =
        |cause| Error::unavailable(name, format!("it cannot run a trivial kernel: {cause}"));
    let verdict = match device.watch(contain_panic(name.backend(), square(device, waiting)).await) {
        Ok(values) if values == SQUARES => Ok(()),
        Ok(values) => Err(failed(format!(
            "it gives {values:?} as the squares of {INPUT:?}"
        ))),
        Err(Error::Unavailable { reason, .. }) => Err(failed(reason)),
        Err(error) => Err(failed(error.to_string())),
    };
    VERDICTS
        .lock()
        .entry(name.clone())
        .or_insert(verdict)
        .clone()
}

async fn square(device: &Device, waiting: Waiting) -> Result<Vec<f32>> {
    // Its counters, pool and kernels are its own, so the caller's device shows no trace of this.
    let twin = Device::from_backend(
        device.name().clone(),
        device.info().clone(),
        device.backend().clone(),
    );
    twin.set_strict(true);
    let squares = untraced(|| {
        let x = Tensor::from_slice(&INPUT, [INPUT.len()], &twin)?;
        match twin.info().graphs_only {
            true => Ok(compile(|x| Ok(vec![x[0].square()?]))
                .call([x])?
                .swap_remove(0)),
            false => x.square(),
        }
    })?;
    match waiting {
        Waiting::Block => squares.to_vec(),
        Waiting::Yield => squares.to_vec_async().await,
    }
}
