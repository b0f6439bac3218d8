//! timm's transform for evaluation: scale, crop or pad, and normalise.

use super::Image;
use super::resize::{Axis, Filter, Resized};
use super::timm::{TimmConfig, argument};
use crate::Result;
use serde::Deserialize;
use tensorport_runtime::{Device, Tensor};

/// The longest side that `crop_pct` may ask for. Times any aspect ratio, it stays exact in an f64.
const LARGEST_SCALE: f64 = (1 << 24) as f64;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CropMode {
    /// The image keeps its proportions, and covers the scaled size.
    Center,
    /// It is stretched to that size.
    Squash,
    /// It keeps its proportions and fits inside, on a background of the mean colour.
    Border,
}

/// Pairs are a height and a width.
pub(super) struct Preprocessing {
    crop: [usize; 2],
    /// The size of which the crop is `crop_pct`.
    scale: [f64; 2],
    mode: CropMode,
    filter: Filter,
    /// The mean and the standard deviation of each channel: grey, or red, green and blue.
    statistics: Vec<(f64, f64)>,
}

impl Preprocessing {
    /// An absent key has the default of timm's data loaders, whatever the architecture.
    pub(super) fn read(timm: &TimmConfig) -> Result<Self> {
        let (json, key) = (&timm.json, |name| timm.pretrained(name));
        let [channels, crop @ ..] = timm.input_size()?;
        if !matches!(channels, 1 | 3) {
            let (in_chans, input_size) = (argument("in_chans"), key("input_size"));
            let culprit = timm.first_of(&[&in_chans]).unwrap_or(&input_size);
            return Err(json.unsupported(culprit, "for images of 1 or 3 channels"));
        }
        let kept = json.positive(&key("crop_pct"), Some(0.875))?;
        let scale = crop.map(|side| (side as f64 / kept).floor());
        if !scale
            .iter()
            .all(|side| (1.0..=LARGEST_SCALE).contains(side))
        {
            let supported = format!("one that scales a side to between 1 and {LARGEST_SCALE}");
            return Err(json.unsupported(&key("crop_pct"), &supported));
        }
        let means = per_channel(timm, "mean", [0.485, 0.456, 0.406], channels)?;
        let deviations = per_channel(timm, "std", [0.229, 0.224, 0.225], channels)?;
        if deviations.contains(&0.0) {
            return Err(json.unsupported(&key("std"), "other than 0"));
        }
        Ok(Self {
            crop,
            scale,
            mode: json.get(&key("crop_mode"))?.unwrap_or(CropMode::Center),
            filter: json.get(&key("interpolation"))?.unwrap_or(Filter::Bicubic),
            statistics: means.into_iter().zip(deviations).collect(),
        })
    }

    pub(super) fn apply(&self, image: &Image, device: &Device) -> Result<Tensor> {
        let (sizes, [height, width]) = ([image.height, image.width], self.crop);
        let scaled = self.scaled_size(sizes.map(|size| size as f64));
        let axes = [0, 1].map(|axis| Axis::centred(sizes[axis], scaled[axis], self.crop[axis]));
        let channels = self.statistics.len();
        let mut values = Vec::with_capacity(channels * height * width);
        for (channel, &(mean, deviation)) in self.statistics.iter().enumerate() {
            let plane = match channels {
                1 => Resized::new(|y, x| image.luma(y, x), axes, self.filter),
                _ => Resized::new(|y, x| image.pixel(y, x)[channel], axes, self.filter),
            };
            let background = if self.mode == CropMode::Border {
                255.0 * mean
            } else {
                0.0
            };
            for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
                let level = plane
                    .get(y, x)
                    .unwrap_or(background.round_ties_even() as u8);
                values.push((f32::from(level) / 255.0 - mean as f32) / deviation as f32);
            }
        }
        Ok(Tensor::from_slice(
            &values,
            [1, channels, height, width],
            device,
        )?)
    }

    fn scaled_size(&self, sizes: [f64; 2]) -> [f64; 2] {
        let [down, across] = [0, 1].map(|axis| sizes[axis] / self.scale[axis]);
        let shrunk = |ratio: f64| sizes.map(|size| (size / ratio).round_ties_even().max(1.0));
        match self.mode {
            CropMode::Squash => self.scale,
            CropMode::Border => shrunk(down.max(across)),
            // timm leaves a square to torchvision, which rounds down.
            CropMode::Center if self.scale[0] == self.scale[1] => {
                sizes.map(|size| (self.scale[0] * size / sizes[0].min(sizes[1])).floor())
            }
            CropMode::Center => shrunk(down.min(across)),
        }
    }
}

/// One value serves every channel, and grey takes the mean of three colours' values.
fn per_channel(
    timm: &TimmConfig,
    name: &str,
    default: [f64; 3],
    channels: usize,
) -> Result<Vec<f64>> {
    let key = timm.pretrained(name);
    let given: Vec<f64> = timm.json.one_or_many(&key)?;
    match *if given.is_empty() {
        &default[..]
    } else {
        &given[..]
    } {
        [value] => Ok(vec![value; channels]),
        [red, green, blue] if channels == 1 => Ok(vec![(red + green + blue) / 3.0]),
        [red, green, blue] => Ok(vec![red, green, blue]),
        _ => Err(timm.json.unsupported(&key, "one number or three")),
    }
}
