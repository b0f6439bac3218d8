//! Finding a model's safetensors files, as transformers does.

use super::{Config, File, ModelFiles, is_inside};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use tensorport_runtime::DType;
use tensorport_runtime::safetensors::Reader;

const ADAPTER: &str = "adapter_config.json";
const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// One safetensors file, or the shards that an index lists.
pub(super) struct Checkpoint<'a> {
    /// The file, or the index.
    pub(super) path: PathBuf,
    shards: Vec<Reader<'a>>,
}

impl<'a> Checkpoint<'a> {
    pub(super) fn open(files: &ModelFiles<'a>, config: Option<&Config>) -> Result<Self> {
        // Only transformers looks for an adapter, and offline it goes by what the cache has.
        if config.is_some_and(|json| json.value("model_type").is_some())
            && !files.is_out_of_reach(ADAPTER)
            && let Some(adapter) = files.find(ADAPTER)?
        {
            let reason = "adapters are not applied; merge this one with PEFT's `merge_and_unload`";
            return Err(Error::file(adapter.path, reason));
        }
        let file = find(files, config)?;
        let path = file.path.clone();
        let shards = match path.extension().is_some_and(|it| it == "json") {
            true => open_shards(files, &file.config()?)?,
            false => vec![open_shard(file)?],
        };
        Ok(Self { path, shards })
    }

    /// The shard with this tensor. Of several, the last counts.
    pub(super) fn shard_of(&self, name: &str) -> Option<&Reader<'a>> {
        self.shards.iter().rfind(|shard| shard.contains(name))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        self.shards.iter().flat_map(Reader::names)
    }

    /// The dtype of the first float tensor, by name.
    pub(super) fn dtype(&self) -> Option<DType> {
        let shard = self.shards.first()?;
        let names = BTreeSet::from_iter(shard.names());
        names
            .iter()
            .filter_map(|name| Some(shard.fact(name).ok()?.dtype()))
            .find(|it| it.is_float())
    }
}

fn find<'a>(files: &ModelFiles<'a>, config: Option<&Config>) -> Result<File<'a>> {
    let key = "transformers_weights";
    if let Some(json) = config
        && let Some(name) = json.get::<String>(key)?
    {
        let is_safetensors = name
            .trim_end_matches(".index.json")
            .ends_with(".safetensors");
        return match is_safetensors && is_inside(&name) {
            true => files.require(&name),
            false => Err(json.unsupported(key, "a safetensors file or index inside the model")),
        };
    }
    if let Some(single) = files.find(SINGLE)? {
        return Ok(single);
    }
    files.find(INDEX)?.ok_or_else(|| {
        let reason = "the model has no such file; if its weights are a pickle such as \
                      pytorch_model.bin, save them as safetensors";
        Error::file(files.place_of(SINGLE), reason)
    })
}

fn open_shard(file: File<'_>) -> Result<Reader<'_>> {
    Ok(match file.bytes {
        Some(bytes) => Reader::from_bytes(&file.path, bytes)?,
        None => Reader::open(&file.path)?,
    })
}

fn open_shards<'a>(files: &ModelFiles<'a>, index: &Config) -> Result<Vec<Reader<'a>>> {
    let homes: BTreeMap<String, String> = index.require("weight_map")?;
    let open = |name: &String| {
        if !is_inside(name) {
            return Err(index.error("weight_map", format!("names `{name}`, outside the model")));
        }
        open_shard(files.require(name)?)
    };
    BTreeSet::from_iter(homes.values())
        .into_iter()
        .map(open)
        .collect()
}
