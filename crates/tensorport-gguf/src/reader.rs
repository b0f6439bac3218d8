//! A model's metadata and tensors, from one file or from all its parts.

use crate::error::{Cause, Error, Result, quoted};
use crate::header::{Header, find};
use crate::split::{PartName, Split};
use crate::tensor_info::TensorInfo;
use crate::tensor_type::TensorType;
use crate::value::{FromValue, Value};
use crate::wire::LARGEST_HEADER;
use std::collections::HashMap;
use std::io;
use std::path::Path;
use tensorport_runtime::DType;
use tensorport_runtime::file::{DataFile, StoredTensor};

/// A checked GGUF model. Opening it reads its header alone.
#[derive(derive_more::Debug)]
#[debug("Gguf({:?})", self.path())]
pub struct Gguf<'a> {
    version: u32,
    metadata: Vec<(String, Value)>,
    /// At least one.
    parts: Vec<DataFile<'a>>,
    tensors: Vec<TensorInfo>,
    places: HashMap<String, Place>,
}

struct Place {
    index: usize,
    part: usize,
    offset: u64,
}

impl<'a> Gguf<'a> {
    /// Opens a file, or any part of a split model, whose other parts lie beside it.
    ///
    /// Tensors are [mapped](DataFile::map), so nothing may write to the file while they are in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), |path| DataFile::map(path))
    }

    /// Reads a file's contents. Errors call it `name`.
    pub fn from_bytes(name: impl AsRef<Path>, bytes: &'a [u8]) -> Result<Self> {
        let name = name.as_ref();
        Self::from_parts(name, |part| (part == name).then_some(bytes))
    }

    /// Reads the file `name` and any other parts of its model, from the contents that `find` gives.
    pub fn from_parts(
        name: impl AsRef<Path>,
        find: impl Fn(&Path) -> Option<&'a [u8]>,
    ) -> Result<Self> {
        Self::read(name.as_ref(), |name| {
            let bytes = find(name).ok_or(io::ErrorKind::NotFound)?;
            Ok(DataFile::from_bytes(name, bytes))
        })
    }

    fn read(path: &Path, open: impl Fn(&Path) -> io::Result<DataFile<'a>>) -> Result<Self> {
        let file = open(path).map_err(|error| Cause::from(error).at(path))?;
        let header = read_header(&file)?;
        let Some(split) = Split::of(&header).map_err(|cause| cause.at(path))? else {
            return Self::new(file, header);
        };
        let Split { number, count, .. } = split;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = PartName::parse(&name).filter(|it| (it.number, it.count) == (number, count));
        let name = name.ok_or_else(|| {
            let ending = format!("-{number:05}-of-{count:05}.gguf");
            let reason =
                format!("it is part {number} of {count}, so its name must end in {ending}");
            Cause::MismatchedPart(reason).at(path)
        })?;
        let part = |number| {
            let path = &path.with_file_name(name.sibling(number));
            let file = open(path).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => Cause::MissingPart { number, count }.at(path),
                _ => Cause::from(error).at(path),
            })?;
            let header = read_header(&file)?;
            let expected = Split { number, ..split };
            expected.expect(&header).map_err(|cause| cause.at(path))?;
            Ok((file, header))
        };
        let mut gguf = part(1).and_then(|(file, header)| Self::new(file, header))?;
        for number in 2..=count {
            let (file, header) = part(number)?;
            gguf.add(file, header.tensors)?;
        }
        let (found, declared) = (gguf.tensors.len(), split.tensors);
        if found != declared {
            let reason = format!("they hold {found} tensors, and it says {declared}");
            return Err(Cause::MismatchedPart(reason).at(path));
        }
        Ok(gguf)
    }

    fn new(file: DataFile<'a>, header: Header) -> Result<Self> {
        let mut gguf = Self {
            version: header.version,
            metadata: header.metadata,
            parts: Vec::new(),
            tensors: Vec::new(),
            places: HashMap::new(),
        };
        gguf.add(file, header.tensors)?;
        Ok(gguf)
    }

    fn add(&mut self, file: DataFile<'a>, tensors: Vec<(TensorInfo, u64)>) -> Result<()> {
        let part = self.parts.len();
        for (info, offset) in tensors {
            let index = self.tensors.len();
            let place = Place {
                index,
                part,
                offset,
            };
            if let Some(earlier) = self.places.insert(info.name().into(), place) {
                let reason = format!("the tensor {} appears twice", quoted(info.name()));
                return Err(match earlier.part == part {
                    true => Cause::Corrupt(reason).at(file.path()),
                    false => Cause::MismatchedPart(reason).at(file.path()),
                });
            }
            self.tensors.push(info);
        }
        self.parts.push(file);
        Ok(())
    }

    /// The path of the file, or of its first part.
    pub fn path(&self) -> &Path {
        self.parts[0].path()
    }

    /// The path of each part.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.parts.iter().map(DataFile::path)
    }

    /// The version of the format: 2 or 3.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Every key with its value, in the file's order.
    pub fn metadata(&self) -> &[(String, Value)] {
        &self.metadata
    }

    /// The value at `key`.
    pub fn value(&self, key: &str) -> Option<&Value> {
        find(&self.metadata, key)
    }

    /// The value at `key`, or an error if it is no `T`: a number, a `bool`, a `&str`,
    /// [`&Strings`](crate::Strings) or a `Vec` of numbers.
    pub fn get<'s, T: FromValue<'s>>(&'s self, key: &str) -> Result<Option<T>> {
        let convert = |value: &'s Value| {
            let reason = || format!("is {}, and must be {}", value.summary(), T::expected());
            T::from_value(value).ok_or_else(|| self.key_error(key, reason()))
        };
        self.value(key).map(convert).transpose()
    }

    /// As [`get`](Self::get), but the key must be there.
    pub fn require<'s, T: FromValue<'s>>(&'s self, key: &str) -> Result<T> {
        let value = self.get(key)?;
        value.ok_or_else(|| self.key_error(key, "is missing"))
    }

    /// An error that names the file and the key.
    pub fn key_error(&self, key: &str, reason: impl Into<String>) -> Error {
        Error::Key {
            path: self.path().into(),
            key: key.into(),
            reason: reason.into(),
        }
    }

    /// Every tensor, in the order of their data.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Option<&TensorInfo> {
        self.places.get(name).map(|it| &self.tensors[it.index])
    }

    /// A tensor's data, ready to load: floats in their own dtype and shape, or the blocks of a
    /// quantised tensor as u8 `[.., row_bytes]`. An unsupported type is an error.
    pub fn data(&self, name: &str) -> Result<StoredTensor<'_>> {
        let missing = || Cause::MissingTensor(name.into()).at(self.path());
        let place = self.places.get(name).ok_or_else(missing)?;
        let (info, file) = (&self.tensors[place.index], &self.parts[place.part]);
        let tensor_type = info.tensor_type();
        if let TensorType::Unsupported(_) = tensor_type {
            let cause = Cause::UnsupportedType {
                tensor: name.into(),
                tensor_type,
            };
            return Err(cause.at(file.path()));
        }
        let mut shape = info.shape().to_vec();
        if let (Some(format), Some(row)) = (tensor_type.format(), shape.last_mut()) {
            *row = *row / format.layout().len * format.layout().bytes;
        }
        let dtype = tensor_type.dtype().unwrap_or(DType::U8);
        Ok(file.tensor(info.name(), place.offset, shape, dtype))
    }

    /// Refuses a model with a tensor of an unsupported type, and names the type.
    pub fn expect_supported(&self) -> Result<()> {
        let mut tensors = self.tensors.iter();
        tensors.try_for_each(|it| self.data(it.name()).map(drop))
    }
}

fn read_header(file: &DataFile<'_>) -> Result<Header> {
    let parse = || {
        let start = file.read(0, file.size().min(LARGEST_HEADER as u64) as usize)?;
        Header::parse(&start, file.size())
    };
    parse().map_err(|cause| cause.at(file.path()))
}
