//! Text files, as editors on any system save them.

use crate::{Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

/// The largest file that is read whole.
const LARGEST_FILE: u64 = 1 << 30;

/// Reads text as UTF-8, with no byte order mark. A source that starts with UTF-16's is converted.
///
/// ```
/// let text = std::io::read_to_string(tensorport_models::text_reader(&b"\xff\xfeh\0i\0"[..]))?;
/// assert_eq!(text, "hi");
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn text_reader(source: impl Read) -> impl BufRead {
    BufReader::new(
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source),
    )
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let failed = |error| Error::file(path, error);
    let file = std::fs::File::open(path).map_err(failed)?;
    let (size, mut bytes) = (file.metadata().map_err(failed)?.len(), Vec::new());
    // A pipe has no size, so the reading is bounded too.
    if size > LARGEST_FILE
        || file
            .take(LARGEST_FILE + 1)
            .read_to_end(&mut bytes)
            .map_err(failed)? as u64
            > LARGEST_FILE
    {
        return Err(Error::file(path, "it is larger than the limit of 1 GiB"));
    }
    Ok(bytes)
}

/// The text with every line ending as `\n`, which is how Python reads a model's files.
pub(super) fn decode(path: &Path, bytes: &[u8]) -> Result<String> {
    let text = std::io::read_to_string(text_reader(bytes))
        .ok()
        .filter(|it| !it.contains('\0'));
    let text = text.ok_or_else(|| Error::file(path, "it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
