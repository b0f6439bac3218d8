//! Ranges of a file, mapped or read.
//!
//! Each range is a mapping of its own, so its pages leave the process when it is dropped, and
//! touching one range never brings in its neighbours.

use memmap2::{Mmap, MmapOptions};
use parking_lot::Mutex;
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A copy of fewer bytes is cheaper than a mapping, of which a process may have only so many.
const SMALLEST_MAPPING: usize = 64 << 10;

/// An open file, or a file's contents in memory.
#[derive(Debug)]
pub struct DataFile<'a> {
    path: PathBuf,
    size: u64,
    backing: Backing<'a>,
}

#[derive(Debug)]
enum Backing<'a> {
    Memory(&'a [u8]),
    Disk { file: Mutex<File>, may_map: bool },
}

/// A range of a [`DataFile`].
#[derive(Debug)]
pub struct Bytes<'a>(Held<'a>);

#[derive(Debug)]
enum Held<'a> {
    Plain(Cow<'a, [u8]>),
    Mapped(Arc<Mmap>),
}

impl<'a> DataFile<'a> {
    /// Opens a file whose tensors are copied, and so owe it nothing once they are loaded.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::on_disk(path.as_ref(), false)
    }

    /// Opens a file whose tensors are memory-mapped, where the system and the device allow it.
    ///
    /// While they are in use, the file may be renamed, deleted or replaced by a rename, but
    /// **nothing may write to it or truncate it**: they would change, or the process would crash.
    pub fn map(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::on_disk(path.as_ref(), true)
    }

    /// A file's contents. Errors call it `name`.
    pub fn from_bytes(name: impl AsRef<Path>, bytes: &'a [u8]) -> Self {
        Self {
            path: name.as_ref().into(),
            size: bytes.len() as u64,
            backing: Backing::Memory(bytes),
        }
    }

    fn on_disk(path: &Path, may_map: bool) -> io::Result<Self> {
        // Opening a pipe would wait for its writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        Ok(Self {
            path: path.into(),
            size: file.metadata()?.len(),
            backing: Backing::Disk {
                file: file.into(),
                may_map,
            },
        })
    }

    /// The file's path, or the name given for its bytes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its size in bytes when it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The `len` bytes at `offset`.
    pub fn read(&self, offset: u64, len: usize) -> io::Result<Bytes<'a>> {
        if let Some(mapping) = self.mapping(offset, len)? {
            return Ok(Bytes(Held::Mapped(mapping)));
        }
        expect_within(self.size, offset, len)?;
        Ok(Bytes(Held::Plain(match &self.backing {
            Backing::Memory(bytes) => bytes[offset as usize..][..len].into(),
            Backing::Disk { file, .. } => copy(&mut file.lock(), offset, len)?.into(),
        })))
    }

    pub(super) fn may_map(&self) -> bool {
        matches!(self.backing, Backing::Disk { may_map: true, .. })
    }

    /// `None` if the range is to be copied. Some file systems map nothing.
    pub(super) fn mapping(&self, offset: u64, len: usize) -> io::Result<Option<Arc<Mmap>>> {
        let file = match &self.backing {
            Backing::Disk { file, may_map } if *may_map && len >= SMALLEST_MAPPING => file.lock(),
            _ => return Ok(None),
        };
        expect_within(file.metadata()?.len(), offset, len)?;
        // SAFETY: the range lies within the file, which whoever called `map` keeps unchanged.
        let mapping = unsafe { MmapOptions::new().offset(offset).len(len).map(&*file) };
        Ok(mapping.ok().map(Arc::new))
    }
}

fn expect_within(size: u64, offset: u64, len: usize) -> io::Result<()> {
    match offset.saturating_add(len as u64) {
        end if end > size => {
            let reason = format!("the file ends at byte {size}, before {end}");
            Err(io::Error::new(ErrorKind::UnexpectedEof, reason))
        }
        _ => Ok(()),
    }
}

fn copy(file: &mut File, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len)?;
    file.seek(SeekFrom::Start(offset))?;
    let read = file.take(len as u64).read_to_end(&mut bytes)?;
    expect_within(offset + read as u64, offset, len)?;
    Ok(bytes)
}

impl Bytes<'_> {
    /// Brings in all the pages with one call, which is faster than a fault for each few.
    pub(super) fn prefault(&self) {
        #[cfg(target_os = "linux")]
        if let Held::Mapped(mapping) = &self.0 {
            // An older kernel refuses, and the pages come as they are touched.
            let _ = mapping.advise(memmap2::Advice::PopulateRead);
        }
    }
}

impl std::ops::Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Held::Plain(bytes) => bytes,
            Held::Mapped(mapping) => mapping,
        }
    }
}
