//! Writing a file, one piece of one tensor at a time.

use crate::header::{Header, MAGIC, alignment};
use crate::tensor_info::TensorInfo;
use crate::value::Value;
use crate::wire::{Scalar, encode_string, encode_value};
use std::collections::{HashSet, VecDeque};
use std::io::{self, Read, Write};

const VERSION: u32 = 3;

/// Writes GGUF version 3: the header at once, and then the tensors' data as it comes.
///
/// Misuse, such as a key that appears twice, is an error of the kind
/// [`InvalidInput`](io::ErrorKind::InvalidInput).
#[derive(Debug)]
pub struct Writer<W> {
    sink: W,
    alignment: u64,
    position: u64,
    /// The bytes that each unfinished tensor still needs.
    pending: VecDeque<usize>,
}

impl<W: Write> Writer<W> {
    /// Writes the header of a file with this metadata and these tensors.
    pub fn new(sink: W, metadata: &[(String, Value)], tensors: &[TensorInfo]) -> io::Result<Self> {
        let alignment = alignment(metadata).map_err(invalid)?;
        let header = encode_header(metadata, tensors, alignment)?;
        // The reader's rules are the writer's too.
        Header::parse(&header, u64::MAX).map_err(invalid)?;
        let sizes = tensors.iter().map(TensorInfo::bytes);
        let mut writer = Self {
            sink,
            alignment,
            position: 0,
            pending: sizes.filter(|&bytes| bytes > 0).collect(),
        };
        writer.put(&header)?;
        writer.pad()?;
        Ok(writer)
    }

    /// Appends to the data of the first tensor that is not yet whole: all of it, or a piece.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (given, needed) = (bytes.len(), self.pending.front().copied().unwrap_or(0));
        if given > needed {
            let reason = format!("the tensor needs {needed} more bytes, not {given}");
            return Err(invalid(reason));
        }
        self.put(bytes)?;
        self.pending[0] -= given;
        if given == needed {
            self.pending.pop_front();
            self.pad()?;
        }
        Ok(())
    }

    /// Flushes the sink and gives it back. Every tensor must be whole.
    pub fn finish(mut self) -> io::Result<W> {
        match self.pending.len() {
            0 => self.sink.flush().map(|()| self.sink),
            left => Err(invalid(format!("{left} tensors lack their data"))),
        }
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.position += bytes.len() as u64;
        self.sink.write_all(bytes)
    }

    fn pad(&mut self) -> io::Result<()> {
        let padding = self.position.next_multiple_of(self.alignment) - self.position;
        self.position += io::copy(&mut io::repeat(0).take(padding), &mut self.sink)?;
        Ok(())
    }
}

fn encode_header(
    metadata: &[(String, Value)],
    tensors: &[TensorInfo],
    alignment: u64,
) -> io::Result<Vec<u8>> {
    let mut header = MAGIC.to_vec();
    let out = &mut header;
    VERSION.encode(out);
    (tensors.len() as u64).encode(out);
    (metadata.len() as u64).encode(out);
    for (key, value) in metadata {
        encode_string(key, out);
        encode_value(value, out);
    }
    let (mut offset, mut names) = (0u64, HashSet::new());
    for info in tensors {
        let refuse = |reason| invalid(format!("the tensor `{}` {reason}", info.name()));
        if !names.insert(info.name()) {
            return Err(refuse("appears twice"));
        }
        encode_string(info.name(), out);
        (info.shape().len() as u32).encode(out);
        for &size in info.shape().iter().rev() {
            (size as u64).encode(out);
        }
        let id = info.tensor_type().id();
        id.ok_or_else(|| refuse("has no type in GGUF"))?.encode(out);
        offset.encode(out);
        let end = offset.checked_add(info.bytes() as u64);
        let next = end.and_then(|end| end.checked_next_multiple_of(alignment));
        offset = next.ok_or_else(|| refuse("is too large"))?;
    }
    Ok(header)
}

fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason.to_string())
}
