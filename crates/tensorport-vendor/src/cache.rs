//! Compiled code on disk. Whatever is wrong with the cache costs a compilation and no more.
//!
//! A file is named after the hash of all that went into its binary. It holds a checksum of that
//! name and the binary, and then the binary.

use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

const FINISHED: &str = "kernel";
const UNFINISHED: &str = ".kernel-part";

/// A bounded folder of binaries that any number of processes may share.
pub struct Cache {
    folder: Option<PathBuf>,
    limit: u64,
    /// How much was written since the folder was last trimmed.
    written: AtomicU64,
}

impl Cache {
    /// One of `limit` bytes, in the folder `inner` of the one that `TENSORPORT_KERNEL_CACHE` names,
    /// or else of one among the user's caches.
    pub fn from_environment(inner: &str, limit: u64) -> Self {
        let folder: Option<PathBuf> = match std::env::var_os("TENSORPORT_KERNEL_CACHE") {
            Some(value) if value == "none" => None,
            Some(value) if !value.is_empty() => Some(value.into()),
            _ => dirs::cache_dir().map(|caches| caches.join("tensorport").join("kernels")),
        };
        Self::new(folder.map(|it| it.join(inner)), limit)
    }

    fn new(folder: Option<PathBuf>, limit: u64) -> Self {
        // Starting full makes the first write trim, so short-lived processes keep the bound too.
        Self {
            folder,
            limit,
            written: AtomicU64::new(limit),
        }
    }

    /// The binary kept under `key`, or else that of `compile`, which is then kept.
    pub fn get_or_compile<E>(
        &self,
        key: &[&str],
        compile: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let entry = self.entry(key);
        match entry.read() {
            Some(binary) => Ok(binary),
            None => compile().inspect(|binary| entry.write(|| Ok(binary))),
        }
    }

    /// The place of the binary that is made from `key`.
    pub fn entry(&self, key: &[impl AsRef<[u8]>]) -> Entry<'_> {
        let file = self.folder.as_deref().map(|folder| {
            let hash = hash(key.iter().map(AsRef::as_ref));
            (folder, hash.iter().map(|it| format!("{it:02x}")).collect())
        });
        Entry { cache: self, file }
    }

    fn read(&self, folder: &Path, name: &str) -> Option<Vec<u8>> {
        let path = folder.join(name).with_extension(FINISHED);
        let (mut file, mut sum, mut binary) = (File::open(path).ok()?, [0; 32], Vec::new());
        file.read_exact(&mut sum).ok()?;
        (&file).take(self.limit).read_to_end(&mut binary).ok()?;
        // The time only decides what is trimmed first, so a read-only cache may refuse it.
        let _ = file.set_modified(SystemTime::now());
        (sum == hash([name.as_bytes(), &binary])).then_some(binary)
    }

    fn write(&self, folder: &Path, name: &str, binary: &[u8]) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .suffix(UNFINISHED)
            .tempfile_in(folder)?;
        file.write_all(&hash([name.as_bytes(), binary]))?;
        file.write_all(binary)?;
        file.persist(folder.join(name).with_extension(FINISHED))?;
        let size = binary.len() as u64;
        if self.written.fetch_add(size, Relaxed) + size > self.limit / 8 {
            self.written.store(0, Relaxed);
            // The room that is left takes all that is written before the next trim.
            trim(folder, self.limit / 4 * 3)?;
        }
        Ok(())
    }
}

/// Where one binary is kept, if the [`Cache`] has a folder.
pub struct Entry<'a> {
    cache: &'a Cache,
    file: Option<(&'a Path, String)>,
}

impl Entry<'_> {
    /// The binary, unless it is missing or damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        let (folder, name) = self.file.as_ref()?;
        self.cache.read(folder, name)
    }

    /// Keeps what `binary` gives, if it can.
    pub fn write<B: AsRef<[u8]>>(&self, binary: impl FnOnce() -> io::Result<B>) {
        if let Some((folder, name)) = &self.file
            && let Err(error) = binary().and_then(|it| self.cache.write(folder, name, it.as_ref()))
        {
            log::debug!("cannot keep compiled code in {}: {error}", folder.display());
        }
    }
}

