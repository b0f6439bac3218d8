//! Buffers as vectors of bytes, read and written one [`Scalar`] at a time.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tensorport_core::{Buffer, DType, Error, Result, Scalar};

/// The handle inside each of this plugin's buffers.
pub(crate) struct Memory {
    dtype: DType,
    bytes: RwLock<Vec<u8>>,
}

impl Memory {
    pub(crate) fn new(dtype: DType, len: usize) -> Result<Self> {
        let (mut bytes, size) = (Vec::new(), dtype.bytes_for(len));
        bytes
            .try_reserve_exact(size)
            .map_err(|_| Error::out_of_memory("ndarray", size))?;
        bytes.resize(size, 0);
        Ok(Self {
            dtype,
            bytes: RwLock::new(bytes),
        })
    }

    pub(crate) fn of(buffer: &Buffer) -> Result<&Self> {
        buffer.downcast()
    }

    pub(crate) fn read(&self) -> ReadGuard<'_> {
        ReadGuard(
            self.dtype,
            self.bytes.read().unwrap_or_else(PoisonError::into_inner),
        )
    }

    pub(crate) fn write(&self) -> WriteGuard<'_> {
        WriteGuard(
            self.dtype,
            self.bytes.write().unwrap_or_else(PoisonError::into_inner),
        )
    }
}

/// A buffer that is being read.
pub(crate) struct ReadGuard<'a>(DType, RwLockReadGuard<'a, Vec<u8>>);

/// A buffer that is being written.
pub(crate) struct WriteGuard<'a>(DType, RwLockWriteGuard<'a, Vec<u8>>);

impl ReadGuard<'_> {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.1
    }

    pub(crate) fn get(&self, position: usize) -> Scalar {
        load(self.0, &self.1, position)
    }
}

impl WriteGuard<'_> {
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        &mut self.1
    }

    pub(crate) fn get(&self, position: usize) -> Scalar {
        load(self.0, &self.1, position)
    }

    /// Stores `value`, cast to the buffer's dtype.
    pub(crate) fn set(&mut self, position: usize, value: Scalar) {
        let (bits, width) = (
            value.cast(self.0).to_bits().to_le_bytes(),
            self.0.bytes_for(1),
        );
        self.1[position * width..][..width].copy_from_slice(&bits[..width]);
    }
}

fn load(dtype: DType, bytes: &[u8], position: usize) -> Scalar {
    let element = &bytes[dtype.bytes_for(position)..dtype.bytes_for(position + 1)];
    Scalar::from_bits(
        dtype,
        element
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
    )
}
