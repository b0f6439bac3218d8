//! What the classes are called.

use super::timm::TimmConfig;
use crate::Result;
use crate::files::Config;
use std::collections::BTreeMap;

const IMAGENET: &str = include_str!("imagenet-labels.txt");

pub(super) struct Labels {
    names: BTreeMap<usize, String>,
    /// By name. A name may be a mere id, such as a WordNet synset's.
    descriptions: BTreeMap<String, String>,
}

impl Labels {
    /// The config's own labels, else ImageNet's if there are as many classes, as in timm.
    pub(super) fn read(timm: &TimmConfig, classes: usize) -> Result<Self> {
        let names_key = match timm.is_flat {
            true => timm.first_of(&["labels", "label_names"]),
            false => timm.first_of(&["label_names", "pretrained_cfg.label_names", "labels"]),
        };
        let imagenet = IMAGENET.lines().filter(|line| !line.starts_with('#'));
        let names = match names_key {
            Some(key) => names(&timm.json, key, classes)?,
            None if classes == imagenet.clone().count() => {
                imagenet.map(String::from).enumerate().collect()
            }
            None => BTreeMap::new(),
        };
        let key = timm.first_of(&["label_descriptions", "pretrained_cfg.label_descriptions"]);
        let descriptions = key.map(|key| timm.json.require(key)).transpose()?;
        Ok(Self {
            names,
            descriptions: descriptions.unwrap_or_default(),
        })
    }

    pub(super) fn name(&self, index: usize) -> String {
        self.names
            .get(&index)
            .cloned()
            .unwrap_or_else(|| format!("class {index}"))
    }

    /// The description that goes with a name, or else the name.
    pub(super) fn describe(&self, name: &str) -> String {
        self.descriptions
            .get(name)
            .map_or(name, String::as_str)
            .into()
    }
}

/// A list with a name for every class, or a map from indices that may leave some out.
fn names(json: &Config, key: &str, classes: usize) -> Result<BTreeMap<usize, String>> {
    if json.value(key).is_some_and(|it| it.is_object()) {
        let names: BTreeMap<usize, String> = json.require(key)?;
        return match names.range(classes..).next() {
            Some((index, _)) => Err(json.error(key, format!("names class {index} of {classes}"))),
            None => Ok(names),
        };
    }
    let names: Vec<String> = json.require(key)?;
    if names.len() != classes {
        return Err(json.error(
            key,
            format!("has {} names for {classes} classes", names.len()),
        ));
    }
    Ok(names.into_iter().enumerate().collect())
}
