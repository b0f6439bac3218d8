//! `tensorport classify`

use crate::options::Placement;
use crate::output::{print_json, print_line};
use crate::source::HubOptions;
use anyhow::Result;
use serde::Serialize;
use std::num::NonZero;
use std::path::PathBuf;
use tensorport_models::{Classifier, Image, Prediction};

#[derive(clap::Args)]
pub struct Args {
    /// A JPEG or PNG file
    image: PathBuf,

    /// How many classes to print
    #[arg(long, default_value = "5", value_name = "N")]
    top: NonZero<usize>,

    /// A folder, or an id on the Hugging Face hub
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: PathBuf,

    #[command(flatten)]
    hub: HubOptions,

    #[command(flatten)]
    placement: Placement,
}

#[derive(Serialize)]
struct Output {
    device: String,
    predictions: Vec<Prediction>,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let image = Image::open(&args.image)?;
    let device = args.placement.device.open()?;
    let classifier = args.hub.load(&args.model, |files| {
        Ok(Classifier::load(files, args.placement.dtype, &device)?)
    })?;
    let mut predictions = classifier.classify(&image)?;
    predictions.truncate(args.top.get());
    if json {
        return print_json(&Output {
            device: device.to_string(),
            predictions,
        });
    }
    let line = |it: &Prediction| format!("{:>5.1}%  {}", it.probability * 100.0, it.label);
    predictions.iter().map(line).try_for_each(print_line)
}
