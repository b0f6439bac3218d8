//! The files that hold a model's weights: safetensors, found as transformers does, or GGUF.

use super::{Config, File, ModelFiles, is_inside, precision};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use tensorport_gguf::Gguf;
use tensorport_runtime::file::StoredTensor;
use tensorport_runtime::safetensors::Reader;
use tensorport_runtime::{self as runtime, BlockFormat, DType, Device, QuantizedTensor, Tensor};

const ADAPTER: &str = "adapter_config.json";
const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

pub(super) struct Checkpoint<'a> {
    /// The file, its first part, or the index.
    pub(super) path: PathBuf,
    format: Format<'a>,
}

enum Format<'a> {
    /// One file, or the shards that an index lists.
    Safetensors {
        shards: Vec<Reader<'a>>,
        config: Option<Config>,
    },
    Gguf(Arc<Gguf<'a>>),
}

/// One weight of a checkpoint.
pub(super) struct Entry<'a> {
    /// Floats, or the bytes of blocks.
    pub(super) data: StoredTensor<'a>,
    pub(super) format: Option<BlockFormat>,
    pub(super) shape: Vec<usize>,
}

impl Entry<'_> {
    /// What `convert` makes of the weight's floats, piece by piece along the first axis.
    pub(super) fn load_with(
        &self,
        device: &Device,
        convert: impl Fn(Tensor, Range<usize>) -> runtime::Result<Tensor>,
    ) -> runtime::Result<Tensor> {
        let Some(format) = self.format else {
            return self.data.load_with(device, convert);
        };
        let floats = |bytes| QuantizedTensor::new(bytes, format)?.dequantize(DType::F32);
        match self.shape[..] {
            // A piece of a single row would cut a block.
            [len] => convert(floats(self.data.load(device)?)?, 0..len),
            _ => self
                .data
                .load_with(device, |bytes, rows| convert(floats(bytes)?, rows)),
        }
    }
}

impl<'a> Checkpoint<'a> {
    pub(super) fn open(files: &ModelFiles<'a>) -> Result<Self> {
        let Some(gguf) = files.shared_gguf()? else {
            return Self::open_safetensors(files);
        };
        gguf.expect_supported()?;
        Ok(Self {
            path: gguf.path().into(),
            format: Format::Gguf(gguf.clone()),
        })
    }

    fn open_safetensors(files: &ModelFiles<'a>) -> Result<Self> {
        let config = files.config("config.json")?;
        // Only transformers looks for an adapter, and offline it goes by what the cache has.
        if config
            .as_ref()
            .is_some_and(|json| json.value("model_type").is_some())
            && !files.is_out_of_reach(ADAPTER)
            && let Some(adapter) = files.find(ADAPTER)?
        {
            let reason = "adapters are not applied; merge this one with PEFT's `merge_and_unload`";
            return Err(Error::file(adapter.path, reason));
        }
        let file = find(files, config.as_ref())?;
        let path = file.path.clone();
        let shards = match path.extension().is_some_and(|it| it == "json") {
            true => open_shards(files, &file.config()?)?,
            false => vec![open_shard(file)?],
        };
        let format = Format::Safetensors { shards, config };
        Ok(Self { path, format })
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        match &self.format {
            Format::Safetensors { shards, .. } => shards.iter().any(|it| it.contains(name)),
            Format::Gguf(gguf) => gguf.tensor(name).is_some(),
        }
    }

    /// The weight of this name. Of several shards that have it, the last counts.
    pub(super) fn entry<'s>(&'s self, name: &'s str) -> Result<Entry<'s>> {
        let missing = || Error::file(&self.path, format!("the weight `{name}` is missing"));
        Ok(match &self.format {
            Format::Safetensors { shards, .. } => {
                let shard = shards.iter().rfind(|it| it.contains(name));
                let data = shard.ok_or_else(missing)?.data(name)?;
                Entry {
                    shape: data.shape().into(),
                    format: None,
                    data,
                }
            }
            Format::Gguf(gguf) => {
                let info = gguf.tensor(name).ok_or_else(missing)?;
                Entry {
                    shape: info.shape().into(),
                    format: info.tensor_type().format(),
                    data: gguf.data(name)?,
                }
            }
        })
    }

    /// The weight of this name, which must have this shape and hold floats or blocks.
    pub(super) fn checked_entry<'s>(&'s self, name: &'s str, shape: &[usize]) -> Result<Entry<'s>> {
        let entry = self.entry(name)?;
        let dtype = entry.format.map_or(entry.data.dtype(), |_| DType::F32);
        check(name, (&entry.shape, dtype), shape)
            .map_err(|it| Error::file(entry.data.path(), it))?;
        Ok(entry)
    }

    pub(super) fn names(&self) -> Vec<String> {
        match &self.format {
            Format::Safetensors { shards, .. } => shards.iter().flat_map(Reader::names).collect(),
            Format::Gguf(gguf) => gguf.tensors().iter().map(|it| it.name().into()).collect(),
        }
    }

    /// The float in which a network that runs in `dtype` keeps a matrix of floats.
    pub(super) fn matrix_dtype(&self, name: &str, dtype: DType, device: &Device) -> DType {
        match (&self.format, dtype) {
            (Format::Gguf(gguf), DType::F32) => precision::of_gguf_matrix(gguf, name, device),
            _ => dtype,
        }
    }

    /// What [`Precision::Auto`](super::Precision::Auto) means on `device`.
    pub(super) fn dtype(&self, device: &Device) -> Result<DType> {
        let (shards, config) = match &self.format {
            Format::Safetensors { shards, config } => (shards, config),
            Format::Gguf(gguf) => return Ok(precision::of_gguf(gguf, device)),
        };
        let declared = config.as_ref().map(precision::declared).transpose()?;
        let own = declared.flatten().or_else(|| first_float(shards.first()?));
        Ok(precision::on_device(own.unwrap_or(DType::F32), device))
    }
}

impl ModelFiles<'_> {
    /// The files that hold the model's weights, after downloading them if need be. Those in memory
    /// are given by name.
    pub fn weight_paths(&self) -> Result<Vec<PathBuf>> {
        Ok(match Checkpoint::open(self)?.format {
            Format::Safetensors { shards, .. } => {
                shards.iter().map(|it| it.path().into()).collect()
            }
            Format::Gguf(gguf) => gguf.paths().map(Into::into).collect(),
        })
    }
}

pub(super) fn check(name: &str, found: (&[usize], DType), shape: &[usize]) -> Result<(), String> {
    match found {
        (found, _) if found != shape => Err(format!(
            "the weight `{name}` has shape {found:?}, but the config needs {shape:?}"
        )),
        (_, dtype) if !dtype.is_float() => Err(format!(
            "the weight `{name}` is {dtype}; quantised weights are not supported, except in GGUF"
        )),
        _ => Ok(()),
    }
}

/// The dtype of the first float tensor, by name.
fn first_float(shard: &Reader<'_>) -> Option<DType> {
    let names = BTreeSet::from_iter(shard.names());
    names
        .iter()
        .filter_map(|name| Some(shard.fact(name).ok()?.dtype()))
        .find(|it| it.is_float())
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
        None => Reader::map(&file.path)?,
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
