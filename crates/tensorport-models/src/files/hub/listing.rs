//! The files of one commit, with their sizes and hashes.

use super::blob::{Blob, is_hash};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const FORMAT_VERSION: u32 = 1;

/// A listing, in the form that Python's client keeps in the cache.
#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    format_version: u32,
    files: BTreeMap<String, ListedFile>,
}

#[derive(Serialize, Deserialize)]
struct ListedFile {
    size: u64,
    blob_id: String,
    lfs_sha256: Option<String>,
}

/// A file or a folder, as the hub lists it.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum TreeEntry {
    File {
        path: String,
        oid: String,
        size: u64,
        lfs: Option<Lfs>,
    },
    Directory {
        path: String,
    },
}

#[derive(Deserialize)]
pub(super) struct Lfs {
    oid: String,
}

impl Listing {
    /// `None` unless the entries are a whole tree.
    pub(super) fn new(entries: Vec<TreeEntry>) -> Option<Self> {
        let (mut files, mut folders) = (BTreeMap::new(), Vec::new());
        for entry in entries {
            match entry {
                TreeEntry::File {
                    path,
                    oid: blob_id,
                    size,
                    lfs,
                } => {
                    let lfs_sha256 = lfs.map(|lfs| lfs.oid);
                    files.insert(
                        path,
                        ListedFile {
                            size,
                            blob_id,
                            lfs_sha256,
                        },
                    );
                }
                TreeEntry::Directory { path } => folders.push(path + "/"),
            }
        }
        // Git has no empty folders, so one of those means that the listing did not recurse.
        let is_whole = folders.iter().all(|folder| {
            let next = files.range::<String, _>(folder..).next();
            next.is_some_and(|(path, _)| path.starts_with(folder))
        });
        Some(Self {
            format_version: FORMAT_VERSION,
            files,
        })
        .filter(|it| is_whole && it.is_valid())
    }

    /// The hub masks a gated model's hashes for those who have no access.
    pub(super) fn is_valid(&self) -> bool {
        self.format_version == FORMAT_VERSION
            && !self.files.is_empty()
            && self.files.values().all(|file| is_hash(file.hash()))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// `None` if the commit has no such file.
    pub(super) fn blob(&self, name: &str) -> Option<Blob> {
        let file = self.files.get(name)?;
        Some(Blob {
            name: file.hash().into(),
            size: Some(file.size),
        })
    }
}

impl ListedFile {
    fn hash(&self) -> &str {
        self.lfs_sha256.as_ref().unwrap_or(&self.blob_id)
    }
}
