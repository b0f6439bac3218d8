//! Writing a safetensors file.

use super::{DTYPES, LARGEST_HEADER};
use crate::file::file_error;
use crate::{Error, Result, Tensor};
use ::safetensors::tensor::{Metadata, TensorInfo};
use std::borrow::Borrow;
use std::io::{BufWriter, Write};
use std::path::Path;

/// Writes named tensors to a file, atomically: after a failure, the old file is still there.
pub fn save(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<()> {
    let named = tensors
        .into_iter()
        .map(|(name, tensor)| (name.as_ref().into(), tensor.borrow().clone()));
    save_all(path.as_ref(), named.collect())
}

fn save_all(path: &Path, mut tensors: Vec<(String, Tensor)>) -> Result<()> {
    let mut names = std::collections::BTreeSet::from(["__metadata__"]);
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !names.insert(name)) {
        return Err(Error::invalid_argument(
            "save",
            format!("the name `{name}` is taken"),
        ));
    }
    // Widest first, so that every tensor's data is aligned.
    tensors.sort_by_key(|(name, tensor)| {
        (std::cmp::Reverse(tensor.dtype().bytes_for(1)), name.clone())
    });
    let header = write_header(&tensors).map_err(|error| file_error(path, error))?;

    let failed = |error: std::io::Error| file_error(path, error);
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let mut builder = tempfile::Builder::new();
    // A temporary file is private. The saved one should be as the one it replaces, or any new file.
    #[cfg(unix)]
    let replaced = std::fs::metadata(path).map(|it| it.permissions()).ok();
    #[cfg(unix)]
    builder.permissions(
        replaced
            .clone()
            .unwrap_or(std::os::unix::fs::PermissionsExt::from_mode(0o666)),
    );
    let temporary = builder
        .prefix(".saving")
        .tempfile_in(folder.unwrap_or(Path::new(".")))
        .map_err(failed)?;
    #[cfg(unix)]
    if let Some(permissions) = replaced {
        // This only gives back what the umask took, which some file systems refuse.
        let _ = temporary.as_file().set_permissions(permissions);
    }
    let mut file = BufWriter::new(temporary.as_file());
    file.write_all(&header).map_err(failed)?;
    for (_, tensor) in &tensors {
        file.write_all(&tensor.to_bytes()?).map_err(failed)?;
    }
    file.into_inner()
        .map_err(|error| error.into_error())
        .and_then(|file| file.sync_all())
        .map_err(failed)?;
    temporary
        .persist(path)
        .map(drop)
        .map_err(|error| failed(error.error))
}

/// The header's length and then the header, padded to a multiple of 8 bytes.
fn write_header(tensors: &[(String, Tensor)]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let (mut infos, mut end) = (Vec::new(), 0usize);
    for (name, tensor) in tensors {
        let stored = DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype());
        let &(_, dtype) = stored.ok_or_else(|| format!("the format has no {}", tensor.dtype()))?;
        let start = end;
        end = start.saturating_add(tensor.dtype().bytes_for(tensor.numel()));
        infos.push((
            name.clone(),
            TensorInfo {
                dtype,
                shape: tensor.shape().into(),
                data_offsets: (start, end),
            },
        ));
    }
    let mut json = serde_json::to_vec(&Metadata::new(None, infos)?)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    if json.len() as u64 > LARGEST_HEADER {
        return Err(format!(
            "its header would take {} bytes, more than the format allows",
            json.len()
        )
        .into());
    }
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}
