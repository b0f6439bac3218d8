//! A model's tensors by name, each checked and brought to the device when it is asked for.

use super::{File, ModelFiles, is_inside};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use tensorport_runtime::safetensors::Reader;
use tensorport_runtime::{DType, Device, Generator, Tensor};

pub(super) const SINGLE: &str = "model.safetensors";
pub(super) const INDEX: &str = "model.safetensors.index.json";

/// The tensors that a network is built from, and the dtype and device in which it runs.
///
/// ```
/// use tensorport::{DType, Device, Tensor};
/// use tensorport_models::{ResNet, ResNetConfig, Weights};
///
/// let device = Device::open("cpu")?;
/// let stem = Tensor::zeros([64, 3, 7, 7], DType::F32, &device)?;
/// let weights = Weights::from_tensors([("conv1.weight".to_owned(), stem)], DType::F32, &device)?;
/// let error = ResNet::new(&ResNetConfig::RESNET_18, &weights).unwrap_err();
/// assert_eq!(error.to_string(), "the weight `bn1.weight` is missing");
/// # Ok::<(), tensorport_models::Error>(())
/// ```
pub struct Weights<'a> {
    source: Source<'a>,
    device: Device,
    dtype: DType,
}

enum Source<'a> {
    Files { listing: PathBuf, shards: Vec<Reader<'a>> },
    Tensors(BTreeMap<String, Tensor>),
    Random(Generator),
}

impl<'a> Weights<'a> {
    /// The tensors of `model.safetensors`, or of the shards that its index lists. They are read
    /// one at a time, so loading takes little more memory than the network itself.
    pub fn open(files: &ModelFiles<'a>, dtype: DType, device: &Device) -> Result<Self> {
        expect_float(dtype)?;
        let (listing, shards) = match files.find(SINGLE)? {
            Some(file) => (file.path.clone(), vec![open_shard(file)?]),
            None => open_shards(files)?,
        };
        Self::new(Source::Files { listing, shards }, dtype, device)
    }

    /// Tensors under the names that they have in a checkpoint.
    pub fn from_tensors(
        tensors: impl IntoIterator<Item = (String, Tensor)>,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        Self::new(Source::Tensors(tensors.into_iter().collect()), dtype, device)
    }

    /// Random tensors of whatever shapes a network asks for, for benchmarks and tests. One seed
    /// gives the same first network on every device.
    pub fn random(seed: u64, dtype: DType, device: &Device) -> Result<Self> {
        Self::new(Source::Random(Generator::new(seed)), dtype, device)
    }

    fn new(source: Source<'a>, dtype: DType, device: &Device) -> Result<Self> {
        expect_float(dtype)?;
        Ok(Self { source, device: device.clone(), dtype })
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        match &self.source {
            Source::Files { shards, .. } => shards.iter().any(|shard| shard.contains(name)),
            Source::Tensors(tensors) => tensors.contains_key(name),
            Source::Random(_) => true,
        }
    }

    /// Refuses a checkpoint that has `name`, the first weight after those that its config counts.
    pub(crate) fn expect_no(&self, name: &str) -> Result<()> {
        let reason = format!("it has `{name}`, and so more layers than its config says");
        match &self.source {
            Source::Files { listing, .. } if self.contains(name) => {
                Err(Error::file(listing, reason))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.get_as(name, shape, self.dtype)
    }

    pub(crate) fn get_as(&self, name: &str, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let missing = format!("the weight `{name}` is missing");
        let tensor = match &self.source {
            Source::Files { listing, shards } => {
                let shard = shards.iter().find(|shard| shard.contains(name));
                let shard = shard.ok_or_else(|| Error::file(listing, missing))?;
                let tensor = shard.load(name, &self.device)?;
                check(name, &tensor, shape).map_err(|reason| Error::file(shard.path(), reason))?;
                tensor
            }
            Source::Tensors(tensors) => {
                let tensor = tensors.get(name).ok_or_else(|| Error::input(missing))?;
                check(name, tensor, shape).map_err(Error::input)?;
                tensor.to_device(&self.device)?
            }
            Source::Random(generator) => {
                let (centre, reach) = random_range(name, shape);
                let uniform = generator.rand(shape, DType::F32, &self.device)?;
                uniform.mul(2.0 * reach)?.add(centre - reach)?
            }
        };
        Ok(tensor.to_dtype(dtype)?)
    }
}

impl fmt::Debug for Weights<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({} on {})", self.dtype, self.device)
    }
}

fn open_shard(file: File<'_>) -> Result<Reader<'_>> {
    Ok(match file.bytes {
        Some(bytes) => Reader::from_bytes(&file.path, bytes)?,
        None => Reader::open(&file.path)?,
    })
}

fn open_shards<'a>(files: &ModelFiles<'a>) -> Result<(PathBuf, Vec<Reader<'a>>)> {
    let index = files.find(INDEX)?.ok_or_else(|| files.missing(SINGLE))?;
    let (path, index) = (index.path.clone(), index.config()?);
    let homes: BTreeMap<String, String> = index.require("weight_map")?;
    let open = |name: &String| {
        if !is_inside(name) {
            return Err(index.error("weight_map", format!("names `{name}`, outside the model")));
        }
        open_shard(files.require(name)?)
    };
    let names: BTreeSet<_> = homes.values().collect();
    Ok((path, names.into_iter().map(open).collect::<Result<_>>()?))
}

fn expect_float(dtype: DType) -> Result<()> {
    match dtype.is_float() {
        true => Ok(()),
        false => Err(Error::input(format!("a model runs in f16, bf16, f32 or f64, not {dtype}"))),
    }
}

fn check(name: &str, tensor: &Tensor, shape: &[usize]) -> Result<(), String> {
    match (tensor.shape(), tensor.dtype()) {
        (found, _) if found != shape => {
            Err(format!("the weight `{name}` has shape {found:?}, but the config needs {shape:?}"))
        }
        (_, dtype) if !dtype.is_float() => {
            Err(format!("the weight `{name}` is {dtype}; quantised weights are not supported"))
        }
        _ => Ok(()),
    }
}

/// The centre and half-width of uniform values that keep activations near unit size.
fn random_range(name: &str, shape: &[usize]) -> (f64, f64) {
    match shape {
        [_] if name.ends_with("weight") || name.ends_with("running_var") => (1.0, 0.1),
        [] | [_] => (0.0, 0.1),
        [_, inputs @ ..] => (0.0, (3.0 / inputs.iter().product::<usize>() as f64).sqrt()),
    }
}
