//! A model that is one GGUF file, or the parts of one.

use super::catalog::Catalog;
use super::opened::Opened;
use super::{Config, Location, ModelFiles, names_in};
use crate::{Error, Result};
use std::path::Path;
use std::sync::Arc;
use tensorport_gguf::{Gguf, Value};

/// No setting is a longer array, and JSON takes far more memory than GGUF.
const LONGEST_SETTING: usize = 1 << 14;

impl<'a> ModelFiles<'a> {
    /// One GGUF file, or any part of a split model. The files beside it are no part of the model.
    pub fn gguf(path: impl AsRef<Path>) -> Self {
        Self::new(Location::Gguf(path.as_ref().into()))
    }

    /// The model as GGUF, after downloading it if need be, or `None` if it is of another kind.
    ///
    /// A folder, bytes or a repository count as GGUF if they hold such a model and no safetensors.
    pub fn as_gguf(&self) -> Result<Option<&Gguf<'a>>> {
        Ok(self.shared_gguf()?.map(Arc::as_ref))
    }

    pub(super) fn shared_gguf(&self) -> Result<Option<&Arc<Gguf<'a>>>> {
        let cell = match &self.gguf {
            _ if !self.prefix.is_empty() => return Ok(None),
            Opened::InMemory(opened) => {
                return opened.as_ref().map(Option::as_ref).map_err(Error::clone);
            }
            Opened::OnDisk(cell) => cell,
        };
        if let Some(gguf) = cell.get() {
            return Ok(Some(gguf));
        }
        let path = match &self.source {
            Location::Gguf(path) => Some(path.clone()),
            Location::Folder(folder) => {
                let catalog = Catalog::by_default(&names_in(folder).unwrap_or_default());
                let name = catalog.only().map_err(|it| Error::file(folder, it))?;
                name.map(|name| folder.join(name))
            }
            Location::Bytes(_) => None,
            #[cfg(feature = "download")]
            Location::Hub(repository) => repository.fetch_gguf()?,
        };
        let gguf = path.map(Gguf::open).transpose()?;
        Ok(gguf.map(|gguf| cell.get_or_init(|| gguf.into())))
    }

    /// Refuses a GGUF model for a `task` that needs another kind, before any download of it.
    pub(crate) fn expect_no_gguf(&self, task: &str) -> Result<()> {
        let is_gguf = match &self.source {
            Location::Gguf(_) => true,
            #[cfg(feature = "download")]
            Location::Hub(repository) => repository.gguf_name()?.is_some(),
            _ => self.as_gguf()?.is_some(),
        };
        let reason = format!(
            "it is a GGUF model, and only language models load from those; {task} needs a model \
             with `config.json` and safetensors"
        );
        match is_gguf {
            true => Err(Error::file(self.location(), reason)),
            false => Ok(()),
        }
    }

    /// A GGUF model's metadata, under keys such as `llama.block_count`, without the arrays of its
    /// vocabulary.
    pub fn gguf_config(&self) -> Result<Config> {
        let gguf = self.as_gguf()?;
        let gguf = gguf.ok_or_else(|| Error::file(self.location(), "it is no GGUF model"))?;
        let is_setting = |(key, value): &&(String, Value)| {
            !(key.starts_with("tokenizer.") && matches!(value, Value::Array(_)))
        };
        let settings = gguf.metadata().iter().filter(is_setting);
        let settings = settings.map(|(key, value)| (key.clone(), value.to_json(LONGEST_SETTING)));
        Ok(Config::flat(settings.collect(), gguf.path().into()))
    }
}
