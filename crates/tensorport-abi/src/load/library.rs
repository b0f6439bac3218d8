//! Opening the one file that the user named.

use crate::sys;
use libloading::Library;
use std::error::Error as _;
use std::fs::File;
use std::io::Read;
use std::mem::ManuallyDrop;
use std::path::Path;

/// Loads a library for good, and finds its entry point.
///
/// # Safety
/// Its initialisers run, and its `tensorport_plugin` has the header's signature.
pub unsafe fn entry(path: &Path) -> Result<sys::Entry, String> {
    if path.parent() == Some(Path::new("")) {
        return Err(format!(
            "a bare name is never searched for; give a path such as ./{}",
            path.display()
        ));
    }
    let path = path.canonicalize().map_err(|error| error.to_string())?;
    if !path.is_file() {
        return Err("it is not a file".into());
    }
    if is_cut_short(&path) == Some(true) {
        return Err("it is cut short; copy or build it again".into());
    }
    // SAFETY: the caller vouches for the initialisers.
    let library = unsafe { open(&path) }.map_err(|error| {
        let cause = error
            .source()
            .map_or_else(|| error.to_string(), ToString::to_string);
        let cause = cause
            .strip_prefix(&format!("{}: ", path.display()))
            .unwrap_or(&cause);
        format!("it is no shared library that this system can load: {cause}")
    })?;
    // Its initialisers may have left threads or handlers behind, even if it is no plugin.
    let library = ManuallyDrop::new(library);
    // SAFETY: the caller promised the signature, and the library stays loaded.
    let entry = unsafe { library.get::<sys::Entry>(sys::ENTRY) };
    entry
        .map(|entry| *entry)
        .map_err(|_| format!("it does not export `{}`", sys::ENTRY))
}

/// Binds every symbol now, or else one that is missing would end the process at its first call.
#[cfg(unix)]
unsafe fn open(path: &Path) -> Result<Library, libloading::Error> {
    use libloading::os::unix;
    // SAFETY: the caller vouches for the initialisers.
    unsafe { unix::Library::open(Some(path), unix::RTLD_NOW | unix::RTLD_LOCAL) }.map(Into::into)
}

/// Looks for its dependencies beside it and in the system, and not in the current folder.
#[cfg(windows)]
unsafe fn open(path: &Path) -> Result<Library, libloading::Error> {
    use libloading::os::windows;
    let flags =
        windows::LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | windows::LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    // SAFETY: the caller vouches for the initialisers.
    unsafe { windows::Library::load_with_flags(path, flags) }.map(Into::into)
}

/// Whether a 64-bit little-endian ELF file ends before its section headers do, which linkers put
/// last. The system's loader would map the missing pages, and die of SIGBUS on touching them.
fn is_cut_short(path: &Path) -> Option<bool> {
    let (mut file, mut header) = (File::open(path).ok()?, [0; 64]);
    file.read_exact(&mut header).ok()?;
    let field = |at: usize, bytes: usize| {
        (header[at..][..bytes].iter().rev()).fold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let (start, size, count) = (field(40, 8), field(58, 2), field(60, 2));
    let end = start.saturating_add(size * count);
    Some(header.starts_with(b"\x7fELF\x02\x01") && file.metadata().ok()?.len() < end)
}
