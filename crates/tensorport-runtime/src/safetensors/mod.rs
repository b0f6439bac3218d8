//! Loading and saving tensors in the safetensors format.
//!
//! ```
//! use tensorport_runtime::{DType, Device, Tensor, safetensors};
//!
//! # use tensorport_ndarray as _;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.safetensors");
//! let device = Device::auto()?;
//! safetensors::save(&path, [("bias", Tensor::ones([2], DType::F32, &device)?)])?;
//! let weights = safetensors::load(&path, &device)?;
//! assert_eq!(weights["bias"].to_vec::<f32>()?, [1.0, 1.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod save;

pub use save::save;

use crate::tensor::host_vec;
use crate::{DType, Device, Error, Result, Tensor, TensorFact};
use ::safetensors::tensor::{Dtype, Metadata, TensorInfo};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::slice;
use tensorport_core::abridge;

/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;
/// A tensor is read in pieces of at least so many bytes.
const SMALLEST_PIECE: usize = 256 << 10;
const MOST_PIECES: usize = 64;

const DTYPES: [(DType, Dtype); 13] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

trait ReadSeek: Read + Seek + Send {}
impl<T: Read + Seek + Send> ReadSeek for T {}

/// A checked file whose tensors are read one at a time, so that loading needs little host memory.
///
/// It is read rather than mapped, so a file that changes meanwhile gives an error and no crash.
///
/// ```
/// # use {tensorport_ndarray as _, tensorport_runtime::{Device, Error, Tensor, safetensors}};
/// # let device = Device::auto()?;
/// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// safetensors::save(&path, [("weight", &x)])?;
/// let reader = safetensors::Reader::open(&path)?;
/// assert_eq!(reader.fact("weight")?.to_string(), "2,3,f32");
/// assert_eq!(reader.load("weight", &device)?.shape(), [2, 3]);
/// # Ok::<(), Error>(())
/// ```
pub struct Reader<'a> {
    path: PathBuf,
    source: Mutex<Box<dyn ReadSeek + 'a>>,
    header: Metadata,
    data_start: u64,
}

