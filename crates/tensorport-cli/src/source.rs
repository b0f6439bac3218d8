//! Where a model's files come from.

use crate::output::{note, progress_bar};
use anyhow::{Context, Result, bail};
use indicatif::{HumanBytes, ProgressBar};
use std::env;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use tensorport_gguf::{Cause, Error, Gguf};
use tensorport_models::{DownloadProgress, ModelFiles};

/// Which version of a model on the hub to use.
#[derive(clap::Args)]
pub struct HubOptions {
    /// A branch, tag or commit of a model on the hub [default: main]
    #[arg(long)]
    revision: Option<String>,
    /// Fetch the revision's latest commit, in place of the one in the cache
    #[arg(long)]
    update: bool,
}

impl HubOptions {
    /// Calls `load` with the files of `model`, which is a folder, a GGUF file, or else an id on the hub.
    pub fn load<T>(
        &self,
        model: &Path,
        load: impl FnOnce(&ModelFiles<'static>) -> Result<T>,
    ) -> Result<T> {
        let mut files = open(model)?;
        if let Some(revision) = &self.revision {
            files = files.revision(revision)?;
        }
        if self.update {
            files.update(load)
        } else {
            load(&files)
        }
    }
}

fn open(model: &Path) -> Result<ModelFiles<'static>> {
    if model.is_dir() {
        return Ok(ModelFiles::folder(model));
    }
    // A mistyped `models/a.gguf` has the form of an id too, and must not be sent to the hub.
    if model
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("gguf"))
        && (model.exists() || !model.to_string_lossy().contains(':'))
    {
        return Ok(ModelFiles::gguf(model));
    }
    if model.extension().is_some_and(|it| it == "onnx") {
        bail!(
            "{} names an ONNX file. `run` takes one, and `embed` takes its folder",
            model.display()
        );
    }
    if model.exists() {
        // Other programs keep GGUF under names of their own, such as a hash.
        if let Err(Error::File {
            cause: Cause::NotGguf(why),
            ..
        }) = Gguf::open(model)
        {
            bail!(
                "{} is a file, but not GGUF: {why}. A model is a GGUF file or a folder",
                model.display()
            );
        }
        return Ok(ModelFiles::gguf(model));
    }
    let files = ModelFiles::hub(model.to_string_lossy().trim())
        .ok()
        .with_context(|| {
            format!(
                "`{}` is neither a folder nor a model id such as OWNER/NAME or OWNER/NAME:Q4_K_M",
                model.display()
            )
        })?;
    let quiet = env::var("HF_HUB_DISABLE_PROGRESS_BARS")
        .unwrap_or_default()
        .to_lowercase();
    if ["1", "on", "yes", "true"].contains(&quiet.trim()) {
        return Ok(files);
    }
    let downloads = Mutex::new(Downloads::default());
    Ok(files.on_progress(move |progress| {
        downloads
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .show(progress);
    }))
}

#[derive(Default)]
struct Downloads {
    file: String,
    bar: Option<ProgressBar>,
}

impl Downloads {
    fn show(
        &mut self,
        DownloadProgress {
            file, done, total, ..
        }: DownloadProgress<'_>,
    ) {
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
