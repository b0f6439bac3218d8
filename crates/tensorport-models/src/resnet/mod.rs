//! ResNet, as timm lays it out.

mod classifier;
mod config;
mod image;
mod labels;
mod preprocessing;
mod resize;
mod timm;

pub use self::image::Image;
pub use classifier::{Classifier, Prediction};
pub use config::ResNetConfig;

use crate::layers::Linear;
use crate::{Result, Weights};
use config::{Bottleneck, GlobalPool};
use std::collections::BTreeSet;
use tensorport_runtime::{self as runtime, ConvOptions, DType, PoolOptions, Tensor};

/// What wrappers put before the names of the weights: DistributedDataParallel, `torch.compile`, both
/// in either order, and transformers.
const PREFIXES: [&str; 5] = [
    "module.",
    "_orig_mod.",
    "_orig_mod.module.",
    "module._orig_mod.",
    "timm_model.",
];

/// A residual network for images. It runs eagerly, and can be called inside `compile`.
///
/// ```
/// use tensorport::{DType, Device, Tensor};
/// use tensorport_models::{ResNet, ResNetConfig, Weights};
///
/// let device = Device::open("cpu")?;
/// let resnet = ResNet::new(&ResNetConfig::RESNET_18, &Weights::random(0, DType::F32, &device)?)?;
/// let images = Tensor::zeros([1, 3, 64, 64], DType::F32, &device)?;
/// assert_eq!(resnet.forward(&images)?.shape(), [1, 1000]);
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ResNet {
    stem: Conv,
    blocks: Vec<Block>,
    global_pool: GlobalPool,
    head: Linear,
    label_offset: usize,
}

impl ResNet {
    /// Builds the network from its weights. A checkpoint that has others too is an error.
    pub fn new(config: &ResNetConfig, weights: &Weights<'_>) -> Result<Self> {
        let mut loader = Loader::new(weights);
        let stem = loader.conv(["conv1", "bn1"], [config.in_channels, 64], 7, 2, 1)?;
        let (mut blocks, mut features) = (Vec::new(), 64);
        for (stage, (count, channels)) in config.layers.into_iter().zip(config.channels).enumerate()
        {
            for index in 0..count {
                let name = format!("layer{}.{index}", stage + 1);
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                blocks.push(loader.block(
                    &name,
                    config.bottleneck,
                    [features, channels],
                    stride,
                )?);
                features = channels * expansion(config.bottleneck);
            }
        }
        let ResNetConfig {
            global_pool,
            classes,
            label_offset,
            ..
        } = *config;
        let pooled = if global_pool == GlobalPool::CatAvgMax {
            2 * features
        } else {
            features
        };
        let fc = loader.module("fc", &["weight", "bias"]);
        let head = Linear::load(weights, &fc, [pooled, label_offset + classes], true)?;
        weights.expect_only(&loader.known)?;
        Ok(Self {
            stem,
            blocks,
            global_pool,
            head,
            label_offset,
        })
    }

    /// Logits of `[batch, classes]`, from normalised images of `[batch, channels, height, width]`.
    pub fn forward(&self, images: &Tensor) -> runtime::Result<Tensor> {
        let pool = PoolOptions::new(3).stride(2).padding(1);
        let x = self.stem.forward(images)?.relu()?.max_pool2d(&pool)?;
        let x = self
            .blocks
            .iter()
            .try_fold(x, |x, block| block.forward(&x))?;
        let (mean, max) = (|| x.mean([2, 3]), || x.max([2, 3]));
        let pooled = match self.global_pool {
            GlobalPool::Avg => mean(),
            GlobalPool::Max => max(),
            GlobalPool::AvgMax => mean()?.add(max()?)?.mul(0.5),
            GlobalPool::CatAvgMax => Tensor::cat(&[mean()?, max()?], 1),
        };
        self.head
            .forward(&pooled?)?
            .slice(1, self.label_offset.., 1)
    }
}

/// How many times its stage's channels a block puts out.
fn expansion(bottleneck: Option<Bottleneck>) -> usize {
    if bottleneck.is_some() { 4 } else { 1 }
}

#[derive(Clone, Debug)]
struct Block {
    inner: Vec<Conv>,
    last: Conv,
    shortcut: Option<Conv>,
}

