//! Where a model's files are, and reading them.

mod catalog;
mod checkpoint;
mod config;
mod gguf;
#[cfg(feature = "download")]
mod hub;
mod matrix;
#[cfg(feature = "text")]
mod onnx;
mod opened;
mod precision;
mod text;
mod weights;

pub use config::Config;
#[cfg(feature = "download")]
pub use hub::*;
pub use matrix::Matrix;
pub use precision::Precision;
#[cfg(feature = "image")]
pub(crate) use text::read_bytes;
pub use text::text_reader;
pub use weights::Weights;

use crate::{Error, Result};
use opened::Opened;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

/// A model's files under their usual names: `config.json`, `model.safetensors` and so on. Or a
/// model in GGUF, which has all of those in one file.
///
/// ```
/// use tensorport_models::{ModelFiles, ResNetConfig};
///
/// let config = r#"{"architecture": "resnet18", "num_classes": 1000}"#;
/// let files = ModelFiles::bytes([("config.json", config.as_bytes())]);
/// assert_eq!(ResNetConfig::read(&files)?, ResNetConfig::RESNET_18);
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("ModelFiles({:?})", self.location())]
pub struct ModelFiles<'a> {
    source: Location<'a>,
    /// The folder within the model that names start from: empty, or ending in a slash.
    prefix: String,
    gguf: Opened<'a>,
}

#[derive(Clone)]
enum Location<'a> {
    Folder(PathBuf),
    Gguf(PathBuf),
    Bytes(BTreeMap<&'a str, &'a [u8]>),
    #[cfg(feature = "download")]
    Hub(hub::Repository),
}

impl<'a> ModelFiles<'a> {
    /// The files in a folder.
    pub fn folder(path: impl AsRef<Path>) -> Self {
        Self::new(Location::Folder(path.as_ref().into()))
    }

    /// Files in memory, each with its name.
    pub fn bytes(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        Self::new(Location::Bytes(files.into_iter().collect()))
    }

    fn new(source: Location<'a>) -> Self {
        Self {
            gguf: match &source {
                Location::Bytes(files) => Opened::InMemory(opened::open_bytes(files)),
                _ => Opened::not_yet(),
            },
            source,
            prefix: String::new(),
        }
    }

    /// Where a file is on disk, after downloading it if need be, for another library to read.
    ///
    /// A file that the model lacks, or that is in memory, has no path. A name that leads out of
    /// the model, such as `../notes.txt`, is an error.
    pub fn path(&self, name: &str) -> Result<Option<PathBuf>> {
        Ok(self
            .find_inside(name)?
            .filter(|file| file.bytes.is_none())
            .map(|file| file.path))
    }

