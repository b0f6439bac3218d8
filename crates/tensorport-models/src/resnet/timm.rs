//! Where timm's `config.json` keeps a setting, and which of several places counts.

use crate::files::Config;
use crate::{ModelFiles, Result};

pub(super) struct TimmConfig {
    pub(super) json: Config,
    /// Whether it is in the older form, which has the keys of `pretrained_cfg` at its top level.
    pub(super) is_flat: bool,
}

/// The key of one of the network's arguments.
pub(super) fn argument(name: &str) -> String {
    format!("model_args.{name}")
}

impl TimmConfig {
    pub(super) fn read(files: &ModelFiles<'_>) -> Result<Self> {
        let json = files.require("config.json")?.config()?;
        let is_flat = json
            .get::<serde_json::Map<_, _>>("pretrained_cfg")?
            .is_none();
        let timm = Self { json, is_flat };
        // Asked for this pickle, timm reads model.safetensors too.
        let key = timm.pretrained("hf_hub_filename");
        if timm
            .json
            .value(&key)
            .is_some_and(|name| name != "pytorch_model.bin")
        {
            timm.json.expect(&key, "model.safetensors")?;
        }
        Ok(timm)
    }

    /// The key of a field of `pretrained_cfg`.
    pub(super) fn pretrained(&self, name: &str) -> String {
        if self.is_flat {
            name.into()
        } else {
            format!("pretrained_cfg.{name}")
        }
    }

    /// The first of `keys` that has a value.
    pub(super) fn first_of<'a>(&self, keys: &[&'a str]) -> Option<&'a str> {
        keys.iter()
            .copied()
            .find(|key| self.json.value(key).is_some())
    }

    /// An image's channels, height and width.
    pub(super) fn input_size(&self) -> Result<[usize; 3]> {
        let key = self.pretrained("input_size");
        match self.json.get(&key)?.unwrap_or([3, 224, 224]) {
            [channels @ 1..=4096, height @ 1..=4096, width @ 1..=4096] => Ok([
                self.json.size_or(&argument("in_chans"), channels)?,
                height,
                width,
            ]),
            _ => Err(self.json.unsupported(&key, "three sizes from 1 to 4096")),
        }
    }

    pub(super) fn classes(&self) -> Result<usize> {
        let count = |key: &str| match self.json.value(key).is_some_and(|count| count == 0) {
            true => Err(self.json.error(key, "is 0, so the model has no classifier")),
            false => self.json.size(key),
        };
        let (pretrained, built) = (self.pretrained("num_classes"), argument("num_classes"));
        let stored = self
            .first_of(&["num_classes", &pretrained])
            .map(count)
            .transpose()?;
        match (stored, self.first_of(&[&built]).map(count).transpose()?) {
            // timm would put a random head in place of the stored one.
            (Some(stored), Some(classes)) if stored != classes => Err(self.json.error(
                &built,
                format!("is {classes}, but `num_classes` is {stored}"),
            )),
            (stored, classes) => Ok(classes.or(stored).unwrap_or(1000)),
        }
    }
}