impl Block {
    fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        let skipped = self
            .shortcut
            .as_ref()
            .map_or(Ok(x.clone()), |conv| conv.forward(x))?;
        let inner = self
            .inner
            .iter()
            .try_fold(x.clone(), |x, conv| conv.forward(&x)?.relu())?;
        self.last.forward(&inner)?.add(skipped)?.relu()
    }
}

/// A convolution with the batch norm after it folded into its weight and bias.
#[derive(Clone, Debug)]
struct Conv {
    weight: Tensor,
    bias: Tensor,
    options: ConvOptions,
}

impl Conv {
    fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        x.conv2d(&self.weight, Some(&self.bias), &self.options)
    }
}

/// Reads a checkpoint's modules, and keeps track of which.
struct Loader<'a, 'files> {
    weights: &'a Weights<'files>,
    prefix: &'static str,
    /// The names of the tensors that the network accounts for.
    known: BTreeSet<String>,
}

impl<'a, 'files> Loader<'a, 'files> {
    fn new(weights: &'a Weights<'files>) -> Self {
        let is_used = |prefix: &&str| weights.contains(&format!("{prefix}conv1.weight"));
        Self {
            weights,
            prefix: PREFIXES.into_iter().find(is_used).unwrap_or(""),
            known: BTreeSet::new(),
        }
    }

    /// A module's name in the checkpoint. It has the tensors `parts`.
    fn module(&mut self, name: &str, parts: &[&str]) -> String {
        let name = format!("{}{name}", self.prefix);
        self.known
            .extend(parts.iter().map(|part| format!("{name}.{part}")));
        name
    }

    fn block(
        &mut self,
        name: &str,
        bottleneck: Option<Bottleneck>,
        [inputs, channels]: [usize; 2],
        stride: usize,
    ) -> Result<Block> {
        let outputs = channels * expansion(bottleneck);
        let mut conv = |index: usize, channels, size, stride, groups| {
            let [conv, norm] = ["conv", "bn"].map(|part| format!("{name}.{part}{index}"));
            self.conv([&conv, &norm], channels, size, stride, groups)
        };
        let (inner, last) = match bottleneck {
            Some(Bottleneck {
                cardinality,
                base_width,
            }) => {
                let neck = (channels.saturating_mul(base_width) / 64).saturating_mul(cardinality);
                let narrowing = conv(1, [inputs, neck], 1, 1, 1)?;
                let spatial = conv(2, [neck, neck], 3, stride, cardinality)?;
                (vec![narrowing, spatial], conv(3, [neck, outputs], 1, 1, 1)?)
            }
            None => (
                vec![conv(1, [inputs, outputs], 3, stride, 1)?],
                conv(2, [outputs, outputs], 3, 1, 1)?,
            ),
        };
        let [conv, norm] = [0, 1].map(|part| format!("{name}.downsample.{part}"));
        let shortcut = (stride > 1 || inputs != outputs)
            .then(|| self.conv([&conv, &norm], [inputs, outputs], 1, stride, 1));
        Ok(Block {
            inner,
            last,
            shortcut: shortcut.transpose()?,
        })
    }

    fn conv(
        &mut self,
        [conv, norm]: [&str; 2],
        [inputs, outputs]: [usize; 2],
        size: usize,
        stride: usize,
        groups: usize,
    ) -> Result<Conv> {
        let statistics = [
            "weight",
            "bias",
            "running_mean",
            "running_var",
            "num_batches_tracked",
        ];
        let (conv, norm) = (
            self.module(conv, &["weight"]),
            self.module(norm, &statistics),
        );
        let (weights, shape) = (self.weights, [outputs, inputs / groups, size, size]);
        let vector = |part| weights.get_as(&format!("{norm}.{part}"), &[outputs], DType::F32);
        let scale = vector("weight")?.div(vector("running_var")?.add(1e-5)?.sqrt()?)?;
        let bias = vector("bias")?.sub(vector("running_mean")?.mul(&scale)?)?;
        let weight = weights.get_with(&format!("{conv}.weight"), &shape, |filters, range| {
            let scale = scale.slice(0, range, 1)?.reshape([-1, 1, 1, 1])?;
            filters
                .to_dtype(DType::F32)?
                .mul(scale)?
                .to_dtype(weights.dtype())
        })?;
        Ok(Conv {
            weight,
            bias: bias.to_dtype(weights.dtype())?,
            options: ConvOptions::new()
                .stride(stride)
                .padding(size / 2)
                .groups(groups),
        })
    }
}