impl<'a> Reader<'a> {
    /// Opens a file, and checks its header against its size.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = std::fs::File::open(path).map_err(|error| file_error(path, error))?;
        Self::new(path, Box::new(file))
    }

    /// Reads from a file's contents. Errors call it `name`.
    pub fn from_bytes(name: impl AsRef<Path>, bytes: &'a [u8]) -> Result<Self> {
        Self::new(name.as_ref(), Box::new(Cursor::new(bytes)))
    }

    fn new(path: &Path, mut source: Box<dyn ReadSeek + 'a>) -> Result<Self> {
        let (header, data_start) =
            read_header(&mut *source).map_err(|error| file_error(path, error))?;
        Ok(Self {
            path: path.into(),
            source: Mutex::new(source),
            header,
            data_start,
        })
    }

    /// The file's path, or the name given for its bytes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tensors' names, in the order of their data.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// Whether a tensor has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.header.info(name).is_some()
    }

    /// A tensor's shape and dtype, without reading it.
    pub fn fact(&self, name: &str) -> Result<TensorFact> {
        let (info, dtype) = self.info(name)?;
        Ok(TensorFact::new(info.shape.iter().copied(), dtype))
    }

    /// Reads one tensor onto `device`.
    pub fn load(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.load_with(name, device, |piece, _| Ok(piece))
    }

    /// Reads one tensor onto `device` in pieces along its first axis, and joins what `convert`
    /// makes of each piece and its range. So a large tensor never exists in both forms.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::{DType, Device, Error, Tensor, safetensors}};
    /// # let device = Device::auto()?;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("model.safetensors");
    /// safetensors::save(&path, [("weight", Tensor::ones([2, 3], DType::F32, &device)?)])?;
    /// let reader = safetensors::Reader::open(&path)?;
    /// let half = reader.load_with("weight", &device, |piece, _| piece.to_dtype(DType::F16))?;
    /// assert_eq!(half.fact().to_string(), "2,3,f16");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn load_with(
        &self,
        name: &str,
        device: &Device,
        mut convert: impl FnMut(Tensor, Range<usize>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (info, dtype) = self.info(name)?;
        let (bytes, rows) = (
            info.data_offsets.1 - info.data_offsets.0,
            first_size(&info.shape),
        );
        let mut piece = |rows: Range<usize>| convert(self.read(name, rows.clone(), device)?, rows);
        // A copy that runs on the host would move the whole tensor for each piece.
        if bytes <= SMALLEST_PIECE || device.info().host_dtypes.contains(&dtype) {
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

    /// A range of a tensor's first axis.
    fn read(&self, name: &str, rows: Range<usize>, device: &Device) -> Result<Tensor> {
        let (info, dtype) = self.info(name)?;
        let (start, end) = info.data_offsets;
        let row_bytes = (end - start) / first_size(&info.shape).max(1);
        let failed = |error: &dyn std::fmt::Display| {
            file_error(&self.path, format!("cannot read `{name}`: {error}"))
        };
        let bytes: Vec<u8> = host_vec(rows.len() * row_bytes, |bytes| {
            let mut source = self.source.lock();
            let place = self.data_start + (start + rows.start * row_bytes) as u64;
            let sought = source.seek(SeekFrom::Start(place));
            sought
                .and_then(|_| source.read_exact(bytes))
                .map_err(|error| failed(&error))
        })?;
        let mut shape = info.shape.clone();
        if let Some(first) = shape.first_mut() {
            *first = rows.len();
        }
        Tensor::from_bytes(&bytes, shape, dtype, device).map_err(|error| match error {
            Error::InvalidShape { .. } => failed(&error),
            other => other,
        })
    }

    fn info(&self, name: &str) -> Result<(&TensorInfo, DType)> {
        let invalid = |reason| file_error(&self.path, reason);
        let info = self
            .header
            .info(name)
            .ok_or_else(|| invalid(format!("it has no tensor `{name}`")))?;
        match DTYPES.iter().find(|(_, stored)| *stored == info.dtype) {
            Some(&(dtype, _)) => Ok((info, dtype)),
            None => Err(invalid(format!(
                "`{name}` is {}, a dtype that tensorport lacks",
                info.dtype
            ))),
        }
    }
}

/// The size of the first axis. A scalar counts as one row.
fn first_size(shape: &[usize]) -> usize {
    shape.first().copied().unwrap_or(1)
}

/// The header, and where the data starts.
fn read_header(source: &mut dyn ReadSeek) -> Result<(Metadata, u64), Box<dyn std::error::Error>> {
    let mut start = Vec::new();
    Read::take(&mut *source, 32).read_to_end(&mut start)?;
    let size = source.seek(SeekFrom::End(0))?;
    if start.starts_with(b"version https://git-lfs") {
        return Err(
            "it is a Git LFS pointer, not the weights; fetch them with `git lfs pull`".into(),
        );
    }
    let Some(length) = start.first_chunk().copied().map(u64::from_le_bytes) else {
        return Err(format!("it has only {size} bytes, too few for a safetensors file").into());
    };
    if length > LARGEST_HEADER {
        return Err(format!("it is no safetensors file: its header claims {length} bytes").into());
    }
    let truncated =
        |needed| format!("it is truncated: it has {size} bytes, and its header needs {needed}");
    let data_start = 8 + length;
    if data_start > size {
        return Err(truncated(data_start).into());
    }
    let mut json = vec![0; length as usize];
    source.seek(SeekFrom::Start(8))?;
    source.read_exact(&mut json)?;
    let header: Metadata =
        serde_json::from_slice(&json).map_err(|error| format!("its header is invalid: {error}"))?;
    match data_start.saturating_add(header.data_len() as u64) {
        needed if needed > size => Err(truncated(needed).into()),
        needed if needed < size => {
            Err(format!("its header leaves {} bytes unexplained", size - needed).into())
        }
        _ => Ok((header, data_start)),
    }
}

/// Reads every tensor of a file onto `device`.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let reader = Reader::open(path)?;
    let load = |name: String| reader.load(&name, device).map(|tensor| (name, tensor));
    reader.names().into_iter().map(load).collect()
}

/// The reason may quote any part of a header, and other crates pass it on in their own errors.
fn file_error(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::File {
        path: path.into(),
        reason: abridge(reason, 400),
    }
}