/// Removes the cache's own files, least recently used first, until they fit in `bytes`.
fn trim(folder: &Path, bytes: u64) -> io::Result<()> {
    let own_file = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_finished = name
            .split_once('.')
            .is_some_and(|(hash, end)| hash.len() == 64 && end == FINISHED);
        let metadata = (is_finished || name.ends_with(UNFINISHED))
            .then(|| entry.metadata())?
            .ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter_map(own_file)
        .collect();
    files.sort();
    let mut kept = 0;
    for (_, size, path) in files.iter().rev() {
        kept += size;
        if kept > bytes {
            // Another process may have removed it already.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(folder: &Path) -> Cache {
        Cache::new(Some(folder.into()), 64 << 10)
    }

    /// Checks that the cache gives the right binary for `key`, and says whether it compiled it.
    fn compiles(cache: &Cache, key: &[&str]) -> bool {
        let (expected, mut compiled) = (key.join("/").repeat(200).into_bytes(), false);
        let binary = cache.get_or_compile(key, || {
            compiled = true;
            Ok::<_, ()>(expected.clone())
        });
        assert_eq!(binary, Ok(expected));
        compiled
    }

    fn files(folder: &Path) -> Vec<PathBuf> {
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    #[test]
    fn a_binary_is_compiled_once_for_each_key() {
        let folder = tempfile::tempdir().unwrap();
        let keys = [
            ["sm_90", "text"],
            ["sm_75", "text"],
            ["sm_90", "other"],
            ["sm_9", "0text"],
        ];
        assert!(keys.iter().all(|key| compiles(&cache(folder.path()), key)));
        assert!(!keys.iter().any(|key| compiles(&cache(folder.path()), key)));
    }

    #[test]
    fn a_failed_compilation_is_not_kept() {
        let folder = tempfile::tempdir().unwrap();
        let cache = cache(folder.path());
        assert_eq!(
            cache.get_or_compile(&["text"], || Err("syntax")),
            Err("syntax")
        );
        assert!(compiles(&cache, &["text"]));
    }

    #[test]
    fn a_damaged_file_is_replaced() {
        let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        compiles(&cache(elsewhere.path()), &["other"]);
        let another_kernel = fs::read(&files(elsewhere.path())[0]).unwrap();
        let cache = cache(folder.path());
        compiles(&cache, &["text"]);
        let path = files(folder.path()).remove(0);
        let sound = fs::read(&path).unwrap();

        let cut = [0, 1, 31, 32, 33, sound.len() - 1].map(|len| sound[..len].to_vec());
        let flipped = [0, 31, 32, sound.len() - 1].map(|at| {
            let mut bytes = sound.clone();
            bytes[at] ^= 1;
            bytes
        });
        let others = [
            [&sound[..], &[0]].concat(),
            vec![0; 1 << 20],
            another_kernel,
        ];
        for damaged in cut.into_iter().chain(flipped).chain(others) {
            fs::write(&path, damaged).unwrap();
            assert!(compiles(&cache, &["text"]));
            assert!(!compiles(&cache, &["text"]));
        }
    }

    #[test]
    fn a_cache_that_cannot_be_written_compiles_each_time() {
        // Permissions do not stop root, so a file and a folder stand in each other's places.
        let file = tempfile::NamedTempFile::new().unwrap();
        let folder = tempfile::tempdir().unwrap();
        compiles(&cache(folder.path()), &["text"]);
        let path = files(folder.path()).remove(0);
        fs::remove_file(&path).unwrap();
        fs::create_dir(&path).unwrap();

        for cache in [
            cache(file.path()),
            cache(folder.path()),
            Cache::new(None, 64 << 10),
        ] {
            assert!(compiles(&cache, &["text"]) && compiles(&cache, &["text"]));
        }
        assert_eq!(files(folder.path()), [path]);
    }

    #[test]
    #[cfg(unix)]
    fn a_read_only_cache_still_serves() {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::tempdir().unwrap();
        let permit = |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode));
        compiles(&cache(folder.path()), &["text"]);
        permit(&files(folder.path())[0], 0o444).unwrap();
        permit(folder.path(), 0o555).unwrap();
        assert!(!compiles(&cache(folder.path()), &["text"]));
        assert!(compiles(&cache(folder.path()), &["other"]));
        permit(folder.path(), 0o755).unwrap();
    }

    #[test]
    fn writers_that_race_and_trim_all_get_their_own_binaries() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let cache = cache(folder.path());
                    for turn in 0..300 {
                        compiles(&cache, &["text", &(turn % 60).to_string()]);
                    }
                });
            }
        });
        assert!(
            files(folder.path())
                .iter()
                .all(|path| path.extension().unwrap() == FINISHED)
        );
    }

    #[test]
    fn the_folder_stays_within_its_limit_and_other_files_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let foreign = folder.path().join("thesis.kernel");
        fs::write(&foreign, "").unwrap();
        let cache = cache(folder.path());
        for turn in 0..300 {
            compiles(&cache, &["text", &turn.to_string()]);
            let sizes = files(folder.path())
                .into_iter()
                .map(|path| path.metadata().unwrap().len());
            assert!(sizes.sum::<u64>() <= cache.limit);
        }
        assert!(files(folder.path()).len() > 20 && foreign.exists());
    }
}