    fn find_inside(&self, name: &str) -> Result<Option<File<'a>>> {
        match is_inside(name) {
            true => self.find(name),
            false => Err(Error::input(format!("`{name}` is outside the model"))),
        }
    }

    pub(crate) fn find(&self, name: &str) -> Result<Option<File<'a>>> {
        let name = &*format!("{}{name}", self.prefix);
        let on_disk = |path| File { path, bytes: None };
        Ok(match &self.source {
            Location::Folder(folder) if !folder.is_dir() => {
                return Err(Error::file(folder, "there is no such folder"));
            }
            Location::Folder(folder) => {
                let path = folder.join(name);
                is_present(&path)?.then(|| on_disk(path))
            }
            Location::Gguf(_) => None,
            Location::Bytes(files) => files.get(name).map(|&bytes| File {
                path: name.into(),
                bytes: Some(bytes),
            }),
            #[cfg(feature = "download")]
            Location::Hub(repository) => repository.fetch(name)?.map(on_disk),
        })
    }

    /// Whether only the hub could say if the model has this file, and it cannot be reached.
    fn is_out_of_reach(&self, _name: &str) -> bool {
        match &self.source {
            #[cfg(feature = "download")]
            Location::Hub(repository) => {
                repository.is_out_of_reach(&format!("{}{_name}", self.prefix))
            }
            _ => false,
        }
    }

    pub(crate) fn require(&self, name: &str) -> Result<File<'a>> {
        self.find(name)?.ok_or_else(|| self.missing(name))
    }

    /// The names in one of the model's folders, or `None` if the hub has not listed them.
    #[cfg(feature = "text")]
    pub(crate) fn list(&self, folder: &str) -> Result<Option<Vec<String>>> {
        let folder = format!("{}{folder}/", self.prefix);
        let inside = |name: &str| name.strip_prefix(&folder).map(String::from);
        Ok(match &self.source {
            Location::Folder(root) if !root.join(&folder).is_dir() => Some(Vec::new()),
            Location::Folder(root) => {
                let path = root.join(&folder);
                Some(names_in(&path).map_err(|error| Error::file(&path, error))?)
            }
            Location::Gguf(_) => Some(Vec::new()),
            Location::Bytes(files) => Some(files.keys().copied().filter_map(inside).collect()),
            #[cfg(feature = "download")]
            Location::Hub(repository) => repository
                .names()
                .map(|all| all.filter_map(inside).collect()),
        })
    }

    /// The files in one of the model's folders, such as a module's. An empty name is the model's own.
    #[cfg(feature = "text")]
    pub(crate) fn within(&self, folder: &str) -> Result<Self> {
        let folder = folder.trim_start_matches("./").trim_end_matches('/');
        if matches!(folder, "" | ".") {
            return Ok(self.clone());
        }
        if !is_inside(folder) {
            return Err(Error::input(format!("`{folder}` is outside the model")));
        }
        Ok(Self {
            prefix: format!("{}{folder}/", self.prefix),
            ..self.clone()
        })
    }

    /// One of the model's JSON files, or `None` if it has no such file.
    pub fn config(&self, name: &str) -> Result<Option<Config>> {
        self.find_inside(name)?.map(File::config).transpose()
    }

    /// transformers' `config.json`, without the settings that no network here honours.
    pub fn model_config(&self) -> Result<Config> {
        let json = self.require("config.json")?.config()?;
        for key in [
            "configuration_files",
            "per_layer_config",
            "quantization_config",
        ] {
            json.expect(key, ())?;
        }
        Ok(json)
    }

    pub(crate) fn missing(&self, name: &str) -> Error {
        Error::file(self.place_of(name), "the model has no such file")
    }

    /// How an error names a file that is not there.
    fn place_of(&self, name: &str) -> PathBuf {
        self.location().join(format!("{}{name}", self.prefix))
    }

    fn location(&self) -> &Path {
        match &self.source {
            Location::Folder(path) | Location::Gguf(path) => path,
            Location::Bytes(_) => Path::new(""),
            #[cfg(feature = "download")]
            Location::Hub(repository) => Path::new(&repository.id),
        }
    }
}

fn names_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let name = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    folder.read_dir()?.map(|it| it.map(name)).collect()
}

/// Whether `name` stays within the folder that it is joined to.
fn is_inside(name: &str) -> bool {
    Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_)))
}

/// A broken link, or a file that cannot be reached, must not pass for one that the model lacks.
fn is_present(path: &Path) -> Result<bool> {
    match path.metadata() {
        Ok(_) => Ok(true),
        Err(error) if path.is_symlink() => {
            Err(Error::file(path, format!("it is a broken link: {error}")))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Error::file(path, error)),
    }
}

/// One file, on disk or in memory.
pub(crate) struct File<'a> {
    pub(crate) path: PathBuf,
    bytes: Option<&'a [u8]>,
}

impl File<'_> {
    pub(crate) fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        let bytes = match self.bytes {
            Some(bytes) => Cow::from(bytes),
            None => text::read_bytes(&self.path)?.into(),
        };
        if bytes.starts_with(b"version https://git-lfs") {
            let reason = "it is a Git LFS pointer; fetch the file itself with `git lfs pull`";
            return Err(Error::file(&self.path, reason));
        }
        Ok(bytes)
    }

    pub(crate) fn text(&self) -> Result<String> {
        text::decode(&self.path, &self.bytes()?)
    }

    pub(crate) fn config(self) -> Result<Config> {
        Config::parse(&self.text()?, self.path)
    }
}
