//! `--input`: a model's inputs, from files.

use super::npy;
use anyhow::{Context, Result, bail};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use tensorport::onnx::file::{Stored, Type};
use tensorport::onnx::{Model, Port, Value, cases};
use tensorport::{Tensor, safetensors};
use zip::ZipArchive;

#[derive(clap::Args)]
pub struct InputOptions {
    /// An ONNX model's input, from a .npy, .npz, .safetensors or .pb file. Without NAME, an archive
    /// gives each input that it names
    #[arg(long, value_name = "[NAME=]FILE")]
    input: Vec<String>,
}

impl InputOptions {
    pub fn is_empty(&self) -> bool {
        self.input.is_empty()
    }

    pub fn paths(&self, model: &Model) -> impl Iterator<Item = &Path> {
        self.input.iter().map(move |text| split(text, model).1)
    }

    /// Each value with its name. The model checks both.
    pub fn read(&self, model: &Model) -> Result<Vec<(String, Value)>> {
        let mut inputs = Vec::new();
        for text in &self.input {
            let (name, path) = split(text, model);
            let values = read_file(path, name, model);
            inputs.extend(values.with_context(|| format!("cannot read --input {text}"))?);
        }
        Ok(inputs)
    }
}

fn ports(model: &Model) -> impl Iterator<Item = &Port> {
    model.inputs().iter().chain(model.inputs_with_defaults())
}

/// A name or a path may have a `=` of its own.
fn split<'a>(text: &'a str, model: &Model) -> (Option<&'a str>, &'a Path) {
    let mut splits = (text.match_indices('=')).map(|(at, _)| (&text[..at], &text[at + 1..]));
    let known = (splits.clone()).find(|(name, _)| ports(model).any(|port| port.name() == *name));
    match known.or_else(|| splits.next().filter(|_| !Path::new(text).exists())) {
        Some((name, path)) => (Some(name), path.as_ref()),
        None => (None, text.as_ref()),
    }
}

fn read_file(path: &Path, name: Option<&str>, model: &Model) -> Result<Vec<(String, Value)>> {
    let device = model.device();
    let open = || File::open(path).map(BufReader::new);
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    match extension.to_str() {
        Some("npy") => {
            let tensor = npy::read(open()?, device)?;
            Ok(vec![(name_or_only(name, model)?, tensor.into())])
        }
        Some("pb") => {
            let port = ports(model).find(|port| Some(port.name()) == name);
            let stored = Stored::open(path, port.map_or(&Type::Unknown, Port::declared))?;
            let own = match &stored {
                Stored::Tensor(tensor) => ports(model).find(|port| port.name() == tensor.name()),
                _ => None,
            };
            let name = name_or_only(name.or(own.map(Port::name)), model)?;
            Ok(vec![(name, cases::load(&stored, device)?)])
        }
        Some("npz") => {
            let mut archive = ZipArchive::new(open()?)?;
            let mut keys = Vec::new();
            for entry in archive.file_names() {
                keys.extend(entry?.strip_suffix(".npy").map(String::from));
            }
            read_archive(&keys, name, model, &mut |key| {
                let entry = archive.by_name(&format!("{key}.npy"))?;
                npy::read(BufReader::new(entry), device).with_context(|| format!("`{key}`"))
            })
        }
        Some("safetensors") => {
            let reader = safetensors::Reader::open(path)?;
            read_archive(&reader.names(), name, model, &mut |key| {
                Ok(reader.load(key, device)?)
            })
        }
        _ => bail!("its name must end in .npy, .npz, .safetensors or .pb"),
    }
}

/// Arrays that are no input are not read. A lone array serves whatever its key is.
fn read_archive(
    keys: &[String],
    name: Option<&str>,
    model: &Model,
    load: &mut dyn FnMut(&str) -> Result<Tensor>,
) -> Result<Vec<(String, Value)>> {
    let is_wanted = |key: &&String| match name {
        Some(name) => name == *key,
        None => ports(model).any(|port| port.name() == *key),
    };
    let wanted = keys.iter().filter(is_wanted);
    let found: Vec<_> =
        (wanted.map(|key| Ok((key.clone(), load(key)?.into())))).collect::<Result<_>>()?;
    match (keys, found.is_empty()) {
        (_, false) => Ok(found),
        ([key], _) => Ok(vec![(name_or_only(name, model)?, load(key)?.into())]),
        _ => bail!(
            "none of its arrays has the name of {}; they are {}",
            name.map_or("an input".into(), |name| format!("`{name}`")),
            tensorport::plugin::abridge(format_args!("{keys:?}"), 300)
        ),
    }
}

fn name_or_only(name: Option<&str>, model: &Model) -> Result<String> {
    match (name, model.inputs()) {
        (Some(name), _) => Ok(name.into()),
        (None, [only]) => Ok(only.name().into()),
        (None, all) => {
            let names = Vec::from_iter(all.iter().map(Port::name));
            bail!("say which of the inputs {names:?} it is, as NAME=FILE")
        }
    }
}
