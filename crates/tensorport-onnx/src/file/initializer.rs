//! A tensor that a file holds, before it is on any device.

use super::types::ElementType;
use prost::bytes::Bytes;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};
use tensorport_runtime::file::DataFile;
use tensorport_runtime::{DType, Device, Error, Result, Tensor};

/// An initialiser, or a tensor attribute. Its data is known to have the size that its shape needs.
#[derive(Clone)]
pub struct Initializer {
    pub(super) name: String,
    pub(super) element: ElementType,
    pub(super) shape: Vec<usize>,
    pub(super) data: Data,
}

/// Where the elements' little-endian bytes lie.
#[derive(Clone)]
pub(super) enum Data {
    Memory(Bytes),
    /// At an offset in the model's own file.
    Inline(Arc<DataFile<'static>>, u64),
    /// The file is not kept open, since a model may have one for each of its tensors.
    External(PathBuf, u64),
}

impl Initializer {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn element(&self) -> ElementType {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The dtype that it loads as, or an error if tensors lack its element type.
    pub fn dtype(&self) -> Result<DType> {
        self.element.unpacked().ok_or_else(|| {
            let reason = format!("`{}` holds {}, which tensors lack", self.name, self.element);
            Error::invalid_argument("onnx", reason)
        })
    }

    /// The size of its data in the file, or 0 if it cannot be loaded.
    pub fn byte_len(&self) -> usize {
        match self.element.bits().unwrap_or(0) {
            bits @ (2 | 4) => self.numel().div_ceil(8 / bits),
            bits => self.numel() * (bits / 8),
        }
    }

    /// Its little-endian bytes as they are stored: 4- and 2-bit integers are packed, low bits first.
    pub fn bytes(&self) -> Result<Bytes> {
        self.dtype()?;
        let read = |file: &DataFile<'static>, offset| {
            let range = file.read(offset, self.byte_len());
            let range = range.map_err(|error| self.unreadable(file.path().into(), error))?;
            Ok(Bytes::from_owner(Range(range)))
        };
        match &self.data {
            Data::Memory(bytes) => Ok(bytes.clone()),
            Data::Inline(file, offset) => read(file, *offset),
            Data::External(path, offset) => read(&self.open(path)?, *offset),
        }
    }

    /// Its bytes in [`dtype`](Self::dtype).
    pub fn unpacked_bytes(&self) -> Result<Bytes> {
        let bytes = self.bytes()?;
        let Some(bits @ (2 | 4)) = self.element.bits() else {
            return Ok(bytes);
        };
        let is_signed = self.dtype()?.is_signed();
        let element = |index: usize| {
            let (byte, place) = (bytes[index / (8 / bits)], index % (8 / bits));
            let top = byte << (8 - bits * (place + 1));
            match is_signed {
                true => (top.cast_signed() >> (8 - bits)).cast_unsigned(),
                false => top >> (8 - bits),
            }
        };
        Ok((0..self.numel()).map(element).collect())
    }

    /// The tensor on `device`. It is a copy, except that a CPU maps external data.
    pub fn load(&self, device: &Device) -> Result<Tensor> {
        match (&self.data, self.element.dtype()) {
            (Data::External(path, offset), Some(dtype)) => self
                .open(path)?
                .tensor(&self.name, *offset, self.shape.clone(), dtype)
                .load(device),
            _ => Tensor::from_bytes(&self.unpacked_bytes()?, &self.shape, self.dtype()?, device),
        }
    }

    fn open(&self, path: &Path) -> Result<DataFile<'static>> {
        DataFile::map(path).map_err(|error| self.unreadable(path.into(), error))
    }

    fn unreadable(&self, path: PathBuf, error: io::Error) -> Error {
        let reason = format!("cannot read `{}`: {error}", self.name);
        Error::File { path, reason }
    }
}

impl fmt::Debug for Initializer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`: {}{:?}", self.name, self.element, self.shape)
    }
}

/// A range of a file, as an owner of [`Bytes`].
pub(super) struct Range(pub tensorport_runtime::file::Bytes<'static>);

impl AsRef<[u8]> for Range {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
