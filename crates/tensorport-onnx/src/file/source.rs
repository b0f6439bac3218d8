//! A file's bytes, and why they are no message if they are not.

use super::initializer::{Data, Range};
use prost::Message;
use prost::bytes::Bytes;
use std::io;
use std::path::Path;
use std::sync::Arc;
use tensorport_runtime::file::DataFile;

/// The result of a check, whose error is a reason that lacks only the file's name.
pub type Checked<T> = Result<T, String>;

/// How deep subgraphs and calls of functions may nest.
pub const MAX_DEPTH: usize = 30;

/// Smaller data is copied out of the file at once.
const LARGE_DATA: usize = 4 << 10;

pub struct ModelBytes {
    bytes: Bytes,
    file: Option<Arc<DataFile<'static>>>,
}

impl ModelBytes {
    /// Maps the file. Decoding steps over raw data, so its pages are not read.
    pub fn open(path: &Path) -> Checked<Self> {
        let open = || {
            let file = DataFile::map(path)?;
            let whole = file.read(0, file.size().try_into().map_err(io::Error::other)?)?;
            io::Result::Ok(Self {
                bytes: Bytes::from_owner(Range(whole)),
                file: Some(Arc::new(file)),
            })
        };
        open().map_err(|error| format!("cannot be read: {error}"))
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self {
            bytes: bytes.into(),
            file: None,
        }
    }

    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| file.path())
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The message that it holds. Errors call that an ONNX `what`.
    pub fn decode<M: Message + Default>(&self, what: &str) -> Checked<M> {
        expect_no_pointer(&self.bytes)?;
        M::decode(self.bytes.clone()).map_err(|error| {
            // prost keeps the kind of an error private.
            let error = error.to_string();
            // Models and most tensors start with their field 1, an integer.
            let starts_well = self.bytes.first() == Some(&8);
            if error.ends_with("recursion limit reached") && starts_well {
                too_deep()
            } else if starts_well && (error.ends_with("underflow") || error.ends_with("varint")) {
                let size = self.size();
                format!("the file is truncated or damaged: a field runs past its {size} bytes")
            } else {
                format!("not an ONNX {what}: {error}")
            }
        })
    }

    /// Keeps `part` of a decoded message in a form that holds no page of a file in memory.
    pub fn keep(&self, part: &Bytes) -> Data {
        match &self.file {
            None => Data::Memory(part.clone()),
            Some(file) if part.len() >= LARGE_DATA => {
                let offset = part.as_ptr().addr() - self.bytes.as_ptr().addr();
                Data::Inline(file.clone(), offset as u64)
            }
            Some(_) => Data::Memory(Bytes::copy_from_slice(part)),
        }
    }
}

pub fn too_deep() -> String {
    format!("subgraphs and functions nest deeper than the limit of {MAX_DEPTH}")
}

pub fn expect_no_pointer(start: &[u8]) -> Checked<()> {
    match start.starts_with(b"version https://git-lfs") {
        true => Err("it is a Git LFS pointer; `git lfs pull` fetches the real file".into()),
        false => Ok(()),
    }
}
