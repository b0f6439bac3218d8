//! The GGUF model that `OWNER/NAME:TAG` means.

use super::Repository;
use super::retry::Failure;
use crate::Result;
use crate::files::catalog::{Catalog, is_gguf};
use std::path::PathBuf;
use tensorport_gguf::PartName;

impl Repository {
    /// The model's only file or its first part, or `None` if the model is not GGUF.
    pub(in crate::files) fn gguf_name(&self) -> Result<Option<String>> {
        let tag = self.tag.as_deref();
        if let Some(name) = tag.filter(|it| is_gguf(it)) {
            return Ok(Some(name.into()));
        }
        let subject = tag.unwrap_or("the files");
        let refuse = |reason: String| self.error(subject, Failure::permanent(reason));
        // A checkpoint in the cache is used with no request.
        let is_plain = |cached: &[String]| {
            tag.is_none() && !cached.is_empty() && !cached.iter().any(|it| is_gguf(it))
        };
        let known = self.known_names(is_plain);
        let (names, is_complete) = known.map_err(|it| self.error(subject, it))?;
        let catalog = match tag {
            Some(_) => Catalog::new(&names),
            None => Catalog::by_default(&names),
        };
        match catalog.choose(tag) {
            Ok(name) => Ok(name.map(String::from)),
            Err(reason) if is_complete => Err(refuse(reason)),
            Err(reason) => Err(refuse(format!(
                "the hub cannot be reached or lists no files, and as for the cache, {reason}; \
                 a file's whole name after the colon needs no listing"
            ))),
        }
    }

    /// Where the GGUF model is in the cache, with all its parts beside it.
    pub(in crate::files) fn fetch_gguf(&self) -> Result<Option<PathBuf>> {
        let Some(name) = self.gguf_name()? else {
            return Ok(None);
        };
        let fetch = |name: &str| {
            let absent = || self.error(name, Failure::permanent("the model has no such file"));
            self.fetch(name)?.ok_or_else(absent)
        };
        let path = fetch(&name)?;
        if let Some(part) = PartName::parse(&name) {
            (1..=part.count).try_for_each(|number| fetch(&part.sibling(number)).map(drop))?;
        }
        Ok(Some(path))
    }
}
