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

use crate::file::{DataFile, StoredTensor, file_error};
use crate::{DType, Device, Result, Tensor, TensorFact};
use ::safetensors::tensor::{Dtype, Metadata};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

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

/// What a header says of one tensor, which may be of a dtype that cannot be loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// The format's name for its dtype, such as `BF16` or `F8_E4M3`.
    pub dtype: String,
    /// Its shape.
    pub shape: Vec<usize>,
    /// The size of its data.
    pub bytes: usize,
}

/// A checked file whose tensors are read one at a time, so that loading needs little host memory.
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
    file: DataFile<'a>,
    header: Metadata,
    data_start: u64,
}

impl<'a> Reader<'a> {
    /// Opens a file, and checks its header against its size. Tensors are copied out of it, so a
    /// file that changes gives at worst an error.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(DataFile::open(path).map_err(|error| file_error(path, error))?)
    }

    /// As [`open`](Self::open), but tensors are [mapped](DataFile::map), so nothing may write to
    /// the file while they are in use.
    pub fn map(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(DataFile::map(path).map_err(|error| file_error(path, error))?)
    }

    /// Reads from a file's contents. Errors call it `name`.
    pub fn from_bytes(name: impl AsRef<Path>, bytes: &'a [u8]) -> Result<Self> {
        Self::new(DataFile::from_bytes(name, bytes))
    }

    fn new(file: DataFile<'a>) -> Result<Self> {
        let (header, data_start) =
            read_header(&file).map_err(|error| file_error(file.path(), error))?;
        Ok(Self {
            file,
            header,
            data_start,
        })
    }

    /// The file's path, or the name given for its bytes.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// The tensors' names, in the order of their data.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// What the header says of each tensor, in the order of their data.
    pub fn entries(&self) -> Vec<Entry> {
        let entry = |name: String| {
            let info = self.header.info(&name)?;
            Some(Entry {
                dtype: info.dtype.to_string(),
                shape: info.shape.clone(),
                bytes: info.data_offsets.1 - info.data_offsets.0,
                name,
            })
        };
        self.names().into_iter().filter_map(entry).collect()
    }

    /// The texts under the header's `__metadata__`.
    pub fn metadata(&self) -> BTreeMap<String, String> {
        self.header
            .metadata()
            .clone()
            .into_iter()
            .flatten()
            .collect()
    }

    /// Whether a tensor has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.header.info(name).is_some()
    }

    /// A tensor's shape and dtype, without reading it.
    pub fn fact(&self, name: &str) -> Result<TensorFact> {
        let data = self.data(name)?;
        Ok(TensorFact::new(data.shape().iter().copied(), data.dtype()))
    }

    /// Reads one tensor onto `device`.
    pub fn load(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.data(name)?.load(device)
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
        convert: impl FnMut(Tensor, Range<usize>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.data(name)?.load_with(device, convert)
    }

    /// A tensor's data, ready to load.
    pub fn data<'s>(&'s self, name: &'s str) -> Result<StoredTensor<'s>> {
        let invalid = |reason| file_error(self.path(), reason);
        let info = self.header.info(name);
        let info = info.ok_or_else(|| invalid(format!("it has no tensor `{name}`")))?;
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, stored)| *stored == info.dtype) else {
            let reason = format!("`{name}` is {}, a dtype that tensorport lacks", info.dtype);
            return Err(invalid(reason));
        };
        let offset = self.data_start + info.data_offsets.0 as u64;
        Ok(self.file.tensor(name, offset, info.shape.clone(), dtype))
    }
}

/// The header, and where the data starts.
fn read_header(file: &DataFile<'_>) -> Result<(Metadata, u64), Box<dyn std::error::Error>> {
    let size = file.size();
    let start = file.read(0, size.min(32) as usize)?;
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
        |needed| format!("it is truncated: it has {size} bytes, and its header calls for {needed}");
    let data_start = 8 + length;
    if data_start > size {
        return Err(truncated(data_start).into());
    }
    let json = file.read(8, length as usize)?;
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

/// Copies every tensor of a file onto `device`.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let reader = Reader::open(path)?;
    let load = |name: String| reader.load(&name, device).map(|tensor| (name, tensor));
    reader.names().into_iter().map(load).collect()
}
