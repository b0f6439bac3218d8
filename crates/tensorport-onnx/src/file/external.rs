//! Finding a tensor's external data, which may not leave the model's folder.

use super::initializer::Data;
use super::proto::{GraphProto, ModelProto, SparseTensorProto, TensorProto};
use super::source::{Checked, ModelBytes, expect_no_pointer};
use crate::error::{Error, Result};
use std::collections::BTreeSet;
use std::io;
use std::path::{Component, Path, PathBuf};
use tensorport_runtime::file::DataFile;

/// The files that a model names for its external data, which need not be there yet.
pub fn external_files(model: &Path) -> Result<BTreeSet<String>> {
    let proto = ModelBytes::open(model).and_then(|source| source.decode::<ModelProto>("model"));
    let proto = proto.map_err(|reason| Error::file(model, reason))?;
    let (mut graphs, mut tensors) = (Vec::<&GraphProto>::from_iter(&proto.graph), Vec::new());
    let mut nodes = Vec::from_iter(proto.functions.iter().flat_map(|it| &it.node));
    let mut sparse = Vec::<&SparseTensorProto>::new();
    while !(graphs.is_empty() && nodes.is_empty()) {
        for graph in graphs.drain(..) {
            tensors.extend(&graph.initializer);
            sparse.extend(&graph.sparse_initializer);
            nodes.extend(&graph.node);
        }
        for attribute in nodes.drain(..).flat_map(|node| &node.attribute) {
            tensors.extend(attribute.t.as_deref());
            sparse.extend(attribute.sparse_tensor.as_deref());
            graphs.extend(attribute.g.as_deref());
        }
    }
    for parts in sparse {
        tensors.extend(parts.values.iter().chain(&parts.indices));
    }
    let locations = tensors.iter().filter_map(|it| entry(it, "location"));
    Ok(locations.map(String::from).collect())
}

fn entry<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    let found = tensor.external_data.iter().find(|entry| entry.key == key);
    found.map(|entry| entry.value.as_str())
}

/// The folder of a model, and the places to which links in it may lead.
pub struct Folder {
    path: PathBuf,
    roots: Vec<PathBuf>,
}

impl Folder {
    pub fn of(model: &Path) -> io::Result<Self> {
        let (mut given, mut real) = (std::path::absolute(model)?, model.canonicalize()?);
        given.pop();
        real.pop();
        let path = given.canonicalize()?;
        let mut roots = vec![path.clone(), real];
        // The hub's cache links a snapshot's files to its repository's blobs, or to shared ones.
        if let Some(snapshots) = path.ancestors().find(|above| above.ends_with("snapshots")) {
            let stores = snapshots.ancestors().skip(1).take(2);
            roots.extend(stores.map(|above| above.join("blobs")));
        }
        Ok(Self { path, roots })
    }

    /// Where the `len` bytes of `tensor` lie.
    pub fn locate(&self, tensor: &TensorProto, len: usize) -> Checked<Data> {
        let number = |key: &str| {
            let parse = |text: &str| {
                let number = text.parse::<u64>();
                number.map_err(|_| format!("the {key} of its external data is `{text}`"))
            };
            entry(tensor, key).map(parse).transpose()
        };
        let location = entry(tensor, "location").ok_or("its external data has no location")?;
        // A length of 0 stands for none in ONNX's own loader.
        if let Some(length) =
            number("length")?.filter(|&length| length != 0 && length != len as u64)
        {
            return Err(format!(
                "its shape needs {len} bytes, but its external data has a length of {length}"
            ));
        }
        let offset = number("offset")?.unwrap_or(0);
        let path = self.find(location, offset.saturating_add(len as u64));
        let path = path.map_err(|reason| format!("external data `{location}`: {reason}"))?;
        Ok(Data::External(path, offset))
    }

    /// The real path of a file that must have at least `size` bytes.
    fn find(&self, location: &str, size: u64) -> Checked<PathBuf> {
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err("it must be a relative path inside the model's folder".into());
        }
        let unreadable = |error: io::Error| format!("cannot be read: {error}");
        let path = self.path.join(location).canonicalize();
        let path = path.map_err(unreadable)?;
        if !self.roots.iter().any(|root| path.starts_with(root)) {
            return Err("it is a link that leads out of the model's folder".into());
        }
        let file = DataFile::open(&path).map_err(unreadable)?;
        let found = file.size();
        expect_no_pointer(&file.read(0, found.min(32) as usize).map_err(unreadable)?)?;
        if found < size {
            return Err(format!(
                "the file is truncated: it has {found} bytes, and the tensor ends at {size}"
            ));
        }
        Ok(path)
    }
}
