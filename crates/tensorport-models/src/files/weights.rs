//! A model's tensors by name, each checked and brought to the device when it is asked for.

use super::checkpoint::{Checkpoint, Entry, check};
use super::{Matrix, ModelFiles, Precision};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use tensorport_runtime::{
    self as runtime, BlockFormat, DType, Device, Generator, QuantizedTensor, Tensor,
};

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
#[derive(derive_more::Debug)]
#[debug("Weights({dtype} on {device})")]
pub struct Weights<'a> {
    store: Arc<Store<'a>>,
    device: Device,
    dtype: DType,
}

enum Store<'a> {
    Files(Checkpoint<'a>),
    Tensors(BTreeMap<String, Tensor>),
    Random(Generator),
}

impl<'a> Weights<'a> {
    /// The tensors of a GGUF model, of `model.safetensors`, or of the shards that its index lists.
    /// They are loaded one at a time, so loading takes little more memory than the network itself.
    ///
    /// Files are memory-mapped, so nothing may write to them while the network is in use.
    pub fn open(
        files: &ModelFiles<'a>,
        precision: impl Into<Precision>,
        device: &Device,
    ) -> Result<Self> {
        let checkpoint = Checkpoint::open(files)?;
        let dtype = match precision.into() {
            Precision::Exactly(dtype) => dtype,
            Precision::Auto => checkpoint.dtype(device)?,
        };
        Self::new(Store::Files(checkpoint), dtype, device)
    }

    /// Tensors under the names that they have in a checkpoint.
    pub fn from_tensors(
        tensors: impl IntoIterator<Item = (String, Tensor)>,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        Self::new(Store::Tensors(tensors.into_iter().collect()), dtype, device)
    }

    /// Random tensors of whatever shapes a network asks for, for benchmarks and tests. One seed
    /// gives the same first network on every device.
    pub fn random(seed: u64, dtype: DType, device: &Device) -> Result<Self> {
        Self::new(Store::Random(Generator::new(seed)), dtype, device)
    }

    fn new(store: Store<'a>, dtype: DType, device: &Device) -> Result<Self> {
        if !dtype.is_float() {
            return Err(Error::input(format!(
                "a model runs in f16, bf16, f32 or f64, not {dtype}"
            )));
        }
        Ok(Self {
            store: store.into(),
            device: device.clone(),
            dtype,
        })
    }

    /// The same weights in the same dtype, for another device.
    pub fn on(&self, device: &Device) -> Self {
        Self {
            store: self.store.clone(),
            device: device.clone(),
            dtype: self.dtype,
        }
    }

    /// The float in which the network runs.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The device on which the network runs.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether a tensor is stored under this name. Random weights are made only when asked for.
    pub fn contains(&self, name: &str) -> bool {
        match &*self.store {
            Store::Files(checkpoint) => checkpoint.contains(name),
            Store::Tensors(tensors) => tensors.contains_key(name),
            Store::Random(_) => false,
        }
    }

    /// The names of the stored tensors.
    pub fn names(&self) -> Vec<String> {
        match &*self.store {
            Store::Files(checkpoint) => checkpoint.names(),
            Store::Tensors(tensors) => tensors.keys().cloned().collect(),
            Store::Random(_) => Vec::new(),
        }
    }

    /// The shape of a stored tensor.
    pub fn shape_of(&self, name: &str) -> Option<Vec<usize>> {
        match &*self.store {
            Store::Files(checkpoint) => Some(checkpoint.entry(name).ok()?.shape),
            Store::Tensors(tensors) => Some(tensors.get(name)?.shape().into()),
            Store::Random(_) => None,
        }
    }

    /// The bytes that a stored tensor takes once it is loaded as a [`matrix`](Self::matrix).
    pub fn bytes_of(&self, name: &str) -> Option<usize> {
        let shape = self.shape_of(name)?;
        let count = shape.into_iter().fold(1, usize::saturating_mul);
        match self.format_of(name) {
            Some(format) => format.row_bytes(count),
            None => Some(self.matrix_dtype(name).bytes_for(count)),
        }
    }

    /// What the names of a base model's weights start with. Saved with a head, they lie under
    /// `base_model_prefix`, and saved alone they do not. `probe` is one of them.
    pub fn prefix(&self, base_model_prefix: &str, probe: &str) -> String {
        let prefix = format!("{base_model_prefix}.");
        let is_bare = self.contains(probe) && !self.contains(&format!("{prefix}{probe}"));
        if is_bare { String::new() } else { prefix }
    }

    /// Refuses a checkpoint that lacks this weight or has it in another shape, without reading it.
    pub fn expect(&self, name: &str, shape: &[usize]) -> Result<()> {
        self.entry(name, shape).map(drop)
    }

    /// Refuses a checkpoint that has `name`, the first weight after those that its config counts.
    pub fn expect_no(&self, name: &str) -> Result<()> {
        let reason = format!("it has `{name}`, and so more layers than its config says");
        match &*self.store {
            Store::Files(checkpoint) if self.contains(name) => {
                Err(Error::file(&checkpoint.path, reason))
            }
            _ => Ok(()),
        }
    }

