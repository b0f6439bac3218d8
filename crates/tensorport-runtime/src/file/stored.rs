//! Bringing one tensor from a file to a device, with little memory beside it.

use super::data::DataFile;
use crate::{DType, Device, Error, Layout, Result, Tensor};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::slice;
use tensorport_core::abridge;

/// A tensor is converted in pieces of at least so many bytes.
const SMALLEST_PIECE: usize = 256 << 10;
const MOST_PIECES: usize = 64;
/// A larger mapping is uploaded in pieces too, so that it is never resident as a whole.
const LARGEST_UPLOAD: usize = 256 << 20;

/// A tensor that lies in a file, dense and row-major.
#[derive(Clone, Debug)]
pub struct StoredTensor<'a> {
    file: &'a DataFile<'a>,
    name: &'a str,
    offset: u64,
    shape: Vec<usize>,
    dtype: DType,
}

impl DataFile<'_> {
    /// The tensor whose data starts at `offset`. Errors call it `name`.
    pub fn tensor<'a>(
        &'a self,
        name: &'a str,
        offset: u64,
        shape: Vec<usize>,
        dtype: DType,
    ) -> StoredTensor<'a> {
        StoredTensor {
            file: self,
            name,
            offset,
            shape,
            dtype,
        }
    }
}

impl StoredTensor<'_> {
    /// The file that it lies in.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its dtype.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The tensor on `device`. If the file is [mapped](DataFile::map), a CPU reads it where it lies.
    pub fn load(&self, device: &Device) -> Result<Tensor> {
        match self.mapped(device)? {
            Some(tensor) => Ok(tensor),
            None if self.file.may_map() && self.bytes()? <= LARGEST_UPLOAD => self.uploaded(device),
            None => self.load_with(device, |piece, _| Ok(piece)),
        }
    }

    /// Its elements' little-endian bytes, which need no device.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let bytes = self.file.read(self.offset, self.bytes()?);
        Ok(bytes.map_err(|error| self.unreadable(error))?.to_vec())
    }

    /// Loads the tensor in pieces along its first axis, and joins what `convert` makes of each
    /// piece and its range. So a large tensor never exists in both forms.
    pub fn load_with(
        &self,
        device: &Device,
        mut convert: impl FnMut(Tensor, Range<usize>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (bytes, rows) = (self.bytes()?, self.rows());
        let mut piece = |rows: Range<usize>| {
            let part = self.narrow(rows.clone())?;
            let loaded = part.mapped(device).transpose();
            convert(loaded.unwrap_or_else(|| part.uploaded(device))?, rows)
        };
        // A copy that runs on the host would move the whole tensor for each piece.
        if bytes <= SMALLEST_PIECE || device.info().host_dtypes.contains(&self.dtype) {
            return piece(0..rows);
        }
        let step = rows.div_ceil((bytes / SMALLEST_PIECE).min(MOST_PIECES));
        let first = piece(0..step)?;
        if step == rows {
            return Ok(first);
        }
        let shape = [&[rows], first.shape().get(1..).unwrap_or_default()].concat();
        let whole = Tensor::unfilled(&shape, first.dtype(), device, slice::from_ref(&first))?;
        let origin = first.device_fact()?.origin();
        let mut whole = whole.slice_scatter(&first, 0, 0..step, 1)?;
        drop(first);
        for start in (step..rows).step_by(step) {
            let range = start..rows.min(start + step);
            whole = whole.slice_scatter(&piece(range.clone())?, 0, range, 1)?;
        }
        if let Some(memory) = whole.own_memory() {
            memory.origin = origin;
        }
        Ok(whole)
    }

    /// The size of the first axis. A scalar counts as one row.
    fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    fn layout(&self) -> Result<Layout> {
        Layout::dense(&self.shape).map_err(|error| self.failure(error))
    }

    fn bytes(&self) -> Result<usize> {
        Ok(self.dtype.bytes_for(self.layout()?.numel()))
    }

    /// A range of the first axis.
    fn narrow(&self, rows: Range<usize>) -> Result<Self> {
        let mut part = self.clone();
        let skipped = self.bytes()? / self.rows().max(1) * rows.start;
        part.offset = self.offset.saturating_add(skipped as u64);
        if let Some(first) = part.shape.first_mut() {
            *first = rows.len();
        }
        Ok(part)
    }

    /// `None` unless the file is mapped, and the device can read it in place.
    fn mapped(&self, device: &Device) -> Result<Option<Tensor>> {
        let mapping = self.file.mapping(self.offset, self.bytes()?);
        match mapping.map_err(|error| self.unreadable(error))? {
            Some(mapping) => Tensor::mapped(mapping, self.dtype, self.layout()?, device),
            None => Ok(None),
        }
    }

    fn uploaded(&self, device: &Device) -> Result<Tensor> {
        let bytes = self.file.read(self.offset, self.bytes()?);
        let bytes = bytes.map_err(|error| self.unreadable(error))?;
        bytes.prefault();
        Tensor::from_bytes(&bytes, &self.shape, self.dtype, device)
    }

    fn unreadable(&self, error: io::Error) -> Error {
        match (error.kind(), self.bytes()) {
            (ErrorKind::OutOfMemory, Ok(bytes)) => Error::out_of_memory("the host", bytes),
            _ => self.failure(error),
        }
    }

    fn failure(&self, reason: impl std::fmt::Display) -> Error {
        file_error(
            self.path(),
            format!("cannot read `{}`: {reason}", self.name),
        )
    }
}

/// The reason may quote any part of a header, and other crates pass it on in their own errors.
pub(crate) fn file_error(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::File {
        path: path.into(),
        reason: abridge(reason, 400),
    }
}
