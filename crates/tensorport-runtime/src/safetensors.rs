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

use crate::tensor::host_vec;
use crate::{DType, Device, Error, Result, Tensor, TensorFact};
use ::safetensors::tensor::{Dtype, Metadata, TensorInfo};
use parking_lot::Mutex;
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::io::{BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use tensorport_core::abridge;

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

trait Source: Read + Seek + Send {}
impl<T: Read + Seek + Send> Source for T {}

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
    source: Mutex<Box<dyn Source + 'a>>,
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

    fn new(path: &Path, mut source: Box<dyn Source + 'a>) -> Result<Self> {
        let (header, data_start) =
            read_header(&mut *source).map_err(|error| file_error(path, error))?;
        Ok(Self { path: path.into(), source: Mutex::new(source), header, data_start })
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
        let (info, dtype) = self.info(name)?;
        let (start, end) = info.data_offsets;
        let failed = |error: &dyn std::fmt::Display| {
            file_error(&self.path, format!("cannot read `{name}`: {error}"))
        };
        let bytes: Vec<u8> = host_vec(end - start, |bytes| {
            let mut source = self.source.lock();
            let sought = source.seek(SeekFrom::Start(self.data_start + start as u64));
            sought.and_then(|_| source.read_exact(bytes)).map_err(|error| failed(&error))
        })?;
        Tensor::from_bytes(&bytes, &info.shape, dtype, device).map_err(|error| match error {
            Error::InvalidShape { .. } => failed(&error),
            other => other,
        })
    }

    fn info(&self, name: &str) -> Result<(&TensorInfo, DType)> {
        let invalid = |reason| file_error(&self.path, reason);
        let info =
            self.header.info(name).ok_or_else(|| invalid(format!("it has no tensor `{name}`")))?;
        match DTYPES.iter().find(|(_, stored)| *stored == info.dtype) {
            Some(&(dtype, _)) => Ok((info, dtype)),
            None => {
                Err(invalid(format!("`{name}` is {}, a dtype that tensorport lacks", info.dtype)))
            }
        }
    }
}

/// The header, and where the data starts.
fn read_header(source: &mut dyn Source) -> Result<(Metadata, u64), Box<dyn std::error::Error>> {
    let mut start = Vec::new();
    Read::take(&mut *source, 32).read_to_end(&mut start)?;
    let size = source.seek(SeekFrom::End(0))?;
    if start.starts_with(b"version https://git-lfs") {
        return Err(
            "it is a Git LFS pointer, not the weights; fetch them with `git lfs pull`".into()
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

/// Writes named tensors to a file, atomically: after a failure, the old file is still there.
pub fn save(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<()> {
    let named =
        tensors.into_iter().map(|(name, tensor)| (name.as_ref().into(), tensor.borrow().clone()));
    save_all(path.as_ref(), named.collect())
}

fn save_all(path: &Path, mut tensors: Vec<(String, Tensor)>) -> Result<()> {
    let mut names = std::collections::BTreeSet::from(["__metadata__"]);
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !names.insert(name)) {
        return Err(Error::invalid_argument("save", format!("the name `{name}` is taken")));
    }
    // Widest first, so that every tensor's data is aligned.
    tensors.sort_by_key(|(name, tensor)| {
        (std::cmp::Reverse(tensor.dtype().bytes_for(1)), name.clone())
    });
    let header = write_header(&tensors).map_err(|error| file_error(path, error))?;

    let failed = |error: std::io::Error| file_error(path, error);
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut builder = tempfile::Builder::new();
    // A temporary file is private. The saved one should be as the one it replaces, or any new file.
    #[cfg(unix)]
    let replaced = std::fs::metadata(path).map(|it| it.permissions()).ok();
    #[cfg(unix)]
    builder.permissions(
        replaced.clone().unwrap_or(std::os::unix::fs::PermissionsExt::from_mode(0o666)),
    );
    let temporary =
        builder.prefix(".saving").tempfile_in(folder.unwrap_or(Path::new("."))).map_err(failed)?;
    #[cfg(unix)]
    if let Some(permissions) = replaced {
        // This only gives back what the umask took, which some file systems refuse.
        let _ = temporary.as_file().set_permissions(permissions);
    }
    let mut file = BufWriter::new(temporary.as_file());
    file.write_all(&header).map_err(failed)?;
    for (_, tensor) in &tensors {
        file.write_all(&tensor.to_bytes()?).map_err(failed)?;
    }
    file.into_inner()
        .map_err(|error| error.into_error())
        .and_then(|file| file.sync_all())
        .map_err(failed)?;
    temporary.persist(path).map(drop).map_err(|error| failed(error.error))
}

/// The header's length and then the header, padded to a multiple of 8 bytes.
fn write_header(tensors: &[(String, Tensor)]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let (mut infos, mut end) = (Vec::new(), 0usize);
    for (name, tensor) in tensors {
        let stored = DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype());
        let &(_, dtype) = stored.ok_or_else(|| format!("the format has no {}", tensor.dtype()))?;
        let start = end;
        end = start.saturating_add(tensor.dtype().bytes_for(tensor.numel()));
        infos.push((
            name.clone(),
            TensorInfo { dtype, shape: tensor.shape().into(), data_offsets: (start, end) },
        ));
    }
    let mut json = serde_json::to_vec(&Metadata::new(None, infos)?)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    if json.len() as u64 > LARGEST_HEADER {
        return Err(format!(
            "its header would take {} bytes, more than the format allows",
            json.len()
        )
        .into());
    }
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

/// The reason may quote any part of a header, and other crates pass it on in their own errors.
fn file_error(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::File { path: path.into(), reason: abridge(reason, 400) }
}