    /// Two weights that the config ties. A checkpoint may store either one. If it stores both and
    /// they differ, they stay apart, as in transformers.
    pub fn tied(&self, [source, target]: [&str; 2], shape: &[usize]) -> Result<[Tensor; 2]> {
        let (has_source, has_target) = (self.contains(source), self.contains(target));
        let first = self.get(
            if has_target && !has_source {
                target
            } else {
                source
            },
            shape,
        )?;
        if has_source && has_target {
            let differs = self.get_with(target, shape, |piece, rows| {
                piece
                    .to_dtype(self.dtype)?
                    .ne(first.slice(0, rows, 1)?)?
                    .any(-1)
            })?;
            if differs.any(..)?.item()? {
                return Ok([first, self.get(target, shape)?]);
            }
        }
        Ok([first.clone(), first])
    }

    /// Refuses a checkpoint that has any tensor but these.
    pub(crate) fn expect_only(&self, known: &BTreeSet<String>) -> Result<()> {
        if let Store::Files(checkpoint) = &*self.store
            && let Some(name) = checkpoint
                .names()
                .into_iter()
                .find(|name| !known.contains(name))
        {
            let reason = format!("it has `{name}`, which the network in its config does not use");
            return Err(Error::file(&checkpoint.path, reason));
        }
        Ok(())
    }

    /// The weight of this name, which must have this shape, in the network's dtype and on its device.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.get_as(name, shape, self.dtype)
    }

    /// As [`get`](Self::get), in another dtype.
    pub fn get_as(&self, name: &str, shape: &[usize], dtype: DType) -> Result<Tensor> {
        match self.entry(name, shape)? {
            Some(entry) if entry.data.dtype() == dtype => Ok(entry.data.load(&self.device)?),
            _ => self.get_with(name, shape, |piece, _| piece.to_dtype(dtype)),
        }
    }

    /// As [`get`](Self::get), but a quantised weight stays quantised, and a quantised file's 16-bit
    /// matrices stay in 16 bits.
    pub fn matrix(&self, name: &str, shape: &[usize]) -> Result<Matrix> {
        match self.entry(name, shape)? {
            Some(Entry {
                data,
                format: Some(format),
                ..
            }) => {
                let bytes = data.load(&self.device)?;
                Ok(Matrix::Quantized(QuantizedTensor::new(bytes, format)?))
            }
            _ => Ok(self.get_as(name, shape, self.matrix_dtype(name))?.into()),
        }
    }

    /// The block format of a stored tensor, if it is quantised.
    pub(crate) fn format_of(&self, name: &str) -> Option<BlockFormat> {
        match &*self.store {
            Store::Files(checkpoint) => checkpoint.entry(name).ok()?.format,
            _ => None,
        }
    }

    /// The dtype of a [`matrix`](Self::matrix) of floats.
    pub(crate) fn matrix_dtype(&self, name: &str) -> DType {
        match &*self.store {
            Store::Files(checkpoint) => checkpoint.matrix_dtype(name, self.dtype, &self.device),
            _ => self.dtype,
        }
    }

    /// The checked entry of a weight, if the weights are in files.
    fn entry<'s>(&'s self, name: &'s str, shape: &[usize]) -> Result<Option<Entry<'s>>> {
        match &*self.store {
            Store::Files(checkpoint) => checkpoint.checked_entry(name, shape).map(Some),
            _ => Ok(None),
        }
    }

    /// What `convert` makes of a weight, which it may get in pieces along the first axis, each
    /// with its range. A file's weight is then never in memory twice. A quantised one comes as f32.
    pub fn get_with(
        &self,
        name: &str,
        shape: &[usize],
        convert: impl Fn(Tensor, Range<usize>) -> runtime::Result<Tensor>,
    ) -> Result<Tensor> {
        let missing = format!("the weight `{name}` is missing");
        let whole = match &*self.store {
            Store::Files(checkpoint) => {
                let entry = checkpoint.checked_entry(name, shape)?;
                return Ok(entry.load_with(&self.device, convert)?);
            }
            Store::Tensors(tensors) => {
                let tensor = tensors.get(name).ok_or_else(|| Error::input(missing))?;
                check(name, (tensor.shape(), tensor.dtype()), shape).map_err(Error::input)?;
                tensor.to_device(&self.device)?
            }
            Store::Random(generator) => {
                let (centre, reach) = random_range(name, shape);
                let uniform = generator.rand(shape, DType::F32, &self.device)?;
                uniform.mul(2.0 * reach)?.add(centre - reach)?
            }
        };
        Ok(convert(whole, 0..shape.first().copied().unwrap_or(1))?)
    }
}

impl Drop for Weights<'_> {
    /// Frees the temporary buffers of loading, which running a network has no use for.
    fn drop(&mut self) {
        self.device.trim();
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
