//! Tiny files, through the writer and byte by byte.

use tensorport::Device;
use tensorport_gguf::{Cause, Error, Gguf, TensorInfo, TensorType, Value, Writer};

pub fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

pub fn keys<const N: usize>(entries: [(&str, Value); N]) -> Vec<(String, Value)> {
    entries.map(|(key, value)| (key.into(), value)).into()
}

pub fn info(name: &str, shape: &[usize], tensor_type: impl Into<TensorType>) -> TensorInfo {
    TensorInfo::new(name, shape, tensor_type.into()).unwrap()
}

/// Bytes that differ from one tensor to the next.
pub fn data_of(info: &TensorInfo) -> Vec<u8> {
    let seed: usize = info.name().bytes().map(usize::from).sum();
    Vec::from_iter((0..info.bytes()).map(|at| ((seed + at) % 61) as u8))
}

pub fn write(metadata: &[(String, Value)], tensors: &[TensorInfo]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), metadata, tensors).unwrap();
    for info in tensors {
        for piece in data_of(info).chunks(1000) {
            writer.write(piece).unwrap();
        }
    }
    writer.finish().unwrap()
}

#[track_caller]
pub fn assert_holds(gguf: &Gguf<'_>, tensors: &[TensorInfo]) {
    assert_eq!(gguf.tensors(), tensors);
    for info in tensors {
        let tensor = gguf.data(info.name()).unwrap().load(&cpu()).unwrap();
        assert_eq!(tensor.to_bytes().unwrap(), data_of(info), "{info:?}");
    }
}

#[track_caller]
pub fn cause<T: std::fmt::Debug>(result: Result<T, Error>) -> Cause {
    match result {
        Err(Error::File { cause, .. }) => cause,
        other => panic!("{other:?}"),
    }
}

/// A file as the format's specification lays it out, which may lie.
#[derive(Clone)]
pub struct Raw(pub Vec<u8>);

impl Raw {
    pub fn new(version: u32, tensors: u64, keys: u64) -> Self {
        Self(b"GGUF".into()).u32(version).u64(tensors).u64(keys)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn u32(self, number: u32) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn u64(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn text(self, text: impl AsRef<[u8]>) -> Self {
        self.u64(text.as_ref().len() as u64).bytes(text.as_ref())
    }

    pub fn tensor(self, name: &str, sizes: &[u64], id: u32, offset: u64) -> Self {
        let head = self.text(name).u32(sizes.len() as u32);
        let sized = sizes.iter().fold(head, |raw, &size| raw.u64(size));
        sized.u32(id).u64(offset)
    }

    /// Pads the header, and adds so many bytes of data.
    pub fn data(mut self, bytes: usize) -> Self {
        self.0.resize(self.0.len().next_multiple_of(32) + bytes, 0);
        self
    }
}
