//! One model's folder in the cache, and changing it while other programs read it.
//!
//! ```text
//! .locks/models--OWNER--NAME/HASH.lock
//! models--OWNER--NAME/
//!     refs/REVISION                       the commit that a branch or tag stays at
//!     trees/COMMIT.json                   the commit's listing, if Python's client stored it
//!     blobs/HASH, blobs/HASH.incomplete   a file's bytes
//!     snapshots/COMMIT/FILE               a link to its blob, or else the bytes themselves
//!     .no_exist/COMMIT/FILE               the hub said that there is no such file
//!     .tensorport/COMMIT.json             the commit's listing
//!     .tensorport/COMMIT/FILE.checked     the file matched its hash
//!     .tensorport/COMMIT/FILE.404         a mirror did not find the file
//! ```
//!
//! All but `.tensorport` is the layout of Python's client.

use super::environment;
use super::retry::Failure;
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

/// Tells backup programs to pass the cache by.
const CACHEDIR_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

#[derive(Clone)]
pub(super) struct Cache {
    root: PathBuf,
    folder: String,
}

impl Cache {
    pub(super) fn of(model: &str) -> Self {
        let folder = format!("models--{}", model.replace('/', "--"));
        Self {
            root: environment::cache_folder(),
            folder,
        }
    }

    pub(super) fn path(&self, within: impl AsRef<Path>) -> PathBuf {
        self.root.join(&self.folder).join(within)
    }

    pub(super) fn read_ref(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.path("refs").join(revision)).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub(super) fn write_ref(&self, revision: &str, commit: &str) -> Result<(), Failure> {
        if revision == commit || self.read_ref(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        // Python's tools take a ref with no snapshot for a corrupt cache.
        let snapshot = self.path("snapshots").join(commit);
        fs::create_dir_all(&snapshot).map_err(Failure::at(&snapshot))?;
        write(&self.path("refs").join(revision), commit)
    }

    /// The right to write a blob, until the result is dropped. Its holder's death frees it too.
    pub(super) fn lock(&self, blob: &str) -> Result<File, Failure> {
        let path = self
            .root
            .join(".locks")
            .join(&self.folder)
            .join(format!("{blob}.lock"));
        let file = touch(&path).map_err(Failure::at(&path))?;
        // Where the file system has no locks, the hash still keeps a mixed download out.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            log::warn!("waiting for another download of the same file");
            file.lock().map_err(Failure::at(&path))?;
        }
        let tag = self.root.join("CACHEDIR.TAG");
        if !tag.exists() {
            let _ = write(&tag, CACHEDIR_TAG);
        }
        Ok(file)
    }
}

/// Whether `text` can be a commit's folder. Its form is the server's affair.
pub(super) fn is_commit(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Opens a file that may be written, and makes it if need be.
pub(super) fn touch(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
}

pub(super) fn write(path: &Path, text: &str) -> Result<(), Failure> {
    replace(path, |draft| fs::write(draft, text))
}

/// Has `make` write a draft, which then takes the place of `path` in one step.
pub(super) fn replace(
    path: &Path,
    make: impl FnOnce(&Path) -> io::Result<()>,
) -> Result<(), Failure> {
    // Random, since containers that share a cache have the same process ids.
    let draft = path.with_added_extension(format!("{:x}.tmp", RandomState::new().hash_one(path)));
    create_parent(path)
        .and_then(|()| make(&draft))
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .map_err(Failure::at(path))
}
