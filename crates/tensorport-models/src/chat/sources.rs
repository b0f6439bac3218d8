//! Where a model keeps its chat templates.

use super::named;
use crate::files::File;
use crate::{ModelFiles, Result};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::PathBuf;
use tensorport_gguf::{Gguf, Strings, Value};

const FOLDER: &str = "additional_chat_templates";

/// The key of a GGUF file's default template. The others have a dot and their names after it.
const GGUF_KEY: &str = "tokenizer.chat_template";

/// What a hub that gives no listing is asked for.
const USUAL_FILES: [&str; 2] = ["tool_use.jinja", "rag.jinja"];

pub(super) struct TemplateFile {
    pub(super) path: PathBuf,
    pub(super) text: String,
    /// The tokenizer's `chat_control_tokens`.
    pub(super) control_tokens: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a template, or a list of names and templates"
)]
enum Embedded {
    One(String),
    Listed(Vec<Named>),
    Keyed(BTreeMap<String, String>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

type Texts = BTreeMap<String, Result<(PathBuf, String)>>;

/// Each template by its name. Any in a file of its own hides all those of `tokenizer_config.json`.
pub(super) fn find(files: &ModelFiles<'_>) -> Result<BTreeMap<String, Result<TemplateFile>>> {
    if let Some(gguf) = files.as_gguf()? {
        return Ok(in_gguf(gguf));
    }
    let (mut texts, mut control_tokens) = (in_own_files(files)?, Ok(None));
    if let Some(config) = files.config("tokenizer_config.json")? {
        control_tokens = config.get("chat_control_tokens");
        if texts.is_empty() {
            let named = |name, text| (name, Ok((config.path.clone(), text)));
            texts = match config.get("chat_template") {
                Ok(None) => Texts::new(),
                Ok(Some(Embedded::One(text))) => [named("default".into(), text)].into(),
                Ok(Some(Embedded::Listed(all))) => all
                    .into_iter()
                    .map(|it| named(it.name, it.template))
                    .collect(),
                Ok(Some(Embedded::Keyed(all))) => all
                    .into_iter()
                    .map(|(name, text)| named(name, text))
                    .collect(),
                Err(error) => [("default".into(), Err(error))].into(),
            };
        }
    }
    let source = |(path, text)| {
        Ok(TemplateFile {
            path,
            text,
            control_tokens: control_tokens.clone()?,
        })
    };
    Ok(texts
        .into_iter()
        .map(|(name, text)| (name, text.and_then(source)))
        .collect())
}

fn in_gguf(gguf: &Gguf<'_>) -> BTreeMap<String, Result<TemplateFile>> {
    let read = |key| {
        Ok(TemplateFile {
            path: gguf.path().into(),
            text: named::jinja(gguf.require(key)?).map_err(|it| gguf.key_error(key, it))?,
            control_tokens: None,
        })
    };
    let templates = gguf.metadata().iter().filter_map(|(key, _)| {
        let name = match key.strip_prefix(GGUF_KEY)? {
            "" => "default",
            rest => rest.strip_prefix('.')?,
        };
        Some((name.into(), read(key)))
    });
    templates.collect()
}

/// A folder's templates as the keys of a GGUF file.
pub(crate) fn gguf_metadata(files: &ModelFiles<'_>) -> Result<Vec<(String, Value)>> {
    let (mut metadata, mut names) = (Vec::new(), Strings::default());
    for (name, file) in find(files)? {
        let mut key = GGUF_KEY.to_owned();
        if name != "default" {
            key.extend([".", &name]);
            names.push(name);
        }
        metadata.push((key, file?.text.into()));
    }
    if !names.is_empty() {
        metadata.push(("tokenizer.chat_templates".into(), names.into()));
    }
    Ok(metadata)
}

fn in_own_files(files: &ModelFiles<'_>) -> Result<Texts> {
    let read = |file: File<'_>| file.text().map(|text| (file.path, text));
    let default = files.find("chat_template.jinja")?;
    let mut texts = Texts::from_iter(default.map(|file| ("default".into(), read(file))));
    let names = match files.list(FOLDER)? {
        Some(names) => names,
        None if texts.is_empty() => Vec::new(),
        None => USUAL_FILES.map(String::from).into(),
    };
    for name in names.iter().filter_map(|name| name.strip_suffix(".jinja")) {
        let file = files.find(&format!("{FOLDER}/{name}.jinja")).transpose();
        texts.extend(file.map(|file| (name.into(), file.and_then(read))));
    }
    Ok(texts)
}
