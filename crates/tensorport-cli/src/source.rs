//! Where a model's files come from.

use crate::output::{note, progress_bar};
use anyhow::{Context, Result, bail};
use indicatif::{HumanBytes, ProgressBar};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use tensorport_models::{DownloadProgress, ModelFiles};

/// Which version of a model on the hub to use.
#[derive(clap::Args)]
pub struct HubOptions {}

impl HubOptions {
    /// The files of `model`, which is a folder or else an id on the Hugging Face hub.
    pub fn files(&self, model: &Path) -> Result<ModelFiles<'static>> {
        if model.is_dir() {
            return Ok(ModelFiles::folder(model));
        }
        if model.exists() {
            bail!("{} is a file; give --model the folder that holds the model", model.display());
        }
        let files = ModelFiles::hub(model.to_string_lossy().trim()).ok().with_context(|| {
            format!("`{}` is neither a folder nor a model id such as OWNER/NAME", model.display())
        })?;
        let downloads = Mutex::new(Downloads::default());
        Ok(files.on_progress(move |progress| {
            downloads.lock().unwrap_or_else(PoisonError::into_inner).show(progress);
        }))
    }
}

#[derive(Default)]
struct Downloads {
    file: String,
    bar: Option<ProgressBar>,
}

impl Downloads {
    fn show(&mut self, DownloadProgress { file, done, total, .. }: DownloadProgress<'_>) {
        if file != self.file {
            (self.file, self.bar) = (file.into(), None);
            note(format!("Downloading {file} ({})", HumanBytes(total)));
            self.bar = Some(progress_bar("{bytes} of {total_bytes}"));
        }
        if let Some(bar) = &self.bar {
            bar.set_length(total);
            bar.set_position(done);
        }
        self.bar.take_if(|_| done >= total);
    }
}
