//! How much more memory a device can give.

use crate::{DType, Device, DeviceClass, Error, Result};

/// The most bytes that are asked for at once, which every GPU's API allows in one buffer.
const PIECE: usize = 128 << 20;

impl Device {
    /// How many of `bytes` it could allocate now, within its memory and its
    /// [limit](Self::set_memory_limit).
    ///
    /// Other programs may hold some of a card's memory, and not every API says how much. So a device
    /// with memory of its own is asked for the bytes, which are then given back.
    pub fn room_for(&self, bytes: usize) -> Result<usize> {
        let installed = self.info().memory.and_then(|it| it.try_into().ok());
        let most = installed.into_iter().chain(self.memory_limit()).min();
        let bytes = most.map_or(bytes, |most| {
            bytes.min(most.saturating_sub(self.memory().live))
        });
        if !matches!(
            self.info().class,
            DeviceClass::DiscreteGpu | DeviceClass::Accelerator
        ) {
            return Ok(bytes);
        }
        self.trim();
        let (mut room, mut pieces) = (0, Vec::new());
        while room < bytes {
            let piece = PIECE.min(bytes - room);
            match self.watch(self.backend().alloc(DType::U8, piece)) {
                Ok(buffer) => pieces.push(buffer),
                Err(Error::OutOfMemory { .. }) => break,
                Err(error) => return Err(error),
            }
            room += piece;
        }
        drop(pieces);
        // Some drivers free a buffer only at their next wait.
        self.sync()?;
        Ok(room)
    }
}
