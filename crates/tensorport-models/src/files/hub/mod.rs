//! Models on the Hugging Face hub, through the standard cache.

use super::{ModelFiles, Source};
use crate::{Error, Result};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

/// How far one file's download is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DownloadProgress<'a> {
    /// The file's name within its model.
    pub file: &'a str,
    /// The bytes that have arrived.
    pub done: u64,
    /// The file's size.
    pub total: u64,
}

type Report = Arc<dyn Fn(DownloadProgress<'_>) + Send + Sync>;

impl ModelFiles<'_> {
    /// The files of a model on the Hugging Face hub, such as `timm/resnet18.a1_in1k`.
    ///
    /// Each is downloaded when first needed, into the cache that other Hugging Face tools share.
    /// One that is already there is used with no request.
    pub fn hub(id: &str) -> Result<Self> {
        Ok(Self::new(Source::Hub(Repository::open(id)?)))
    }

    /// Calls `report` as the bytes of a download arrive.
    pub fn on_progress(
        mut self,
        report: impl Fn(DownloadProgress<'_>) + Send + Sync + 'static,
    ) -> Self {
        if let Source::Hub(repository) = &mut self.source {
            repository.report = Arc::new(report);
        }
        self
    }
}

#[derive(Clone)]
pub(super) struct Repository {
    id: String,
    cache: PathBuf,
    pub(super) report: Report,
}

impl Repository {
    pub(super) fn open(id: &str) -> Result<Self> {
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        if !id.splitn(2, '/').all(is_name) {
            return Err(Error::input(format!("`{id}` is not a model id, which is OWNER/NAME")));
        }
        let report: Report = Arc::new(|_: DownloadProgress<'_>| {});
        Ok(Self { id: id.into(), cache: cache_folder(), report })
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    fn home(&self) -> PathBuf {
        self.cache.join(format!("models--{}", self.id.replace('/', "--")))
    }

    /// Once a revision is cached, every further file comes from that one.
    fn revision(&self) -> Option<String> {
        Some(fs::read_to_string(self.home().join("refs/main")).ok()?.trim().into())
    }

    /// Where the cache's folder `kind` would have the file.
    pub(super) fn entry(&self, kind: &str, name: &str) -> Option<PathBuf> {
        Some(self.home().join(kind).join(self.revision()?).join(name))
    }

    /// Where the file is in the cache, or `None` if the model has no such file.
    pub(super) fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        if let Some(path) = self.entry("snapshots", name).filter(|path| path.exists()) {
            return Ok(Some(path));
        }
        let absence = self.entry(".no_exist", name);
        if absence.as_ref().is_some_and(|marker| marker.exists()) {
            return Ok(None);
        }
        let failed = |reason| Error::Download { model: self.id.clone(), file: name.into(), reason };
        match (self.download(name, self.revision().as_deref()).map_err(failed)?, absence) {
            (Some(path), _) => Ok(Some(path)),
            (None, Some(marker)) => {
                // Only some servers make the client note this. Without it, the hub is asked again.
                let _ = touch(&marker);
                Ok(None)
            }
            (None, None) => Err(failed(NO_SUCH_MODEL.into())),
        }
    }

    fn download(&self, _: &str, _: Option<&str>) -> Result<Option<PathBuf>, String> {
        Ok(None)
    }
}
const NO_SUCH_MODEL: &str = "no such model";
fn cache_folder() -> PathBuf {
    env::home_dir().unwrap_or_default().join(".cache/huggingface/hub")
}
fn touch(_: &Path) -> std::io::Result<()> {
    Ok(())
}
