//! What a file's bytes must be, and checking them.

use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Blob {
    /// Its name in the cache, which is its hash wherever the hub gives one.
    pub(super) name: String,
    pub(super) size: Option<u64>,
}

impl Blob {
    /// A mirror's opaque ETag need be neither unique nor a file name, so such a blob is named
    /// after the `place` that it has in the model as well.
    pub(super) fn from_etag(etag: &str, size: Option<u64>, place: &str) -> Self {
        let etag = etag
            .trim_start_matches("W/")
            .trim_matches('"')
            .to_ascii_lowercase();
        let name = match is_hash(&etag) {
            true => etag,
            false => format!("opaque-{}", hex(&Sha1::digest(format!("{place} {etag}")))),
        };
        Self { name, size }
    }

    /// The blob that a snapshot's link leads to, if its name is a hash.
    pub(super) fn from_link(link: &Path) -> Option<Self> {
        let name = fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned();
        is_hash(&name).then_some(Self { name, size: None })
    }

    /// Whether there is a size or a hash to check.
    pub(super) fn is_checkable(&self) -> bool {
        self.size.is_some() || is_hash(&self.name)
    }

    pub(super) fn allows_size(&self, size: u64) -> bool {
        self.size.is_none_or(|expected| expected == size)
    }

    /// Whether the file at `path` has this size and hash. It reads the whole file.
    pub(super) fn matches(&self, path: &Path) -> io::Result<bool> {
        let size = fs::metadata(path)?.len();
        if !self.allows_size(size) || !self.is_checkable() {
            return Ok(false);
        }
        // Git hashes a header first, by SHA-1 as a rule. LFS hashes the bytes alone, by SHA-256.
        let (git, plain) = (&*format!("blob {size}\0"), "");
        let sha1 = |header| hash::<Sha1>(header, path).map(|hash| hash == self.name);
        let sha256 = |header| hash::<Sha256>(header, path).map(|hash| hash == self.name);
        Ok(match self.name.len() {
            _ if !is_hash(&self.name) => true,
            40 => sha1(git)? || sha1(plain)?,
            _ => sha256(plain)? || sha256(git)?,
        })
    }
}

/// Whether `text` is a SHA-1 or a SHA-256, as Git writes them.
pub(super) fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64)
        && text
            .bytes()
            .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

fn hash<D: Digest>(header: &str, path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut hasher = D::new_with_prefix(header);
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hex(&hasher.finalize()))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
