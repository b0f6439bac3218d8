//! The shape of a ResNet.

use super::timm::{TimmConfig, argument};
use crate::files::Config;
use crate::{ModelFiles, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The sizes of a [`ResNet`](crate::ResNet).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResNetConfig {
    pub(super) in_channels: usize,
    /// The blocks of each stage, and their channels before a bottleneck's expansion.
    pub(super) layers: [usize; 4],
    pub(super) channels: [usize; 4],
    pub(super) bottleneck: Option<Bottleneck>,
    pub(super) global_pool: GlobalPool,
    pub(super) classes: usize,
    /// How many outputs of the stored head come before the first class.
    pub(super) label_offset: usize,
}

/// A block's 3 × 3 convolution has `cardinality` groups, of `base_width` channels for every 64 of
/// its stage's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bottleneck {
    pub(super) cardinality: usize,
    pub(super) base_width: usize,
}

/// How the last feature maps become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum GlobalPool {
    #[serde(alias = "fast", alias = "fastavg")]
    Avg,
    #[serde(alias = "fastmax")]
    Max,
    /// The mean of those two.
    #[serde(alias = "fastavgmax")]
    AvgMax,
    /// The two side by side.
    #[serde(alias = "fastcatavgmax")]
    CatAvgMax,
}

const fn bottleneck(cardinality: usize, base_width: usize) -> Option<Bottleneck> {
    Some(Bottleneck {
        cardinality,
        base_width,
    })
}

const ARCHITECTURES: [(&str, [usize; 4], Option<Bottleneck>); 15] = [
    ("resnet18", [2, 2, 2, 2], None),
    ("resnet34", [3, 4, 6, 3], None),
    ("resnet26", [2, 2, 2, 2], bottleneck(1, 64)),
    ("resnet50", [3, 4, 6, 3], bottleneck(1, 64)),
    ("resnet101", [3, 4, 23, 3], bottleneck(1, 64)),
    ("resnet152", [3, 8, 36, 3], bottleneck(1, 64)),
    ("resnet200", [3, 24, 36, 3], bottleneck(1, 64)),
    ("wide_resnet50_2", [3, 4, 6, 3], bottleneck(1, 128)),
    ("wide_resnet101_2", [3, 4, 23, 3], bottleneck(1, 128)),
    ("resnext50_32x4d", [3, 4, 6, 3], bottleneck(32, 4)),
    ("resnext101_32x4d", [3, 4, 23, 3], bottleneck(32, 4)),
    ("resnext101_32x8d", [3, 4, 23, 3], bottleneck(32, 8)),
    ("resnext101_32x16d", [3, 4, 23, 3], bottleneck(32, 16)),
    ("resnext101_32x32d", [3, 4, 23, 3], bottleneck(32, 32)),
    ("resnext101_64x4d", [3, 4, 23, 3], bottleneck(64, 4)),
];

impl ResNetConfig {
    /// The shape of ResNet-18 for ImageNet's 1,000 classes.
    pub const RESNET_18: Self = Self {
        in_channels: 3,
        layers: [2; 4],
        channels: [64, 128, 256, 512],
        bottleneck: None,
        global_pool: GlobalPool::Avg,
        classes: 1000,
        label_offset: 0,
    };

    /// Reads timm's `config.json`, and refuses a setting that would need another network.
    pub fn read(files: &ModelFiles<'_>) -> Result<Self> {
        Self::from_timm(&TimmConfig::read(files)?)
    }

    pub(super) fn from_timm(timm: &TimmConfig) -> Result<Self> {
        let json = &timm.json;
        let (layers, block) = architecture(json)?;
        expect_plain_arguments(json)?;
        let Bottleneck {
            cardinality,
            base_width,
        } = block.unwrap_or(Bottleneck {
            cardinality: 1,
            base_width: 64,
        });
        let [groups_key, width_key] = ["cardinality", "base_width"].map(argument);
        if block.is_none() {
            json.expect(&groups_key, cardinality)?;
            json.expect(&width_key, base_width)?;
        }
        let widened = bottleneck(
            json.size_or(&groups_key, cardinality)?,
            json.size_or(&width_key, base_width)?,
        );
        Ok(Self {
            in_channels: timm.input_size()?[0],
            layers: per_stage(json, "layers", layers)?,
            channels: per_stage(json, "channels", Self::RESNET_18.channels)?,
            bottleneck: block.and(widened),
            global_pool: global_pool(json)?,
            classes: timm.classes()?,
            label_offset: json
                .get::<u16>(&timm.pretrained("label_offset"))?
                .map_or(0, usize::from),
        })
    }
}

fn architecture(json: &Config) -> Result<([usize; 4], Option<Bottleneck>)> {
    let tagged = json.get::<String>("architecture")?.unwrap_or_default();
    let name = tagged.split('.').next();
    match ARCHITECTURES
        .iter()
        .find(|(known, ..)| Some(*known) == name)
    {
        Some(&(_, layers, block)) => Ok((layers, block)),
        None => {
            let names = ARCHITECTURES.map(|(name, ..)| name).join(", ");
            Err(json.unsupported("architecture", &format!("one of timm's {names}")))
        }
    }
}

/// Refuses each of `model_args` that is not read, unless it leaves timm's network as it is.
fn expect_plain_arguments(json: &Config) -> Result<()> {
    for name in json
        .get::<Map<String, Value>>("model_args")?
        .unwrap_or_default()
        .keys()
    {
        let default = match name.as_str() {
            "in_chans" | "num_classes" | "global_pool" | "layers" | "channels" | "cardinality"
            | "base_width" => continue,
            // These act only in training, and the last only on a deep stem.
            "drop_rate" | "drop_path_rate" | "drop_block_rate" | "zero_init_last"
            | "stem_width" => continue,
            "output_stride" => json!(32),
            "stem_type" => json!(""),
            "avg_down" | "replace_stem_pool" | "features_only" => json!(false),
            "block_reduce_first" | "down_kernel_size" => json!(1),
            "act_layer" => json!("relu"),
            "norm_layer" => json!("batchnorm2d"),
            "block_args" => json!({}),
            _ => Value::Null,
        };
        json.expect(&argument(name), default)?;
    }
    Ok(())
}

fn per_stage(json: &Config, name: &str, default: [usize; 4]) -> Result<[usize; 4]> {
    let sizes = json
        .get::<[u16; 4]>(&argument(name))?
        .map_or(default, |it| it.map(usize::from));
    match sizes.contains(&0) {
        true => Err(json.unsupported(&argument(name), "four sizes above 0")),
        false => Ok(sizes),
    }
}

/// timm builds the pooling from `model_args` alone. The top-level key only records what was saved.
fn global_pool(json: &Config) -> Result<GlobalPool> {
    let built = json
        .get(&argument("global_pool"))?
        .unwrap_or(GlobalPool::Avg);
    match json.get::<GlobalPool>("global_pool")? {
        Some(saved) if saved != built => {
            let reason = "is not the pooling that timm would build; set `model_args.global_pool`";
            Err(json.error("global_pool", reason))
        }
        _ => Ok(built),
    }
}
