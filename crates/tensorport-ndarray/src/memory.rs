//! Buffers as vectors of bytes, read and written one [`Scalar`] at a time.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tensorport_core::{Buffer, DType, Error, Result, Scalar};

/// What each of this plugin's buffers holds, behind a lock.
pub(crate) struct Memory {
    dtype: DType,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) type ReadGuard<'a> = RwLockReadGuard<'a, Memory>;
pub(crate) type WriteGuard<'a> = RwLockWriteGuard<'a, Memory>;

pub(crate) fn alloc(dtype: DType, len: usize) -> Result<Buffer> {
    let (mut bytes, size) = (Vec::new(), dtype.bytes_for(len));
    bytes
        .try_reserve_exact(size)
        .map_err(|_| Error::out_of_memory("ndarray", size))?;
    bytes.resize(size, 0);
    Ok(Buffer::new(
        dtype,
        len,
        RwLock::new(Memory { dtype, bytes }),
    ))
}

pub(crate) fn read(buffer: &Buffer) -> Result<ReadGuard<'_>> {
    let lock: &RwLock<Memory> = buffer.downcast()?;
    Ok(lock.read().unwrap_or_else(PoisonError::into_inner))
}

pub(crate) fn write(buffer: &Buffer) -> Result<WriteGuard<'_>> {
    let lock: &RwLock<Memory> = buffer.downcast()?;
    Ok(lock.write().unwrap_or_else(PoisonError::into_inner))
}

impl Memory {
    pub(crate) fn get(&self, position: usize) -> Scalar {
        let width = self.dtype.bytes_for(1);
        let bytes = self.bytes[position * width..][..width].iter().rev();
        let bits = bytes.fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Scalar::from_bits(self.dtype, bits)
    }

    /// Stores `value`, cast to the buffer's dtype.
    pub(crate) fn set(&mut self, position: usize, value: Scalar) {
        let width = self.dtype.bytes_for(1);
        let bits = value.cast(self.dtype).to_bits().to_le_bytes();
        self.bytes[position * width..][..width].copy_from_slice(&bits[..width]);
    }
}
