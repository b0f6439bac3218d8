//! The methods of [`ModelFiles`] that only a model on the hub has.

use super::{DownloadProgress, Repository};
use crate::files::opened::Opened;
use crate::files::{Location, ModelFiles};
use crate::{Error, Result};
use std::sync::Arc;

impl ModelFiles<'_> {
    /// The files of a model on the Hugging Face hub, such as `timm/resnet18.a1_in1k`.
    ///
    /// A tag after a colon picks a GGUF model: a quantisation, as in `OWNER/NAME:Q4_K_M`, or a
    /// file's whole name.
    ///
    /// Each is downloaded when first needed, into the cache that other Hugging Face tools share,
    /// and all come from one commit. A cached model is used with no request.
    pub fn hub(id: &str) -> Result<Self> {
        Ok(Self::new(Location::Hub(Repository::open(id)?)))
    }

    /// Chooses a branch, a tag, a commit or a pull request such as `refs/pr/1`, in place of `main`.
    pub fn revision(mut self, revision: &str) -> Result<Self> {
        self.repository()?.choose(revision)?;
        self.gguf = Opened::not_yet();
        Ok(self)
    }

    /// Calls `load` with the files of the commit that the revision names on the hub today.
    ///
    /// The cache moves to that commit only if `load` succeeds, so an update that fails or is
    /// interrupted leaves the old one in use.
    ///
    /// ```no_run
    /// use tensorport::{DType, Device};
    /// use tensorport_models::{Classifier, ModelFiles};
    ///
    /// let device = Device::open("cpu")?;
    /// let files = ModelFiles::hub("timm/resnet18.a1_in1k")?;
    /// let classifier = files.update(|files| Classifier::load(files, DType::F32, &device))?;
    /// # Ok::<(), tensorport_models::Error>(())
    /// ```
    pub fn update<T, E: From<Error>>(
        mut self,
        load: impl FnOnce(&Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let latest = self.repository()?.pin_latest()?;
        self.gguf = Opened::not_yet();
        let loaded = load(&self)?;
        self.repository()?.adopt(&latest)?;
        Ok(loaded)
    }

    /// Calls `report` as the bytes of a download arrive.
    pub fn on_progress(
        mut self,
        report: impl Fn(DownloadProgress<'_>) + Send + Sync + 'static,
    ) -> Self {
        if let Location::Hub(repository) = &mut self.source {
            repository.report = Arc::new(report);
        }
        self
    }

    fn repository(&mut self) -> Result<&mut Repository> {
        match &mut self.source {
            Location::Hub(repository) => Ok(repository),
            _ => Err(Error::input("only a model on the hub has revisions")),
        }
    }
}
