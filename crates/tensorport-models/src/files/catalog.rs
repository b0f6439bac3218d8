//! Which of the files in a folder or a repository is the GGUF model that is meant.

use std::collections::BTreeSet;
use tensorport_gguf::PartName;

/// Files that accompany a model: projectors for images, and draft heads.
const SIDECARS: [&str; 5] = ["mmproj", "mtp-", "dflash-", "eagle3-", "dspark-"];

/// The GGUF models among some files, each as its only file or its first part.
pub(super) struct Catalog(BTreeSet<String>);

pub(super) fn is_gguf(name: &str) -> bool {
    let extension = name.rsplit_once('.').map(|it| it.1);
    extension.is_some_and(|it| it.eq_ignore_ascii_case("gguf"))
}

impl Catalog {
    pub(super) fn new(names: &[impl AsRef<str>]) -> Self {
        let is_model = |name: &&str| {
            let file = name.rsplit('/').next().unwrap_or(name);
            // A model that was quantised with an importance matrix may have `Imatrix` in its name.
            let is_sidecar = file.contains("imatrix")
                || SIDECARS.iter().any(|it| file.to_lowercase().contains(it));
            is_gguf(name) && !file.starts_with('.') && !is_sidecar
        };
        let first = |name: &str| PartName::parse(name).map_or(name.into(), |it| it.sibling(1));
        let models = names.iter().map(AsRef::as_ref).filter(is_model);
        Self(models.map(first).collect())
    }

    /// The models that count when no tag or file is named: none, beside a checkpoint of another kind.
    pub(super) fn by_default(names: &[impl AsRef<str>]) -> Self {
        let is_checkpoint = |name: &str| name.ends_with(".safetensors") || name == "modules.json";
        match names.iter().map(AsRef::as_ref).any(is_checkpoint) {
            true => Self(BTreeSet::new()),
            false => Self::new(names),
        }
    }

    /// The only model, if there is any. Of several, the caller must name one.
    pub(super) fn only(&self) -> Result<Option<&str>, String> {
        match self.0.len() {
            0 | 1 => Ok(self.0.first().map(String::as_str)),
            _ => Err(format!(
                "it holds several GGUF models, so name one of these files: {}",
                list(&self.0)
            )),
        }
    }
}

#[cfg(feature = "download")]
impl Catalog {
    /// llama.cpp's choices when there is no tag.
    const DEFAULT_TAGS: [&str; 2] = ["Q4_K_M", "Q8_0"];

    /// The model that `tag` names, or else the usual one. Only without a tag may there be none.
    pub(super) fn choose(&self, tag: Option<&str>) -> Result<Option<&str>, String> {
        let tags = tag
            .as_ref()
            .map_or(&Self::DEFAULT_TAGS[..], std::slice::from_ref);
        for tag in tags {
            if let Some(name) = self.tagged(tag)? {
                return Ok(Some(name));
            }
        }
        let tags = BTreeSet::from_iter(self.0.iter().map(|name| self.tag_of(name)));
        match (tag, self.0.len()) {
            (None, 0 | 1) => self.only(),
            (None, _) => Err(format!("add one of its tags after a colon: {}", list(tags))),
            (Some(_), 0) => Err("it holds no GGUF model".into()),
            (Some(_), _) => Err(format!("it has no such tag, only {}", list(tags))),
        }
    }

    /// As in llama.cpp, a tag is whole words of a path. Of several files, it means the one whose
    /// words all the others have too, so `Q4_K_M` prefers `a-Q4_K_M` to `a-UD-Q4_K_M`.
    fn tagged(&self, tag: &str) -> Result<Option<&str>, String> {
        let tag = words(tag);
        let models = self.0.iter().map(|name| (name.as_str(), words(name)));
        let found = Vec::from_iter(models.filter(|it| it.1.windows(tag.len()).any(|it| it == tag)));
        let Some((name, plainest)) = found.iter().min_by_key(|it| it.1.len()) else {
            return Ok(None);
        };
        let is_variant = |other: &[String]| plainest.iter().all(|word| other.contains(word));
        match found.iter().all(|it| is_variant(&it.1)) {
            true => Ok(Some(name)),
            false => Err(format!(
                "several models have the tag, so put one of these after the colon: {}",
                list(found.iter().map(|it| it.0))
            )),
        }
    }

    /// The shortest end of a model's name that picks it.
    fn tag_of<'a>(&self, name: &'a str) -> &'a str {
        let whole = name.rsplit_once('.').map_or(name, |it| it.0);
        let stem = PartName::parse(name).map_or(whole, |it| it.stem);
        let mut ends = stem.rmatch_indices(SEPARATORS).map(|it| &stem[it.0 + 1..]);
        // The search is cubic, and an error has no room for a long list.
        let picks = |tag: &&str| self.0.len() > 100 || self.tagged(tag) == Ok(Some(name));
        ends.find(picks).unwrap_or(name)
    }
}

#[cfg(feature = "download")]
const SEPARATORS: [char; 3] = ['-', '.', '/'];

#[cfg(feature = "download")]
fn words(text: &str) -> Vec<String> {
    text.split(SEPARATORS).map(str::to_lowercase).collect()
}

fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let escaped = |name: &str| name.escape_debug().to_string();
    let names = Vec::from_iter(names.into_iter().map(|it| escaped(it.as_ref())));
    tensorport_runtime::plugin::abridge(names.join(", "), 900)
}
