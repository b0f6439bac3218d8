//! What the cache holds of one commit, and how far each entry can be trusted.

use super::blob::Blob;
use super::cache::{self, Cache};
use super::environment;
use super::listing::Listing;
use super::retry::Failure;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

/// The folder for what Python's tools do not read.
const NOTES: &str = ".tensorport";

/// What our markers in `.no_exist` hold. Other clients' are empty, and some write one for any 404.
const CONFIRMED: &str = "EntryNotFound";

/// A read-only cache can keep no receipt, so a file larger than this has only its size checked.
const LARGEST_REHASHED: u64 = 1 << 30;

/// What the cache knows of a file. A path of `None` says that the commit has no such file.
pub(super) enum Entry {
    Certain(Option<PathBuf>),
    /// Only the hub can confirm it.
    Likely(Option<PathBuf>),
    Spoiled(PathBuf),
    Unknown,
}

/// Says that a file matched its blob, which spares hashing it again until it changes.
#[derive(PartialEq, Serialize, Deserialize)]
struct Receipt {
    blob: Blob,
    modified: SystemTime,
}

impl Receipt {
    fn new(blob: &Blob, file: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(file)?;
        let blob = Blob {
            name: blob.name.clone(),
            size: Some(metadata.len()),
        };
        Ok(Self {
            blob,
            modified: metadata.modified()?,
        })
    }
}

pub(super) struct Snapshot<'a> {
    pub(super) cache: &'a Cache,
    pub(super) commit: &'a str,
}

impl Snapshot<'_> {
    pub(super) fn listing(&self) -> Option<Listing> {
        let read = |folder| read_json(&self.listing_path(folder)).filter(Listing::is_valid);
        read(NOTES).or_else(|| read("trees"))
    }

    /// Not in `trees`: with a listing there, Python's client refuses a partial snapshot offline.
    pub(super) fn note_listing(&self, listing: &Listing) {
        note_json(&self.listing_path(NOTES), listing);
    }

    /// The names of the files that are in the cache.
    pub(super) fn names(&self) -> Vec<String> {
        let (mut names, mut folders) = (Vec::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            let entries = fs::read_dir(self.path("snapshots", &folder));
            for entry in entries.into_iter().flatten().flatten() {
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                match entry.file_type().is_ok_and(|it| it.is_dir()) {
                    true => folders.push(name + "/"),
                    false => names.push(name),
                }
            }
        }
        names
    }

    pub(super) fn note_absent(&self, name: &str) {
        let _ = cache::write(&self.path(".no_exist", name), CONFIRMED);
    }

    /// Keeps a 404 that is to be asked about again.
    pub(super) fn note_not_found(&self, name: &str) {
        let _ = cache::touch(&self.note_path(name, "404"));
    }

    pub(super) fn look_up(&self, name: &str, listing: Option<&Listing>) -> Entry {
        let path = self.path("snapshots", name);
        let is_cached = path.is_file() || path.is_symlink();
        let blob = match listing.map(|listing| listing.blob(name)) {
            Some(None) => return Entry::Certain(None),
            Some(_) if !is_cached => return Entry::Unknown,
            Some(listed) => listed,
            None if !is_cached => return self.absence(name),
            None => self
                .receipt(name)
                .map(|it| it.blob)
                .or_else(|| Blob::from_link(&path)),
        };
        match blob {
            Some(blob) if self.holds(name, &blob) => Entry::Certain(Some(path)),
            None if path.is_file() => Entry::Likely(Some(path)),
            _ => Entry::Spoiled(path),
        }
    }

    fn absence(&self, name: &str) -> Entry {
        match fs::read_to_string(self.path(".no_exist", name)) {
            Ok(marker) if marker == CONFIRMED => Entry::Certain(None),
            Ok(_) => Entry::Likely(None),
            Err(_) if self.note_path(name, "404").exists() => Entry::Likely(None),
            Err(_) => Entry::Unknown,
        }
    }

    /// Whether the file is there, with the blob's size and hash.
    fn holds(&self, name: &str, blob: &Blob) -> bool {
        let (path, receipt_path) = (
            self.path("snapshots", name),
            self.note_path(name, "checked"),
        );
        let Ok(receipt) = Receipt::new(blob, &path) else {
            return false;
        };
        let size = receipt.blob.size.unwrap_or_default();
        if self.receipt(name).as_ref() == Some(&receipt)
            || (size > LARGEST_REHASHED && cache::touch(&receipt_path).is_err())
        {
            return blob.allows_size(size);
        }
        let matches = blob.matches(&path).unwrap_or(false);
        if matches {
            note_json(&receipt_path, &receipt);
        }
        matches
    }

    /// Makes `blob` the file `name`. If its bytes are not in the cache, `download` must write and
    /// check them at the path that it is given.
    pub(super) fn store(
        &self,
        name: &str,
        blob: &Blob,
        download: impl FnOnce(&Path) -> Result<(), Failure>,
    ) -> Result<PathBuf, Failure> {
        let path = self.path("snapshots", name);
        if self.holds(name, blob) {
            return Ok(path);
        }
        let _lock = self.cache.lock(&blob.name)?;
        // The lock's last holder may have done the work.
        if self.holds(name, blob) {
            return Ok(path);
        }
        let bytes = self.cache.path("blobs").join(&blob.name);
        // An older blob may have links from other snapshots, so it is never moved.
        let is_new = !bytes.exists();
        if !blob.matches(&bytes).unwrap_or(false) {
            let partial = bytes.with_added_extension("incomplete");
            cache::create_parent(&partial).map_err(Failure::at(&partial))?;
            download(&partial)?;
            fs::rename(&partial, &bytes).map_err(Failure::at(&bytes))?;
        }
        // From the file's folder up to the model's, so that the cache can be moved.
        let up = name.split('/').chain([self.commit]).map(|_| "..");
        let target: PathBuf = up.chain(["blobs", &blob.name]).collect();
        cache::replace(&path, |draft| {
            if environment::allows_symlinks() && symlink(target, draft).is_ok() {
                Ok(())
            } else if is_new {
                fs::rename(&bytes, draft)
            } else {
                fs::copy(&bytes, draft).map(drop)
            }
        })?;
        let receipt = Receipt::new(blob, &path).map_err(Failure::at(&path))?;
        note_json(&self.note_path(name, "checked"), &receipt);
        for outdated in [self.path(".no_exist", name), self.note_path(name, "404")] {
            let _ = fs::remove_file(outdated);
        }
        Ok(path)
    }

    fn receipt(&self, name: &str) -> Option<Receipt> {
        read_json(&self.note_path(name, "checked"))
    }

    fn path(&self, folder: &str, name: &str) -> PathBuf {
        self.cache.path(folder).join(self.commit).join(name)
    }

    fn note_path(&self, name: &str, kind: &str) -> PathBuf {
        self.path(NOTES, name).with_added_extension(kind)
    }

    fn listing_path(&self, folder: &str) -> PathBuf {
        self.cache
            .path(folder)
            .join(self.commit)
            .with_added_extension("json")
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// A note only saves work, so a cache that cannot be written does without it.
fn note_json(path: &Path, value: &impl Serialize) {
    let _ = cache::replace(path, |draft| fs::write(draft, serde_json::to_vec(value)?));
}
