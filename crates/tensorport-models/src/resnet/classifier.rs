//! Naming what an image shows.

use super::labels::Labels;
use super::preprocessing::Preprocessing;
use super::timm::TimmConfig;
use super::{Image, ResNet, ResNetConfig};
use crate::layers::{exactly, read_finite};
use crate::{ModelFiles, Precision, Result, Weights};
use std::fmt;
use tensorport_runtime::{Compiled, DType, Device, Tensor, compile};

/// A ResNet with its preprocessing and its labels.
///
/// ```no_run
/// use tensorport::{DType, Device};
/// use tensorport_models::{Classifier, Image, ModelFiles};
///
/// let files = ModelFiles::hub("timm/resnet18.a1_in1k")?;
/// let classifier = Classifier::load(&files, DType::F32, &Device::auto()?)?;
/// let predictions = classifier.classify(&Image::open("cat.jpg")?)?;
/// assert!(predictions[0].probability >= predictions[1].probability);
/// # Ok::<(), tensorport_models::Error>(())
/// ```
pub struct Classifier {
    network: Compiled,
    preprocessing: Preprocessing,
    labels: Labels,
    classes: usize,
    device: Device,
}

/// How likely one class is.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The class's number.
    pub index: usize,
    /// What to show for it: its description if the model has one, and else its name.
    pub label: String,
    /// Its name, which may be an id such as `n01440764`.
    pub name: String,
    /// Its share of the softmax over all classes.
    pub probability: f32,
    /// The network's own output for it.
    pub logit: f32,
}

impl Classifier {
    /// Loads one of timm's ResNets, such as resnet18.a1_in1k.
    pub fn load(
        files: &ModelFiles<'_>,
        precision: impl Into<Precision>,
        device: &Device,
    ) -> Result<Self> {
        files.expect_no_gguf("classifying")?;
        let timm = TimmConfig::read(files)?;
        let config = ResNetConfig::from_timm(&timm)?;
        let (preprocessing, labels) = (
            Preprocessing::read(&timm)?,
            Labels::read(&timm, config.classes)?,
        );
        let weights = Weights::open(files, precision, device)?;
        let (resnet, dtype) = (ResNet::new(&config, &weights)?, weights.dtype());
        let network = compile(move |inputs: Vec<Tensor>| {
            let [images] = exactly(inputs)?;
            let logits = resnet
                .forward(&images.to_dtype(dtype)?)?
                .to_dtype(DType::F32)?;
            Ok(vec![logits.softmax(-1)?, logits])
        });
        Ok(Self {
            network,
            preprocessing,
            labels,
            classes: config.classes,
            device: device.clone(),
        })
    }

    /// Every class, likeliest first.
    pub fn classify(&self, image: &Image) -> Result<Vec<Prediction>> {
        let [probabilities, logits] = exactly(self.network.call([self.preprocess(image)?])?)?;
        let scores = probabilities
            .to_vec::<f32>()?
            .into_iter()
            .zip(read_finite(&logits)?);
        let prediction = |(index, (probability, logit))| {
            let name = self.labels.name(index);
            Prediction {
                index,
                label: self.labels.describe(&name),
                name,
                probability,
                logit,
            }
        };
        let mut predictions: Vec<_> = scores.enumerate().map(prediction).collect();
        predictions.sort_by(|a, b| b.logit.total_cmp(&a.logit));
        Ok(predictions)
    }

    /// The f32 tensor of `[1, channels, height, width]` that timm makes of the image: scaled,
    /// cropped or padded around its centre, and normalised.
    pub fn preprocess(&self, image: &Image) -> Result<Tensor> {
        self.preprocessing.apply(image, &self.device)
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Classifier({} classes on {})", self.classes, self.device)
    }
}
