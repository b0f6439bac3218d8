//! A GGUF model that is opened once.

use super::catalog::Catalog;
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use tensorport_gguf::Gguf;

/// The opened model, which clones of the files share.
#[derive(Clone)]
pub(super) enum Opened<'a> {
    /// It is opened at once, since a cell for borrowed bytes would make `'a` invariant.
    InMemory(Result<Option<Arc<Gguf<'a>>>>),
    OnDisk(Arc<OnceLock<Arc<Gguf<'static>>>>),
}

impl Opened<'_> {
    pub(super) fn not_yet() -> Self {
        Self::OnDisk(Arc::default())
    }
}

pub(super) fn open_bytes<'a>(files: &BTreeMap<&str, &'a [u8]>) -> Result<Option<Arc<Gguf<'a>>>> {
    let catalog = Catalog::by_default(&Vec::from_iter(files.keys()));
    let Some(name) = catalog.only().map_err(Error::input)? else {
        return Ok(None);
    };
    let find = |part: &Path| files.iter().find(|it| Path::new(it.0) == part);
    let gguf = Gguf::from_parts(name, |part| find(part).map(|it| *it.1))?;
    Ok(Some(gguf.into()))
}
